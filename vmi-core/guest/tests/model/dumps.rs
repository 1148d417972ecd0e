use std::io::Write;

use tempfile::NamedTempFile;
use uw_driver::PhysAddr;
use uw_guest::{Dump, DumpError, Kernel};

use crate::synthetic::machine::{Machine, PAGE};
use crate::synthetic::{Build, Guest};

pub const HEADERS: usize = 1024;
const GIB: u64 = 1 << 30;

pub fn open(bytes: &[u8]) -> Result<Dump, DumpError> {
    let mut file = NamedTempFile::new().unwrap();
    file.write_all(bytes).unwrap();
    Dump::open(file.path())
}

/// As QEMU writes it. One piece of RAM is listed twice, as in a dump with paging, and the last is
/// the first page again, at 4 GiB.
pub fn elf(guest: &Guest) -> Vec<u8> {
    let (size, start, vcpu) = (guest.machine.used.get(), HEADERS as u64, guest.vcpu());
    let mut bytes = vec![0; HEADERS];
    let mut put = |at: usize, words: &[u64]| {
        let words = words.iter().flat_map(|word| word.to_le_bytes());
        bytes[at..].iter_mut().zip(words).for_each(|(to, from)| *to = from);
    };
    put(
        0,
        &[u64::from_le_bytes(*b"\x7fELF\x02\x01\x01\0"), 0, 4 | 62 << 16, 0, 64, 0, 56 << 48, 4],
    );
    put(64, &[4, 400, 0, 0, 460]);
    put(120, &[1, start, 0, 0, size]);
    put(176, &[1, start + PAGE, 0, PAGE, PAGE]);
    put(232, &[1, start, 0, 4 * GIB, PAGE]);
    put(400, &[5 | 440 << 32, u64::from_le_bytes(*b"\0\0\0\0QEMU")]);
    put(420, &[1 | 440 << 32]);
    put(420 + 384, &[vcpu.idt_base, vcpu.cr0, 0, 0, vcpu.cr3, vcpu.cr4]);
    bytes.extend(guest.machine.read(0, size as usize));
    bytes
}

#[test]
fn an_elf_dump_gives_ram_and_vcpus() {
    let guest = Guest::new(Build { levels: 5, ..Build::default() });
    guest.machine.set_word(8, 42);
    let Dump { ram, vcpus } = open(&elf(&guest)).unwrap();
    assert_eq!(vcpus, [guest.vcpu()]);
    assert_eq!(ram.size(), guest.machine.used.get() + PAGE);
    assert_eq!(ram.read_u64(PhysAddr(4 * GIB + 8)), Ok(42));
    assert_eq!(Kernel::discover(ram, &vcpus, None).unwrap().processes().unwrap().len(), 2);
}

#[test]
fn a_raw_file_is_split_at_the_pci_hole_of_its_machine() {
    // An image of physical memory, which includes the hole; then the RAM files of q35 and pc.
    for (end, offset_of_4_gib) in [(5, 4), (7, 2), (6, 3)] {
        let guest = Guest::boot(Machine::new(5 * GIB), Build::default());
        guest.set_word(guest.symbol("max_pfn"), end * GIB / PAGE);
        guest.machine.set_word(offset_of_4_gib * GIB, 42);
        let dump = Dump::open(guest.machine.path()).unwrap();
        assert_eq!(dump.ram.read_u64(PhysAddr(4 * GIB)), Ok(42));
    }
}

#[test]
fn a_dump_that_is_cut_off_anywhere_says_so() {
    let bytes = elf(&Guest::new(Build::default()));
    for length in [20, 100, 500, HEADERS, bytes.len() - 1] {
        assert!(matches!(open(&bytes[..length]), Err(DumpError::CutOff { .. })), "{length}");
    }
}

#[test]
fn a_file_that_is_no_dump_is_named_for_what_it_is() {
    let message = |result: Result<Dump, DumpError>| result.unwrap_err().to_string();
    assert!(message(open(b"")).contains("empty"));
    assert!(message(open(b"makedumpfile\0\0\0\0")).contains("kdump"));
    for (start, way) in [
        (&b"AVML\x02"[..], "avml-convert --source-format lime_compressed"),
        (b"EMiL\x02", "a version later than 1"),
        (b"\x78\x9c", "pigz -dz"),
        (b"\x38\x8d", "pigz -dz"),
    ] {
        assert!(message(open(&[start, &[0; 32]].concat())).contains(way), "{way}");
    }
    assert!(message(Dump::open(&std::env::current_exe().unwrap())).contains("not a memory dump"));
    assert!(message(Dump::open(&std::env::temp_dir())).contains("not a regular file"));
    assert!(message(Dump::open("no/such/dump".as_ref())).contains("No such file"));
}
