//! What is worth a closer look long before it is worth a score. Polling sleeps, and these say when
//! it must not.

use super::losses::Losses;

/// Random bytes that exceed what was read by this factor, and by this much, come from no file.
const UNFOUNDED: (u64, u64) = (4, 256 << 10);
const WORTH_READING: u64 = 64 << 10;
/// The forests have had their say on a process with this many suspect losses.
const ENOUGH_DOUBTS: u8 = 16;

/// From the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Sign {
    /// A file is being filled with what may be ciphertext.
    RandomWrite,
    /// It does begin as ciphertext, and has sources; or such a file has replaced an original.
    Ciphertext,
    /// A culprit that nobody has allowed goes on changing files.
    Culprit,
    /// An original was read and locked, as were this many lately.
    Locked(u32),
}

/// How much of a file that is being written is known to need a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Seal {
    None,
    Body,
    Head,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct Signs {
    read: u64,
    random: u64,
    written: Option<Sign>,
    /// The count of losses when the newest was last told of, and whether as locked.
    told: (u64, bool),
    doubts: u8,
}

impl Signs {
    pub fn read(&mut self, bytes: u64) {
        self.read = self.read.saturating_add(bytes);
    }

    pub fn write(&mut self, bytes: u64, seal: Seal) {
        let founded = self.random <= self.read.saturating_mul(UNFOUNDED.0).max(UNFOUNDED.1);
        self.written = match seal {
            Seal::None => return,
            Seal::Head if founded && self.read >= WORTH_READING => Some(Sign::Ciphertext),
            _ => founded.then_some(Sign::RandomWrite),
        };
        self.random = self.random.saturating_add(bytes);
    }

    /// What the last operation showed: by what it wrote, and by what it destroyed.
    pub fn take(&mut self, losses: &Losses) -> (Option<Sign>, Option<Sign>) {
        let newest = losses.newest().filter(|loss| loss.suspect());
        let news = newest.map(|loss| (losses.total(), loss.read_and_locked()));
        let lost = news.filter(|news| *news > self.told).and_then(|news| {
            self.told = news;
            self.doubts = self.doubts.saturating_add(1);
            match news.1 {
                true => Some(Sign::Locked(losses.counts().read_and_locked)),
                false => (self.doubts <= ENOUGH_DOUBTS).then_some(Sign::Ciphertext),
            }
        });
        (self.written.take(), lost)
    }
}
