use std::io::Write;

use serde_json::json;
use tempfile::NamedTempFile;
use uw_guest::{ExportError, Kernel, Profile, ProfileError, ProfileFormat, VirtAddr};

use crate::synthetic::{Build, Guest, both_generations};

pub fn load(bytes: &[u8]) -> Result<Profile, ProfileError> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Profile::load(file.path())
}

pub fn xz(bytes: &[u8]) -> Vec<u8> {
    let options = lzma_rust2::XzOptions::with_preset(0);
    let mut writer = lzma_rust2::XzWriter::new(Vec::new(), options).unwrap();
    writer.write_all(bytes).unwrap();
    writer.finish().unwrap()
}

#[test]
fn a_profile_stands_in_for_btf_and_kallsyms_wherever_kaslr_put_the_kernel() {
    for build in both_generations() {
        let guest = Guest::new(Build { btf: false, format: None, ..build });
        let profile = load(guest.isf().to_string().as_bytes()).unwrap();
        for vcpus in [&[guest.vcpu()][..], &[]] {
            let kernel = Kernel::discover(guest.machine.ram(), vcpus, Some(&profile)).unwrap();
            assert_eq!(kernel.symbol("_stext"), Some(VirtAddr(guest.symbol("_stext"))));
            assert_eq!(kernel.processes().unwrap()[0].identity().unwrap().comm.as_bytes(), b"init");
            assert!(kernel.origin().contains("profile"));
        }
    }
}

#[test]
fn an_exported_profile_stands_in_for_what_it_was_made_from() {
    for build in both_generations() {
        let guest = Guest::new(build);
        let found = Kernel::discover(guest.machine.ram(), &[], None).unwrap();
        let profile = load(found.export(ProfileFormat::Isf).unwrap().as_bytes()).unwrap();
        let kernel = Kernel::discover(guest.machine.ram(), &[], Some(&profile)).unwrap();
        assert_eq!(kernel.symbol("init_task"), found.symbol("init_task"));
        let (given, own) = (kernel.types(Some(&profile)).unwrap(), found.types(None).unwrap());
        assert_eq!(given.offset("mm_struct.pgd"), own.offset("mm_struct.pgd"));
        assert_eq!(kernel.processes().unwrap().len(), 2);
    }
}

#[test]
fn a_kernel_without_btf_has_nothing_to_export() {
    let guest = Guest::new(Build { btf: false, ..Build::default() });
    let profile = load(guest.isf().to_string().as_bytes()).unwrap();
    let kernel = Kernel::discover(guest.machine.ram(), &[], Some(&profile)).unwrap();
    assert_eq!(kernel.export(ProfileFormat::LibVmi), Err(ExportError::NoBtf));
}

#[test]
fn a_profile_is_the_same_however_it_was_saved() {
    let guest = Guest::new(Build { btf: false, ..Build::default() });
    let text = format!("{:#}\n", guest.isf());
    let marked = format!("\u{feff}{}", text.replace('\n', "\r\n"));
    let utf16 = |unit: fn(u16) -> [u8; 2]| marked.encode_utf16().flat_map(unit).collect();
    for bytes in [
        xz(text.as_bytes()),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
        marked.clone().into(),
    ] {
        let kernel = Kernel::discover(guest.machine.ram(), &[], Some(&load(&bytes).unwrap()));
        assert_eq!(kernel.unwrap().processes().unwrap().len(), 2);
    }
}

#[test]
fn a_profile_of_another_build_is_refused_naming_both() {
    let other = Guest::new(Build { release: "6.6.1-other", ..Build::default() });
    let (guest, profile) = (Guest::new(Build::default()), load(other.isf().to_string().as_bytes()));
    let error = Kernel::discover(guest.machine.ram(), &[guest.vcpu()], Some(&profile.unwrap()));
    let message = error.unwrap_err().to_string();
    assert!(message.contains(other.banner().trim()) && message.contains(guest.banner().trim()));
}

#[test]
fn a_profile_that_lacks_a_member_names_it() {
    let guest = Guest::new(Build::default());
    let mut isf = guest.isf();
    isf["user_types"]["cred"]["fields"] = json!({});
    let profile = load(isf.to_string().as_bytes()).unwrap();
    let error = Kernel::discover(guest.machine.ram(), &[], Some(&profile)).unwrap_err();
    assert!(error.to_string().contains("cred.euid"), "{error}");
}

#[test]
fn a_file_that_is_no_profile_gets_one_short_message_with_the_cause() {
    let isf = Guest::new(Build::default()).isf();
    let (mut narrow, mut nameless) = (isf.clone(), isf.clone());
    narrow["base_types"]["pointer"]["size"] = 4.into();
    nameless["symbols"]["linux_banner"] = json!({"address": 1});
    let (text, hostile) = (isf.to_string(), json!({"symbols": "\x1b[2J".repeat(9999)}));
    for (bytes, cause) in [
        (Vec::new(), "EOF"),
        (b"{}".to_vec(), "missing field"),
        (text.as_bytes()[..5000].to_vec(), "EOF"),
        (xz(text.as_bytes())[..500].to_vec(), "xz"),
        (narrow.to_string().into(), "64 bits"),
        (nameless.to_string().into(), "linux_banner"),
        (hostile.to_string().into(), "invalid type"),
        (format!("{{\"x\":{}", "[".repeat(1 << 20)).into(), "EOF"),
    ] {
        let message = load(&bytes).unwrap_err().to_string();
        assert!(message.contains(cause) && message.contains("dwarf2json"), "{message}");
        assert!(message.len() < 600 && !message.contains(char::is_control));
    }
}

#[test]
fn a_missing_or_oversized_profile_is_refused() {
    let file = NamedTempFile::new().unwrap();
    file.as_file().set_len(1 << 40).unwrap();
    assert!(matches!(Profile::load(file.path()), Err(ProfileError::TooLarge { .. })));
    assert!(matches!(Profile::load(&file.path().join("x")), Err(ProfileError::Io { .. })));
}
