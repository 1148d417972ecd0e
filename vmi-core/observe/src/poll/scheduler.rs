//! Decides when a guest is polled: for a suspect, after evidence in its files, and in a duty cycle.
//!
//! - A file that may be damage starts a [`WakePeriod`]. So does its growth, and each of the first
//!   deletions that it outlasts. The bucket of evidence pays for these, and growth gets half of it.
//! - That half also pays for a stage that wants traps and has none, and for a 7z archive that has
//!   been begun, since only its next write shows whether it has a password.
//! - A process that was seen to encrypt a file, or an alarm with no process, is limited only by the
//!   CPU budget.
//! - Otherwise a guest that runs a process is polled in short slices, at uneven intervals.

use super::tuning::{
    DUTY_SHARE, EVIDENCE_BURST, LONGEST_SUSPICION, LONGEST_WAKE, SLICE, WAKE_FACTOR,
};
use crate::token_bucket::TokenBucket;

/// What a scan has found, from the weakest to the strongest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Evidence {
    None,
    /// A file that may be damage has grown.
    Growth,
    /// An archive has been begun, and its next write will tell.
    BegunArchive,
    /// Another file may be damage.
    NewFile,
}

/// Until when the detector wants the guest polled.
#[derive(Clone, Copy, Debug, Default)]
pub struct WakeDeadlines {
    /// For a process that has encrypted a file. Only the CPU budget limits it.
    pub suspicion: u64,
    /// For a stage that wants traps and has none. It is paid for as growth is.
    pub content: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum WakeReason {
    Suspicion,
    Evidence,
    Duty,
}

/// Polling that lasts longer with each piece of evidence, until there has been none for a while.
#[derive(Default)]
struct WakePeriod {
    length: u64,
    until: u64,
}

impl WakePeriod {
    fn extend(&mut self, now: u64) {
        let before = if now < self.until + LONGEST_WAKE { self.length } else { 0 };
        self.length = (before.max(SLICE) * WAKE_FACTOR).min(LONGEST_WAKE);
        self.until = self.until.max(now + self.length);
    }
}

/// Decides at each check whether one guest is polled.
pub struct WakeScheduler {
    for_files: WakePeriod,
    for_growth: WakePeriod,
    /// Growth may use its upper half, so that one long encrypted backup hides no attack.
    evidence: TokenBucket,
    duty: TokenBucket,
    slice_until: u64,
    last: u64,
    reason: Option<WakeReason>,
}

impl WakeScheduler {
    /// A scheduler with full buckets.
    pub fn new(now: u64) -> Self {
        let (for_files, for_growth, slice_until, reason) = Default::default();
        let (evidence, duty) = (TokenBucket::of(EVIDENCE_BURST), TokenBucket::of(2 * SLICE));
        Self { for_files, for_growth, evidence, duty, slice_until, last: now, reason }
    }

    /// Whether more evidence could make polling last much longer than it will.
    pub fn needs_evidence(&self, now: u64, deadlines: WakeDeadlines) -> bool {
        self.for_files.until.max(deadlines.suspicion) < now + LONGEST_WAKE / 2
    }

    /// Whether to poll until the next check. `polled` is whether that was done since the last.
    pub fn wants(
        &mut self,
        now: u64,
        polled: bool,
        is_busy: bool,
        evidence: Evidence,
        deadlines: WakeDeadlines,
    ) -> bool {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last, now));
        if polled && self.reason == Some(WakeReason::Evidence) {
            self.evidence.spend(elapsed.min(SLICE));
        } else {
            self.evidence.refill(elapsed, DUTY_SHARE);
        }
        self.duty.refill(elapsed, DUTY_SHARE);
        match evidence {
            Evidence::NewFile => self.for_files.extend(now),
            Evidence::Growth => self.for_growth.extend(now),
            Evidence::BegunArchive => self.for_growth.until = now + LONGEST_SUSPICION,
            Evidence::None => {}
        }
        // A bucket that has run dry waits for a slice's worth, or polling would flicker.
        let least = if self.reason == Some(WakeReason::Evidence) { 1 } else { SLICE };
        let pays =
            |until: u64, reserve: u64| now < until && self.evidence.left() >= reserve + least;
        let is_held = pays(self.for_files.until, 0)
            || pays(self.for_growth.until.max(deadlines.content), EVIDENCE_BURST / 2);
        self.reason = if now < deadlines.suspicion {
            Some(WakeReason::Suspicion)
        } else if is_held {
            Some(WakeReason::Evidence)
        } else {
            (now < self.slice_until || (is_busy && self.begins_slice(now)))
                .then_some(WakeReason::Duty)
        };
        self.reason.is_some()
    }

    /// Its moment varies, so that no rhythm stays between slices.
    fn begins_slice(&mut self, now: u64) -> bool {
        let chance = now.wrapping_mul(0x9e37_79b9_7f4a_7c15) >> 32;
        let is_due = self.duty.left() >= SLICE + chance % SLICE;
        if is_due {
            self.duty.spend(SLICE);
            self.slice_until = now + SLICE;
        }
        is_due
    }

    /// Whether it polls for the duty cycle alone, whose calls can wait until the slice is over.
    pub fn is_slicing(&self) -> bool {
        self.reason == Some(WakeReason::Duty)
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::time::{MS, SECOND};

    /// Whether a busy guest is polled in each millisecond.
    fn polled(milliseconds: u64, evidence: impl Fn(u64) -> Evidence) -> Vec<bool> {
        let (mut scheduler, mut awake) = (WakeScheduler::new(0), false);
        let step = |ms| {
            awake = scheduler.wants(ms * MS, awake, true, evidence(ms), WakeDeadlines::default());
            awake
        };
        (0..milliseconds).map(step).collect()
    }

    fn count(polled: &[bool]) -> u64 {
        polled.iter().filter(|it| **it).count() as u64
    }

    #[test]
    fn an_idle_guest_is_never_polled_and_a_busy_one_for_its_duty_cycle() {
        let mut scheduler = WakeScheduler::new(0);
        let deadlines = WakeDeadlines::default();
        assert!(!(0..9999).any(|ms| scheduler.wants(
            ms * MS,
            false,
            false,
            Evidence::None,
            deadlines
        )));
        let polled = polled(60_000, |_| Evidence::None);
        assert!((550..650).contains(&count(&polled)), "{}", count(&polled));
        assert!(polled.windows(1300).step_by(100).all(|it| it.contains(&true)));
    }

    #[test]
    fn an_attack_that_pauses_is_soon_polled_through() {
        let evidence = |ms| if ms % 1000 == 0 { Evidence::NewFile } else { Evidence::None };
        assert!(polled(15_000, evidence)[3000..].iter().all(|it| *it));
    }

    #[test]
    fn a_file_that_grows_without_end_leaves_polling_for_an_attack() {
        let evidence = |ms| if ms < 600_000 { Evidence::Growth } else { Evidence::NewFile };
        assert!(polled(609_000, evidence)[600_000..].iter().all(|it| *it));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

        #[test]
        fn no_evidence_costs_more_than_the_bucket_and_two_duty_cycles(
            every in 1..5000u64, is_growth: bool,
        ) {
            let found = if is_growth { Evidence::Growth } else { Evidence::NewFile };
            let polled = polled(300_000, |ms| if ms % every == 0 { found } else { Evidence::None });
            let most = EVIDENCE_BURST + 300 * SECOND / 1000 * 2 * DUTY_SHARE + 2 * SLICE;
            prop_assert!(count(&polled) * MS <= most);
            prop_assert!(polled[0]);
        }
    }
}
