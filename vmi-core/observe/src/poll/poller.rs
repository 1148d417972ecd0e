//! The reader's end of one guest's polling.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Acquire, Relaxed};
use std::sync::mpsc::{self, TryRecvError};

use uw_guest::Kernel;

use super::guest::{GuestPoller, PollerShared};
use super::placement::ReaderPlacement;
use super::pool::{self, LoadGuard};
use super::ring::{self, RingReceiver};
use super::vcpu::SampleWriter;
use super::vcpu_threads::VcpuThreads;
use super::{PollControl, WakeDeadlines};
use crate::plan::CapturePlan;

/// A handle on one guest's polling, and the samples that come of it.
pub struct Poller {
    pub(super) receiver: RingReceiver,
    pub(super) placement: ReaderPlacement,
    shared: Arc<PollerShared>,
    ending: mpsc::Receiver<u64>,
    _load_guard: LoadGuard,
}

impl Poller {
    /// Starts polling, adaptively if given a `control`, and waits for a look at every vCPU.
    pub fn start(
        kernel: Arc<Kernel>,
        plan: CapturePlan,
        control: Option<Arc<PollControl>>,
        vcpu_threads: &[u32],
    ) -> Self {
        let (sender, receiver) = ring::ring(control.is_some());
        let writer = SampleWriter::new(&kernel, plan, sender);
        let (stop, sleep_epoch, is_idle, suspicion_until, content_until) = Default::default();
        let reader = std::thread::current();
        let shared = Arc::new(PollerShared {
            reader,
            stop,
            sleep_epoch,
            is_idle,
            suspicion_until,
            content_until,
        });
        let ((starting, started), (ends, ending)) = (mpsc::channel(), mpsc::channel());
        let load_guard = pool::join(GuestPoller::new(
            kernel,
            writer,
            shared.clone(),
            control,
            VcpuThreads::of(vcpu_threads),
            (starting, ends),
        ));
        let _ = started.recv();
        let placement = ReaderPlacement::new();
        Self { receiver, placement, shared, ending, _load_guard: load_guard }
    }

    /// How often it has fallen asleep or woken.
    pub fn sleep_epoch(&self) -> u32 {
        self.shared.sleep_epoch.load(Acquire)
    }

    /// Whether it sleeps. A change, or the end of a slice, unparks the thread that started it.
    pub fn is_asleep(&self) -> bool {
        self.sleep_epoch() % 2 == 1
    }

    /// Whether the guest is idle. The end of that unparks the thread that started the poller.
    pub fn is_guest_idle(&self) -> bool {
        self.shared.is_idle.load(Relaxed)
    }

    /// Whether a fault of ours has ended it.
    pub fn is_lost(&self) -> bool {
        self.ending.try_recv() == Err(TryRecvError::Disconnected)
    }

    /// Keeps it awake until these times.
    pub fn keep_awake(&self, deadlines: WakeDeadlines) {
        self.shared.suspicion_until.store(deadlines.suspicion, Relaxed);
        self.shared.content_until.store(deadlines.content, Relaxed);
    }

    /// Ends it, and says how many calls it dropped. Its samples can still be received.
    pub fn stop(&mut self) -> u64 {
        self.shared.stop.store(true, Relaxed);
        self.ending.recv().unwrap_or(0)
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.stop();
    }
}
