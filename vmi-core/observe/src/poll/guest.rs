//! One guest, as a polling thread holds it.

use std::sync::Arc;
use std::sync::atomic::Ordering::{Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64};
use std::sync::mpsc::Sender;
use std::thread::Thread;

use uw_guest::Kernel;

use super::PollControl;
use super::scanner::Scanner;
use super::scheduler::{Evidence, WakeDeadlines, WakeScheduler};
use super::tuning::IDLE_CHECK;
use super::vcpu::{SampleWriter, VcpuPoller};
use super::vcpu_threads::VcpuThreads;
use crate::time::clock;

/// A guest that has made no call for this many nanoseconds may be waiting for the poller's core.
const SILENCE: u64 = 300_000;
/// Asking takes as long as a call, which a trace can afford less.
const SILENCE_IN_A_TRACE: u64 = 3_000_000;

/// What a guest poller and the reader of its ring tell each other.
#[derive(Debug)]
pub struct PollerShared {
    pub reader: Thread,
    pub stop: AtomicBool,
    /// Rises when the guest poller falls asleep and when it wakes, so it is odd during a sleep.
    pub sleep_epoch: AtomicU32,
    /// Whether the guest has lately run no process and changed no file.
    pub is_idle: AtomicBool,
    pub suspicion_until: AtomicU64,
    pub content_until: AtomicU64,
}

/// What lets a guest poller sleep.
struct WakeState {
    control: Arc<PollControl>,
    scanner: Scanner,
    scheduler: WakeScheduler,
    /// When the counters of the running threads were last sent during a sleep.
    counted: u64,
}

impl WakeState {
    fn is_held(&self) -> bool {
        self.control.is_held.load(Relaxed)
    }

    fn is_slicing(&self) -> bool {
        self.scheduler.is_slicing() && !self.control.constant.load(Relaxed)
    }
}

/// Polls every vCPU of one guest, and sleeps when it may.
pub struct GuestPoller {
    kernel: Arc<Kernel>,
    vcpus: Vec<VcpuPoller>,
    writer: SampleWriter,
    shared: Arc<PollerShared>,
    wake_state: Option<WakeState>,
    vcpu_threads: VcpuThreads,
    /// When a silence was last looked into.
    asked: u64,
    pub awake: bool,
    /// The reader has not been told of the last sleep's start or end.
    owes_unpark: bool,
    /// Dropped once every vCPU has been looked at.
    starting: Option<Sender<()>>,
    /// Told how many calls were dropped, at the end.
    ending: Sender<u64>,
}

impl GuestPoller {
    /// Makes one that always wants to poll if it has no control, or cannot scan this kernel's files.
    pub fn new(
        kernel: Arc<Kernel>,
        writer: SampleWriter,
        shared: Arc<PollerShared>,
        control: Option<Arc<PollControl>>,
        vcpu_threads: VcpuThreads,
        (starting, ending): (Sender<()>, Sender<u64>),
    ) -> Self {
        let vcpus =
            kernel.cpus().iter().map(|cpu| VcpuPoller::new(&kernel, cpu.current_task)).collect();
        let wake_state = control.map(|control| WakeState {
            control,
            scanner: Scanner::new(clock()),
            scheduler: WakeScheduler::new(clock()),
            counted: 0,
        });
        Self {
            kernel,
            vcpus,
            writer,
            shared,
            wake_state,
            vcpu_threads,
            asked: 0,
            awake: true,
            owes_unpark: false,
            starting: Some(starting),
            ending,
        }
    }

    /// The control of adaptive polling, if that is in use.
    pub fn control(&self) -> Option<&PollControl> {
        self.wake_state.as_ref().map(|wake_state| &*wake_state.control)
    }

    /// How many vCPUs it polls.
    pub fn vcpus(&self) -> usize {
        self.vcpus.len()
    }

    /// Whether it has been told to stop.
    pub fn is_stopped(&self) -> bool {
        self.shared.stop.load(Relaxed)
    }

    /// Samples each vCPU once.
    #[inline]
    pub fn poll(&mut self) {
        let (kernel, writer) = (&*self.kernel, &mut self.writer);
        self.vcpus.iter_mut().for_each(|vcpu| vcpu.poll(kernel, writer));
    }

    /// Notices lost time. Call it every few microseconds of polling.
    pub fn check_preemption(&mut self) {
        self.writer.preemption.tick();
    }

    /// Whether its guest is at work, and so is to be checked often.
    pub fn is_busy(&self) -> bool {
        self.wake_state.as_ref().is_none_or(|it| it.scanner.is_busy() || it.is_held())
    }

    /// Scans the guest's files, and wakes or falls asleep. It stays asleep unless it `may` poll.
    pub fn check(&mut self, now: u64, may: bool) {
        let awake = self.wants_polling(now)
            && may
            && !self.wake_state.as_ref().is_some_and(WakeState::is_held);
        let (kernel, writer) = (&*self.kernel, &mut self.writer);
        match (self.awake, awake) {
            (true, true) => self.vcpus.iter_mut().for_each(|vcpu| vcpu.refresh(kernel, writer)),
            (true, false) => self.vcpus.iter_mut().for_each(|vcpu| vcpu.leave(kernel, writer)),
            (false, true) => {}
            (false, false) => {
                let is_due =
                    |it: &&mut WakeState| it.scanner.is_busy() && now > it.counted + IDLE_CHECK;
                if let Some(wake_state) = self.wake_state.as_mut().filter(is_due) {
                    wake_state.counted = now;
                    kernel.running().for_each(|task| writer.send_counters(task));
                }
            }
        }
        if std::mem::replace(&mut self.awake, awake) != awake {
            self.writer.sender.sleep_epoch =
                self.shared.sleep_epoch.fetch_add(1, Release).wrapping_add(1);
            self.owes_unpark = true;
        }
        let is_idle = !self.is_busy();
        self.owes_unpark |= self.shared.is_idle.swap(is_idle, Relaxed) && !is_idle;
        // A reader that sleeps through a slice takes no second core from the guest meanwhile.
        let can_wait = awake && self.wake_state.as_ref().is_some_and(WakeState::is_slicing);
        if !can_wait && std::mem::take(&mut self.owes_unpark) {
            self.shared.reader.unpark();
        }
        if self.starting.is_some() && awake {
            self.poll();
        }
        self.starting = None;
    }

    /// Whether one of its vCPUs is queued behind the calling thread.
    pub fn blocks_a_vcpu(&mut self) -> bool {
        let silence = if self.wake_state.is_some() { SILENCE } else { SILENCE_IN_A_TRACE };
        let now = crate::now();
        let is_past = |time: u64| now.abs_diff(time) > silence;
        let silent = self.awake && is_past(self.writer.last_call) && is_past(self.asked);
        if silent {
            self.asked = now;
        }
        silent && self.vcpu_threads.one_waits_here()
    }

    fn wants_polling(&mut self, now: u64) -> bool {
        let kernel = &*self.kernel;
        let Some(WakeState { control, scanner, scheduler, .. }) =
            self.wake_state.as_mut().filter(|_| kernel.can_scan_files())
        else {
            return true;
        };
        let deadlines = WakeDeadlines {
            suspicion: self.shared.suspicion_until.load(Relaxed),
            content: self.shared.content_until.load(Relaxed),
        };
        let is_constant = control.constant.load(Relaxed);
        let reads_content = control.counts_suspect_files.load(Relaxed)
            || (!is_constant && scheduler.needs_evidence(now, deadlines));
        let evidence = scanner.scan(kernel, control, now, reads_content, self.awake);
        control.suspect_files.fetch_add((evidence == Evidence::NewFile).into(), Relaxed);
        scheduler.wants(now, self.awake, scanner.is_busy(), evidence, deadlines) || is_constant
    }

    /// Leaves each vCPU, and reports how many samples were dropped.
    pub fn close(mut self) {
        self.vcpus.iter_mut().for_each(|vcpu| vcpu.leave(&self.kernel, &mut self.writer));
        let _ = self.ending.send(self.writer.dropped);
    }
}
