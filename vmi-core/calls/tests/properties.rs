//! Whatever a guest puts in its registers and its memory, decoding stays harmless.

#[path = "../../guest/tests/model/allocations.rs"]
mod allocations;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uw_calls::{Filter, Style, fetch, is_complete, render, trim};
use uw_record::{Abi, Call, CallData, Fetch, FileKind, Invocation, Item, OpenFile, Phase};

/// A process whose memory starts at address zero, so that small numbers are pointers too.
struct Process<'a> {
    memory: &'a [u8],
    phase: Phase,
    data: &'a mut CallData,
}

impl Fetch for Process<'_> {
    fn memory(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        let rest = self.memory.get(address as usize..).filter(|rest| !rest.is_empty())?;
        let bytes = &rest[..length.min(rest.len())];
        if self.data.room() < bytes.len() + CallData::ITEM_OVERHEAD {
            return None;
        }
        self.data.push(self.phase, Item::Memory { address, bytes });
        Some(bytes)
    }

    fn string(&mut self, address: u64, limit: usize) -> Option<&[u8]> {
        let nul = self.memory.get(address as usize..)?.iter().position(|byte| *byte == 0);
        self.memory(address, nul.map_or(limit, |at| limit.min(at + 1)))
    }

    fn descriptor(&mut self, fd: i32) -> Option<FileKind> {
        let file = OpenFile { path: b"/\x1b[2J>\n\xff", ..Default::default() };
        (self.data.room() > 100).then(|| {
            self.data.push(self.phase, Item::Descriptor { fd, file });
            file.kind
        })
    }
}

/// The call with its data, and whether all that was asked for could be read.
fn observe(invocation: Invocation, memory: &[u8], style: Style) -> (Call, bool) {
    let mut call =
        Call { invocation, data: CallData::with_capacity(16 << 10), ..Default::default() };
    let mut whole = true;
    let allocated = allocations::allocations_of(|| {
        for phase in [Phase::Entry, Phase::Exit] {
            let mut process = Process { memory, phase, data: &mut call.data };
            whole &= fetch(&invocation, phase, style, &mut process);
        }
    });
    assert_eq!(allocated.count, 0, "fetching allocated for {invocation:?}");
    (call, whole)
}

fn line(call: &Call, style: Style) -> String {
    let mut line = String::new();
    render(call, style, &mut line);
    line
}

fn word() -> impl Strategy<Value = u64> {
    prop_oneof![4 => 0..20u64, 4 => 0..600u64, 1 => (0..20u64).prop_map(|n| !n), 1 => any::<u64>()]
}

fn call_of(name: &str, args: [u64; 6], ret: Option<i64>) -> Invocation {
    let number = uw_calls::number(Abi::X86_64, name).unwrap();
    Invocation { number, args, ret, ..Default::default() }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 128,
        rng_seed: RngSeed::Fixed(3),
        failure_persistence: None,
        ..Default::default()
    })]

    #[test]
    fn any_call_is_fetched_without_allocating_and_shown_as_one_line_of_text(
        args in proptest::array::uniform6(word()),
        ret in proptest::option::weighted(0.9, word()),
        words in proptest::collection::vec(word(), 0..200),
        string_limit in prop_oneof![0..40usize, Just(usize::MAX)],
        paths: bool,
        i386: bool,
    ) {
        let (abi, size) = if i386 { (Abi::I386, 4) } else { (Abi::X86_64, 8) };
        let memory: Vec<u8> = words.iter().flat_map(|w| w.to_le_bytes()[..size].to_vec()).collect();
        let args = args.map(|arg| if i386 { arg & 0xffff_ffff } else { arg });
        let (style, ret) = (Style { string_limit, paths }, ret.map(|ret| ret as i64));
        for number in (0..480).chain([u32::MAX]) {
            let invocation = Invocation { abi, number, args, ret, sp: args[5] };
            let (call, whole) = observe(invocation, &memory, style);
            let line = line(&call, style);
            prop_assert!(line.bytes().all(|byte| (b' '..=b'~').contains(&byte)), "{line:?}");
            let longest = if string_limit < 40 { 1 << 18 } else { 1 << 25 };
            prop_assert!(line.len() < longest);
            // Rendering wants nothing that fetching did not ask for.
            prop_assert!(is_complete(&call, style) || !whole || ret.is_none(), "{line}");
        }
    }

    #[test]
    fn trimming_changes_no_line(
        args in proptest::array::uniform6(word()),
        ret in proptest::option::weighted(0.9, word()),
        words in proptest::collection::vec(word(), 100..200),
    ) {
        let memory: Vec<u8> = words.iter().flat_map(|word| word.to_le_bytes()).collect();
        let (style, ret) = (Style::default(), ret.map(|ret| ret as i64));
        for number in 0..480 {
            let invocation = Invocation { number, args, ret, ..Default::default() };
            let mut call = Call { invocation, ..Default::default() };
            for phase in [Phase::Entry, Phase::Exit] {
                call.data.push(phase, Item::Memory { address: 0, bytes: &memory });
            }
            let before = line(&call, style);
            trim(&mut call, style);
            prop_assert_eq!(line(&call, style), before);
        }
    }

    #[test]
    fn any_expression_gives_a_filter_or_one_line_of_text(
        text in r"(trace=)?!?([?%/]?(open|read|file|all|[a-z(\[*@]{0,4}|\PC|\x1b|\n|[0-9]{1,12}),?){0,4}",
    ) {
        if let Err(error) = Filter::parse(&[text]) {
            prop_assert!(!error.to_string().contains(char::is_control));
        }
    }

    #[test]
    fn a_negated_filter_has_the_other_calls(
        list in r"((openat|%file|network|/rt_|none|59|mmap2),){1,3}",
        number in 0..600u32,
    ) {
        let [plain, negated] = ["", "!"].map(|not| Filter::parse(&[format!("{not}{list}")]).unwrap());
        prop_assert_ne!(plain.contains(Abi::X86_64, number), negated.contains(Abi::X86_64, number));
    }
}

#[test]
fn what_was_not_seen_is_marked_and_makes_the_call_incomplete() {
    let style = Style::default();
    for (name, ret, memory, shown, complete) in [
        ("write", Some(5), &b"\0hello"[..], r#"write(3, "hello", 5) = 5"#, true),
        ("write", None, b"\0hello", r#"write(3, "hello", 5) = ?"#, false),
        ("write", Some(5), b"\0hel", r#"write(3, "hel"..., 5) = 5"#, false),
        ("write", Some(5), b"", "write(3, 0x1, 5) = 5", false),
        ("write", Some(-14), b"\0hel", "write(3, 0x1, 5) = -1 EFAULT (Bad address)", true),
        ("read", None, b"\0stale", "read(3, 0x1, 5) = ?", false),
        ("exit_group", None, b"", "exit_group(3) = ?", true),
    ] {
        let (call, _) = observe(call_of(name, [3, 1, 5, 0, 0, 0], ret), memory, style);
        assert_eq!(line(&call, style).split_whitespace().collect::<Vec<_>>().join(" "), shown);
        assert_eq!(is_complete(&call, style), complete, "{shown}");
    }
}

#[test]
fn trimming_leaves_of_a_sample_only_what_the_line_shows() {
    let invocation = call_of("write", [3, 1, 4096, 0, 0, 0], Some(4096));
    let mut call = Call { invocation, ..Default::default() };
    call.data.push(Phase::Entry, Item::Memory { address: 1, bytes: &[b'a'; 4096] });
    trim(&mut call, Style::default());
    assert_eq!(call.data.memory(Phase::Entry, 1), Some(&[b'a'; 32][..]));
}

#[test]
fn the_result_is_aligned_from_the_start_of_the_line() {
    let call = Call { invocation: call_of("getpid", [0; 6], Some(7)), ..Default::default() };
    let mut out = String::from("an earlier line\n7     ");
    render(&call, Style::default(), &mut out);
    assert_eq!(out, format!("an earlier line\n{:40}= 7", "7     getpid()"));
}
