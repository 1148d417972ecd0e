//! Puts each call back together from the lines that strace and the program broke it into.

use std::collections::{BTreeMap, VecDeque};

use super::clock::LogClock;
use super::line::{Body, LogLine, ends_call, holds_call, suspended, without_message};
use super::lines::LogLines;
use super::syntax::last_result;
use crate::ReadProblem;
use crate::input::ByteSource;

pub(super) const NO_CALLS: ReadProblem = ReadProblem::Foreign("a file with no system calls in it");
/// How much text may come before the first call.
const MAX_PREAMBLE: usize = 1 << 20;
/// How much may wait in unfinished calls, and behind them.
const MAX_WAITING: usize = 64 << 20;
/// strace leaves a thread's id out only while it follows one thread, so few calls are unfinished then.
const MAX_SEARCHED: usize = 256;
/// What a waiting entry weighs beyond its text.
const ENTRY_WEIGHT: usize = 128;

/// A whole call, or the start or end of a thread.
pub(super) struct LogEntry {
    pub tid: Option<u32>,
    pub time: u64,
    pub ip: u64,
    pub kind: EntryKind,
}

pub(super) enum EntryKind {
    /// From the call's name to its result.
    Call(String),
    Attached(u32),
    Ended(Option<i32>),
}

/// A call whose result has not come yet.
struct UnfinishedCall {
    tid: Option<u32>,
    time: u64,
    ip: u64,
    text: String,
    /// The place that it holds in the queue.
    slot: Option<u64>,
    /// The line on which its text stopped short, with no mark of strace's.
    broken_at: Option<u64>,
}

impl UnfinishedCall {
    fn is(&self, name: &str) -> bool {
        self.text.split_once('(').is_some_and(|(own, _)| own == name)
    }
}

/// Reads lines, and yields whole entries.
pub(super) struct LineJoiner {
    lines: LogLines,
    /// Entries in the order in which they take effect; `None` holds a place.
    queue: VecDeque<Option<LogEntry>>,
    /// The place of the queue's first entry.
    first: u64,
    unfinished: BTreeMap<Option<u32>, UnfinishedCall>,
    /// A call whose line was broken by other output.
    broken: Option<UnfinishedCall>,
    waiting: usize,
    /// Bytes read so far, until a call has been seen.
    preamble: Option<usize>,
    ended: bool,
    pub clock: LogClock,
    /// How many lines were not strace's, and the first of them.
    pub skipped: Option<(u64, u64)>,
    /// How many calls could not be read, and the line of the first.
    pub unread: Option<(u64, u64)>,
    pub cut_off: bool,
}

impl LineJoiner {
    /// Starts to read a log.
    pub fn new(input: ByteSource) -> Result<Self, ReadProblem> {
        Ok(Self {
            lines: LogLines::new(input)?,
            queue: VecDeque::new(),
            first: 0,
            unfinished: BTreeMap::new(),
            broken: None,
            waiting: 0,
            preamble: Some(0),
            ended: false,
            clock: LogClock::default(),
            skipped: None,
            unread: None,
            cut_off: false,
        })
    }

    /// The next whole entry, or `None` at the log's end.
    pub fn next_entry(&mut self) -> Result<Option<LogEntry>, ReadProblem> {
        while !matches!(self.queue.front(), Some(Some(_))) {
            if self.ended {
                return Ok(None);
            }
            let line = self.lines.next_line()?;
            self.ended = line.is_none();
            let line = line.unwrap_or_default();
            for text in line.split('\r') {
                self.take(self.lines.unprefixed(text).trim_end());
            }
            self.preamble = self.preamble.map(|bytes| bytes + line.len());
            if self.preamble > Some(MAX_PREAMBLE) {
                return Err(NO_CALLS);
            }
            if self.ended {
                self.cut_off = self.broken.is_some();
                if let Some(call) = self.broken.take() {
                    self.abandon(UnfinishedCall { broken_at: None, ..call });
                }
            }
            if self.ended || self.waiting > MAX_WAITING {
                let mut calls: Vec<_> =
                    std::mem::take(&mut self.unfinished).into_values().collect();
                calls.sort_by_key(|call| call.time);
                calls.into_iter().for_each(|call| self.abandon(call));
            }
        }
        self.first += 1;
        let entry = self.queue.pop_front().flatten();
        self.waiting = self.waiting.saturating_sub(entry.as_ref().map_or(0, weight));
        Ok(entry)
    }

    fn take(&mut self, text: &str) {
        let (text, attached) = without_message(text);
        if let Some(tid) = attached {
            self.push(LogEntry { tid: None, time: 0, ip: 0, kind: EntryKind::Attached(tid) });
        }
        let Some(LogLine { tid, stamp, ip, body }) = LogLine::parse(text) else {
            return self.take_other_line(text);
        };
        // Amid a call, a bare `exit(1);` is source code that the program printed.
        let bare = tid.is_none() && stamp.is_none() && matches!(body, Body::Call(_));
        if self.broken.is_some() && bare && !ends_call(text) {
            return self.take_other_line(text);
        }
        if let Some(call) = self.broken.take() {
            self.suspend(call);
        }
        let time = self.clock.tick(stamp);
        match body {
            Body::Call(text) => {
                self.preamble = None;
                self.extend(
                    UnfinishedCall {
                        tid,
                        time,
                        ip,
                        text: String::new(),
                        slot: None,
                        broken_at: None,
                    },
                    text,
                );
            }
            Body::Resumed { name, rest } => {
                // The thread's id is shown on neither, one or both of a call's lines.
                let named =
                    |key: &Option<u32>| self.unfinished.get(key).is_some_and(|call| call.is(name));
                let key = match tid {
                    Some(_) => [tid, None].into_iter().find(named),
                    None => self.unfinished.keys().copied().take(MAX_SEARCHED).find(named),
                };
                if let Some(call) = key.and_then(|key| self.resume(key)) {
                    self.extend(UnfinishedCall { tid: tid.or(call.tid), ..call }, rest);
                }
            }
            Body::Ended(status) => {
                self.resume(tid).into_iter().for_each(|call| self.abandon(call));
                self.push(LogEntry { tid, time, ip, kind: EntryKind::Ended(status) });
            }
            Body::Superseded { by } => {
                if let Some(call) = self.resume(Some(by)) {
                    self.suspend(UnfinishedCall { tid, ..call });
                }
                self.push(LogEntry { tid: Some(by), time, ip, kind: EntryKind::Ended(None) });
            }
            Body::Signal => {}
        }
    }

    /// Takes a line that does not begin as strace's do: the end of a broken one, or the program's
    /// output.
    fn take_other_line(&mut self, text: &str) {
        if let Some(call) = self.broken.take_if(|_| ends_call(text)) {
            return self.extend(call, text);
        }
        // Stacks (-k), dumps (-e read=) and changes of ABI are strace's own.
        let own = [" > ", " | ", " * ", "[ Process "].iter().any(|start| text.starts_with(start));
        if !own && !text.is_empty() {
            let lines = if holds_call(text) { &mut self.unread } else { &mut self.skipped };
            lines.get_or_insert((0, self.lines.number)).0 += 1;
        }
    }

    fn extend(&mut self, mut call: UnfinishedCall, text: &str) {
        call.broken_at = None;
        if let Some(head) = suspended(text) {
            call.text.push_str(head);
            return self.suspend(call);
        }
        // A call that dies reads `read(3,  <unfinished ...>) = ?`.
        call.text.push_str(text.trim_start().strip_prefix("<unfinished ...>").unwrap_or(text));
        if last_result(text).is_some() {
            self.finish(call);
        } else {
            self.broken = Some(UnfinishedCall { broken_at: Some(self.lines.number), ..call });
        }
    }

    fn suspend(&mut self, mut call: UnfinishedCall) {
        // A child runs, and a closed descriptor is given out again, before these calls return.
        let early = ["clone", "clone3", "fork", "vfork", "close"].iter().any(|name| call.is(name));
        if early && call.slot.is_none() {
            call.slot = Some(self.first + self.queue.len() as u64);
            self.queue.push_back(None);
        }
        self.resume(call.tid).into_iter().for_each(|older| self.abandon(older));
        self.waiting += ENTRY_WEIGHT + call.text.len();
        self.unfinished.insert(call.tid, call);
    }

    fn resume(&mut self, tid: Option<u32>) -> Option<UnfinishedCall> {
        let call = self.unfinished.remove(&tid)?;
        self.waiting = self.waiting.saturating_sub(ENTRY_WEIGHT + call.text.len());
        Some(call)
    }

    fn abandon(&mut self, mut call: UnfinishedCall) {
        if let Some(line) = call.broken_at {
            self.unread.get_or_insert((0, line)).0 += 1;
        }
        call.text.push_str(") = ?");
        self.finish(call);
    }

    fn finish(&mut self, UnfinishedCall { tid, time, ip, text, slot, .. }: UnfinishedCall) {
        let entry = LogEntry { tid, time, ip, kind: EntryKind::Call(text) };
        let Some(slot) = slot else { return self.push(entry) };
        self.waiting += weight(&entry);
        self.queue[(slot - self.first) as usize] = Some(entry);
    }

    fn push(&mut self, entry: LogEntry) {
        self.waiting += weight(&entry);
        self.queue.push_back(Some(entry));
    }
}

/// About how many bytes an entry takes.
pub(super) fn weight(entry: &LogEntry) -> usize {
    ENTRY_WEIGHT + if let EntryKind::Call(text) = &entry.kind { text.len() } else { 0 }
}
