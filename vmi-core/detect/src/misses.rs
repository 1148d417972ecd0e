//! How much of a burst polling missed.

/// The recent past is this many calls.
const SPAN: f32 = 64.0;

/// The recent calls of a subject that were seen, and those that were missed.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Misses {
    seen: f32,
    missed: f32,
    /// The calls lost in mostly missed bursts since the subject was last trapped for that.
    lost: u64,
    raises: u32,
}

impl Misses {
    /// Counts a call that was seen.
    #[inline]
    pub fn see(&mut self) {
        self.seen += 1.0;
        self.fade();
    }

    /// Counts calls that were missed.
    pub fn miss(&mut self, calls: u64) {
        self.missed += calls as f32;
        self.fade();
        if self.are_most_missed() {
            self.lost = self.lost.saturating_add(calls);
        }
    }

    #[inline]
    fn fade(&mut self) {
        let total = self.seen + self.missed;
        if total > SPAN {
            self.seen *= SPAN / total;
            // Left to fade for ever it would become subnormal, which is slow.
            self.missed = if self.missed < 0.01 { 0.0 } else { self.missed * SPAN / total };
        }
    }

    /// Whether many recent calls were missed, and at least three in four.
    pub fn are_most_missed(&self) -> bool {
        self.missed >= 16.0 && self.missed >= 3.0 * self.seen
    }

    /// Whether enough calls were lost to set traps. The threshold grows fourfold each time, so that
    /// no process is trapped for good.
    pub fn should_trap(&mut self, first_after: u32) -> bool {
        let due =
            first_after > 0 && self.lost >= u64::from(first_after) << (2 * self.raises.min(6));
        if due {
            (self.lost, self.raises) = (0, self.raises.saturating_add(1));
        }
        due
    }
}
