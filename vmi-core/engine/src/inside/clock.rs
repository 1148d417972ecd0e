//! `timekeeper`: the coarse clock that stamps the guest's files.

use uw_guest::Kernel;

use super::{offsets, word};

const SECOND: u64 = 1_000_000_000;

#[derive(Clone, Copy, Debug)]
pub struct Clock {
    keeper: u64,
    seconds: u64,
    fraction: u64,
    shift: u64,
    to_real: u64,
}

impl Clock {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        let data = kernel.symbol("tk_core").or_else(|| kernel.symbol("timekeeper_data"))?;
        // Before the structure had a name, it was a sequence count and then the timekeeper.
        let keeper = data.0.wrapping_add(kernel.offset_of("tk_data.timekeeper").unwrap_or(8));
        let [seconds, fraction, shift, base, to_real] = offsets(
            kernel,
            [
                "timekeeper.xtime_sec",
                "timekeeper.tkr_mono.xtime_nsec",
                "timekeeper.tkr_mono.shift",
                "timekeeper.tkr_mono.base",
                "timekeeper.offs_real",
            ],
        )?;
        let clock = Self { keeper, seconds, fraction, shift, to_real };
        let roughly = clock.since_1970(kernel, word(kernel, keeper, base)?)?;
        (roughly > 0 && clock.now(kernel)?.abs_diff(roughly) < 3 * SECOND).then_some(clock)
    }

    /// Nanoseconds since 1970, at the last tick.
    pub fn now(&self, kernel: &Kernel) -> Option<u64> {
        let read = |offset| word(kernel, self.keeper, offset);
        (0..3).find_map(|_| {
            let seconds = read(self.seconds)?;
            let nanoseconds = read(self.fraction)?.checked_shr(read(self.shift)? as u32)?;
            let now = seconds.checked_mul(SECOND)?.checked_add(nanoseconds)?;
            (read(self.seconds)? == seconds).then_some(now)
        })
    }

    pub fn since_1970(&self, kernel: &Kernel, since_boot: u64) -> Option<u64> {
        Some(since_boot.wrapping_add(word(kernel, self.keeper, self.to_real)?))
    }
}
