//! Early evidence, too weak for a score, that keeps an adaptive poller awake.

use super::losses::{Loss, Losses};

/// Encrypted files count only if they are at least one in this many losses. Fewer may come from
/// wrongly pairing the reads and writes that polling saw.
const DILUTED: u32 = 4;

/// A reason to keep polling, from the weaker to the stronger.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Indicator {
    /// A culprit that nobody has allowed goes on changing files.
    Culprit,
    /// An original was read and encrypted, as were this many lately.
    Encrypted(u32),
}

/// Finds the indicators in one subject's losses.
#[derive(Clone, Copy, Debug, Default)]
pub struct Indicators {
    /// The total of losses when an indicator was last looked for in them.
    reported: u64,
}

impl Indicators {
    /// The indicator that the newest loss gives, once.
    #[inline]
    pub fn take(&mut self, losses: &Losses) -> Option<Indicator> {
        let is_new = losses.total() > self.reported && losses.newest()?.read_and_encrypted();
        is_new.then(|| self.report(losses))?
    }

    #[cold]
    fn report(&mut self, losses: &Losses) -> Option<Indicator> {
        self.reported = losses.total();
        let encrypted = losses.count(Loss::read_and_encrypted);
        (encrypted * DILUTED >= losses.count(|_| true)).then_some(Indicator::Encrypted(encrypted))
    }
}
