//! What was written, by what it looks like.

use super::losses::Outcome;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Random,
    /// Random or nearly so, but it may be compressed data.
    Doubtful,
    Readable,
    /// The very bytes that had just been read.
    Copied,
    Unseen,
}

/// Bytes written, by [`Class`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally(pub [u64; 5]);

impl Tally {
    pub fn add(&mut self, class: Class, bytes: u64) {
        self.0[class as usize] = self.0[class as usize].wrapping_add(bytes.min(1 << 40));
    }

    pub fn since(self, mark: Self) -> Self {
        Self(std::array::from_fn(|class| self.0[class].wrapping_sub(mark.0[class])))
    }

    pub fn total(self) -> u64 {
        self.0.iter().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }

    /// Fewer than `least` random bytes are a key or a checksum, not a file's content.
    pub fn outcome(self, least: u64) -> Outcome {
        let [random, doubtful, readable, copied, unseen] = self.0;
        // A ransom note or a log line must not outweigh the ciphertext beside it.
        if random >= least && random >= readable / 4 {
            Outcome::Random
        } else if doubtful >= least && doubtful >= readable.saturating_add(copied) {
            Outcome::Doubtful
        } else if readable.saturating_add(copied) > unseen / 8 {
            Outcome::Readable
        } else if self.total() > 0 {
            Outcome::Unseen
        } else {
            Outcome::Nothing
        }
    }
}
