//! How well one way in which one process changes files is known by now.

use super::Change;
use crate::allowance::{MS, SECOND};

/// A look ends when its process has done nothing for this long, unless it is known to pause.
const PATIENCE: u64 = 30 * MS;
/// No look waits for a process whose pauses are longer.
const LONGEST_PAUSE: u64 = 4 * SECOND;
/// A change that follows such a pause begins a burst, and tells as much as this many others.
pub const BURST: (u64, u32) = (20 * MS, 20);
/// Slices see too little of a process with longer pauses, so it is looked at now and then.
const SPARSE: u64 = 100 * MS;
/// After this many bursts, and then after twice as many each time, up to the second figure.
const SPARSE_BURSTS: (u32, u32) = (32, 128);

#[derive(Clone, Copy, Debug)]
pub struct Habit {
    /// When it last made a change, and how long before that it had made one.
    pub last: u64,
    pause: Option<u64>,
    /// The glances that found a change.
    pub changes: u32,
    /// What is left of a first acquaintance: changes to see, time to spend and looks to take.
    to_see: u32,
    to_spend: u64,
    to_take: u8,
    sparse_bursts: u32,
    /// How many more looks it has had since it became known.
    pub repeats: u32,
}

impl Habit {
    pub fn new(change: Change) -> Self {
        let (to_see, to_spend, to_take) = match change {
            Change::Dirtied | Change::Removed => (100, 3 * SECOND, 6),
            Change::Wrote => (20, 100 * MS, 2),
        };
        Self {
            last: 0,
            pause: None,
            changes: 0,
            to_see,
            to_spend,
            to_take,
            sparse_bursts: 0,
            repeats: 0,
        }
    }

    pub fn is_known(&self) -> bool {
        self.to_see == 0 || self.to_spend == 0 || self.to_take == 0
    }

    /// Notes a change, which was `seen` if the guest was being polled.
    pub fn note(&mut self, now: u64, change: Change, seen: bool) {
        self.pause = (self.changes > 0).then(|| now.saturating_sub(self.last));
        (self.last, self.changes) = (now, self.changes.saturating_add(1));
        let pause = self.pause.unwrap_or(0);
        if seen {
            self.to_see = self.to_see.saturating_sub(if pause > BURST.0 { BURST.1 } else { 1 });
        }
        if self.is_known() && change != Change::Wrote && (SPARSE..=LONGEST_PAUSE).contains(&pause) {
            self.sparse_bursts += 1;
        }
        if self.sparse_bursts == SPARSE_BURSTS.1.min(SPARSE_BURSTS.0 << self.repeats.min(8)) {
            (self.to_see, self.to_spend, self.to_take) = (BURST.1, 2 * pause, 1);
            (self.sparse_bursts, self.repeats) = (0, self.repeats.saturating_add(1));
        }
    }

    /// How long a look should wait for the next change.
    pub fn patience(&self, change: Change) -> u64 {
        let pause = self.pause.filter(|pause| *pause <= LONGEST_PAUSE && change != Change::Wrote);
        PATIENCE.max(pause.unwrap_or(0) * 5 / 2)
    }

    pub fn spend(&mut self, time: u64) {
        self.to_spend = self.to_spend.saturating_sub(time);
    }

    pub fn end_look(&mut self) {
        self.to_take = self.to_take.saturating_sub(1);
    }
}
