use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use uw_fileops::{Mapper, counted, is_relevant, resolve};
use uw_record::*;

use crate::allocations::allocations_of;
use crate::process::*;

/// Mostly values that mean something to [`Caller::new`], and the extremes.
fn word() -> impl Strategy<Value = u64> + Clone {
    let known = vec![0x100, 0x200, 0x300, 0x1000, 0o1101, 0x4020940d, AT_FDCWD, 1 << 63, u64::MAX];
    prop_oneof![3 => 0..8u64, 3 => prop::sample::select(known), 1 => any::<u64>()]
}

fn invocation() -> impl Strategy<Value = Invocation> {
    let all = [Abi::X86_64, Abi::I386].into_iter().flat_map(|abi| (0..512).map(move |n| (abi, n)));
    let relevant: Vec<_> = all.filter(|&(abi, number)| is_relevant(abi, number)).collect();
    (prop::sample::select(relevant), prop::array::uniform6(word()), prop::option::of(word()))
        .prop_map(|((abi, number), args, ret)| Invocation {
            abi,
            number,
            args,
            ret: ret.map(|r| r as i64),
            sp: 0,
        })
}

fn caller() -> impl Strategy<Value = Caller> {
    (prop::array::uniform16(word()), 0..64u8).prop_map(|(words, opcode)| {
        let file = regular("/a", words[0], words[1]);
        let mut caller = Caller::new().bytes(0x300, &pack(8, &words)).file(3, file);
        let mut entry: [u8; 64] = pack(4, &words).try_into().unwrap();
        entry[0] = opcode;
        caller.ring = vec![entry];
        caller.reach = words[5];
        caller.mapping = Some(Mapping { start: words[2], end: words[3], offset: words[4], file });
        caller
    })
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 4000, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default()
    })]

    #[test]
    fn any_call_gives_only_well_formed_operations(
        invocation in invocation(), entry in caller(), exit in caller(), late: bool,
    ) {
        let mut call = observed(invocation, &entry, &exit);
        call.duration = call.duration.filter(|_| !late);
        let mut events = Vec::new();
        Mapper::default().map(&call, &mut events);
        let (reads, writes) = counted(&invocation);
        prop_assert!(reads <= 1 && writes <= 1);
        prop_assert!(invocation.ret.is_none_or(|ret| ret >= 0) || events.is_empty());
        for event in events {
            let Event::FileOp(op) = event else { continue };
            let moves = matches!(op.kind, OpKind::Read | OpKind::Write) && !op.truncates;
            prop_assert_eq!(op.size > 0, moves);
            prop_assert!(op.path.is_empty() || op.path[0] == b'/' || op.path.starts_with(b"pipe:"));
            prop_assert!(op.content.is_none_or(|content| u64::from(content.sampled) <= op.size));
        }
    }

    #[test]
    fn fetching_never_allocates(invocation in invocation(), caller in caller()) {
        let mut data = CallData::with_capacity(1 << 17);
        let allocated = allocations_of(|| {
            caller.fetch(&Invocation { ret: None, ..invocation }, Phase::Entry, &mut data);
            caller.fetch(&invocation, Phase::Exit, &mut data);
        });
        prop_assert_eq!(allocated.count, 0);
    }

    #[test]
    fn a_resolved_path_is_normal_and_stays_inside_its_root(name in "[a./]{0,24}") {
        let path = resolve(b"/jail", b"/jail/home", name.as_bytes());
        prop_assert!(path == b"/jail" || path.starts_with(b"/jail/"));
        prop_assert_eq!(resolve(b"/", b"/", &path), path);
    }
}
