//! One limit for all the walks of a listing.

use std::time::{Duration, Instant};

use crate::ReadError;

/// The memory and the time that a listing may still take. Each walk has a bound of its own, but a
/// guest chooses how many walks there are.
#[derive(Debug)]
pub struct Budget {
    bytes: usize,
    deadline: Instant,
}

impl Budget {
    /// Makes a budget whose time runs from now.
    pub fn new(bytes: usize, time: Duration) -> Self {
        Self { bytes, deadline: Instant::now() + time }
    }

    /// Takes `bytes` from the budget. It fails when memory or time has run out, and on every call
    /// after that.
    pub fn spend(&mut self, bytes: usize) -> Result<(), ReadError> {
        self.bytes = self.bytes.saturating_sub(bytes);
        let has_room = self.bytes > 0 && Instant::now() < self.deadline;
        if has_room { Ok(()) } else { Err(ReadError::OverBudget) }
    }
}
