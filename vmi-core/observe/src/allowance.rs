//! Time that may be spent on something, and that comes back at a steady rate.

/// In nanoseconds. It starts full.
#[derive(Clone, Copy, Debug)]
pub struct Allowance {
    left: u64,
    most: u64,
}

impl Allowance {
    pub const fn of(most: u64) -> Self {
        Self { left: most, most }
    }

    pub fn left(&self) -> u64 {
        self.left
    }

    pub fn is_full(&self) -> bool {
        self.left >= self.most
    }

    pub fn is_half_full(&self) -> bool {
        self.left > self.most / 2
    }

    /// `share` is in thousandths of the time that has `elapsed`.
    pub fn earn(&mut self, elapsed: u64, share: u64) {
        self.left = self.left.saturating_add(elapsed.saturating_mul(share) / 1000).min(self.most);
    }

    pub fn spend(&mut self, time: u64) {
        self.left = self.left.saturating_sub(time);
    }

    pub fn resize(&mut self, most: u64) {
        (self.left, self.most) = (self.left.min(most), most);
    }
}
