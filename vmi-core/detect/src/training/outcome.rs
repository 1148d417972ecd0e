//! What a model makes of a recording.

use serde::Serialize;
use uw_record::Event;

use super::{Recording, Variation};
use crate::{Alarm, Detector, Model, Verdict};

/// Everything is counted up to the first alarm.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Outcome {
    pub alarm: Option<Alarm>,
    /// Whether the alarm blamed one of the workload's processes, after the damage had begun.
    pub blamed_workload: bool,
    /// Documents damaged.
    pub files: u32,
    /// File operations, and reads and writes that were missed, by the stage they were made in.
    pub calls: Vec<u64>,
    pub trapped: u64,
}

impl Recording {
    pub fn outcome(&self, model: &Model, variation: Variation) -> Outcome {
        let mut detector = Detector::new(model.clone());
        let mut outcome = Outcome { calls: vec![0; model.0.stages.len()], ..Outcome::default() };
        let mut verdicts = Vec::new();
        self.play(variation, |event, truth| {
            if outcome.alarm.is_some() {
                return false;
            }
            let calls = match event {
                Event::FileOp(op) => Some((op.process, 1)),
                Event::Gap(gap) => Some((gap.process, gap.reads.saturating_add(gap.writes))),
                _ => None,
            };
            if let Some((process, calls)) = calls {
                let watch = detector.watch(process);
                let in_stage = &mut outcome.calls[usize::from(watch.stage)];
                *in_stage = in_stage.saturating_add(calls);
                outcome.trapped = outcome.trapped.saturating_add(calls * u64::from(watch.trapped));
            }
            outcome.files = truth.files;
            detector.observe(event, &mut verdicts);
            for verdict in verdicts.drain(..) {
                if let Verdict::Alarm(alarm) = verdict {
                    outcome.blamed_workload = self.includes(alarm.process) && truth.files > 0;
                    outcome.alarm = Some(alarm);
                }
            }
            true
        });
        outcome
    }
}
