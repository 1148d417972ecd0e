//! A process, or a family, and all the evidence about it.

use crate::features::{MIX, UNKNOWN};
use crate::lens::Lens;
use crate::level::Level;
use crate::misses::Misses;
use crate::mix::Mix;
use crate::standing::Standing;
use crate::story::{Ledger, Step};
use crate::{FEATURES, Features, Levels};

/// A subject's entry in the budget.
#[derive(Clone, Copy, Default)]
pub(crate) struct Charge {
    /// The most that it has weighed since the last weighing of all.
    pub peak: usize,
    pub last_active: u64,
}

#[derive(Clone)]
pub(crate) struct Subject {
    pub standing: Standing,
    pub misses: Misses,
    pub ledger: Ledger,
    pub charge: Charge,
    mix: Mix,
    /// Monitored operations since the last window.
    since_window: u32,
}

impl Subject {
    pub fn new(lens: &Lens) -> Self {
        Self {
            standing: Standing::at(lens.start),
            misses: Misses::default(),
            ledger: Ledger::default(),
            charge: Charge::default(),
            mix: Mix::default(),
            since_window: 0,
        }
    }

    /// About how many bytes it takes, its table of files aside.
    #[inline]
    pub fn weight(&self) -> usize {
        size_of::<Self>() + self.ledger.losses.weight() + self.mix.weight()
    }

    #[inline]
    pub fn levels(&self, lens: &Lens) -> Levels {
        lens.levels[usize::from(self.standing.stage)]
    }

    /// Says how many originals the operation destroyed, and how many windows it ended.
    #[inline]
    pub fn observe(&mut self, step: &Step, lens: &Lens) -> (u64, u64) {
        let monitored = self.levels(lens);
        let kept = if lens.hindsight { lens.levels[lens.levels.len() - 1] } else { monitored };
        let before = self.ledger.losses.total();
        self.misses.see();
        // Blame and an alarm's list of files rest on the ledger, so it is kept at every level. A
        // forest can only test it where the stage monitors paths.
        match kept.of(step.op.kind) {
            Level::Content => self.ledger.observe(step),
            _ => self.ledger.observe(&step.without_content()),
        }
        if lens.mix && kept.of(step.op.kind) > Level::Off {
            self.mix.push(step.op, kept, &lens.windows);
        }
        let lost = self.ledger.losses.total() - before;
        if lens.windows.stride == 0 {
            return (lost, lost);
        }
        self.since_window += u32::from(monitored.of(step.op.kind) > Level::Off);
        let due = self.since_window >= lens.windows.stride;
        self.since_window %= lens.windows.stride;
        (lost, u64::from(due))
    }

    /// Whether a family leaves the judgement to one of its members.
    pub fn defers(&self, lens: &Lens) -> bool {
        self.ledger.losses.lie_with_one_branch(self.levels(lens).have_content())
    }

    pub fn features(&mut self, lens: &Lens, stage: u8) -> Features {
        let mut features = [UNKNOWN; FEATURES.len()];
        if lens.mix {
            features[..MIX].copy_from_slice(&self.mix.features(lens.levels[usize::from(stage)]));
        }
        features[MIX..].copy_from_slice(&self.ledger.losses.features());
        features
    }
}
