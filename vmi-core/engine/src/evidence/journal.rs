//! What every process has done to files, since any of them may be blamed later.

use std::collections::hash_map::Entry;
use std::collections::{HashMap, HashSet, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use uw_proto::events::alarm;
use uw_record::{Event, FileOp, Process, ProcessKey, Source};

use super::blame::Actor;
use super::history::History;
use super::process_log::{LoggedOp, ProcessLog, footprint};

/// Past this the older half of what is known of unsuspected processes goes.
const LOG_BYTES: usize = 32 << 20;
/// Past this the operations of suspects are no longer noted either.
const MAX_LOG_BYTES: usize = 256 << 20;
const TRACE_BYTES: usize = 16 << 20;
const MAX_ANCESTORS: usize = 32;

/// The recent file operations of every process, within a limit on their size.
#[derive(Default)]
pub struct Journal {
    logs: HashMap<ProcessKey, ProcessLog>,
    hasher: RandomState,
    bytes: usize,
    /// What the last eviction could not free.
    kept_bytes: usize,
    pinned: Vec<ProcessKey>,
    trace: VecDeque<(ProcessKey, usize, Event)>,
    trace_bytes: usize,
}

impl Journal {
    /// Records an event.
    pub fn note(&mut self, event: &Event) {
        if self.bytes > self.kept_bytes + LOG_BYTES {
            self.evict();
        }
        match event {
            Event::Process(process) => self.add_process(process),
            Event::Exit(exit) => {
                self.logs.entry(exit.process).and_modify(|it| it.ended = Some(exit.time));
            }
            Event::Gap(gap) => {
                self.add_to_trace(gap.process, 0, event);
                if let Some(log) = self.logs.get_mut(&gap.process).filter(|_| gap.dirtied > 0) {
                    log.note_change(gap.time);
                }
            }
            Event::Call(call) if call.source == Source::Trapped => {
                self.add_to_trace(call.process, call.data.encoded().len(), event);
            }
            Event::FileOp(op) => {
                self.add_to_trace(op.process, op.path.len() + op.new_path.len(), event);
                self.add_op(op);
            }
            Event::Call(_) | Event::BlindSpot(_) => {}
        }
    }

    fn add_process(&mut self, process: &Process) {
        if let Some(log) = self.logs.get_mut(&process.key) {
            log.process = process.clone();
            return;
        }
        let older = process.parent.and_then(|parent| self.logs.get(&parent));
        let older = older.into_iter().flat_map(|parent| &parent.ancestors).copied();
        let ancestors = process.parent.into_iter().chain(older).take(MAX_ANCESTORS).collect();
        let log = ProcessLog { process: process.clone(), ancestors, ..ProcessLog::default() };
        self.bytes += log.footprint();
        self.logs.insert(process.key, log);
    }

    fn add_op(&mut self, op: &FileOp) {
        let Some(log) = self.logs.get_mut(&op.process) else { return };
        if op.kind.changes_files() {
            log.note_change(op.time);
        }
        let key = self.hasher.hash_one((op.kind, op.truncates, &op.path, &op.new_path));
        match log.ops.entry(key) {
            Entry::Occupied(logged) => {
                let logged = Arc::make_mut(logged.into_mut());
                logged.last = logged.last.max(op.time);
                logged.add_content(op);
            }
            Entry::Vacant(_) if op.path.is_empty() || self.bytes > MAX_LOG_BYTES => {}
            Entry::Vacant(room) => {
                self.bytes += footprint(op);
                let mut logged = LoggedOp { op: op.clone(), last: op.time, ..Default::default() };
                logged.add_content(op);
                room.insert(logged.into());
            }
        }
    }

    fn add_to_trace(&mut self, process: ProcessKey, extra: usize, event: &Event) {
        let footprint = size_of::<Event>() + extra;
        self.trace_bytes += footprint;
        self.trace.push_back((process, footprint, event.clone()));
        while self.trace_bytes > TRACE_BYTES {
            self.trace_bytes -= self.trace.pop_front().map_or(self.trace_bytes, |it| it.1);
        }
    }

    /// Drops the older half of what is known of families that have no open case.
    fn evict(&mut self) {
        let pinned = &self.pinned;
        let is_unpinned = |log: &ProcessLog| !pinned.iter().any(|&root| log.is_of(root));
        let unpinned = self.logs.values().filter(|log| is_unpinned(log));
        let mut times: Vec<_> = unpinned
            .flat_map(|it| it.ops.values().map(|logged| logged.last).chain(it.ended))
            .collect();
        let middle = times.len() / 2;
        let cut = if times.is_empty() { 0 } else { *times.select_nth_unstable(middle).1 };
        self.logs.retain(|_, log| {
            if is_unpinned(log) {
                log.ops.retain(|_, logged| logged.last > cut);
                log.ops.shrink_to_fit();
            }
            !is_unpinned(log) || log.ended.is_none_or(|ended| ended > cut)
        });
        self.bytes = self.logs.values().map(ProcessLog::footprint).sum();
        self.kept_bytes = self.bytes.saturating_sub(LOG_BYTES / 2);
    }

    /// What is known of a process.
    pub fn log(&self, process: ProcessKey) -> Option<&ProcessLog> {
        self.logs.get(&process)
    }

    /// What is known of a process and of its descendants.
    pub fn family(&self, root: ProcessKey) -> impl Iterator<Item = &ProcessLog> {
        self.logs.values().filter(move |log| log.is_of(root))
    }

    /// The detector of each alarm that covers a process. That of a session leader does not cover
    /// what the leader starts later.
    pub fn alarms_of(&self, process: ProcessKey) -> impl Iterator<Item = alarm::Source> {
        self.log(process).into_iter().flat_map(move |own| {
            let line = own.ancestors.iter().filter_map(|&key| self.log(key));
            let covering = line.filter_map(|log| {
                log.alarm
                    .filter(|&(time, _)| !log.process.session_leader || own.process.time <= time)
            });
            own.alarm.into_iter().chain(covering).map(|(_, source)| source)
        })
    }

    /// Every process with its changes, so that they can be searched with no lock held.
    pub fn actors(&self) -> Vec<Actor> {
        let actor = |log: &ProcessLog| Actor {
            process: log.process.clone(),
            is_alive: log.ended.is_none(),
            has_alarm: self.alarms_of(log.process.key).next().is_some(),
            changes: log.changes().cloned().collect(),
        };
        self.logs.values().map(actor).collect()
    }

    /// Notes a family's alarm, and keeps all that is known of the family until it is released.
    pub fn pin(&mut self, root: ProcessKey, alarm: (u64, alarm::Source)) {
        self.pinned.push(root);
        self.logs.entry(root).and_modify(|it| it.alarm = Some(alarm));
    }

    /// Lets a family's operations be evicted again.
    pub fn unpin(&mut self, root: ProcessKey) {
        self.pinned.retain(|&pinned| pinned != root);
    }

    /// Marks every process as ended.
    pub fn end_all(&mut self, now: u64) {
        self.logs.values_mut().for_each(|log| _ = log.ended.get_or_insert(now));
    }

    /// The history of the family of `root`, whose alarm came at the time `alarm`.
    pub fn history(&self, root: ProcessKey, alarm: u64) -> History {
        History::of(self, root, alarm)
    }

    /// A family's latest file operations and trapped calls, after its processes.
    pub fn trace(&self, root: ProcessKey) -> Vec<Event> {
        let mut family: Vec<_> = self.family(root).collect();
        family.sort_by_key(|log| log.process.key);
        let keys: HashSet<_> = family.iter().map(|log| log.process.key).collect();
        let events = self.trace.iter().filter(|(process, ..)| keys.contains(process));
        let processes = family.iter().map(|log| Event::Process(log.process.clone()));
        processes.chain(events.map(|(.., event)| event.clone())).collect()
    }
}

#[cfg(test)]
mod tests {
    use uw_record::OpKind;

    use super::*;

    fn journal_of(parents: &[(u64, u64)]) -> Journal {
        let mut journal = Journal::default();
        for &(key, parent) in parents {
            let comm = uw_record::Comm::new(format!("program {key}").as_bytes());
            let (key, parent) = (ProcessKey(key), Some(ProcessKey(parent)));
            let process = Process { key, parent, comm, ..Process::default() };
            journal.note(&Event::Process(process));
        }
        journal
    }

    fn write(journal: &mut Journal, process: u64, path: String, time: u64) {
        let (process, path) = (ProcessKey(process), path.into());
        let op = FileOp { time, process, kind: OpKind::Write, path, ..FileOp::default() };
        journal.note(&Event::FileOp(op));
    }

    #[test]
    fn a_history_has_the_descendants_and_no_other_writer() {
        let mut journal = journal_of(&[(2, 1), (3, 2), (4, 3), (5, 2)]);
        write(&mut journal, 5, "/edited".into(), 10);
        write(&mut journal, 4, "/damaged".into(), 20);
        write(&mut journal, 4, "/damaged".into(), 30);
        let history = journal.history(ProcessKey(3), 30);
        assert_eq!((history.ops.len(), history.first_change), (1, Some(20)));
        assert_eq!(history.processes.iter().filter(|(_, guilty)| !guilty).count(), 1);
    }

    #[test]
    fn a_flood_stays_within_bounds_and_spares_a_pinned_family() {
        let mut journal = journal_of(&[(2, 1), (3, 1)]);
        write(&mut journal, 2, "/damaged".into(), 1);
        journal.pin(ProcessKey(2), (1, alarm::Source::Calls));
        (0..30_000).for_each(|n| write(&mut journal, 3, format!("/{n:03000}"), 2 + n));
        assert!(journal.bytes < LOG_BYTES * 5 / 4 && journal.trace_bytes <= TRACE_BYTES);
        assert_eq!(journal.history(ProcessKey(2), 1).ops.len(), 1);
    }
}
