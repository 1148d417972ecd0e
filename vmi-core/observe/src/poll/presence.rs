//! Notices when the poller has been off its core, since whole calls may then have gone by.

#[derive(Debug)]
pub struct Presence {
    /// The longest stretch between two ticks of a poller that keeps running, in nanoseconds.
    limit: u64,
    last: u64,
    pub absences: u32,
}

impl Presence {
    pub fn new(limit: u64) -> Self {
        Self { limit, last: crate::now(), absences: 0 }
    }

    /// Returns the time.
    pub fn tick(&mut self) -> u64 {
        let now = crate::now();
        let away = now.abs_diff(std::mem::replace(&mut self.last, now)) > self.limit;
        self.absences = self.absences.wrapping_add(away.into());
        now
    }
}
