//! The windows of a recording, to train a stage on.

use super::recording::Truth;
use super::{Recording, Variation};
use crate::lineage::Identity;
use crate::subject::{Lens, Subject};
use crate::tracker::{Judge, Tracker};
use crate::{Features, Levels, Scope, wire};

#[derive(Clone, Copy, Debug)]
pub struct Window {
    pub features: Features,
    /// Whether its process is one of the workload's.
    pub inside: bool,
    /// How many documents, or stretches of one, the workload had been seen to destroy.
    pub progress: u32,
}

struct Collector<'a> {
    recording: &'a Recording,
    lens: &'a Lens,
    truth: Truth,
    windows: Vec<Window>,
}

impl Judge for Collector<'_> {
    fn window(&mut self, who: Identity, _: Scope, subject: &mut Subject) -> bool {
        self.windows.push(Window {
            features: subject.features(self.lens, 0),
            inside: self.recording.includes(who.process),
            progress: self.truth.shown_losses,
        });
        false
    }
}

impl Recording {
    /// Every window that a stage with these levels would score if no process ever left it.
    pub fn windows(
        &self,
        windows: wire::Windows,
        levels: Levels,
        variation: Variation,
    ) -> Vec<Window> {
        let levels = vec![levels];
        let lens = Lens { windows, levels, start: 0, families: true, hindsight: false, mix: true };
        let mut tracker = Tracker::new(lens.clone());
        let mut collector = Collector {
            recording: self,
            lens: &lens,
            truth: Truth::default(),
            windows: Vec::new(),
        };
        self.play(variation, |event, truth| {
            collector.truth = truth;
            tracker.observe(event, &mut collector);
            true
        });
        collector.windows
    }
}
