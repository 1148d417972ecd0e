//! Divides a polling thread's budget among its guests.
//!
//! Each guest has an account. What comes in is split evenly among the accounts that have room, so a
//! quiet guest's share goes to the busy ones, and its own account is full when it needs it.

use crate::allowance::Allowance;
use crate::time::{MS, SECOND};

pub const WHOLE_CORE: u64 = 1000;
/// An account holds what its limit would bring in over this time.
const SAVINGS: u64 = 2 * SECOND;
/// Less is not worth waking for.
const SHORTEST_TURN: u64 = 6 * MS;

#[derive(Clone, Copy, Debug)]
pub struct Account {
    allowance: Allowance,
    /// The guest's own limit, in thousandths of a core; 0 for none.
    pub limit: u64,
    unlimited: bool,
}

impl Account {
    pub const NEW: Self = Self { allowance: Allowance::of(SAVINGS), limit: 0, unlimited: true };

    pub fn spend(&mut self, time: u64) {
        self.allowance.spend(time);
    }

    pub fn may_poll(&self, awake: bool) -> bool {
        let least = if awake { MS } else { SHORTEST_TURN };
        self.unlimited || self.allowance.left() >= least
    }
}

/// `budget` is the thread's, in thousandths of a core.
pub fn pay_in<T>(
    holders: &mut [T],
    account: fn(&mut T) -> &mut Account,
    elapsed: u64,
    budget: u64,
) {
    let wanting = holders.iter_mut().map(account).filter(|it| !it.allowance.is_full()).count();
    for account in holders.iter_mut().map(account) {
        let limit = if account.limit == 0 { budget } else { account.limit.min(budget) };
        account.unlimited = limit >= WHOLE_CORE;
        account.allowance.resize((SAVINGS / WHOLE_CORE * limit).max(2 * SHORTEST_TURN));
        let even = budget * 1000 / wanting.max(1) as u64;
        account.allowance.earn(elapsed * even.min(limit * 1000) / WHOLE_CORE, 1);
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    /// The milliseconds of a minute in which any guest was polled, and those of each.
    fn minute(budget: u64, limits: &[u64], wants: impl Fn(usize, u64) -> bool) -> (u64, Vec<u64>) {
        let new = |&limit| (Account { limit, ..Account::NEW }, false, 0);
        let (mut guests, mut busy): (Vec<_>, _) = (limits.iter().map(new).collect(), 0);
        for ms in 0..60_000 {
            pay_in(&mut guests, |guest| &mut guest.0, MS, budget);
            for (at, (account, awake, _)) in guests.iter_mut().enumerate() {
                *awake = wants(at, ms) && account.may_poll(*awake);
            }
            let polled = guests.iter().filter(|guest| guest.1).count() as u64;
            for (account, _, total) in guests.iter_mut().filter(|guest| guest.1) {
                account.spend(MS / polled);
                *total += 1;
            }
            busy += u64::from(polled > 0);
        }
        (busy, guests.iter().map(|guest| guest.2).collect())
    }

    #[test]
    fn a_guest_keeps_to_its_own_limit_and_one_with_none_to_no_limit() {
        assert!((3000..3200).contains(&minute(1000, &[50], |_, _| true).0));
        assert_eq!(minute(1000, &[0], |_, _| true).0, 60_000);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), cases: 16, ..Default::default() })]

        #[test]
        fn noisy_guests_keep_to_the_budget_and_take_nothing_from_a_quiet_one(
            budget in 100..900u64, noisy in 1..6usize,
        ) {
            let wants = |guest, ms| guest > 0 || (50_000..50_150).contains(&ms);
            let (busy, each) = minute(budget, &vec![0; noisy + 1], wants);
            prop_assert!(busy <= budget * (60 + 2 * (noisy as u64 + 1)));
            prop_assert!(busy >= budget * 55);
            prop_assert_eq!(each[0], 150);
        }
    }
}
