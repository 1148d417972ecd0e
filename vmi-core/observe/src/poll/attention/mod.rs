//! Decides, from what the sentry finds, when a guest is worth polling.
//!
//! A process that begins to change files gets a *look*, which lasts until it is known. After that
//! its guest is polled in short *slices*. The detector can *hold* the poller at any time. Each of
//! the three has an allowance of its own, so noise can use up looks but never the slices.

mod habit;
#[cfg(test)]
mod tests;

use rustc_hash::FxHashMap;

use crate::allowance::{Allowance, MS, SECOND};
use habit::{BURST, Habit};

/// What each allowance earns, in thousandths of a core.
const LOOKS_SHARE: u64 = 20;
const SLICES_SHARE: u64 = 70;
const CHATTER_SHARE: u64 = 7;
const HINTS_SHARE: u64 = 10;
const SLICE: u64 = 8 * MS;
/// A guest is busy while two bursts of changes, or two parts of a long one, are this recent.
const BUSY: u64 = 250 * MS;
const SHORTEST_LOOK: u64 = 30 * MS;
/// A look goes on for this long after its process has become known, to see the file out.
const TAIL: u64 = 5 * MS;
/// The child of a known parent that is busy is taken for one more of its kind, until it has made
/// this many changes itself.
const OWN_RIGHT: u32 = 16;
const BUSY_PARENT: u64 = 2 * SECOND;
const MOST_LOOKS: usize = 64;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Change {
    /// It dirtied a clean page of a file, or wrote past the cache.
    Dirtied,
    /// It was deleting, renaming or truncating.
    Removed,
    /// It only made write calls: to a socket or a pipe, or to pages that were dirty already.
    Wrote,
}

/// What a process has done since the last glance.
#[derive(Clone, Copy, Debug)]
pub struct Stir {
    pub pid: u32,
    pub parent: u32,
    /// `None` if it only ran or read.
    pub change: Option<Change>,
}

/// Until when the detector wants the guest polled.
#[derive(Clone, Copy, Debug, Default)]
pub struct Holds {
    pub suspicion: u64,
    pub hint: u64,
}

#[derive(Clone, Copy, Debug)]
struct Look {
    of: (u32, Change),
    patience: u64,
    until: u64,
    /// It may use only the upper half of the allowance.
    lesser: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Suspicion,
    Hint,
    Look,
    Slice,
}

/// Slices for as long as changes keep coming.
#[derive(Clone, Copy, Debug)]
struct Slices {
    allowance: Allowance,
    changes: [Option<u64>; 2],
}

impl Slices {
    const NEW: Self = Self { allowance: Allowance::of(2 * SLICE), changes: [None; 2] };

    fn note(&mut self, now: u64) {
        if self.changes[1].is_none_or(|last| now - last >= BURST.0) {
            self.changes = [self.changes[1], Some(now)];
        }
    }

    /// Says whether one begins now. Its moment varies, so that no rhythm stays between slices.
    fn begin(&mut self, now: u64) -> bool {
        let busy = self.changes[0].is_some_and(|time| now - time < BUSY);
        let chance = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let due = busy && self.allowance.left() >= SLICE + chance % (SLICE / 2);
        if due {
            self.allowance.spend(SLICE);
        }
        due
    }
}

pub struct Attention {
    habits: FxHashMap<(u32, Change), Habit>,
    looks: Vec<Look>,
    for_looks: Allowance,
    for_hints: Allowance,
    slices: Slices,
    chatter: Slices,
    slice_until: u64,
    last: u64,
    reason: Option<Reason>,
}

impl Attention {
    pub fn new(now: u64) -> Self {
        Self {
            habits: FxHashMap::default(),
            looks: Vec::with_capacity(MOST_LOOKS),
            for_looks: Allowance::of(4 * SECOND),
            for_hints: Allowance::of(20 * SECOND),
            slices: Slices::NEW,
            chatter: Slices::NEW,
            slice_until: 0,
            last: now,
            reason: None,
        }
    }

    /// Whether to poll until the next glance. `polled` is whether that was done since the last.
    pub fn wants(&mut self, now: u64, polled: bool, stirs: &[Stir], holds: Holds) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last, now));
        self.settle(elapsed, polled);
        stirs.iter().for_each(|stir| self.note(now, polled, stir));
        self.end_looks(now);
        // A hint that has run dry waits for a slice's worth, or it would flicker.
        let least = if self.reason == Some(Reason::Hint) { MS } else { SLICE };
        self.reason = if now < holds.suspicion {
            Some(Reason::Suspicion)
        } else if now < holds.hint && self.for_hints.left() >= least {
            Some(Reason::Hint)
        } else if !self.looks.is_empty() {
            Some(Reason::Look)
        } else if now < self.slice_until {
            Some(Reason::Slice)
        } else if self.slices.begin(now) || self.chatter.begin(now) {
            self.slice_until = now + SLICE - MS / 2;
            Some(Reason::Slice)
        } else {
            None
        };
        self.reason.is_some()
    }

    /// Whoever gets these numbers next is a stranger.
    pub fn forget(&mut self, mut ended: impl FnMut(u32) -> bool) {
        self.habits.retain(|(pid, _), _| !ended(*pid));
    }

    /// It runs another program now.
    pub fn forget_one(&mut self, pid: u32) {
        for change in [Change::Dirtied, Change::Removed, Change::Wrote] {
            self.habits.remove(&(pid, change));
        }
    }

    fn settle(&mut self, elapsed: u64, polled: bool) {
        self.for_looks.earn(elapsed, LOOKS_SHARE);
        self.for_hints.earn(elapsed, HINTS_SHARE);
        self.slices.allowance.earn(elapsed, SLICES_SHARE);
        self.chatter.allowance.earn(elapsed, CHATTER_SHARE);
        if !polled {
            return;
        }
        match self.reason {
            Some(Reason::Hint) => self.for_hints.spend(elapsed),
            Some(Reason::Look) => self.for_looks.spend(elapsed),
            Some(Reason::Suspicion | Reason::Slice) | None => {}
        }
        for look in &self.looks {
            self.habits.entry(look.of).and_modify(|habit| habit.spend(elapsed));
        }
    }

    fn note(&mut self, now: u64, polled: bool, stir: &Stir) {
        for look in self.looks.iter_mut().filter(|look| look.of.0 == stir.pid) {
            if self.habits.get(&look.of).is_some_and(|habit| !habit.is_known()) {
                look.until = now + look.patience;
            }
        }
        let Some(change) = stir.change else { return };
        if change == Change::Wrote { &mut self.chatter } else { &mut self.slices }.note(now);
        let parent = self.habits.get(&(stir.parent, change));
        let usual = parent.is_some_and(|it| it.is_known() && now - it.last < BUSY_PARENT);
        let of = (stir.pid, change);
        let habit = self.habits.entry(of).or_insert_with(|| Habit::new(change));
        habit.note(now, change, polled);
        if habit.is_known() {
            return;
        }
        let patience = habit.patience(change);
        let lesser =
            habit.repeats > 0 || change == Change::Wrote || (usual && habit.changes < OWN_RIGHT);
        let look = Look { of, patience, until: now + patience, lesser };
        if let Some(known) = self.looks.iter_mut().find(|look| look.of == of) {
            // The rest of a burst says nothing about the pause before the next.
            let patience = patience.max(known.patience);
            *known = Look { patience, until: now + patience, ..look };
        } else if self.looks.len() < MOST_LOOKS && affords(self.for_looks, lesser, SHORTEST_LOOK) {
            self.looks.push(look);
        }
    }

    fn end_looks(&mut self, now: u64) {
        self.looks.retain_mut(|look| {
            let habit = self.habits.get_mut(&look.of);
            if habit.as_ref().is_some_and(|habit| habit.is_known()) {
                look.until = look.until.min(now + TAIL);
            }
            let goes_on = now < look.until && affords(self.for_looks, look.lesser, MS);
            habit.into_iter().filter(|_| !goes_on).for_each(Habit::end_look);
            goes_on
        });
    }
}

fn affords(mut allowance: Allowance, lesser: bool, time: u64) -> bool {
    allowance.spend(time);
    if lesser { allowance.is_half_full() } else { allowance.left() > 0 }
}
