//! Room for command lines and environments, whose size any user of the guest can choose.

use uw_guest::ReadError;
use uw_record::Escaped;

/// Each process has this much, so that those before it cannot crowd it out.
const OWN_BYTES: usize = 1 << 10;
const SHARED_BYTES: usize = super::LISTING_BYTES / 2;
/// What a string takes beyond its text. An empty one is a single byte in the guest.
const OVERHEAD: usize = 64;

/// What the arguments or the variables in one listing may still take.
pub struct WordBudget {
    shared: usize,
    /// The processes of which some were left out, and why.
    pub cut: Vec<(u32, ReadError)>,
}

impl WordBudget {
    /// Makes the budget of a new listing.
    pub fn new() -> Self {
        Self { shared: SHARED_BYTES, cut: Vec::new() }
    }

    /// As many of a process's first words as there is room for, escaped.
    pub fn take(&mut self, pid: u32, words: &[Vec<u8>]) -> Vec<String> {
        let mut room = self.shared + OWN_BYTES;
        let fitting = |word: &Vec<u8>| {
            let text = Escaped(word).to_string();
            room = room.checked_sub(text.len() + OVERHEAD)?;
            Some(text)
        };
        let kept: Vec<_> = words.iter().map_while(fitting).collect();
        self.shared = self.shared.min(room);
        self.cut.extend((kept.len() < words.len()).then_some((pid, ReadError::OverBudget)));
        kept
    }
}
