//! Decides, from what the sentry finds, when a guest is worth polling.
//!
//! A process that begins to change files gets a *look*, which lasts until it is known. After that
//! its guest is polled in short *slices*. The detector can *hold* the poller at any time. Each of
//! the three has an allowance of its own, so noise can use up looks but never the slices.

mod habit;
mod slices;
#[cfg(test)]
mod tests;

use std::ops::Range;

use rustc_hash::FxHashMap;

use super::stir::{Change, Stir};
use crate::allowance::Allowance;
use crate::time::{MS, SECOND};
use habit::Habit;
use slices::{SLICE, Slices};

/// What each allowance earns, in thousandths of a core.
const STRANGERS_SHARE: u64 = 10;
const CROWD_SHARE: u64 = 5;
const DENSE_SHARE: u64 = 5;
const SLICES_SHARE: u64 = 50;
const CHATTER_SHARE: u64 = 5;
const HINTS_SHARE: u64 = 10;
const SHORTEST_LOOK: u64 = 20 * MS;
/// A look goes on for this long after its process has become known, to see the file out.
const TAIL: u64 = 5 * MS;
/// A process that begins to change files after this many others have, within this time, is taken
/// for one more of a crowd, until it has made [`OWN_RIGHT`] changes itself.
const CROWD: (usize, u64) = (3, 2 * SECOND);
const OWN_RIGHT: u32 = 16;
/// With less than this left for strangers, a thinner stream of them is a crowd too.
const PLENTY: u64 = 3 * SECOND;
/// A poller that took this long from one glance to the next had lost its core.
pub const AWAY: u64 = 3 * MS;
/// A process that began a file this long ago, and has only read since, may be filling an archive.
const GATHERING: Range<u64> = 200 * MS..15 * SECOND;
const NEXT_READ: u64 = 500 * MS;
const MOST_LOOKS: usize = 64;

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
    rank: Rank,
}

/// Which allowance pays for a look. Among looks that overlap, the first here does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Rank {
    Stranger,
    /// That for strangers, while over half is left. Once begun, it is not cut short.
    Repeat,
    Crowd,
    Dense,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Reason {
    Suspicion,
    Hint,
    Look,
    Slice,
}

pub struct Attention {
    habits: FxHashMap<(u32, Change), Habit>,
    looks: Vec<Look>,
    /// When the last processes began to change files, oldest first.
    arrivals: [Option<u64>; CROWD.0],
    for_strangers: Allowance,
    for_crowd: Allowance,
    for_dense: Allowance,
    for_hints: Allowance,
    slices: Slices,
    chatter: Slices,
    slice_until: u64,
    /// A hint of our own.
    gathering_until: u64,
    seen_through: Vec<u32>,
    polled_since: Option<u64>,
    last: u64,
    reason: Option<Reason>,
}

impl Attention {
    pub fn new(now: u64) -> Self {
        Self {
            habits: FxHashMap::default(),
            looks: Vec::with_capacity(MOST_LOOKS),
            arrivals: [None; CROWD.0],
            for_strangers: Allowance::of(4 * SECOND),
            for_crowd: Allowance::of(300 * MS),
            for_dense: Allowance::of(SECOND),
            for_hints: Allowance::of(20 * SECOND),
            slices: Slices::NEW,
            chatter: Slices::NEW,
            slice_until: 0,
            gathering_until: 0,
            seen_through: Vec::new(),
            polled_since: None,
            last: now,
            reason: None,
        }
    }

    /// Whether to poll until the next glance. `polled` is whether that was done since the last.
    pub fn wants(&mut self, now: u64, polled: bool, stirs: &[Stir], holds: Holds) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last, now));
        self.polled_since = polled.then(|| self.polled_since.unwrap_or(now - elapsed));
        let polled = polled && elapsed < AWAY;
        self.settle(elapsed, polled);
        stirs.iter().for_each(|stir| self.note(now, polled, stir));
        self.end_looks(now);
        // A hint that has run dry waits for a slice's worth, or it would flicker.
        let least = if self.reason == Some(Reason::Hint) { MS } else { SLICE };
        self.reason = if now < holds.suspicion {
            Some(Reason::Suspicion)
        } else if now < holds.hint.max(self.gathering_until) && self.for_hints.left() >= least {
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

    /// Whether it polls for a slice alone, whose calls can wait until it is over.
    pub fn is_slicing(&self) -> bool {
        self.reason == Some(Reason::Slice)
    }

    /// The processes whose first look has seen all that it wanted, since the last call.
    pub fn seen_through(&mut self) -> impl Iterator<Item = u32> {
        self.seen_through.drain(..)
    }

    /// Whoever gets these numbers next is a stranger.
    pub fn forget(&mut self, mut ended: impl FnMut(u32) -> bool) {
        self.habits.retain(|(pid, _), _| !ended(*pid));
    }

    /// It runs another program now.
    pub fn forget_one(&mut self, pid: u32) {
        for change in [Change::Dirtied, Change::Removed, Change::Wrote, Change::Dense] {
            self.habits.remove(&(pid, change));
        }
    }

    fn settle(&mut self, elapsed: u64, polled: bool) {
        self.for_strangers.earn(elapsed, STRANGERS_SHARE);
        self.for_crowd.earn(elapsed, CROWD_SHARE);
        self.for_dense.earn(elapsed, DENSE_SHARE);
        self.for_hints.earn(elapsed, HINTS_SHARE);
        self.slices.allowance.earn(elapsed, SLICES_SHARE);
        self.chatter.allowance.earn(elapsed, CHATTER_SHARE);
        if !polled {
            return;
        }
        match self.reason {
            Some(Reason::Hint) => self.for_hints.spend(elapsed),
            Some(Reason::Look) => match self.looks.iter().map(|look| look.rank).min() {
                Some(Rank::Crowd) => self.for_crowd.spend(elapsed),
                Some(Rank::Dense) => self.for_dense.spend(elapsed),
                _ => self.for_strangers.spend(elapsed),
            },
            Some(Reason::Suspicion | Reason::Slice) | None => {}
        }
        for look in &self.looks {
            self.habits.entry(look.of).and_modify(|habit| habit.spend(elapsed));
        }
    }

    fn note(&mut self, now: u64, polled: bool, stir: &Stir) {
        for look in self.looks.iter_mut().filter(|look| look.of.0 == stir.pid) {
            if self.habits.get(&look.of).is_some_and(|it| it.has_only_begun() && !it.is_known()) {
                look.until = now + look.patience;
            }
        }
        let Some(change) = stir.change else {
            let begun = self.habits.get(&(stir.pid, Change::Dirtied)).filter(|_| stir.has_read);
            if begun.is_some_and(|it| it.has_only_begun() && GATHERING.contains(&(now - it.last))) {
                self.gathering_until = now + NEXT_READ;
            }
            return;
        };
        if change.is_awaited() { &mut self.slices } else { &mut self.chatter }.note(now);
        // The looks at its files have shown its write calls.
        if change == Change::Wrote
            && self.habits.get(&(stir.pid, Change::Dirtied)).is_some_and(Habit::was_seen)
        {
            return;
        }
        let of = (stir.pid, change);
        let habit = self.habits.entry(of).or_insert_with(|| {
            let within = if self.for_strangers.left() > PLENTY { CROWD.1 } else { 5 * CROWD.1 };
            let crowded = self.arrivals[0].is_some_and(|time| now - time < within);
            if change.is_awaited() && !stir.is_over {
                self.arrivals[0] = Some(now);
                self.arrivals.rotate_left(1);
            }
            Habit::new(change, crowded, stir.is_over)
        });
        let is_new = !habit.is_known() && habit.repeats == 0;
        habit.note(now, change, self.polled_since.filter(|_| polled));
        if is_new && habit.was_seen() && change == Change::Dirtied && !stir.is_over {
            self.seen_through.push(stir.pid);
        }
        let rank = match change {
            _ if habit.is_known() || stir.is_over && !habit.has_rhythm() => return,
            _ if habit.repeats > 0 => Rank::Repeat,
            Change::Wrote => Rank::Crowd,
            Change::Dense => Rank::Dense,
            _ if habit.crowded && habit.changes < OWN_RIGHT && !habit.has_rhythm() => Rank::Crowd,
            _ => Rank::Stranger,
        };
        let patience = habit.patience(change);
        let look = Look { of, patience, until: now + patience, rank };
        if let Some(known) = self.looks.iter_mut().find(|look| look.of == of) {
            // The rest of a burst says nothing about the pause before the next.
            let patience = patience.max(known.patience);
            *known = Look { patience, until: now + patience, ..look };
        } else if self.looks.len() < MOST_LOOKS && self.affords(SHORTEST_LOOK)(rank) {
            self.looks.push(look);
        }
    }

    fn end_looks(&mut self, now: u64) {
        let affords = self.affords(MS);
        self.looks.retain_mut(|look| {
            let habit = self.habits.get_mut(&look.of);
            if habit.as_ref().is_some_and(|habit| habit.is_known()) {
                look.until = look.until.min(now + TAIL);
            }
            let rank = if look.rank == Rank::Repeat { Rank::Stranger } else { look.rank };
            let goes_on = now < look.until && affords(rank);
            habit.into_iter().filter(|_| !goes_on).for_each(Habit::end_look);
            goes_on
        });
    }

    /// Tells which ranks can pay for this much more.
    fn affords(&self, time: u64) -> impl Fn(Rank) -> bool + use<> {
        let Self { mut for_strangers, for_crowd, for_dense, .. } = *self;
        for_strangers.spend(time);
        move |rank| match rank {
            Rank::Stranger => for_strangers.left() > 0,
            Rank::Repeat => for_strangers.is_half_full(),
            Rank::Crowd => for_crowd.left() > time,
            Rank::Dense => for_dense.left() > time,
        }
    }
}
