//! What keeps an adaptive poller awake.

use uw_detect::{Detector, Indicator, Model};
use uw_record::{Event, Gap, ProcessKey};

use crate::scenario::Payload::{Random, Text};
use crate::scenario::{SCRIPT, Scenario, XZ, for_each_document, plain_model};

fn indicators(scenario: &Scenario, allowed: bool) -> Vec<Indicator> {
    let (mut detector, mut verdicts) = (Detector::new(Model::new(plain_model()).unwrap()), vec![]);
    let observe = |event| {
        detector.observe(event, &mut verdicts);
        if allowed && verdicts.drain(..).any(|it| matches!(it, uw_detect::Verdict::Alarm(_))) {
            detector.allow(ProcessKey(SCRIPT.into()));
        }
        detector.indicator()
    };
    scenario.events.iter().filter_map(observe).collect()
}

#[test]
fn each_encrypted_file_is_a_stronger_indicator_and_a_culprit_is_followed_unless_allowed() {
    let scenario = for_each_document(|s, n| s.overwrite(SCRIPT, n, Text, Random));
    let all = indicators(&scenario, false);
    assert_eq!(all[..3], [1, 2, 3].map(Indicator::Encrypted));
    assert_eq!((all.len(), all[99]), (100, Indicator::Culprit));
    assert!(!indicators(&scenario, true).contains(&Indicator::Culprit));
}

#[test]
fn compressing_gives_no_indicator() {
    assert_eq!(indicators(&for_each_document(|s, n| s.replace(SCRIPT, n, Text, XZ)), false), []);
}

#[test]
fn encrypted_copies_give_no_indicator() {
    assert_eq!(indicators(&for_each_document(|s, n| s.copy(SCRIPT, n, Text, Random)), false), []);
}

#[test]
fn calls_that_were_slept_through_set_no_trap() {
    let stages = |skipped| {
        let (mut scenario, process) = (Scenario::new(), ProcessKey(SCRIPT.into()));
        let gap = Gap { process, writes: 5000, dirtied: 1 << 20, skipped, ..Gap::default() };
        scenario.events.push(Event::Gap(gap));
        scenario.verdicts().0.len()
    };
    assert_eq!((stages(true), stages(false)), (0, 1));
}
