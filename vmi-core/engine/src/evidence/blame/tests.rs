//! Who is blamed, and who is spared, for the damage to ten files.

use std::ops::Range;

use uw_guest::WritableFile;
use uw_proto::events::alarm::Source;
use uw_record::{Comm, Content, Event, Exit, FileOp};

use super::super::journal::Journal;
use super::*;

const SHELL: u64 = 3;
const ALL: Range<u64> = 0..10;

/// A guest with init, sshd and a login shell. A process's PID is its key.
#[derive(Default)]
struct Fixture {
    journal: Journal,
    now: u64,
    heads: HashMap<Vec<u8>, [u8; 8]>,
    holders: Vec<Holder>,
    writers: Vec<(u32, Vec<u8>)>,
}

impl GuestFiles for Fixture {
    fn has_bytes(&self, path: &[u8], _: u64, bytes: &[u8]) -> bool {
        self.heads.get(path).is_some_and(|head| head == bytes)
    }

    fn last_writers(&self) -> Vec<(u32, Vec<u8>)> {
        self.writers.clone()
    }

    fn holders(&self, _: &HashSet<&[u8]>) -> Option<Vec<Holder>> {
        Some(self.holders.clone())
    }
}

fn file(n: u64) -> Vec<u8> {
    format!("/d/{n}.doc").into()
}

fn copy(n: u64) -> Vec<u8> {
    format!("/d/{n}.doc.enc").into()
}

fn comm(pid: u64) -> Comm {
    Comm::new(format!("program {pid}").as_bytes())
}

impl Fixture {
    fn new() -> Self {
        let mut fixture = Self::default();
        (1..=SHELL).for_each(|pid| fixture.start(pid, pid - 1, true));
        fixture
    }

    fn note(&mut self, mut event: Event) {
        self.now += 1;
        if let Event::FileOp(op) = &mut event {
            op.time = self.now;
        }
        self.journal.note(&event);
    }

    fn start(&mut self, pid: u64, parent: u64, session_leader: bool) {
        let (key, parent, comm) = (ProcessKey(pid), Some(ProcessKey(parent)), comm(pid));
        let (time, pid) = (self.now + 1, pid as u32);
        let process =
            Process { time, key, parent, pid, comm, session_leader, ..Default::default() };
        self.note(Event::Process(process));
    }

    fn end(&mut self, pid: u64) {
        self.note(Event::Exit(Exit { process: ProcessKey(pid), ..Default::default() }));
    }

    fn act(&mut self, pid: u64, kind: OpKind, path: Vec<u8>) {
        self.note(Event::FileOp(FileOp {
            process: ProcessKey(pid),
            kind,
            path,
            ..Default::default()
        }));
    }

    fn rename(&mut self, pid: u64, path: Vec<u8>, new_path: Vec<u8>) {
        let head = self.heads.remove(&path);
        self.heads.extend(head.map(|head| (new_path.clone(), head)));
        let (process, kind) = (ProcessKey(pid), OpKind::Rename);
        self.note(Event::FileOp(FileOp { process, kind, path, new_path, ..Default::default() }));
    }

    fn write(&mut self, pid: u64, path: Vec<u8>, is_random: bool) {
        let byte = |at: u64| if is_random { (at + self.now) as u8 } else { b'a' };
        let content = Content::of(&Vec::from_iter((0..4096).map(byte)));
        self.heads.insert(path.clone(), content.unwrap().head);
        let (process, kind, size, offset) = (ProcessKey(pid), OpKind::Write, 4096, Some(0));
        let op = FileOp { process, kind, path, size, offset, content, ..Default::default() };
        self.note(Event::FileOp(op));
    }

    fn hold(&mut self, pid: u64, path: Vec<u8>, created: bool) {
        let file = WritableFile { path, created, appends: false };
        self.holders.push(Holder { pid: pid as u32, comm: comm(pid), file });
    }

    /// One child of `parent` for each file, with PIDs from 100 up.
    fn run_loop(&mut self, parent: u64, with_sessions: bool) {
        for n in ALL {
            self.start(100 + n, parent, with_sessions);
            self.act(100 + n, OpKind::Create, copy(n));
            self.end(100 + n);
        }
    }

    fn blamed_for(&self, made: &[Vec<u8>]) -> Option<(u64, Scope)> {
        let found = find(&self.journal.actors(), &Vec::from_iter(ALL.map(file)), made, self)?;
        Some((found.process.key.0, found.scope))
    }

    fn blamed(&self) -> Option<(u64, Scope)> {
        self.blamed_for(&Vec::from_iter(ALL.map(copy)))
    }
}

/// A guest in which the shell has started process 10, which does `work` to each of these files.
fn job(files: Range<u64>, work: impl Fn(&mut Fixture, u64)) -> Fixture {
    let mut fixture = Fixture::new();
    fixture.start(10, SHELL, false);
    files.for_each(|n| work(&mut fixture, n));
    fixture
}

#[test]
fn each_route_is_tied_by_several_files_and_not_by_two() {
    let routes: [fn(&mut Fixture, u64); 5] = [
        |it, n| {
            it.write(10, file(n), true);
            it.rename(10, file(n), format!("/t{n}").into());
            it.rename(10, format!("/t{n}").into(), copy(n));
        },
        |it, n| it.write(10, file(n), true),
        |it, n| {
            it.write(10, file(n), true);
            it.rename(10, file(n), copy(n));
        },
        |it, n| {
            it.act(10, OpKind::Create, copy(n));
            it.write(10, copy(n), true);
            it.act(10, OpKind::Delete, file(n));
        },
        |it, n| {
            it.write(10, format!("/t{n}").into(), true);
            it.rename(10, format!("/t{n}").into(), file(n));
        },
    ];
    for route in routes {
        assert_eq!(job(0..3, route).blamed(), Some((10, Scope::Process)));
        assert_eq!(job(0..2, route).blamed(), None);
    }
}

#[test]
fn those_who_only_read_edit_move_or_delete_the_files_are_spared() {
    assert_eq!(job(ALL, |it, n| it.act(10, OpKind::Read, file(n))).blamed(), None);
    assert_eq!(job(ALL, |it, n| it.write(10, file(n), false)).blamed(), None);
    assert_eq!(job(ALL, |it, n| it.rename(10, file(n), copy(n))).blamed(), None);
    assert_eq!(job(ALL, |it, n| it.act(10, OpKind::Delete, file(n))).blamed(), None);
}

#[test]
fn an_editor_of_compressed_files_is_spared_though_the_attack_was_not_seen() {
    let mut fixture = job(ALL, |it, n| {
        it.act(10, OpKind::Create, file(n));
        it.write(10, file(n), true);
    });
    fixture.heads.values_mut().for_each(|head| *head = *b"attacker");
    assert_eq!(fixture.blamed(), None);
}

#[test]
fn a_database_is_spared_whatever_it_writes_and_whatever_its_files_are_renamed_to() {
    for name in [file, copy] {
        let fixture = job(ALL, |it, n| {
            it.hold(10, name(n), true);
            it.write(10, name(n), true);
        });
        assert_eq!(fixture.blamed(), None);
        assert_eq!(fixture.blamed_for(&[copy(0)]), None);
    }
}

#[test]
fn an_archiver_is_tied_by_its_open_archive_or_by_what_it_deletes_after_that() {
    let archive = || b"/x.7z".to_vec();
    let blamed = |fixture: Fixture| fixture.blamed_for(&[archive()]);
    assert_eq!(blamed(job(0..1, |it, _| it.hold(10, archive(), true))), Some((10, Scope::Process)));
    assert_eq!(blamed(job(0..1, |it, _| it.hold(10, archive(), false))), None);
    let deleting = job(ALL, |it, n| {
        it.act(10, OpKind::Create, archive());
        it.act(10, OpKind::Delete, file(n));
    });
    assert_eq!(blamed(deleting), Some((10, Scope::Process)));
}

#[test]
fn a_process_for_each_file_ties_its_script_or_shell_but_no_daemon_and_not_init() {
    let blamed = |parent, with_sessions| {
        let mut fixture = job(0..0, |_, _| ());
        fixture.run_loop(parent, with_sessions);
        fixture.blamed()
    };
    assert_eq!(blamed(10, false), Some((10, Scope::Family)));
    assert_eq!(blamed(10, true), Some((10, Scope::Family)));
    assert_eq!(blamed(SHELL, false), Some((SHELL, Scope::Family)));
    assert_eq!((blamed(2, true), blamed(1, false)), (None, None));
}

#[test]
fn a_shell_is_spared_when_the_attacks_that_it_started_have_ended() {
    let mut fixture = Fixture::new();
    for pid in 10..13 {
        fixture.start(pid, SHELL, false);
        (0..3).for_each(|n| fixture.write(pid, file((pid - 10) * 3 + n), true));
        fixture.end(pid);
    }
    assert_eq!(fixture.blamed(), None);
}

#[test]
fn a_family_with_an_alarm_is_not_blamed_again_but_a_shell_s_next_job_is() {
    let mut fixture = job(ALL, |it, n| it.write(10, file(n), true));
    fixture.journal.pin(ProcessKey(SHELL), (fixture.now, Source::Calls));
    assert_eq!(fixture.blamed(), None);
    fixture.start(11, SHELL, false);
    ALL.for_each(|n| fixture.write(11, file(n), true));
    assert_eq!(fixture.blamed(), Some((11, Scope::Process)));
}

#[test]
fn twenty_thousand_files_by_a_process_each_are_all_counted() {
    let (mut fixture, files) = (job(0..0, |_, _| ()), 0..20_000);
    for n in files.clone() {
        fixture.start(100 + n, 10, false);
        fixture.act(100 + n, OpKind::Create, copy(n));
        fixture.act(100 + n, OpKind::Delete, file(n));
        fixture.end(100 + n);
    }
    let [damaged, made] = [file, copy].map(|name| Vec::from_iter(files.clone().map(name)));
    let found = find(&fixture.journal.actors(), &damaged, &made, &fixture).unwrap();
    assert_eq!((found.process.pid, found.files), (10, 20_000));
}

#[test]
fn a_process_that_was_seen_to_leave_three_damaged_files_is_blamed_with_no_call_seen() {
    let leaves =
        |path: fn(u64) -> Vec<u8>| move |it: &mut Fixture, n| it.writers.push((10, path(n)));
    assert_eq!(job(0..3, leaves(file)).blamed(), Some((10, Scope::Process)));
    assert_eq!(job(0..3, leaves(copy)).blamed(), Some((10, Scope::Process)));
    assert_eq!(job(0..2, leaves(file)).blamed(), None);
    assert_eq!(job(20..30, leaves(file)).blamed(), None);
    let mut database = job(0..3, leaves(file));
    (0..3).for_each(|n| database.hold(10, file(n), false));
    assert_eq!(database.blamed(), None);
}
