//! What holds for any stream at all.

use proptest::prelude::*;
use proptest::sample::select;
use proptest::test_runner::RngSeed;
use uw_detect::{Detector, Model, StageChange, wire};
use uw_record::{Content, Event, Exit, FileOp, Gap, OpKind, Process, ProcessKey};

use crate::scenario::*;

pub fn seeded(cases: u32) -> ProptestConfig {
    let rng_seed = RngSeed::Fixed(1);
    ProptestConfig { cases, rng_seed, failure_persistence: None, ..ProptestConfig::default() }
}

fn key() -> impl Strategy<Value = ProcessKey> {
    (2..7u64).prop_map(ProcessKey)
}

fn amount() -> impl Strategy<Value = u64> {
    select(vec![0, 0, 32, 4096, 1 << 22, u64::MAX])
}

fn content() -> impl Strategy<Value = Option<Content>> {
    let mut rng = fastrand::Rng::with_seed(1);
    let random: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(4096).collect();
    let absurd = Content { sampled: u16::MAX, entropy: f32::NAN, ..Content::default() };
    select(vec![None, Content::of(&random), Content::of(&[b'a'; 500]), Some(absurd)])
}

fn operation() -> impl Strategy<Value = Event> {
    use OpKind::*;
    let kind = select(vec![Read, Read, Write, Write, Create, Delete, Rename, Listing]);
    let path = || select(vec!["", "/a", "/a.x", "/b", "/b.x", "c", "."]).prop_map(Vec::from);
    let place = (prop::option::of(amount()), prop::option::of(amount()), prop::bool::weighted(0.1));
    (key(), kind, path(), path(), amount(), place, content()).prop_map(
        |(process, kind, path, new_path, size, (offset, file_size, truncates), content)| {
            let op = FileOp { process, kind, path, new_path, size, ..FileOp::default() };
            Event::FileOp(FileOp { offset, file_size, truncates, content, ..op })
        },
    )
}

fn stream() -> impl Strategy<Value = Scenario> {
    let process = |(key, parent, session_leader): (ProcessKey, _, _)| {
        let (pid, parent) = (key.0 as u32, Some(parent));
        Event::Process(Process { key, parent, pid, session_leader, ..Process::default() })
    };
    let gap = |(process, n)| {
        Event::Gap(Gap { process, reads: n, writes: n, dirtied: n, time: n, skipped: n % 5 == 0 })
    };
    let event = prop_oneof![
        60 => operation(),
        4 => (key(), key(), any::<bool>()).prop_map(process),
        1 => key().prop_map(|process| Event::Exit(Exit { process, ..Exit::default() })),
        1 => (key(), amount()).prop_map(gap),
    ];
    prop::collection::vec(event, 0..400).prop_map(|events| {
        let mut scenario = Scenario::new();
        scenario.events.extend(events);
        scenario
    })
}

proptest! {
    #![proptest_config(seeded(100))]

    #[test]
    fn no_stream_panics_or_blames_anyone_twice(scenario in stream(), stride in 0..3u32) {
        let mut model = plain_model();
        model.windows = Some(wire::Windows { stride, calls: 8, milliseconds: 1 });
        for stage in &mut model.stages {
            stage.forest.as_mut().unwrap().trees[0].feature[0] = 1;
            stage.forest.as_mut().unwrap().trees[0].value[0] = 0.1;
        }
        let (_, alarms) = scenario.verdicts_of(model);
        let ends = scenario.events.iter().filter(|event| matches!(event, Event::Exit(_))).count();
        let culprits: std::collections::HashSet<_> = alarms.iter().map(|a| (a.process, a.scope)).collect();
        prop_assert!(alarms.len() <= culprits.len() + 2 * ends);
    }

    #[test]
    fn content_has_no_say_in_the_first_two_stages(mut scenario in stream()) {
        let low = |scenario: &Scenario| -> Vec<StageChange> {
            let mut model = plain_model();
            model.stages.truncate(3);
            model.stages[2].min_windows = u32::MAX;
            scenario.verdicts_of(model).0
        };
        let with = low(&scenario);
        for event in &mut scenario.events {
            if let Event::FileOp(op) = event {
                op.content = None;
            }
        }
        prop_assert_eq!(with, low(&scenario));
    }
}

/// The most processes that the detector held while `step` ran 100,000 times.
fn most_held(mut step: impl FnMut(&mut Scenario) -> u32) -> usize {
    let mut detector = Detector::new(Model::new(plain_model()).unwrap());
    let mut scenario = Scenario::new();
    let held = (0..100_000).map(|_| {
        let pid = step(&mut scenario);
        scenario.op(pid, OpKind::Listing, "/");
        scenario.events.drain(..).for_each(|event| detector.observe(&event, &mut Vec::new()));
        detector.processes()
    });
    held.max().unwrap()
}

#[test]
fn short_processes_leave_nothing_behind() {
    let short = |scenario: &mut Scenario| {
        scenario.child(SCRIPT, |scenario, pid| scenario.delete(pid, pid));
        SCRIPT
    };
    assert_eq!(most_held(short), 4);
}

#[test]
fn a_chain_in_which_each_starts_the_next_and_ends_leaves_nothing_behind() {
    let mut last = SCRIPT;
    let next = |scenario: &mut Scenario| {
        let pid = scenario.start(last, false);
        scenario.exit(std::mem::replace(&mut last, pid));
        pid
    };
    assert!(most_held(next) <= 6);
}

#[test]
fn processes_whose_end_is_never_seen_are_held_only_up_to_a_limit() {
    assert!(most_held(|scenario| scenario.start(INIT, false)) <= 32_768);
}

#[test]
fn evicting_in_the_middle_of_a_fork_miscounts_no_children() {
    let mut scenario = Scenario::new();
    let all: Vec<_> = (0..32_770).map(|_| scenario.start(SCRIPT, false)).collect();
    all.into_iter().for_each(|pid| scenario.exit(pid));
    assert_eq!(scenario.verdicts().1, []);
}
