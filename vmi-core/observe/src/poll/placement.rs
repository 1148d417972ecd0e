//! Keeps the poller and the thread that reads its ring out of each other's way.
//!
//! Calls are missed when the poller loses its core, and an alarm is late when the reader waits for
//! one. Only a privileged user gets the priorities; the rest works for anyone.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, AtomicUsize, Ordering};

use rustix::process::setpriority_process;
use rustix::thread::{CpuSet, gettid, sched_getaffinity, sched_getcpu, sched_setaffinity};

const POLLER_NICE: i32 = -20;
const READER_NICE: i32 = -15;
const COURTESY_NS: u64 = 20_000_000;

/// Where a poller of this process was last seen.
static TAKEN: AtomicUsize = AtomicUsize::new(usize::MAX);

/// Moves the calling thread off the poller's core, and leaves it free to run anywhere. Even at a
/// hundredth of the poller's weight, a busy thread there costs a hundredth of the calls.
pub fn step_aside() {
    let core = sched_getcpu();
    if core != TAKEN.load(Ordering::Relaxed) || core >= CpuSet::MAX_CPU {
        return;
    }
    if let Ok(allowed) = sched_getaffinity(None) {
        let mut others = allowed;
        others.unset(core);
        let _ = sched_setaffinity(None, &others).and_then(|()| sched_setaffinity(None, &allowed));
    }
}

#[derive(Default)]
struct Shared {
    core: AtomicUsize,
    /// Until then, the poller lets others onto its core.
    courteous_until: AtomicU64,
}

/// The poller's side: it goes where the host's scheduler puts it, and says where that is.
pub struct Whereabouts(Arc<Shared>);

impl Whereabouts {
    pub fn settle_in(&self) {
        let _ = rustix::thread::set_name(c"poller");
        let _ = setpriority_process(Some(gettid()), POLLER_NICE);
        self.announce();
    }

    pub fn announce(&self) {
        let core = sched_getcpu();
        self.0.core.store(core, Ordering::Relaxed);
        TAKEN.store(core, Ordering::Relaxed);
    }

    pub fn make_way_if_asked(&self, now: u64) {
        if now < self.0.courteous_until.load(Ordering::Relaxed) {
            std::thread::yield_now();
        }
    }
}

impl Drop for Whereabouts {
    fn drop(&mut self) {
        TAKEN.store(usize::MAX, Ordering::Relaxed);
    }
}

/// The reader's side. Make it, use it and drop it on that thread.
pub struct Distance {
    poller: Arc<Shared>,
    avoided: usize,
    allowed: Option<CpuSet>,
}

impl Distance {
    pub fn new() -> (Self, Whereabouts) {
        let poller = Arc::<Shared>::default();
        let allowed = sched_getaffinity(None).ok().filter(|allowed| allowed.count() > 1);
        let _ = setpriority_process(Some(gettid()), READER_NICE);
        (Self { poller: poller.clone(), avoided: usize::MAX, allowed }, Whereabouts(poller))
    }

    /// QEMU's main thread may wake on the poller's core, and would wait there while we wait for it.
    pub fn ask_for_way(&self) {
        self.poller.courteous_until.store(crate::now() + COURTESY_NS, Ordering::Relaxed);
    }

    pub fn keep(&mut self) {
        let core = self.poller.core.load(Ordering::Relaxed);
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
