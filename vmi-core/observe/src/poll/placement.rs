//! Keeps the poller and the thread that reads its ring out of each other's way.
//!
//! Calls are missed when the poller loses its core, and an alarm is late when the reader waits for
//! one. Only a privileged user gets the priorities; the rest works for anyone.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use rustix::process::setpriority_process;
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

const POLLER_NICE: i32 = -20;
const READER_NICE: i32 = -15;

/// The poller's side: it goes where the host's scheduler puts it, and says where that is.
pub struct Whereabouts(Arc<AtomicUsize>);

impl Whereabouts {
    pub fn settle_in(&self) {
        let _ = rustix::thread::set_name(c"poller");
        let _ = setpriority_process(Some(gettid()), POLLER_NICE);
        self.announce();
    }

    pub fn announce(&self) {
        self.0.store(sched_getcpu(), Ordering::Relaxed);
    }
}

/// The reader's side. Make it, use it and drop it on that thread.
pub struct Distance {
    poller: Arc<AtomicUsize>,
    avoided: usize,
    allowed: Option<CpuSet>,
}

impl Distance {
    pub fn new() -> (Self, Whereabouts) {
        let poller = Arc::new(AtomicUsize::new(usize::MAX));
        let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.count() > 1);
        let _ = setpriority_process(Some(gettid()), READER_NICE);
        (Self { poller: poller.clone(), avoided: usize::MAX, allowed }, Whereabouts(poller))
    }

    pub fn keep(&mut self) {
        let core = self.poller.load(Ordering::Relaxed);
        if let Some(mut others) =
            self.allowed.filter(|_| core != self.avoided && core < CpuSet::MAX_CPU)
        {
            self.avoided = core;
            others.unset(core);
            let _ = sched_setaffinity(None, &others);
        }
    }
}

impl Drop for Distance {
    /// The next poller inherits this thread's cores.
    fn drop(&mut self) {
        let _ = self.allowed.map(|allowed| sched_setaffinity(None, &allowed));
    }
}
