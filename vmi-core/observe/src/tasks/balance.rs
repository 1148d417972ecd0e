//! Sets the reads and writes that were seen against those that the guest counted for a thread.
//!
//! Linux counts each thread's reads and writes, and `missed` is that count less those that were
//! seen. It is not exact:
//!
//! - `splice`, AIO and io_uring are not counted, nor is a call that fails early, as with EBADF.
//!   `sendfile` and `copy_file_range` count as one read and one write.
//! - A process that starts and ends while the poller is away leaves no count. One that ends while
//!   the poller is away for over a second can be counted twice.
//! - The kernel's own reads inside `execve` are left out. Where polling misses part of that call
//!   they can count, or missed reads beside it can be left out with them.

use uw_guest::IoCounters;

/// How much of the guest's counters has been explained, by calls or as missed.
#[derive(Clone, Copy, Debug, Default)]
pub struct IoBalance(pub IoCounters);

impl IoBalance {
    /// Adds reads and writes that were seen.
    pub fn credit(&mut self, (reads, writes): (u64, u64)) {
        self.0.reads = self.0.reads.saturating_add(reads);
        self.0.writes = self.0.writes.saturating_add(writes);
    }

    /// Whether the guest has counted this many more than are explained.
    pub fn has_room_for(&self, (reads, writes): (u64, u64), now: IoCounters) -> bool {
        now.reads.saturating_sub(self.0.reads) >= reads
            && now.writes.saturating_sub(self.0.writes) >= writes
    }

    /// Returns what is unexplained, and counts it as explained. `open` is what a call in progress
    /// may have added already. Credit for a call that turned out to fail is taken back.
    pub fn settle(&mut self, now: IoCounters, open: (u64, u64)) -> IoCounters {
        let settle = |explained: &mut u64, counted: u64, open: u64| {
            let missed = counted.saturating_sub(open).saturating_sub(*explained);
            *explained = (*explained + missed).min(counted);
            missed
        };
        IoCounters {
            reads: settle(&mut self.0.reads, now.reads, open.0),
            writes: settle(&mut self.0.writes, now.writes, open.1),
            dirtied: settle(&mut self.0.dirtied, now.dirtied, 0),
        }
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn seen_and_missed_add_up_to_what_was_made(writes in any::<Vec<(bool, bool)>>()) {
            let (mut balance, mut seen, mut missed) = (IoBalance::default(), 0, 0);
            let counters = |writes| IoCounters { writes, ..Default::default() };
            for (before, &(is_seen, is_counted_early)) in writes.iter().enumerate() {
                if is_seen {
                    let now = counters(before as u64 + u64::from(is_counted_early));
                    missed += balance.settle(now, (0, 1)).writes;
                    balance.credit((0, 1));
                    seen += 1;
                }
            }
            missed += balance.settle(counters(writes.len() as u64), (0, 0)).writes;
            prop_assert_eq!(seen + missed, writes.len() as u64);
        }
    }
}
