//! The poller's view of one vCPU: which thread runs on it, and what to send of that thread.

use uw_driver::PhysAddr;
use uw_guest::{IoCounters, Kernel, Task, VirtAddr};

use super::edge::Edge;
use super::preemption::PreemptionCounter;
use super::ring::{Arrival, Dropped, RingSender, Sample, SampleKind};
use super::sampler::{Observation, Sampler};
use crate::frame::{Frame, Role};
use crate::plan::{CapturePlan, CapturePoint, Gathered, Gatherer};
use crate::tasks::ThreadSnapshot;

/// Copies call data and sends samples, for all the vCPUs of a guest.
pub struct SampleWriter {
    pub gatherer: Gatherer,
    pub sender: RingSender,
    pub preemption: PreemptionCounter,
    /// Calls that were dropped, and that no sample could tell of.
    pub dropped: u64,
    /// When a call last began or ended.
    pub last_call: u64,
}

impl SampleWriter {
    /// A writer that copies what `plan` asks for and sends it to `sender`.
    pub fn new(kernel: &Kernel, plan: CapturePlan, sender: RingSender) -> Self {
        let preemption =
            PreemptionCounter::new(if kernel.ram().is_mapped() { 20_000 } else { 1_000_000 });
        Self { gatherer: Gatherer::new(plan), sender, preemption, dropped: 0, last_call: 0 }
    }

    /// Tells of a thread that runs while nothing is polled. A sweep makes up for what is left out.
    pub fn send_counters(&mut self, task: Task<'_>) {
        if let Some(who) = ThreadSnapshot::of(task).filter(|_| self.sender.is_half_empty()) {
            let (frame, dropped) = Default::default();
            let (kind, time, counters) = (SampleKind::Counted, crate::now(), task.io().ok());
            self.sender
                .push(Sample { kind, time, who, frame, counters, dropped, sleep_epoch: 0 }, &[]);
        }
    }
}

struct Running {
    who: ThreadSnapshot,
    counters_at: Option<PhysAddr>,
    /// As last sent.
    counters: Option<IoCounters>,
    arrival: Arrival,
    /// Something was unreadable at the last edge.
    lacking: bool,
    /// The poller's preemptions at the last edge.
    preemptions: u32,
    /// Of the call at the last edge.
    last_role: Role,
    dropped: Dropped,
}

/// Turns what a sampler finds on one vCPU into samples.
pub struct VcpuPoller {
    sampler: Sampler,
    running: Option<Running>,
}

impl VcpuPoller {
    /// A poller of the vCPU whose current task is stored at `current_task`.
    pub fn new(kernel: &Kernel, current_task: PhysAddr) -> Self {
        Self { sampler: Sampler::new(kernel.ram(), current_task), running: None }
    }

    /// Takes one sample, and acts on a switch or an edge.
    #[inline]
    pub fn poll(&mut self, kernel: &Kernel, writer: &mut SampleWriter) {
        match self.sampler.sample(kernel.ram()) {
            Observation::Nothing => {}
            Observation::Switch(task) => self.switch(task, kernel, writer),
            Observation::Edge(edge) => self.send_edge(edge, kernel, writer),
        }
    }

    #[cold]
    fn switch(&mut self, address: u64, kernel: &Kernel, writer: &mut SampleWriter) {
        let arrival = if self.sampler.task == 0 { Arrival::Found } else { Arrival::Resumed };
        self.leave(kernel, writer);
        let task = kernel.task(VirtAddr(address));
        let who = ThreadSnapshot::of(task).filter(|who| !who.identity.exiting);
        let frame_at = who.and_then(|_| task.registers().ok()).map(|(_, physical)| physical);
        self.sampler.follow(address, frame_at);
        self.running = who.map(|who| Running {
            who,
            counters_at: task.io_address().ok(),
            counters: None,
            arrival,
            lacking: false,
            preemptions: 0,
            last_role: Role::Plain,
            dropped: Dropped::default(),
        });
    }

    /// Sends what no call would: a thread that writes through a mapping makes none. Also notices
    /// that another thread has taken over the task's address while the poller was off its core.
    pub fn refresh(&mut self, kernel: &Kernel, writer: &mut SampleWriter) {
        if self.running.is_none() || !self.send_counters_if_changed(kernel, writer) {
            self.leave(kernel, writer);
        }
    }

    /// Stops following the thread, so that the next sample starts afresh.
    pub fn leave(&mut self, kernel: &Kernel, writer: &mut SampleWriter) {
        self.send_counters_if_changed(kernel, writer);
        self.sampler.follow(0, None);
        let Some(mut running) = self.running.take() else { return };
        if running.dropped.calls > 0 {
            running.send(SampleKind::Counted, Frame::default(), None, &mut writer.sender);
            writer.dropped += running.dropped.calls;
        }
    }

    /// False if the thread is no more.
    fn send_counters_if_changed(&mut self, kernel: &Kernel, writer: &mut SampleWriter) -> bool {
        let Some(running) = &mut self.running else { return false };
        let counters = running.read_counters(kernel);
        let task = kernel.task(running.who.task);
        let identity = task.identity().ok();
        let Some(identity) =
            identity.filter(|now| now.start_time == running.who.identity.start_time)
        else {
            return false;
        };
        running.who.identity.comm = identity.comm;
        let frame = self.sampler.edges.frame;
        let ram = kernel.ram();
        let now = self.sampler.frame_at.and_then(|at| Frame::read_key_words(ram, at));
        // Otherwise the counters may hold a call that is about to be sent.
        let settled =
            !self.sampler.edges.is_unconfirmed() && now.is_some_and(|w| frame.has_key_words(&w));
        if identity.exiting {
            let status = task.exit_status().ok().flatten();
            running.send(SampleKind::Gone(status), frame, counters, &mut writer.sender);
        } else if settled && counters != running.counters && running.dropped.calls == 0 {
            running.send(SampleKind::Counted, frame, counters, &mut writer.sender);
        }
        !identity.exiting
    }

    #[cold]
    fn send_edge(&mut self, edge: Edge, kernel: &Kernel, writer: &mut SampleWriter) {
        let (Some(running), Some(at)) = (&mut self.running, self.sampler.frame_at) else { return };
        let (ram, task) = (kernel.ram(), kernel.task(running.who.task));
        let (mut call, result) = (self.sampler.edges.call, self.sampler.edges.frame);
        let mut counters = running.read_counters(kernel);
        let time = writer.preemption.tick();
        writer.last_call = time;
        let preemptions =
            std::mem::replace(&mut running.preemptions, writer.preemption.preemptions);
        let doubtful = preemptions != running.preemptions;
        match Frame::read(ram, at) {
            // Once a call has ended, the same registers may be those of the next.
            Some(again) if call.continues_as(&again) && edge != Edge::Began => {}
            Some(again) if call.continues_as(&again) => call = call.completed_from(&again),
            _ => counters = None,
        }
        let invocation = call.invocation((edge != Edge::Began).then_some(&result));
        let point = match edge {
            Edge::Began => CapturePoint::Entry,
            Edge::Ended => CapturePoint::Exit { again: running.lacking || doubtful },
            Edge::Passed => CapturePoint::Late,
        };
        if edge != Edge::Ended {
            writer.gatherer.copy_origin(task, &call, || Frame::read(ram, at));
        }
        let Gathered { data, lacking } = writer.gatherer.gather(task, &invocation, point);
        let arrival = std::mem::replace(&mut running.arrival, Arrival::Followed);
        // What a call lacked before it slept is not known here.
        running.lacking = lacking || arrival != Arrival::Followed;
        let kind = match edge {
            Edge::Began => {
                let moved_on = || !Frame::read(ram, at).is_some_and(|now| call.continues_as(&now));
                let overtaken = !data.is_empty() && moved_on();
                SampleKind::Began { arrival, overtaken }
            }
            Edge::Ended => SampleKind::Ended { result, doubtful },
            Edge::Passed => SampleKind::Passed(arrival),
        };
        // The call that changes a name may have been missed, or its end. Looking after every call
        // only costs time where reads do.
        let roles = [std::mem::replace(&mut running.last_role, call.role()), call.role()];
        let near_exec = roles.contains(&Role::Exec);
        if ram.is_mapped() || doubtful || near_exec || roles.contains(&Role::ChangesIdentity) {
            running.reread_identity(task, near_exec);
        }
        let sample = running.sample(kind, time, call, counters);
        if writer.sender.push(sample, data) {
            (running.dropped, running.counters) = (Dropped::default(), counters);
        } else if edge != Edge::Ended {
            let (reads, writes) = uw_fileops::counted(&invocation);
            running.dropped.calls += 1;
            running.dropped.reads += reads;
            running.dropped.writes += writes;
        }
    }
}

impl Running {
    fn read_counters(&self, kernel: &Kernel) -> Option<IoCounters> {
        IoCounters::at(kernel, self.counters_at?).ok()
    }

    /// Only an exec changes a thread's start time. Otherwise a sibling has taken over the task.
    fn reread_identity(&mut self, task: Task<'_>, near_exec: bool) {
        let known = self.who.identity;
        if let Ok(now) = task.identity()
            && now.pid == known.pid
            && (now.start_time == known.start_time || near_exec)
        {
            self.who.identity = now;
        }
    }

    fn sample(
        &self,
        kind: SampleKind,
        time: u64,
        frame: Frame,
        counters: Option<IoCounters>,
    ) -> Sample {
        Sample { kind, time, who: self.who, frame, counters, dropped: self.dropped, sleep_epoch: 0 }
    }

    fn send(
        &mut self,
        kind: SampleKind,
        frame: Frame,
        counters: Option<IoCounters>,
        sender: &mut RingSender,
    ) {
        if sender.push(self.sample(kind, crate::now(), frame, counters), &[]) {
            (self.dropped, self.counters) = (Dropped::default(), counters);
        }
    }
}
