//! A guest cannot make the detector grow without end, nor hide an attack by trying.

use uw_detect::{Detector, Model, Verdict};
use uw_record::OpKind;

use crate::allocations::allocations_of;
use crate::scenario::*;

const LIMIT: usize = 24 << 20;

/// `noise` is what each of `processes` does and then lives on. Between them a slow scrambler
/// overwrites 16 files.
fn assert_bounded_and_alert(processes: u32, noise: impl Fn(&mut Scenario, u32)) {
    let mut detector = Detector::new(Model::new(plain_model()).unwrap());
    let (mut scenario, mut blamed) = (Scenario::new(), Vec::new());
    let allocated = allocations_of(|| {
        for number in 0..processes {
            if number % (processes / 16) == 0 {
                scenario.overwrite(SCRIPT, number, Payload::Text, Payload::Random);
            }
            let pid = scenario.start(INIT, false);
            noise(&mut scenario, pid);
            let mut verdicts = Vec::new();
            scenario.events.drain(..).for_each(|event| detector.observe(&event, &mut verdicts));
            blamed.extend(verdicts.into_iter().filter_map(|verdict| match verdict {
                Verdict::Alarm(alarm) => Some(alarm.pid),
                Verdict::Stage(_) => None,
            }));
        }
    });
    assert!(allocated.peak < LIMIT, "{} bytes", allocated.peak);
    assert_eq!(blamed, [SCRIPT]);
}

#[test]
fn many_processes_that_each_read_thousands_of_files() {
    assert_bounded_and_alert(64, |scenario, pid| {
        (0..3600).for_each(|number| scenario.op(pid, OpKind::Read, &document(number)).size = 1);
    });
}

#[test]
fn many_processes_that_each_delete_files_with_the_longest_names() {
    let folder = "/folder".repeat(570);
    assert_bounded_and_alert(512, |scenario, pid| {
        (0..32)
            .for_each(|number| _ = scenario.op(pid, OpKind::Delete, &format!("{folder}/{number}")));
    });
}

#[test]
fn tens_of_thousands_of_processes_that_each_delete_a_file() {
    assert_bounded_and_alert(32_000, |scenario, pid| scenario.delete(pid, pid));
}
