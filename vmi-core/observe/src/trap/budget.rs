//! Limits how long traps may hold up a process that is under suspicion.
//!
//! Each hit costs a suspect the price that the driver names, be it a call, an interrupt or a page
//! fault. With breakpoints the hits of other threads count too. A suspect whose bucket is empty is
//! polled until the bucket is half full again.

use rustc_hash::FxHashMap;

use crate::tasks::ProcessSet;
use crate::time::MS;
use crate::token_bucket::TokenBucket;

/// The delay that a suspect may suffer in one burst. After that it gets `SHARE` thousandths of the
/// time.
const AT_ONCE: u64 = 500 * MS;
const SHARE: u64 = 10;
/// How often new evidence fills its bucket again. An attack is over by then.
const RENEWALS: u8 = 12;

#[derive(Clone, Copy, Debug)]
struct TrapQuota {
    bucket: TokenBucket,
    renewals: u8,
    wanted: bool,
    spent: bool,
}

impl TrapQuota {
    fn is_granted(&self) -> bool {
        self.wanted && !self.spent
    }
}

/// The delay that each trapped set may still suffer.
#[derive(Debug, Default)]
pub struct TrapBudget {
    quotas: FxHashMap<ProcessSet, TrapQuota>,
    last: u64,
}

impl TrapBudget {
    /// Records whether a set's traps are wanted, and says whether its budget allows them now.
    pub fn set_wanted(&mut self, set: ProcessSet, wanted: bool) -> bool {
        let bucket = TokenBucket::of(AT_ONCE);
        let new = TrapQuota { bucket, renewals: RENEWALS, wanted, spent: false };
        if wanted {
            self.quotas.entry(set).or_insert(new);
        }
        self.quotas.get_mut(&set).is_some_and(|quota| {
            quota.wanted = wanted;
            quota.is_granted()
        })
    }

    /// Charges a hit to each set that `caused` it, and returns those that it leaves empty.
    pub fn charge(&mut self, delay: u64, caused: impl Fn(ProcessSet) -> bool) -> Vec<ProcessSet> {
        let charged = self.quotas.iter_mut().filter(|(key, it)| it.is_granted() && caused(**key));
        let emptied = charged.filter_map(|(set, quota)| {
            quota.bucket.spend(delay);
            quota.spent = quota.bucket.left() == 0;
            quota.spent.then_some(*set)
        });
        emptied.collect()
    }

    /// Refills the sets that new evidence `concerns`, and returns those that get their traps back.
    pub fn renew(&mut self, concerns: impl Fn(ProcessSet) -> bool) -> Vec<ProcessSet> {
        let due = |it: &TrapQuota| it.renewals > 0 && !it.bucket.is_half_full();
        let renewed = self.quotas.iter_mut().filter(|(key, it)| due(it) && concerns(**key));
        let restored = renewed.filter_map(|(set, quota)| {
            (quota.bucket, quota.renewals) = (TokenBucket::of(AT_ONCE), quota.renewals - 1);
            (std::mem::take(&mut quota.spent) && quota.wanted).then_some(*set)
        });
        restored.collect()
    }

    /// Returns the sets that may have their traps again.
    pub fn recover(&mut self, now: u64, is_live: impl Fn(ProcessSet) -> bool) -> Vec<ProcessSet> {
        let elapsed = now - std::mem::replace(&mut self.last, now);
        self.quotas.retain(|set, _| is_live(*set));
        let restored = self.quotas.iter_mut().filter_map(|(set, quota)| {
            quota.bucket.refill(elapsed, SHARE);
            let restored = quota.spent && quota.bucket.is_half_full();
            quota.spent &= !restored;
            (restored && quota.wanted).then_some(*set)
        });
        restored.collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;
    use uw_record::ProcessKey;

    use super::*;

    const SUSPECT: ProcessSet = ProcessSet::Process(ProcessKey(1));
    const OTHER: ProcessSet = ProcessSet::Family(ProcessKey(2));

    #[test]
    fn one_suspect_cannot_spend_the_quota_of_another() {
        let mut budget = TrapBudget::default();
        assert!(budget.set_wanted(SUSPECT, true) && budget.set_wanted(OTHER, true));
        assert_eq!(budget.charge(AT_ONCE, |set| set == OTHER), [OTHER]);
        assert!(budget.set_wanted(SUSPECT, true) && !budget.set_wanted(OTHER, true));
    }

    #[test]
    fn new_evidence_gives_traps_back_only_so_often() {
        let mut budget = TrapBudget::default();
        budget.set_wanted(SUSPECT, true);
        assert_eq!(budget.renew(|_| true), []);
        for _ in 0..RENEWALS {
            assert_eq!(budget.charge(AT_ONCE, |_| true), [SUSPECT]);
            assert_eq!(budget.renew(|set| set == OTHER), []);
            assert_eq!(budget.renew(|set| set == SUSPECT), [SUSPECT]);
        }
        assert_eq!(budget.charge(AT_ONCE, |_| true), [SUSPECT]);
        assert_eq!(budget.renew(|_| true), []);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 32, ..Default::default() })]

        #[test]
        fn no_coming_and_going_of_suspicion_buys_more_delay(
            wanted in prop::collection::vec(prop::bool::weighted(0.9), 100),
        ) {
            let (mut budget, mut delay) = (TrapBudget::default(), 0);
            for ms in 0..100_000 {
                budget.recover(ms * MS, |_| true);
                if budget.set_wanted(SUSPECT, wanted[ms as usize / 1000]) {
                    budget.charge(MS, |_| true);
                    delay += MS;
                }
            }
            prop_assert!((AT_ONCE..=AT_ONCE + 100 * SHARE * MS + 5 * MS).contains(&delay));
        }
    }
}
