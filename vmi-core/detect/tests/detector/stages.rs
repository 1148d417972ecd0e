use uw_detect::{Cause, Model, StageChange, wire};
use uw_record::{Call, Event, Gap, OpKind, ProcessKey};

use crate::scenario::Payload::*;
use crate::scenario::*;

const PROCESS: ProcessKey = ProcessKey(SCRIPT as u64);

fn moves(stages: &[StageChange]) -> Vec<(u8, u8, bool)> {
    stages.iter().map(|change| (change.from, change.to, change.needs_content)).collect()
}

fn attack() -> Scenario {
    for_each_document(|s, n| s.overwrite(SCRIPT, n, Text, Random))
}

fn other_calls(scenario: &mut Scenario, count: usize) {
    let call = Event::Call(Call { process: PROCESS, ..Call::default() });
    scenario.events.extend(std::iter::repeat_n(call, count));
}

fn missed(scenario: &mut Scenario, writes: u64, dirtied: u64) {
    scenario.events.push(Event::Gap(Gap { process: PROCESS, writes, dirtied, ..Gap::default() }));
}

#[test]
fn an_attack_climbs_from_polled_stages_to_trapped_ones() {
    let expected = [(0, 1, false), (1, 2, false), (2, 3, true), (3, 4, true)];
    assert_eq!(moves(&attack().verdicts().0), expected);
}

#[test]
fn trapping_for_content_traps_an_attack_sooner_and_a_compressor_only_briefly() {
    let model = Model::new(plain_model()).unwrap().trapping_for_content();
    let moves_of = |scenario: Scenario| moves(&scenario.verdicts_of(model.wire().clone()).0);
    assert_eq!(moves_of(attack()), [(0, 1, false), (1, 2, true), (2, 3, true), (3, 4, true)]);
    let compressor = for_each_document(|s, n| s.replace(SCRIPT, n, Text, XZ));
    assert_eq!(moves_of(compressor), [(0, 1, false), (1, 2, true), (2, 1, false)]);
}

#[test]
fn the_architecture_is_data() {
    let climb = |start, step_up| {
        let (stages, alarms) =
            attack().verdicts_of(wire::Model { start, step_up, ..plain_model() });
        assert_eq!(alarms.len(), 1);
        stages.iter().map(|change| (change.from, change.to)).collect::<Vec<_>>()
    };
    assert_eq!(climb(0, 2)[..2], [(0, 2), (2, 4)]);
    assert_eq!(climb(2, 1)[0], (2, 3));
    assert_eq!(climb(4, 1)[0], (4, 3));
}

#[test]
fn without_hindsight_content_counts_only_from_the_move_up() {
    let last = |hindsight| {
        attack().verdicts_of(wire::Model { hindsight, ..plain_model() }).1[0].paths.pop()
    };
    assert_eq!(last(true), Some(document(11).into()));
    assert_eq!(last(false), Some(document(15).into()));
}

#[test]
fn a_compressor_stays_where_content_cleared_it_and_does_not_bounce() {
    let scenario = for_each_document(|s, n| s.replace(SCRIPT, n, Text, XZ));
    assert_eq!(moves(&scenario.verdicts().0), [(0, 1, false), (1, 2, false)]);
    assert!(scenario.verdicts_of(wire::Model { steady: false, ..plain_model() }).0.len() > 20);
}

#[test]
fn a_process_that_was_cleared_is_caught_when_it_turns() {
    let mut scenario = for_each_document(|s, n| s.replace(SCRIPT, n, Text, XZ));
    (100..115).for_each(|n| scenario.replace(SCRIPT, n, Text, Random));
    assert_eq!(scenario.verdicts().1[0].files, 12);
}

#[test]
fn traps_are_lifted_between_files_and_the_evidence_is_kept() {
    let scenario = for_each_document(|s, n| {
        s.overwrite(SCRIPT, n, Text, Random);
        other_calls(s, 500);
    });
    let (stages, alarms) = scenario.verdicts();
    assert_eq!(moves(&stages)[2..5], [(2, 3, true), (3, 2, false), (2, 3, true)]);
    assert_eq!((stages[3].cause, alarms[0].files), (Cause::Calm, 12));
}

#[test]
fn traps_stay_while_a_long_file_is_encrypted() {
    let scenario = for_each_document(|s, n| {
        for block in 0..100 {
            let at = (block * SIZE, 100 * SIZE);
            s.transfer(SCRIPT, OpKind::Read, &document(n), at, Text);
            s.transfer(SCRIPT, OpKind::Write, &document(n), at, Random);
        }
    });
    let (stages, alarms) = scenario.verdicts();
    assert!(stages.iter().all(|it| it.cause != Cause::Calm) && alarms.len() == 1, "{stages:?}");
}

#[test]
fn a_mostly_missed_burst_sets_traps_for_a_while_and_less_readily_each_time() {
    let mut scenario = Scenario::new();
    for _ in 0..4 {
        missed(&mut scenario, 300, 1 << 20);
        other_calls(&mut scenario, 200);
    }
    let (stages, _) = scenario.verdicts();
    assert_eq!(moves(&stages), [(0, 3, true), (3, 2, false)]);
    assert_eq!(stages[0].cause, Cause::Missed);
}

#[test]
fn missed_writes_that_dirtied_no_file_set_no_trap() {
    let mut scenario = Scenario::new();
    missed(&mut scenario, 100_000, 0);
    assert_eq!(scenario.verdicts().0, []);
}

#[test]
fn nothing_moves_down_on_a_score_while_most_calls_are_missed() {
    let mut scenario = Scenario::new();
    for number in 0..20 {
        missed(&mut scenario, 300, 1 << 20);
        scenario.replace(SCRIPT, number, Text, Text);
    }
    assert_eq!(moves(&scenario.verdicts().0), [(0, 3, true)]);
}
