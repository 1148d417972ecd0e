//! When suspect files call for a hold of their guest, and how long holds may take.

use std::collections::VecDeque;
use std::ops::Range;
use std::time::{Duration, Instant};

use uw_observe::TokenBucket;

/// The longest that a guest is held at a time.
pub const LONGEST: Duration = Duration::from_secs(2);
/// This many suspect files within `WINDOW` come faster than they can be compared.
const FILES: usize = 3;
const WINDOW: Duration = Duration::from_millis(100);
/// How long holds may take in one burst. After that they get `SHARE` thousandths of the time.
const BURST: Duration = Duration::from_secs(6);
const SHARE: u64 = 2;
/// A hold that finds no damage counts for this many times its length.
const PENALTY: u32 = 60;

/// What the comparison during a hold has come to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum HoldOutcome {
    Harmless,
    /// Some files are damaged, so the next ones are worth a hold too.
    Damaged,
}

/// The recent suspect files of one guest, and what its holds may still take.
pub struct HoldBudget {
    /// When each of the last few suspect files was found, and how many there have been.
    found: (VecDeque<Instant>, u64),
    /// When they began to come fast, or when a hold that found damage ended.
    began: Option<Instant>,
    last_outcome: HoldOutcome,
    time: TokenBucket,
    refilled: Instant,
}

impl HoldBudget {
    /// A full budget, for a guest that has had `suspect_files` so far.
    pub fn new(now: Instant, suspect_files: u64) -> Self {
        let time = TokenBucket::of(BURST.as_nanos() as u64);
        Self {
            found: (VecDeque::new(), suspect_files),
            began: None,
            last_outcome: HoldOutcome::Harmless,
            time,
            refilled: now,
        }
    }

    /// Whether there is time for another hold.
    pub fn allows_one(&mut self, now: Instant) -> bool {
        let elapsed = now - std::mem::replace(&mut self.refilled, now);
        self.time.refill(elapsed.as_nanos() as u64, SHARE);
        self.time.left() >= LONGEST.as_nanos() as u64
    }

    /// Whether suspect files are coming fast, given how many there have been.
    pub fn is_due(&mut self, now: Instant, suspect_files: u64) -> bool {
        let (times, count) = &mut self.found;
        let new = suspect_files.saturating_sub(std::mem::replace(count, suspect_files));
        if new > 0 && self.began.is_none_or(|began| now - began > 10 * WINDOW) {
            self.began = Some(now);
        }
        times.extend(std::iter::repeat_n(now, FILES.min(new as usize)));
        times.drain(..times.len().saturating_sub(FILES));
        times.len() == FILES && now - times[0] < WINDOW
    }

    /// What the last hold came to.
    pub fn last_outcome(&self) -> HoldOutcome {
        self.last_outcome
    }

    /// Whether a hold may come within the next few milliseconds. Between holds, this is true for at
    /// most a tenth of the time.
    pub fn expects_one(&self, now: Instant) -> bool {
        self.began.is_some_and(|began| now - began < WINDOW)
    }

    /// Pays for a hold. The files that were found until its end call for no other.
    pub fn charge(&mut self, held: Range<Instant>, outcome: HoldOutcome, suspect_files: u64) {
        let factor = if outcome == HoldOutcome::Harmless { PENALTY } else { 1 };
        self.time.spend(((held.end - held.start) * factor).as_nanos() as u64);
        (self.found, self.last_outcome) = ((VecDeque::new(), suspect_files), outcome);
        self.began = (outcome == HoldOutcome::Damaged).then_some(held.end);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The holds in an hour of a guest that makes a suspect file `every` so many milliseconds.
    fn holds(every: u64, length: Duration, outcome: HoldOutcome) -> u32 {
        let start = Instant::now();
        let (mut budget, mut holds) = (HoldBudget::new(start, 0), 0);
        for files in 1..3_600_000 / every {
            let now = start + Duration::from_millis(files * every);
            if budget.allows_one(now) && budget.is_due(now, files) {
                budget.charge(now..now + length, outcome, files);
                holds += 1;
            }
        }
        holds
    }

    #[test]
    fn files_that_come_slowly_never_hold_a_guest() {
        assert_eq!(holds(60, LONGEST, HoldOutcome::Damaged), 0);
    }

    #[test]
    fn harmless_files_hold_a_guest_once_in_a_quarter_of_an_hour() {
        assert_eq!(holds(5, Duration::from_millis(100), HoldOutcome::Harmless), 4);
    }

    #[test]
    fn no_guest_is_held_for_more_than_the_burst_and_its_share() {
        for length in [1, 20, 2000].map(Duration::from_millis) {
            let held = length * holds(5, length, HoldOutcome::Damaged);
            assert!(held > BURST && held <= BURST + Duration::from_millis(3600 * SHARE));
        }
    }
}
