//! The guest's threads and processes, under keys that are never used again.

mod balance;
mod family;
mod selection;
mod thread;
mod trapped;

use std::sync::atomic::{AtomicU64, Ordering};

use rustc_hash::{FxHashMap, FxHashSet};
use uw_guest::{Identity, Kernel, Task};
use uw_record::{Event, Exit, Process, ProcessKey};

use selection::Membership;
pub use selection::{ProcessSet, Selection};
pub use thread::{FirstSeen, PendingCall, ThreadEntry, ThreadKey, ThreadSnapshot};

/// The next process key. It is global because a stream of events outlasts a reboot, and a task
/// table does not.
static NEXT_KEY: AtomicU64 = AtomicU64::new(1);

/// What is remembered of a process.
#[derive(Debug, Default)]
pub struct ProcessEntry {
    pub info: Process,
    start_time: u64,
    /// The nearest, in order, and then those whose families are followed.
    ancestors: Vec<ProcessKey>,
    membership: Membership,
    announced: bool,
    threads: u32,
    pub status: Option<i32>,
    /// A thread has called `exit_group`, so the status is final.
    pub has_exited: bool,
}

impl ProcessEntry {
    /// Whether the selection includes it.
    pub fn is_selected(&self) -> bool {
        self.membership != Membership::No
    }
}

/// The threads and processes that are known, and which of them are selected or trapped.
pub struct TaskTable<'k> {
    pub kernel: &'k Kernel,
    pub selection: Selection,
    pub threads: FxHashMap<ThreadKey, ThreadEntry>,
    pub processes: FxHashMap<ProcessKey, ProcessEntry>,
    by_pid: FxHashMap<u32, ProcessKey>,
    trapped: FxHashSet<ProcessSet>,
    /// The roots of the families that are followed to any depth.
    followed: FxHashSet<ProcessKey>,
    /// Threads that may have to gain or lose a trap.
    pub trap_changes: Vec<ThreadKey>,
    /// The poller's count of sleeps at the last scan. A thread that is new was born since.
    pub sleep_epoch: u32,
}

impl<'k> TaskTable<'k> {
    /// An empty table.
    pub fn new(kernel: &'k Kernel, selection: Selection) -> Self {
        let (threads, processes, by_pid, trapped, followed) = Default::default();
        Self {
            kernel,
            selection,
            threads,
            processes,
            by_pid,
            trapped,
            followed,
            trap_changes: vec![],
            sleep_epoch: 0,
        }
    }

    /// Registers the thread if it is new, and notices a new name.
    pub fn thread(&mut self, who: &ThreadSnapshot, events: &mut Vec<Event>) -> ThreadKey {
        match self.threads.get_mut(&who.task) {
            Some(thread) if thread.is(&who.identity) => {
                let before = std::mem::replace(&mut thread.identity, who.identity);
                if before.comm != who.identity.comm && !thread.has_ended() {
                    self.reannounce(who.task, events);
                }
            }
            _ => {
                for thread in self.new_ancestors(who).iter().rev().chain([who]) {
                    self.add_thread(thread, events);
                }
            }
        }
        who.task
    }

    /// The process of a thread that is registered.
    fn process_key(&self, who: &ThreadSnapshot) -> Option<ProcessKey> {
        self.threads.get(&who.task).filter(|it| it.is(&who.identity)).map(|it| it.process)
    }

    fn add_thread(&mut self, who: &ThreadSnapshot, events: &mut Vec<Event>) {
        self.remove_thread(who.task, events);
        let process = self.process(who, events);
        self.processes.entry(process).and_modify(|entry| entry.threads += 1);
        self.threads.insert(who.task, ThreadEntry::new(who.identity, process, self.sleep_epoch));
        self.reconsider(who.task);
    }

    fn process(&mut self, who: &ThreadSnapshot, events: &mut Vec<Event>) -> ProcessKey {
        let task = self.kernel.task(who.task);
        let pid = who.identity.pid;
        let leader = if who.identity.tid == pid {
            Some(who.identity)
        } else {
            task.leader().and_then(|leader| leader.identity()).ok().filter(|it| it.pid == pid)
        };
        let known = self.by_pid.get(&pid).filter(|key| {
            leader.is_none_or(|leader| leader.start_time == self.processes[key].start_time)
        });
        if let Some(&key) = known {
            return key;
        }
        let Identity { comm, start_time, .. } = leader.unwrap_or(who.identity);
        let parent = self.parent(who).and_then(|key| self.processes.get(&key));
        let key = ProcessKey(NEXT_KEY.fetch_add(1, Ordering::Relaxed));
        let mut info = Process { key, pid, comm, ..Default::default() };
        info.parent = parent.map(|parent| parent.info.key);
        info.ppid = parent.map_or(0, |parent| parent.info.pid);
        read_info(task, &mut info);
        let ancestors = parent.map(|it| self.ancestors_of_child(it)).unwrap_or_default();
        let inherited = parent.map(|it| (it.membership, it.info.comm));
        let membership = self.selection.at_fork(pid, comm, inherited);
        let entry = ProcessEntry { info, start_time, ancestors, membership, ..Default::default() };
        let selected = entry.is_selected();
        self.processes.insert(key, entry);
        self.by_pid.insert(pid, key);
        if selected {
            self.announce(key, events);
        }
        key
    }

    fn announce(&mut self, key: ProcessKey, events: &mut Vec<Event>) {
        let Some(entry) = self.processes.get(&key) else { return };
        let line: Vec<_> = entry.ancestors.iter().rev().copied().chain([key]).collect();
        for key in line {
            if let Some(entry) = self.processes.get_mut(&key).filter(|entry| !entry.announced) {
                entry.announced = true;
                events.push(Event::Process(Process { time: crate::now(), ..entry.info.clone() }));
            }
        }
    }

    /// Announces a thread's process again if its name, user or session has changed.
    pub fn reannounce(&mut self, key: ThreadKey, events: &mut Vec<Event>) {
        let Some(ThreadEntry { identity, process, .. }) = self.threads.get(&key) else { return };
        let (process, Some(entry)) = (*process, self.processes.get_mut(process)) else { return };
        let before = entry.info.clone();
        read_info(self.kernel.task(key), &mut entry.info);
        if identity.tid == identity.pid {
            entry.info.comm = identity.comm;
        }
        entry.announced &= entry.info == before;
        let membership = match entry.info.comm {
            comm if comm != before.comm => self.selection.renamed(entry.membership, comm),
            _ => entry.membership,
        };
        self.set_membership(process, membership, events);
    }

    /// Selects a process that is about to take a selected name.
    pub fn select(&mut self, process: ProcessKey, events: &mut Vec<Event>) {
        self.set_membership(process, Membership::Kept, events);
    }

    fn set_membership(
        &mut self,
        process: ProcessKey,
        membership: Membership,
        events: &mut Vec<Event>,
    ) {
        let Some(entry) = self.processes.get_mut(&process) else { return };
        let was_selected = entry.is_selected();
        entry.membership = membership;
        let selected = entry.is_selected();
        if selected {
            self.announce(process, events);
        }
        if selected != was_selected {
            self.reconsider_all();
        }
    }

    /// Marks a thread as ended, and ends its process if it was the last.
    pub fn end(&mut self, key: ThreadKey, events: &mut Vec<Event>) {
        let Some(thread) = self.threads.get_mut(&key).filter(|thread| !thread.has_ended()) else {
            return;
        };
        (thread.ended_at, thread.pending) = (Some(crate::time::clock()), None);
        let process = thread.process;
        self.reconsider(key);
        let Some(entry) = self.processes.get_mut(&process) else { return };
        entry.threads -= 1;
        if entry.threads > 0 {
            return;
        }
        let pid = entry.info.pid;
        // Threads that have not run since they were made are not known yet.
        let others = self.kernel.task(key).leader().and_then(|leader| leader.threads());
        let others = others.unwrap_or_default().into_iter().filter_map(ThreadSnapshot::of);
        for who in others.filter(|who| who.identity.pid == pid && !who.identity.exiting) {
            if self.process_key(&who).is_none() {
                self.add_thread(&who, events);
            }
        }
        if self.processes.get(&process).is_some_and(|entry| entry.threads == 0) {
            self.remove_process(process, events);
        }
    }

    fn remove_process(&mut self, process: ProcessKey, events: &mut Vec<Event>) {
        let Some(entry) = self.processes.remove(&process) else { return };
        let (pid, status) = (entry.info.pid, entry.status);
        if self.by_pid.get(&pid) == Some(&process) {
            self.by_pid.remove(&pid);
        }
        // Whoever gets the PID next is another process.
        if let Some(selected) = self.selection.pids.iter_mut().find(|it| **it == pid) {
            *selected = 0;
        }
        if entry.is_selected() {
            events.push(Event::Exit(Exit { time: crate::now(), process, pid, status }));
        }
    }

    /// Forgets a thread whose task the kernel has dropped.
    pub fn remove_thread(&mut self, key: ThreadKey, events: &mut Vec<Event>) {
        self.end(key, events);
        self.threads.remove(&key);
    }

    /// Whether a process is known and selected.
    pub fn is_selected(&self, process: ProcessKey) -> bool {
        self.processes.get(&process).is_some_and(ProcessEntry::is_selected)
    }

    /// The call that a thread is in.
    pub fn pending(&self, key: ThreadKey) -> Option<&PendingCall> {
        self.threads.get(&key)?.pending.as_ref()
    }
}

/// Reads a process's user and whether it leads a session, unless its task has been freed.
fn read_info(task: Task<'_>, info: &mut Process) {
    if task.identity().is_ok_and(|identity| identity.pid == info.pid) {
        info.uid = task.uid().unwrap_or(info.uid);
        info.session_leader = task.is_session_leader().unwrap_or(info.session_leader);
    }
}
