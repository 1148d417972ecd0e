//! Assembles the entries and exits of calls, polled or trapped, into events.

use std::time::{Duration, Instant};

use uw_guest::{Identity, IoCounters, Task};
use uw_record::{Call, CallCounts, CallData, Event, Gap, Source};

use crate::frame::{Frame, Role};
use crate::origins::OriginChecker;
use crate::plan::{CapturePlan, CapturePoint, Gatherer};
use crate::tasks::{FirstSeen, PendingCall, TaskTable, ThreadEntry, ThreadKey, ThreadSnapshot};

/// What Linux reads of a program and its loader, and counts as the thread's own reads.
const READS_IN_EXEC: u64 = 5;
/// Each list of threads has a bound of its own, but a guest chooses how many lists there are.
const LONGEST_TASK_SCAN: Duration = Duration::from_secs(10);

/// Pairs each entry with its exit, and reports the calls that were missed.
pub struct CallAssembler<'k> {
    pub tasks: TaskTable<'k>,
    pub events: Vec<Event>,
    pub counts: CallCounts,
    /// How often the poller has fallen asleep or woken.
    pub sleep_epoch: u32,
    pub origins: OriginChecker<'k>,
    plan: CapturePlan,
    mapper: uw_fileops::Mapper,
    operations: Vec<Event>,
}

impl<'k> CallAssembler<'k> {
    /// Registers the guest's threads. What threads did before now is not ours to have missed.
    pub fn new(tasks: TaskTable<'k>, plan: CapturePlan) -> Self {
        let (events, counts, mapper, operations) = Default::default();
        let (kernel, origins) = (tasks.kernel, OriginChecker::new(tasks.kernel, &plan));
        let mut assembler =
            Self { tasks, events, counts, sleep_epoch: 0, origins, plan, mapper, operations };
        assembler.scan_tasks();
        for (key, thread) in &mut assembler.tasks.threads {
            let task = kernel.task(*key);
            thread.balance.0 = task.io().unwrap_or_default();
            thread.last = Frame::of(kernel, *key).unwrap_or_default();
        }
        assembler
    }

    /// Registers every live thread of the guest.
    pub fn scan_tasks(&mut self) {
        let (processes, began) =
            (self.tasks.kernel.processes().unwrap_or_default(), Instant::now());
        for process in processes.into_iter().take_while(|_| began.elapsed() < LONGEST_TASK_SCAN) {
            self.register_threads(process);
        }
        self.tasks.sleep_epoch = self.sleep_epoch;
    }

    /// Adds the live threads of a process to the table.
    pub fn register_threads(&mut self, process: Task<'_>) {
        let threads =
            process.threads().unwrap_or_default().into_iter().filter_map(ThreadSnapshot::of);
        for who in threads.filter(|who| !who.identity.exiting) {
            // A new name counts from the call that gave it, whose sample may still be on its way.
            let in_call = self.tasks.threads.get(&who.task).filter(|it| it.pending.is_some());
            if in_call.is_none_or(|thread| thread.identity.start_time != who.identity.start_time) {
                self.tasks.thread(&who, &mut self.events);
            }
        }
    }

    /// Catches up with what no sample told: threads that have ended, and those that did all their
    /// work while the poller was off its core. At the `last` sweep no more samples will come.
    pub fn sweep(&mut self, last: bool) {
        let keys: Vec<_> = self.tasks.threads.keys().copied().collect();
        for key in keys {
            let task = self.tasks.kernel.task(key);
            let counters = task.io().ok();
            if self.check_alive(key) {
                let Some(thread) = self.tasks.threads.get_mut(&key) else { continue };
                if std::mem::replace(&mut thread.swept, counters) == counters || last {
                    self.reconcile(key, counters);
                }
            }
        }
        self.scan_tasks();
        self.tasks.forget_empty_sets();
        self.origins.forget_ended(&self.tasks);
    }

    /// Whether a thread is still alive. If it is not, its end is recorded.
    pub fn check_alive(&mut self, key: ThreadKey) -> bool {
        let Some(thread) = self.tasks.threads.get(&key) else { return false };
        let task = self.tasks.kernel.task(key);
        let (counters, status) = (task.io().ok(), task.exit_status().ok().flatten());
        match task.identity().ok().filter(|identity| thread.is(identity)) {
            Some(identity) if !identity.exiting => return !thread.has_ended(),
            Some(_) if !thread.is_long_gone() => self.end_thread(key, counters, status),
            _ => {
                self.end_thread(key, None, None);
                self.tasks.remove_thread(key, &mut self.events);
            }
        }
        false
    }

    /// The calls that selected threads are waiting in now, by thread id. They are not counted.
    pub fn blocked_calls(&self) -> Vec<Call> {
        let (kernel, mut gatherer) = (self.tasks.kernel, Gatherer::new(self.plan.clone()));
        let blocked = |(&key, thread): (&ThreadKey, &ThreadEntry)| {
            let frame = Frame::of(kernel, key).filter(Frame::in_progress)?;
            let (task, invocation) = (kernel.task(key), frame.invocation(None));
            if !self.plan.calls.matches(&invocation) || kernel.running().any(|it| it == task) {
                return None;
            }
            let data = gatherer.gather(task, &invocation, CapturePoint::Entry).data;
            Frame::of(kernel, key).filter(|now| frame.is_still_in(now))?;
            let Identity { pid, tid, comm, .. } = thread.identity;
            let (time, process, data) =
                (crate::now(), thread.process, CallData::from_encoded(data));
            let ip = frame.ip();
            Some(Call { time, process, pid, tid, comm, invocation, ip, data, ..Call::default() })
        };
        let threads = self.tasks.threads.iter();
        let selected = threads.filter(|(_, it)| self.tasks.is_selected(it.process));
        let mut calls: Vec<_> = selected.filter_map(blocked).collect();
        calls.sort_by_key(|call| call.tid);
        calls
    }

    /// Records that a thread has entered a call.
    pub fn begin(
        &mut self,
        key: ThreadKey,
        mut pending: PendingCall,
        counters: Option<IoCounters>,
    ) {
        self.origins.check(&self.tasks, &self.plan, key, &mut pending);
        let Some(thread) = self.tasks.threads.get_mut(&key) else { return };
        let (role, code) = (pending.frame.role(), pending.frame.invocation(None).args[0]);
        let (first_seen, time) = (pending.first_seen, pending.time);
        thread.pending = Some(pending);
        self.report_missed(key, counters, first_seen != FirstSeen::Late, time);
        if matches!(role, Role::Exit | Role::ExitGroup) {
            self.end_thread(key, None, Some(i32::from(code as u8) << 8));
        }
    }

    /// Ends the thread's call, if it is in one. `end` is the frame and the time at its end.
    pub fn end(
        &mut self,
        key: ThreadKey,
        end: Option<(&Frame, u64)>,
        data: &[u8],
        counters: Option<IoCounters>,
    ) {
        let Some(thread) = self.tasks.threads.get_mut(&key) else { return };
        let Some(mut pending) = thread.pending.take() else { return };
        pending.add_exit_data(data);
        let result = end.map(|(frame, _)| frame);
        let frame = result.map_or(pending.frame, |result| pending.frame.completed_from(result));
        let call = Call {
            time: pending.time,
            duration: end
                .filter(|_| pending.first_seen == FirstSeen::AtEntry)
                .map(|end| end.1.saturating_sub(pending.time)),
            process: thread.process,
            pid: thread.identity.pid,
            tid: thread.identity.tid,
            comm: thread.identity.comm,
            source: pending.source,
            invocation: frame.invocation(result),
            ip: frame.ip(),
            data: pending.data,
            origin: pending.origin,
        };
        thread.last = result.copied().unwrap_or(frame);
        thread.balance.credit(uw_fileops::counted(&call.invocation));
        match counters {
            // The guest counts the reads inside an exec too.
            Some(now) if frame.role() == Role::Exec => thread.balance.0 = now,
            Some(now) => thread.balance.0.dirtied = now.dirtied,
            None => thread.unfinished = Some(frame.role()),
        }
        if matches!(frame.role(), Role::Exec | Role::ChangesIdentity) {
            self.tasks.reannounce(key, &mut self.events);
        }
        self.publish(call);
    }

    fn publish(&mut self, mut call: Call) {
        if !self.tasks.is_selected(call.process) {
            return;
        }
        self.origins.note(&self.tasks, &call);
        if self.plan.file_operations {
            self.mapper.map(&call, &mut self.operations);
            self.plan.style.into_iter().for_each(|style| uw_calls::trim(&mut call, style));
        }
        if self.plan.calls.matches(&call.invocation) {
            self.counts.seen += 1;
            self.counts.trapped += u64::from(call.source == Source::Trapped);
            self.events.push(Event::Call(call));
        }
        self.events.append(&mut self.operations);
    }

    /// Reports what the counters show beyond the calls that were seen.
    pub fn reconcile(&mut self, key: ThreadKey, counters: Option<IoCounters>) {
        self.reconcile_at(key, counters, crate::now());
    }

    /// Like `reconcile`, at a given time.
    pub fn reconcile_at(&mut self, key: ThreadKey, counters: Option<IoCounters>, time: u64) {
        let Some(thread) = self.tasks.threads.get(&key) else { return };
        match thread.pending.as_ref().map(|pending| pending.frame.role()) {
            Some(Role::Exec) => {}
            role => self.report_missed(key, counters, role.is_none(), time),
        }
    }

    /// Reports as a gap what the guest's counters show beyond the calls that were seen.
    /// `between_calls` says that no call that was seen can have dirtied pages.
    fn report_missed(
        &mut self,
        key: ThreadKey,
        counters: Option<IoCounters>,
        between_calls: bool,
        time: u64,
    ) {
        let (Some(thread), Some(now)) = (self.tasks.threads.get_mut(&key), counters) else {
            return;
        };
        let open = thread.pending.as_ref().map_or((0, 0), |pending| match pending.frame.role() {
            Role::Exec => (READS_IN_EXEC, 0),
            _ => uw_fileops::counted(&pending.frame.invocation(None)),
        });
        let IoCounters { reads, writes, dirtied } = thread.balance.settle(now, open);
        let unfinished = thread.unfinished.take();
        let reads = if unfinished == Some(Role::Exec) { 0 } else { reads };
        let skipped = std::mem::replace(&mut thread.sleep_epoch, self.sleep_epoch)
            != self.sleep_epoch
            || self.sleep_epoch % 2 == 1;
        let process = thread.process;
        let selected = self.tasks.is_selected(process);
        let missed = reads.saturating_add(writes);
        if selected && (missed > 0 || (dirtied > 0 && between_calls && unfinished.is_none())) {
            self.counts.missed = self.counts.missed.saturating_add(missed);
            let gap = Gap { time, process, reads, writes, dirtied, skipped };
            self.events.push(Event::Gap(gap));
        }
    }

    /// Closes the last call and the counters of a thread that has ended, or is about to.
    pub fn end_thread(
        &mut self,
        key: ThreadKey,
        counters: Option<IoCounters>,
        status: Option<i32>,
    ) {
        let Some(thread) = self.tasks.threads.get(&key).filter(|it| !it.has_ended()) else {
            return;
        };
        let process = thread.process;
        let whole = thread.pending.as_ref().is_some_and(|it| it.frame.role() == Role::ExitGroup);
        self.end(key, None, &[], None);
        self.reconcile(key, counters);
        if let Some(entry) = self.tasks.processes.get_mut(&process) {
            // The other threads of a process that exits are ended by SIGKILL.
            entry.status = if entry.has_exited { entry.status } else { status.or(entry.status) };
            entry.has_exited |= whole;
        }
        self.tasks.end(key, &mut self.events);
        if !self.tasks.processes.contains_key(&process) {
            self.mapper.forget(process);
        }
    }

    /// Reports the calls that are still in progress, without their results.
    pub fn close(&mut self) {
        self.sweep(true);
        let mut open: Vec<_> =
            self.tasks.threads.iter().map(|(key, it)| (it.identity.tid, *key)).collect();
        open.sort_unstable();
        open.into_iter().for_each(|(_, key)| self.end(key, None, &[], None));
    }
}
