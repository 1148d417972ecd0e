//! A process, or a family, and all the evidence about it.

use uw_record::OpKind;

use crate::features::{MIX, UNKNOWN};
use crate::files::{AnalysedOp, FileHistory};
use crate::level::Level;
use crate::misses::Misses;
use crate::mix::Mix;
use crate::model::WindowSpec;
use crate::stage::StageState;
use crate::{FEATURES, Features, Levels};

/// What is scored: one process, or one with all its descendants.
#[derive(Clone, Default)]
pub(crate) struct Subject {
    pub state: StageState,
    pub misses: Misses,
    pub history: FileHistory,
    /// Its largest size in bytes since the memory budget last measured all subjects.
    pub peak_size: usize,
    pub last_active: u64,
    mix: Mix,
    /// Monitored operations since the last window.
    since_window: u32,
}

impl Subject {
    /// A subject in the starting stage.
    pub fn new(spec: &WindowSpec) -> Self {
        Self { state: StageState::at(spec.start), ..Self::default() }
    }

    /// About how many bytes it takes, its table of files aside.
    #[inline]
    pub fn memory_size(&self) -> usize {
        size_of::<Self>() + self.history.losses.memory_size() + self.mix.memory_size()
    }

    /// The monitoring levels of its stage.
    #[inline]
    pub fn levels(&self, spec: &WindowSpec) -> Levels {
        spec.levels[usize::from(self.state.stage)]
    }

    /// Says how many originals the operation destroyed, and how many windows it ended.
    #[inline]
    pub fn observe(&mut self, analysed: &AnalysedOp, spec: &WindowSpec) -> (u64, u64) {
        let monitored = self.levels(spec);
        let kept = if spec.hindsight { spec.levels[spec.levels.len() - 1] } else { monitored };
        let before = self.history.losses.total();
        self.misses.see();
        // Blame and an alarm's list of files rest on the file history, so it is kept at every level. A
        // forest can only test it where the stage monitors paths.
        match kept.of(analysed.op.kind) {
            Level::Content => self.history.observe(analysed),
            _ => self.history.observe(&analysed.without_content()),
        }
        let op = analysed.op;
        if op.kind == OpKind::Write && self.history.losses.is_suspect_at(&op.path) {
            self.state.stay_suspicious();
        }
        if spec.mix && kept.of(analysed.op.kind) > Level::Off {
            self.mix.push(analysed.op, kept, &spec.windows);
        }
        let lost = self.history.losses.total() - before;
        if spec.windows.stride == 0 {
            return (lost, lost);
        }
        self.since_window += u32::from(monitored.of(analysed.op.kind) > Level::Off);
        let due = self.since_window >= spec.windows.stride;
        self.since_window %= spec.windows.stride;
        (lost, u64::from(due))
    }

    /// Whether a family leaves the judgement to one of its members.
    pub fn defers(&self, spec: &WindowSpec) -> bool {
        self.history.losses.are_mostly_from_one_branch(self.levels(spec).have_content())
    }

    /// Its features, as `stage` sees them.
    pub fn features(&mut self, spec: &WindowSpec, stage: u8) -> Features {
        let mut features = [UNKNOWN; FEATURES.len()];
        if spec.mix {
            features[..MIX].copy_from_slice(&self.mix.features(spec.levels[usize::from(stage)]));
        }
        features[MIX..].copy_from_slice(&self.history.losses.features());
        features
    }
}
