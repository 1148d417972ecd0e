//! What other threads can read of a watch while it runs, over all boots of its guest.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use uw_observe::PollControl;
use uw_proto::events::Suspect;
use uw_record::CallCounts;

use crate::lock::lock;

/// The counts and the suspects of a watch, as its thread last left them.
#[derive(Default)]
pub struct LiveCounters {
    pub poll_control: Arc<PollControl>,
    pub suspects: Mutex<Vec<Suspect>>,
    /// Of the sessions that have ended, and of the current one.
    calls: Mutex<(CallCounts, CallCounts)>,
}

impl LiveCounters {
    /// Stores the counts of the current session, and the CPU time of the calling thread.
    pub fn update(&self, counts: CallCounts) {
        lock(&self.calls).1 = counts;
        self.poll_control.set_reader_time(Duration::from_nanos(uw_observe::thread_time()));
    }

    /// Adds the final counts of a session.
    pub fn end_session(&self, counts: CallCounts) {
        let (earlier, current) = &mut *lock(&self.calls);
        *earlier += counts;
        *current = CallCounts::default();
        lock(&self.suspects).clear();
    }

    /// The counts of all sessions.
    pub fn calls(&self) -> CallCounts {
        let (mut counts, current) = *lock(&self.calls);
        counts += current;
        counts
    }
}
