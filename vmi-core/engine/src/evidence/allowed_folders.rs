//! The folders in which allowed processes have changed files lately.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use uw_detect::Scope;
use uw_record::{Event, FileOp, ProcessKey};

use super::journal::Journal;
use super::process_log::writes_random;

const KEPT: Duration = Duration::from_secs(15 * 60);
const MAX_BYTES: usize = 4 << 20;
const ENTRY_BYTES: usize = 64;

/// Which living processes a rule allows, and where they have worked.
#[derive(Default)]
pub struct AllowedFolders {
    /// How far each process that was checked is allowed, if at all.
    checked: HashMap<ProcessKey, Option<Scope>>,
    has_family: bool,
    last_change: HashMap<Vec<u8>, Instant>,
    bytes: usize,
}

impl AllowedFolders {
    /// Follows an event. Returns a process that should now be checked against the rules: one that
    /// writes what looks like ciphertext may end before any alarm asks about it.
    pub fn note(&mut self, event: &Event, journal: &Journal) -> Option<ProcessKey> {
        match event {
            // It may be another program now.
            Event::Process(process) => _ = self.checked.remove(&process.key),
            Event::Exit(exit) => _ = self.checked.remove(&exit.process),
            Event::FileOp(op) if op.kind.changes_files() => {
                if self.covers(op.process, journal) {
                    self.add(op, Instant::now());
                } else if !self.checked.contains_key(&op.process) && writes_random(op) {
                    self.checked.insert(op.process, None);
                    return Some(op.process);
                }
            }
            _ => {}
        }
        None
    }

    fn covers(&self, process: ProcessKey, journal: &Journal) -> bool {
        let scope = |key| self.checked.get(key).copied().flatten();
        let above = journal.log(process).filter(|_| self.has_family).map(|log| &log.ancestors);
        scope(&process).is_some()
            || above.into_iter().flatten().any(|key| scope(key) == Some(Scope::Family))
    }

    /// Notes that a rule allows a process or its family, and adds what that has changed so far.
    pub fn allow(&mut self, root: ProcessKey, scope: Scope, journal: &Journal) {
        self.checked.insert(root, Some(scope));
        self.has_family |= scope == Scope::Family;
        let logs: Vec<_> = match scope {
            Scope::Family => journal.family(root).collect(),
            Scope::Process => journal.log(root).into_iter().collect(),
        };
        let (now, host) = (Instant::now(), uw_observe::now());
        for logged in logs.into_iter().flat_map(|log| log.changes()) {
            let age = Duration::from_nanos(host.saturating_sub(logged.last));
            if let Some(time) = now.checked_sub(age).filter(|_| age < KEPT) {
                self.add(&logged.op, time);
            }
        }
    }

    /// Has every process checked again. The folders stay for their time.
    pub fn forget_processes(&mut self) {
        (self.checked, self.has_family) = Default::default();
    }

    /// Records the folders of an operation. The root is left out, since it would excuse the damage
    /// to whole volumes that are mounted there.
    fn add(&mut self, op: &FileOp, time: Instant) {
        for path in [&op.path, &op.new_path] {
            let folder = &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)];
            if let Some(last) = self.last_change.get_mut(folder) {
                *last = time.max(*last);
            } else if !folder.is_empty() {
                self.bytes += ENTRY_BYTES + folder.len();
                self.last_change.insert(folder.to_vec(), time);
            }
        }
        if self.bytes > MAX_BYTES {
            let mut all: Vec<_> = self.last_change.drain().collect();
            all.sort_unstable_by_key(|&(_, time)| time);
            self.last_change.extend(all.split_off(all.len() / 2));
            self.bytes = self.last_change.keys().map(|it| ENTRY_BYTES + it.len()).sum();
        }
    }

    /// The folders that have not expired by `now`, in order.
    pub fn folders(&self, now: Instant) -> Vec<Vec<u8>> {
        let recent = self.last_change.iter().filter(|&(_, &time)| now - time < KEPT);
        let mut folders: Vec<_> = recent.map(|(folder, _)| folder.clone()).collect();
        folders.sort_unstable();
        folders
    }
}

#[cfg(test)]
mod tests {
    use uw_record::{Exit, OpKind, Process};

    use super::*;

    #[derive(Default)]
    struct Fixture(Journal, AllowedFolders);

    impl Fixture {
        fn note(&mut self, event: Event) {
            self.0.note(&event);
            self.1.note(&event, &self.0);
        }

        fn start(&mut self, key: u64, parent: u64) {
            let (key, parent) = (ProcessKey(key), Some(ProcessKey(parent)));
            self.note(Event::Process(Process { key, parent, ..Default::default() }));
        }

        fn act(&mut self, key: u64, kind: OpKind, path: &str) {
            let (time, process, path) = (uw_observe::now(), ProcessKey(key), path.into());
            self.note(Event::FileOp(FileOp { time, process, kind, path, ..Default::default() }));
        }
    }

    #[test]
    fn a_family_s_folders_are_kept_from_before_the_check_to_well_after_its_end() {
        let mut it = Fixture::default();
        [(2, 1), (3, 2), (4, 1)].into_iter().for_each(|(key, parent)| it.start(key, parent));
        it.act(3, OpKind::Write, "/before/a");
        it.1.allow(ProcessKey(2), Scope::Family, &it.0);
        it.start(5, 2);
        it.act(5, OpKind::Delete, "/after/a");
        it.act(5, OpKind::Read, "/read/a");
        it.act(5, OpKind::Write, "/in-root");
        it.act(4, OpKind::Write, "/stranger/a");
        it.note(Event::Exit(Exit { process: ProcessKey(2), ..Default::default() }));
        assert_eq!(it.1.folders(Instant::now()), [&b"/after"[..], b"/before"]);
        assert!(it.1.folders(Instant::now() + KEPT).is_empty());
    }

    #[test]
    fn a_flood_of_folders_stays_within_bounds_and_another_program_is_not_allowed() {
        let mut it = Fixture::default();
        it.start(2, 1);
        it.1.allow(ProcessKey(2), Scope::Process, &it.0);
        (0..5000).for_each(|n| it.act(2, OpKind::Write, &format!("/{n:02000}/a")));
        it.start(2, 1);
        it.act(2, OpKind::Write, "/other/a");
        let folders = it.1.folders(Instant::now());
        assert!(folders.concat().len() <= MAX_BYTES && folders.last().unwrap().ends_with(b"4999"));
    }
}
