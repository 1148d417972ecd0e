//! Traces: stored samples, round trips and damage.

mod samples;

use std::io::Cursor;
use std::path::Path;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uw_record::*;
use uw_tracefile::{ReadProblem, Reader, Writer};

use crate::samples::{TOTALS, header, origins, version_1};

fn written(events: &[Event]) -> Vec<u8> {
    let mut writer = Writer::new(Vec::new(), &header()).unwrap();
    events.iter().for_each(|event| writer.write(event).unwrap());
    writer.finish(TOTALS).unwrap()
}

fn read(bytes: &[u8]) -> (Vec<Event>, Option<ReadProblem>) {
    let mut events = Vec::new();
    let result = Reader::new(Cursor::new(bytes.to_vec()), Path::new("t"))
        .and_then(|mut reader| reader.try_for_each(|event| event.map(|event| events.push(event))));
    (events, result.err().map(|error| error.problem))
}

#[test]
fn a_version_1_trace_opens_for_ever() {
    let mut reader = Reader::open(Path::new("tests/version-1.trace")).unwrap();
    assert_eq!(reader.header(), &header());
    assert_eq!(reader.by_ref().map(Result::unwrap).collect::<Vec<_>>(), version_1());
    assert_eq!(reader.totals(), Some(TOTALS));
}

#[test]
fn every_kind_of_event_comes_back_as_it_was_written() {
    assert!(matches!(read(&written(&version_1())), (events, None) if events == version_1()));
}

/// The events without the data of their calls, as far as they can be read.
fn read_without_data(bytes: &[u8]) -> Vec<Event> {
    let reader = Reader::new(Cursor::new(bytes.to_vec()), Path::new("t")).unwrap();
    let mut reader = reader.without_call_data();
    std::iter::from_fn(|| reader.next_ref().ok()?.cloned()).collect()
}

fn bare(mut events: Vec<Event>) -> Vec<Event> {
    for event in &mut events {
        if let Event::Call(call) = event {
            call.data.clear();
        }
    }
    events
}

#[test]
fn events_that_are_read_without_call_data_lack_nothing_else() {
    let events = [version_1(), origins(), version_1()].concat();
    assert_eq!(read_without_data(&written(&events)), bare(events));
}

#[test]
fn origins_come_back_as_they_were_written_for_ever() {
    assert_eq!(read(&written(&origins())).0, origins());
    assert_eq!(read(&std::fs::read("tests/origins.trace").unwrap()).0, origins());
}

#[test]
fn a_trace_cut_anywhere_gives_its_first_events_and_says_that_it_is_cut_off() {
    let events: Vec<_> = version_1().into_iter().cycle().take(200).collect();
    let bytes = written(&events);
    for length in 1..bytes.len() {
        let (got, problem) = read(&bytes[..length]);
        assert!(events.starts_with(&got));
        assert!(
            matches!(problem, Some(ReadProblem::CutOff { events }) if events == got.len() as u64)
        );
    }
    assert_eq!(read(&bytes[..bytes.len() - 1]).0.len(), 128);
}

#[test]
fn what_was_flushed_survives_a_writer_that_never_finishes() {
    let mut bytes = Vec::new();
    let mut writer = Writer::new(&mut bytes, &header()).unwrap();
    version_1().iter().for_each(|event| writer.write(event).unwrap());
    writer.flush().unwrap();
    assert!(matches!(read(&bytes), (got, Some(ReadProblem::CutOff { .. })) if got == version_1()));
}

#[test]
fn no_damaged_byte_changes_an_event_unnoticed() {
    let bytes = written(&version_1());
    for index in 0..bytes.len() {
        let mut damaged = bytes.clone();
        damaged[index] ^= 0x55;
        let (got, problem) = read(&damaged);
        assert!(version_1().starts_with(&got) && (problem.is_some() || got == version_1()));
        assert!(!matches!(problem, Some(ReadProblem::CutOff { .. })), "byte {index}");
    }
}

#[test]
fn each_wrong_file_is_named_for_what_it_is() {
    let message = |bytes: &[u8]| read(bytes).1.unwrap().to_string();
    let trace = written(&[]);
    assert!(message(b"").starts_with("is empty"));
    assert!(message(b"\x7fELF\x02\x01\x01\0\0").starts_with("is a program"));
    assert!(message(b"\x0a\x10underwatch model\x10\x01").starts_with("is a model"));
    assert!(message(b"\x1f\x8b\x08").contains("gzip"));
    assert!(message(&[&trace[..8], &[2, 0, 0, 0]].concat()).contains("version 2"));
    assert!(message(&trace.repeat(2)).contains("more data after its end"));
    let opened = |path| Reader::open(Path::new(path)).err().unwrap().to_string();
    assert!(opened("tests").starts_with("tests is a folder"));
    assert!(opened("no\x1bne").starts_with("no\\x1bne does not exist"));
}

/// A whole header, then one frame that holds `message` under a valid checksum.
fn with_block(message: &[u8]) -> Vec<u8> {
    let mut bytes = Vec::new();
    Writer::new(&mut bytes, &header()).unwrap();
    let packed = zstd::bulk::compress(message, 1).unwrap();
    let length = packed.len() as u32;
    [&bytes[..], &length.to_le_bytes(), &(!length).to_le_bytes(), &packed].concat()
}

/// The message of the one block that a few events make.
fn block_of(events: &[Event]) -> Vec<u8> {
    let mut start = Vec::new();
    Writer::new(&mut start, &header()).unwrap();
    zstd::decode_all(&written(events)[start.len() + 8..]).unwrap()
}

#[test]
fn a_block_with_split_columns_and_unknown_fields_reads_the_same() {
    let gap = |reads| Event::Gap(Gap { reads, ..Gap::default() });
    let unknown_field = [0xf8, 0x07, 1];
    let block = [block_of(&[gap(1)]), unknown_field.into(), block_of(&[gap(2)])].concat();
    assert!(matches!(read(&with_block(&block)), (got, None) if got == [gap(1), gap(2)]));
}

#[test]
fn a_decompression_bomb_is_refused() {
    let problem = read(&with_block(&vec![0; 64 << 20])).1.unwrap();
    assert!(problem.to_string().contains("over the limit of 4 MiB"));
}

#[test]
fn an_event_past_the_limits_is_refused_and_the_trace_stays_whole() {
    let mut writer = Writer::new(Vec::new(), &header()).unwrap();
    let huge = Event::FileOp(FileOp { path: vec![b'x'; 1 << 20], ..FileOp::default() });
    assert!(writer.write(&huge).unwrap_err().to_string().contains("limit"));
    writer.write(&version_1()[4]).unwrap();
    assert!(
        matches!(read(&writer.finish(TOTALS).unwrap()), (got, None) if got == version_1()[4..5])
    );
}

#[test]
fn a_trace_with_more_paths_than_the_tables_hold_reads_back() {
    let path = |n: u32| [&n.to_le_bytes()[..], &[b'x'; 60_000]].concat();
    let op = |n: u32| Event::FileOp(FileOp { path: path(n / 2), ..FileOp::default() });
    let events: Vec<_> = (0..1200).map(op).collect();
    assert!(matches!(read(&written(&events)), (got, None) if got == events));
}

fn file_op() -> impl Strategy<Value = Event> {
    let number = || prop_oneof![0..3u64, any::<u64>()];
    let numbers =
        (number(), number(), number(), prop::option::of(number()), prop::option::of(number()));
    (numbers, any::<bool>(), "[ab]{0,2}", "[ab]{0,2}", "[ab]{0,3}").prop_map(
        |((time, process, size, offset, file_size), writes, path, new_path, data)| {
            Event::FileOp(FileOp {
                time,
                process: ProcessKey(process),
                kind: if writes { OpKind::Write } else { OpKind::Read },
                path: path.into(),
                new_path: new_path.into(),
                size,
                offset,
                file_size,
                content: Content::of(data.as_bytes()),
                ..FileOp::default()
            })
        },
    )
}

proptest! {
    #![proptest_config(ProptestConfig {
        rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_operations_come_back_exactly(events in prop::collection::vec(file_op(), 0..150)) {
        let (got, problem) = read(&written(&events));
        prop_assert!(problem.is_none());
        prop_assert_eq!(got, events);
    }

    #[test]
    fn a_forged_block_with_a_valid_checksum_is_read_or_called_damaged(
        edits in prop::collection::vec(any::<(prop::sample::Index, u8)>(), 40),
    ) {
        let block = block_of(&version_1());
        for pair in edits.chunks(2) {
            let mut forged = block.clone();
            pair.iter().for_each(|(index, byte)| *index.get_mut(&mut forged) = *byte);
            let (got, problem) = read(&with_block(&forged));
            prop_assert!(got.len() <= forged.len());
            let named = matches!(problem, None | Some(ReadProblem::Corrupt { .. } | ReadProblem::CutOff { .. }));
            prop_assert!(named);
            // The quick way with calls agrees with the generated code wherever that gets through.
            prop_assert!(bare(read_without_data(&with_block(&forged))).starts_with(&bare(got)));
        }
    }
}
