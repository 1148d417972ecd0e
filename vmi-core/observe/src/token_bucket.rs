//! A token bucket.

/// Nanoseconds or bytes that may be spent, and that come back at a steady rate. It starts full.
#[derive(Clone, Copy, Debug)]
pub struct TokenBucket {
    left: u64,
    most: u64,
}

impl TokenBucket {
    /// A full bucket that holds `most`.
    pub const fn of(most: u64) -> Self {
        Self { left: most, most }
    }

    /// How much is left.
    pub fn left(&self) -> u64 {
        self.left
    }

    /// Whether it holds all that it can.
    pub fn is_full(&self) -> bool {
        self.left >= self.most
    }

    /// Whether more than half is left.
    pub fn is_half_full(&self) -> bool {
        self.left > self.most / 2
    }

    /// Adds a `share`, in thousandths, of the time that has `elapsed`.
    pub fn refill(&mut self, elapsed: u64, share: u64) {
        self.left = self.left.saturating_add(elapsed.saturating_mul(share) / 1000).min(self.most);
    }

    /// Takes an amount out, down to nothing.
    pub fn spend(&mut self, time: u64) {
        self.left = self.left.saturating_sub(time);
    }

    /// Changes how much it holds at most.
    pub fn resize(&mut self, most: u64) {
        (self.left, self.most) = (self.left.min(most), most);
    }
}
