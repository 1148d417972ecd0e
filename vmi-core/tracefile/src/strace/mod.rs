//! strace logs: lines become whole calls, which rebuild processes and files and feed the mapper.
//!
//! A log may have `-T`, `-yy`, `-x`, `-xx`, `-i`, `-k`, `-n`, `-Y`, `-v`, `-C` and `-X`. Lines
//! without times are taken as 100 µs apart. strace does not show whether `O_CREAT` made a file:
//! unless the log has shown whether the path existed, it counts as a create with `O_EXCL` or
//! `O_TRUNC`.

mod arguments;
mod clock;
mod constants;
mod effects;
mod files;
mod join;
mod line;
mod lines;
mod notes;
mod syntax;
mod tasks;

use std::collections::VecDeque;

use uw_fileops::Mapper;
use uw_record::{Call, CallCounts, Event, Invocation, Phase, Source};

use self::arguments::{Arguments, LoggedFetcher};
use self::files::Disk;
use self::join::{EntryKind, LineJoiner, LogEntry};
use self::notes::Notes;
use self::syntax::ParsedCall;
use self::tasks::LoggedTasks;
use crate::input::ByteSource;
use crate::{Header, ReadProblem};

/// How much of a log is searched for the id of its first thread.
const MAX_AHEAD: usize = 16 << 20;

/// The reader of an strace log.
pub(crate) struct Log {
    joiner: LineJoiner,
    /// What the search for the first thread's id has read.
    ahead: VecDeque<Result<LogEntry, ReadProblem>>,
    tasks: LoggedTasks,
    disk: Disk,
    mapper: Mapper,
    notes: Notes,
    ready: VecDeque<Event>,
    time: u64,
    ended: bool,
    /// The last call, in strace's own words.
    pub text: String,
}

impl Log {
    /// Starts to read a log, and makes a header for it.
    pub fn open(input: ByteSource) -> Result<(Header, Self), ReadProblem> {
        let (mut joiner, mut ahead) = (LineJoiner::new(input)?, VecDeque::new());
        let first = first_thread(&mut joiner, &mut ahead);
        let mut log = Self {
            joiner,
            ahead,
            tasks: LoggedTasks::beginning_with(first),
            disk: Disk::default(),
            mapper: Mapper::default(),
            notes: Notes::default(),
            ready: VecDeque::new(),
            time: 0,
            ended: false,
            text: String::new(),
        };
        log.fill()?;
        if log.ready.is_empty() {
            return Err(join::NO_CALLS);
        }
        let (driver, mode) = ("strace".into(), "log".into());
        Ok((Header { driver, mode, started: log.time, ..Header::default() }, log))
    }

    /// How many calls there were, once the log has ended.
    pub fn totals(&self) -> Option<CallCounts> {
        self.ended.then(|| CallCounts { seen: self.notes.calls, ..CallCounts::default() })
    }

    /// What the log has lacked so far, in sentences.
    pub fn notes(&self) -> Vec<String> {
        self.notes.describe(&self.joiner, &self.tasks)
    }

    /// What it lacks that could hide an attack, in sentences.
    pub fn doubts(&self) -> Vec<String> {
        self.notes.doubts(&self.joiner, &self.tasks)
    }

    /// The next event, or `None` at the log's end.
    pub fn next_event(&mut self) -> Result<Option<Event>, ReadProblem> {
        self.fill()?;
        Ok(self.ready.pop_front())
    }

    fn fill(&mut self) -> Result<(), ReadProblem> {
        let mut events = Vec::new();
        while self.ready.is_empty() && !self.ended {
            let ahead = self.ahead.pop_front().map(|entry| entry.map(Some));
            match ahead.unwrap_or_else(|| self.joiner.next_entry())? {
                Some(entry) => self.follow(&entry, &mut events)?,
                None => {
                    self.tasks.end_exiting(0, self.time, &mut events);
                    self.ended = true;
                }
            }
            for event in events.drain(..) {
                if let Event::Exit(exit) = &event {
                    self.mapper.forget(exit.process);
                }
                self.ready.push_back(event);
            }
        }
        Ok(())
    }

    fn follow(&mut self, entry: &LogEntry, out: &mut Vec<Event>) -> Result<(), ReadProblem> {
        self.time = self.time.max(entry.time);
        match &entry.kind {
            EntryKind::Call(text) => {
                if let Some(parsed) = ParsedCall::of(text) {
                    self.text.clone_from(text);
                    return self.call(entry, &parsed, out);
                }
            }
            EntryKind::Attached(tid) => self.tasks.attached(*tid),
            EntryKind::Ended(status) => self.tasks.ended(entry.tid, *status, entry.time, out),
        }
        Ok(())
    }

    fn call(
        &mut self,
        entry: &LogEntry,
        parsed: &ParsedCall,
        out: &mut Vec<Event>,
    ) -> Result<(), ReadProblem> {
        let arguments = Arguments::of(parsed);
        let Invocation { args, ret, .. } = arguments.invocation;
        let tid = self.tasks.follow(entry.tid, parsed, entry.time, out)?;
        let (process, view) = self.tasks.get(tid);
        let mut call = Call {
            time: entry.time,
            duration: parsed.duration,
            process: process.key,
            pid: process.pid,
            tid,
            comm: process.comm,
            source: Source::Logged,
            invocation: arguments.invocation,
            ip: entry.ip,
            ..Call::default()
        };
        effects::learn(parsed, &arguments, view, &mut self.disk);
        let mut fetch = |phase| {
            let mut logged =
                LoggedFetcher { arguments: &arguments, view, phase, data: &mut call.data };
            uw_fileops::fetch(&arguments.invocation, phase, &mut logged);
        };
        fetch(Phase::Entry);
        if let Some(ret @ 0..) = ret {
            effects::apply(parsed, args, ret as u64, view, &mut self.disk);
            fetch(Phase::Exit);
        }
        let mut mapped = Vec::new();
        self.mapper.map(&call, &mut mapped);
        self.notes.count(parsed, &call, view);
        for event in &mapped {
            if let Event::FileOp(op) = event {
                self.disk.resize(op);
                self.notes.count_operation(op);
            }
        }
        out.push(Event::Call(call));
        out.append(&mut mapped);
        Ok(())
    }
}

/// Reads ahead to the first thread's id, which strace leaves out until there is a second thread.
fn first_thread(
    joiner: &mut LineJoiner,
    ahead: &mut VecDeque<Result<LogEntry, ReadProblem>>,
) -> Option<u32> {
    let (mut tasks, mut bytes) = (LoggedTasks::default(), 0);
    while tasks.first.is_none() && bytes < MAX_AHEAD {
        ahead.push_back(joiner.next_entry().transpose()?);
        let entry = ahead.back()?.as_ref().ok()?;
        bytes += join::weight(entry);
        match &entry.kind {
            EntryKind::Call(text) => {
                if let Some(call) = ParsedCall::of(text) {
                    tasks.follow(entry.tid, &call, 0, &mut Vec::new()).ok()?;
                }
            }
            EntryKind::Attached(tid) => tasks.attached(*tid),
            EntryKind::Ended(_) => tasks.ended(entry.tid, None, 0, &mut Vec::new()),
        }
    }
    tasks.first
}
