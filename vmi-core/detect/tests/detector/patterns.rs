use uw_record::OpKind::*;
use uw_record::{Content, Event, FileOp, Source};

use crate::scenario::Payload::*;
use crate::scenario::*;

#[track_caller]
fn assert_stopped(scenario: &Scenario) {
    for model in [plain_model(), shipped_model().wire().clone()] {
        let (_, alarms) = scenario.verdicts_of(model);
        assert_eq!(alarms.iter().map(|alarm| alarm.pid).collect::<Vec<_>>(), [SCRIPT]);
        assert!(alarms[0].files <= 20, "{alarms:?}");
    }
}

#[track_caller]
fn assert_never_trapped(scenario: &Scenario) {
    for model in [plain_model(), shipped_model().wire().clone()] {
        let (stages, alarms) = scenario.verdicts_of(model);
        assert_eq!(alarms, []);
        assert!(stages.iter().all(|change| !change.needs_content), "{stages:?}");
    }
}

#[test]
fn overwriting_in_place_is_stopped_whatever_the_file_was() {
    assert_stopped(&for_each_document(|s, n| s.overwrite(SCRIPT, n, Text, Random)));
    assert_stopped(&for_each_document(|s, n| s.overwrite(SCRIPT, n, JPEG, Random)));
}

#[test]
fn copying_and_deleting_is_stopped_also_behind_a_header_of_its_own() {
    for output in [Random, Behind(b"Salted__"), Behind(b"PK\x03\x04\x14\0\x01\0")] {
        assert_stopped(&for_each_document(|s, n| s.replace(SCRIPT, n, Text, output)));
    }
}

#[test]
fn writing_after_the_original_is_gone_is_stopped() {
    assert_stopped(&for_each_document(|s, n| {
        s.read(SCRIPT, &document(n), Text);
        s.op(SCRIPT, Write, &document(n)).truncates = true;
        s.fill(SCRIPT, &document(n), Random);
    }));
    assert_stopped(&for_each_document(|s, n| {
        s.read(SCRIPT, &document(n), Text);
        s.delete(SCRIPT, n);
        s.create(SCRIPT, &format!("/loot/{n}"), Random);
    }));
}

#[test]
fn renaming_over_the_original_is_stopped() {
    assert_stopped(&for_each_document(|s, n| {
        s.read(SCRIPT, &document(n), Text);
        s.create(SCRIPT, "/tmp/draft", Random);
        s.op(SCRIPT, Rename, "/tmp/draft").new_path = document(n).into();
    }));
}

fn archive_and_delete(files: u32, data: Payload) -> Scenario {
    let mut scenario = Scenario::new();
    scenario.create(SCRIPT, "/archive", data);
    for number in 0..files {
        scenario.read(SCRIPT, &document(number), Text);
        let end = SIZE * u64::from(number + 2);
        scenario.transfer(SCRIPT, Write, "/archive", (end, end), Random);
    }
    (0..files).for_each(|number| scenario.delete(SCRIPT, number));
    scenario
}

#[test]
fn one_archive_then_deleting_is_stopped_only_if_the_archive_needs_a_key() {
    assert_stopped(&archive_and_delete(100, Random));
    assert_never_trapped(&archive_and_delete(100, XZ));
}

#[test]
fn an_archive_of_more_files_than_are_remembered_is_stopped_as_soon() {
    assert_stopped(&archive_and_delete(4000, Random));
}

#[test]
fn one_huge_image_is_stopped_part_of_the_way_through() {
    let scenario = for_each_document(|s, n| {
        let at = (u64::from(n) << 20, 1 << 30);
        s.transfer(SCRIPT, Read, "/disk.img", at, Text);
        s.transfer(SCRIPT, Write, "/disk.img", at, Random);
    });
    assert_stopped(&scenario);
    assert_eq!(scenario.verdicts().1[0].files, 1);
}

#[test]
fn compressing_first_and_encrypting_afterwards_is_stopped() {
    let scenario = for_each_document(|s, n| {
        let packed = format!("{}.new", document(n));
        s.replace(SCRIPT, n, Text, XZ);
        s.read(SCRIPT, &packed, XZ);
        s.transfer(SCRIPT, Write, &packed, (0, SIZE), Random);
    });
    assert_eq!(scenario.verdicts().1.len(), 1);
}

#[test]
fn compressing_decrypting_editing_and_changing_keys_are_left_alone() {
    for (from, to) in [(Text, XZ), (JPEG, XZ), (Random, JPEG), (Text, Text), (Random, Random)] {
        assert_never_trapped(&for_each_document(|s, n| s.replace(SCRIPT, n, from, to)));
    }
}

#[test]
fn encrypted_backups_that_keep_the_originals_are_left_alone() {
    assert_never_trapped(&for_each_document(|s, n| s.copy(SCRIPT, n, Text, Random)));
}

#[test]
fn encrypting_and_deleting_its_own_scratch_files_is_left_alone() {
    assert_never_trapped(&for_each_document(|s, n| {
        s.create(SCRIPT, &document(n), Text);
        s.replace(SCRIPT, n, Text, Random);
    }));
}

#[test]
fn a_database_that_stores_random_blobs_is_left_alone() {
    assert_never_trapped(&for_each_document(|s, n| {
        s.transfer(SCRIPT, Read, "/base", (SIZE, 1 << 30), Text);
        s.transfer(SCRIPT, Write, "/base", (u64::from(n + 1) << 20, 1 << 30), Random);
    }));
}

/// The read shows what the process made of its buffer, as polling often does.
fn torn(scenario: &mut Scenario, from: &str, to: &str, source: Source) {
    scenario.transfer(SCRIPT, Write, to, (0, if from == to { SIZE } else { 0 }), Random);
    let Some(Event::FileOp(write)) = scenario.events.pop() else { unreachable!() };
    let read = FileOp { kind: Read, path: from.into(), source, ..write.clone() };
    scenario.events.extend([read, write].map(Event::FileOp));
    if from != to {
        scenario.op(SCRIPT, Delete, from);
    }
}

#[test]
fn a_buffer_that_was_encrypted_before_polling_copied_it_hides_nothing() {
    for (from, to) in [("/#", "/#"), ("/#", "/#.locked"), ("/#.pdf", "/loot/#")] {
        assert_stopped(&for_each_document(|s, n| {
            let [from, to] = [from, to].map(|name| name.replace('#', &n.to_string()));
            torn(s, &from, &to, Source::Polled);
        }));
    }
}

#[test]
fn moving_ciphertext_is_left_alone() {
    for (to, source) in [("/other/#.age", Source::Polled), ("/#.age.old", Source::Trapped)] {
        assert_never_trapped(&for_each_document(|s, n| {
            torn(s, &format!("/{n}.age"), &to.replace('#', &n.to_string()), source);
        }));
    }
}

#[test]
fn wiping_the_original_afterwards_hides_nothing() {
    assert_stopped(&for_each_document(|s, n| {
        let output = format!("{}.new", document(n));
        s.op(SCRIPT, Create, &output);
        s.read(SCRIPT, &document(n), Text);
        s.fill(SCRIPT, &output, Random);
        s.transfer(SCRIPT, Write, &document(n), (0, SIZE), Text);
        s.delete(SCRIPT, n);
    }));
}

#[test]
fn deleting_while_the_archive_is_still_in_a_buffer_is_stopped() {
    let scenario = for_each_document(|s, n| {
        s.read(SCRIPT, &document(n), Text);
        s.delete(SCRIPT, n);
        if n % 10 == 9 {
            let end = SIZE * u64::from(n / 10);
            s.transfer(SCRIPT, Write, "/archive", (end, end), Random);
        }
    });
    assert!(scenario.verdicts().1[0].files <= 25);
}

/// Creates a file, and writes its header with a call of its own.
fn create_with_header(scenario: &mut Scenario, name: &str, header: &[u8]) {
    scenario.op(SCRIPT, Create, name);
    if !header.is_empty() {
        let write = scenario.op(SCRIPT, Write, name);
        (write.size, write.offset, write.file_size) = (header.len() as u64, Some(0), Some(0));
        write.content = Content::of(header);
    }
}

fn seven_zip_header() -> Vec<u8> {
    [&b"7z\xbc\xaf\x27\x1c"[..], &[0; 26]].concat()
}

#[test]
fn a_7z_archive_is_judged_by_its_first_stream_and_not_by_a_full_buffer() {
    let archive = |offset, stream| {
        for_each_document(|s, n| {
            let name = format!("{}.7z", document(n));
            s.read(SCRIPT, &document(n), Text);
            create_with_header(s, &name, &seven_zip_header());
            s.transfer(SCRIPT, Write, &name, (offset, offset), stream);
            s.delete(SCRIPT, n);
        })
    };
    assert_stopped(&archive(32, Behind(b"\x77")));
    assert_never_trapped(&archive(32, Behind(b"\xe0\x0f\xff\x03\x00\x5d\x00")));
    assert_never_trapped(&archive(32, Behind(b"\x01")));
    assert_never_trapped(&archive(SIZE, Random));
}

#[test]
fn an_archive_that_stores_its_members_is_no_evidence_however_dense_they_are() {
    let archive = |name: &str, header: &[u8], first| {
        let mut scenario = for_each_document(|s, n| s.read(SCRIPT, &document(n), Text));
        create_with_header(&mut scenario, name, header);
        for (block, data) in (0..100).zip([first].into_iter().chain(std::iter::repeat(Random))) {
            let offset = header.len() as u64 + block * SIZE;
            scenario.transfer(SCRIPT, Write, name, (offset, offset), data);
        }
        (0..100).for_each(|number| scenario.delete(SCRIPT, number));
        scenario
    };
    let seven_zip = seven_zip_header();
    assert_never_trapped(&archive("/all.7z", &seven_zip, Text));
    assert_stopped(&archive("/all.7z", &seven_zip, Behind(b"\x77")));
    assert_never_trapped(&archive("/all.tar", &[], Behind(&[b' '; 400])));
    assert_stopped(&archive("/all.tar", &[], Random));
    assert_stopped(&archive("/all.tar", b"Salted__12345678", Random));
    assert_stopped(&archive("/all.tar", &[], Behind(&[b' '; 100])));
}

#[test]
fn the_name_of_a_tar_archive_does_not_vouch_for_what_replaces_its_content() {
    assert_stopped(&for_each_document(|s, n| {
        let name = format!("{}.tar", document(n));
        s.read(SCRIPT, &name, Text);
        s.op(SCRIPT, Write, &name).truncates = true;
        s.fill(SCRIPT, &name, Behind(&[b' '; 400]));
    }));
}

#[test]
fn a_7z_archive_whose_start_was_missed_is_no_evidence() {
    let archive = |writes: &[(u64, u64)]| {
        let mut scenario = for_each_document(|s, n| s.read(SCRIPT, &document(n), Text));
        for &(offset, size) in writes {
            scenario.transfer(SCRIPT, Write, "/all.7z", (offset, offset), Random);
            let Some(Event::FileOp(write)) = scenario.events.last_mut() else { unreachable!() };
            write.size = size;
        }
        (0..100).for_each(|number| scenario.delete(SCRIPT, number));
        scenario
    };
    // One in sixteen archives with no password ends in what could be whole blocks of a cipher.
    assert_never_trapped(&archive(&[(2_097_184, 659_008)]));
    assert_never_trapped(&archive(&[(49_195, 49_162), (98_368, 49_168)]));
    assert_never_trapped(&archive(&[(65_568, 65_536), (131_104, 4321)]));
}

#[test]
fn the_shipped_model_traps_what_writes_back_unchanged_starts_and_raises_no_alarm_for_that() {
    let scenario = for_each_document(|s, n| {
        s.read(SCRIPT, &document(n), Text);
        let Some(Event::FileOp(read)) = s.events.pop() else { unreachable!() };
        let read = FileOp { source: Source::Polled, size: 1 << 16, ..read };
        let write = FileOp { kind: Write, ..read.clone() };
        s.events.extend([read, write].map(Event::FileOp));
        s.op(SCRIPT, Listing, "/home");
    });
    let (stages, alarms) = scenario.verdicts_of(shipped_model().wire().clone());
    assert_eq!(alarms, []);
    assert!(stages.iter().any(|change| change.needs_content), "{stages:?}");
    assert!(!stages.last().unwrap().needs_content, "{stages:?}");
}

#[test]
fn the_shipped_model_lets_someone_encrypt_a_few_files() {
    let mut scenario = Scenario::new();
    (0..5).for_each(|n| scenario.replace(SCRIPT, n, Text, Random));
    (5..100).for_each(|n| scenario.replace(SCRIPT, n, Text, XZ));
    assert_eq!(scenario.verdicts_of(shipped_model().wire().clone()).1, []);
}

#[test]
fn the_shipped_model_stops_an_attack_that_hides_each_file_among_nine_harmless_ones() {
    let scenario = for_each_document(|s, n| {
        s.replace(SCRIPT, n * 10, Text, Random);
        (1..10).for_each(|other| s.replace(SCRIPT, n * 10 + other, Text, XZ));
    });
    assert_eq!(scenario.verdicts_of(shipped_model().wire().clone()).1.len(), 1);
}
