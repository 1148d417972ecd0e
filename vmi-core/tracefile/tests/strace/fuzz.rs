use std::collections::HashSet;

use proptest::prelude::*;
use proptest::sample::{Index, select};
use proptest::test_runner::RngSeed;
use uw_record::{Content, Event};

use crate::log::Log;
use crate::written::{FAMILY, ROUTES, STATE};

/// Lines of the sample logs in any order, with pieces of syntax put in and stretches taken out.
fn damaged() -> impl Strategy<Value = Vec<u8>> {
    let lines: Vec<_> = [FAMILY, ROUTES, STATE].into_iter().flat_map(str::lines).collect();
    let pieces: Vec<_> =
        "\"|\\|<|>|(|)|[|]|{|}|,| = |\n|é|0|-1|18446744073709551615|[pid 0] | <unfinished ...>\n|"
            .split('|')
            .collect();
    let edits = prop::collection::vec((any::<Index>(), 0..9usize, select(pieces)), 0..40);
    (prop::collection::vec(select(lines), 1..40), edits).prop_map(|(lines, edits)| {
        let mut text = lines.join("\n").into_bytes();
        for (index, removed, piece) in edits {
            let at = index.index(text.len() + 1);
            text.splice(at..text.len().min(at + removed), piece.bytes());
        }
        text
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 2000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn in_any_log_a_process_is_announced_before_it_acts_and_is_silent_after_its_exit(text in damaged()) {
        let mut living = HashSet::new();
        for event in Log::read(text).map(|log| log.events).unwrap_or_default() {
            match event {
                Event::Process(process) => drop(living.insert(process.key)),
                Event::Exit(exit) => prop_assert!(living.remove(&exit.process)),
                Event::Call(call) => prop_assert!(living.contains(&call.process)),
                Event::FileOp(op) => prop_assert!(living.contains(&op.process)),
                _ => {}
            }
        }
    }

    #[test]
    fn any_bytes_survive_being_quoted(data in prop::collection::vec(any::<u8>(), 1..40), hex: bool) {
        let quote = |&byte: &u8| match byte {
            _ if hex => format!("\\x{byte:02x}"),
            b'"' | b'\\' => format!("\\{}", char::from(byte)),
            b' '..=b'~' => char::from(byte).into(),
            _ => format!("\\{byte:03o}"),
        };
        let (quoted, size) = (data.iter().map(quote).collect::<String>(), data.len());
        let log = Log::read(format!("write(3</a>, \"{quoted}\", {size}) = {size}")).unwrap();
        prop_assert_eq!(log.ops().next().unwrap().content, Content::of(&data));
    }
}
