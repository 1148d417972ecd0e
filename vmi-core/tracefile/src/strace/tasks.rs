//! The threads and processes of a log.

use std::collections::{HashMap, HashSet, VecDeque};

use uw_record::{Comm, Event, Exit, Process, ProcessKey};

use super::constants::{CLONE_FILES, CLONE_FS, CLONE_THREAD, PR_SET_NAME};
use super::files::ThreadView;
use super::syntax::{ParsedCall, field, number, string};
use crate::ReadProblem;

const MAX_THREADS: usize = 16_384;
/// How many threads may have called `exit` without a line that says they ended, as with -qq.
const MAX_EXITING: usize = 256;
/// The id of the first thread until the log shows it.
const UNNAMED: u32 = 0;

struct LoggedThread {
    process: ProcessKey,
    view: ThreadView,
    /// Whether it has had a line of its own.
    has_lines: bool,
}

struct ThreadGroup {
    process: Process,
    threads: usize,
    status: Option<i32>,
    announced: bool,
}

impl ThreadGroup {
    fn announce(&mut self, time: u64, out: &mut Vec<Event>) {
        if !std::mem::replace(&mut self.announced, true) {
            out.push(Event::Process(Process { time, ..self.process.clone() }));
        }
    }
}

/// The live threads of a log, by process.
#[derive(Default)]
pub(super) struct LoggedTasks {
    threads: HashMap<u32, LoggedThread>,
    groups: HashMap<ProcessKey, ThreadGroup>,
    exiting: VecDeque<u32>,
    /// Threads that strace said it attached to after the first had begun.
    later: HashSet<u32>,
    /// Who the lines without an id are from.
    sole: Option<u32>,
    keys: u64,
    /// The id of the first thread, once it is known.
    pub first: Option<u32>,
    /// Whether any line named its thread.
    has_ids: bool,
    /// Threads whose start the log shows, and nothing after that.
    pub unfollowed: u64,
    /// Threads, other than the first, whose start the log does not show.
    pub orphans: u64,
}

impl LoggedTasks {
    /// The threads of a log in which the first has this id, if that is known beforehand.
    pub fn beginning_with(first: Option<u32>) -> Self {
        Self { first, ..Self::default() }
    }

    /// The process and view of a thread, which must be known.
    pub fn get(&self, tid: u32) -> (&Process, &ThreadView) {
        let thread = &self.threads[&tid];
        (&self.groups[&thread.process].process, &thread.view)
    }

    /// Does what a call does to threads and processes, and returns the caller's id.
    pub fn follow(
        &mut self,
        shown: Option<u32>,
        call: &ParsedCall,
        time: u64,
        out: &mut Vec<Event>,
    ) -> Result<u32, ReadProblem> {
        if self.threads.len() >= MAX_THREADS {
            return Err(ReadProblem::TooManyThreads { limit: MAX_THREADS });
        }
        self.end_exiting(MAX_EXITING, time, out);
        let mut tid = self.identify(shown).unwrap_or_else(|| {
            if self.keys == 0 {
                self.first = shown.or(self.first);
            }
            let tid = shown.or(self.first.filter(|_| self.keys == 0)).unwrap_or(UNNAMED);
            self.orphans += u64::from(self.keys > 0);
            let process = self.start_process(Process { pid: tid, ..Process::default() });
            let view = ThreadView::default();
            self.start_thread(tid, LoggedThread { process, view, has_lines: true });
            tid
        });
        let ret = call.ret.and_then(|ret| u32::try_from(ret).ok());
        if let (UNNAMED, "set_tid_address" | "gettid" | "getpid", Some(own)) = (tid, call.name, ret)
        {
            tid = self.name_first(own).unwrap_or(tid);
        }
        self.note_line(tid);
        let thread = self.threads.get_mut(&tid).expect("the thread was just found or made");
        let group = self.groups.get_mut(&thread.process).expect("a process outlives its threads");
        let text = |index| string(call.arg(index), 4096).unwrap_or_default().0;
        match (call.name, ret) {
            ("execve" | "execveat", Some(0)) => {
                let path = text(usize::from(call.name == "execveat"));
                group.process.comm =
                    Comm::new(path.rsplit(|&b| b == b'/').next().unwrap_or_default());
                group.announced = false;
                thread.view.execute();
            }
            ("prctl", Some(0))
                if number(call.arg(0)) == PR_SET_NAME && tid == group.process.pid =>
            {
                (group.process.comm, group.announced) = (Comm::new(&text(1)), false);
            }
            ("setsid", Some(_)) => (group.process.session_leader, group.announced) = (true, false),
            ("exit" | "exit_group", _) => {
                group.status = Some(i32::from(number(call.arg(0)) as u8) << 8);
                self.exiting.push_back(tid);
            }
            _ => {}
        }
        group.announce(time, out);
        if let ("clone" | "clone3" | "fork" | "vfork", Some(child @ 1..)) = (call.name, ret)
            && child != tid
        {
            self.fork(tid, child, clone_flags(call), time, out);
        }
        Ok(tid)
    }

    /// Notes a thread that strace says it has attached to.
    pub fn attached(&mut self, tid: u32) {
        if self.keys > 0 && self.threads.contains_key(&UNNAMED) && self.later.len() < MAX_THREADS {
            self.later.insert(tid);
        }
    }

    /// Ends the thread that a line names, if it can be identified.
    pub fn ended(
        &mut self,
        shown: Option<u32>,
        status: Option<i32>,
        time: u64,
        out: &mut Vec<Event>,
    ) {
        if let Some(tid) = self.identify(shown) {
            self.note_line(tid);
            self.end(tid, status, time, out);
        }
    }

    /// Ends all but the last `keep` threads that have called `exit`.
    pub fn end_exiting(&mut self, keep: usize, time: u64, out: &mut Vec<Event>) {
        while self.exiting.len() > keep {
            if let Some(tid) = self.exiting.pop_front() {
                self.end(tid, None, time, out);
            }
        }
    }

    fn note_line(&mut self, tid: u32) {
        if let Some(thread) = self.threads.get_mut(&tid).filter(|thread| !thread.has_lines) {
            thread.has_lines = true;
            self.unfollowed -= 1;
        }
    }

    fn identify(&mut self, shown: Option<u32>) -> Option<u32> {
        let Some(tid) = shown else {
            if self.sole.is_none() {
                let rank =
                    |tid: &u32| (self.exiting.contains(tid), !self.threads[tid].has_lines, *tid);
                self.sole = self.threads.keys().copied().min_by_key(rank);
            }
            return self.sole;
        };
        (self.has_ids, self.sole) = (true, None);
        match self.threads.contains_key(&tid) {
            true => Some(tid),
            false if self.later.contains(&tid) => None,
            // Every other thread is known from the call that made it.
            false => self.name_first(tid),
        }
    }

    fn name_first(&mut self, tid: u32) -> Option<u32> {
        if self.threads.contains_key(&tid) {
            return None;
        }
        let thread = self.threads.remove(&UNNAMED)?;
        let group = self.groups.get_mut(&thread.process)?;
        (group.process.pid, group.announced, self.sole) = (tid, false, None);
        self.threads.insert(tid, thread);
        self.first = self.first.or(Some(tid));
        Some(tid)
    }

    fn fork(&mut self, parent: u32, child: u32, flags: u64, time: u64, out: &mut Vec<Event>) {
        self.unfollowed += 1;
        // Without -f no child is ever seen to end, and they must not use up the limit.
        if !self.has_ids && self.threads.len() > MAX_THREADS / 2 {
            return;
        }
        self.end(child, None, time, out);
        let (process, view) = self.get(parent);
        let view = view.fork(flags & CLONE_FILES != 0, flags & CLONE_FS != 0);
        let Process { mut key, pid: ppid, comm, .. } = *process;
        if flags & CLONE_THREAD == 0 {
            key = self.start_process(Process {
                parent: Some(key),
                pid: child,
                ppid,
                comm,
                ..Process::default()
            });
            self.groups.entry(key).and_modify(|group| group.announce(time, out));
        }
        self.start_thread(child, LoggedThread { process: key, view, has_lines: false });
    }

    fn start_process(&mut self, process: Process) -> ProcessKey {
        self.keys += 1;
        let key = ProcessKey(self.keys);
        let process = Process { key, ..process };
        self.groups
            .insert(key, ThreadGroup { process, threads: 0, status: None, announced: false });
        key
    }

    fn start_thread(&mut self, tid: u32, thread: LoggedThread) {
        self.groups.entry(thread.process).and_modify(|group| group.threads += 1);
        self.threads.insert(tid, thread);
    }

    fn end(&mut self, tid: u32, status: Option<i32>, time: u64, out: &mut Vec<Event>) {
        let Some(LoggedThread { process, .. }) = self.threads.remove(&tid) else { return };
        self.exiting.retain(|&other| other != tid);
        self.sole = None;
        let Some(group) = self.groups.get_mut(&process) else { return };
        group.threads -= 1;
        if group.threads == 0 {
            let (pid, status) = (group.process.pid, status.or(group.status));
            out.push(Event::Exit(Exit { time, process, pid, status }));
            self.groups.remove(&process);
        }
    }
}

fn clone_flags(call: &ParsedCall) -> u64 {
    let named = (0..2).find_map(|index| call.arg(index).strip_prefix("flags="));
    number(named.unwrap_or_else(|| field(call.arg(0), "flags")))
}
