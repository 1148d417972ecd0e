//! From a frame in a synthetic guest to events and counts, with the poller's moves made by hand.

#[allow(dead_code, unused_imports, reason = "the kernel model's tests use the rest")]
#[path = "../../../guest/tests/model/synthetic/mod.rs"]
mod synthetic;

use std::time::Duration;

use synthetic::{Build, EXT4, Guest};
use uw_calls::Filter;
use uw_guest::{Kernel, VirtAddr};
use uw_record::{Abi, Comm, Event, FileOp};

use super::receiver::take;
use super::ring::{RingReceiver, ring};
use super::vcpu::{SampleWriter, VcpuPoller};
use crate::CapturePlan;
use crate::assembler::CallAssembler;
use crate::frame::Frame;
use crate::tasks::{Selection, TaskTable};

const IP: u64 = 0x1002;
const BUFFER: u64 = 0x3000;
const WRITE: u64 = 1;
const EXECVE: u64 = 59;
const EXIT: u64 = 60;
const EXIT_GROUP: u64 = 231;
const PF_EXITING: u64 = 4;

/// A poller and its assembler, on a guest in which init makes the calls.
struct Fixture<'k> {
    guest: &'k Guest,
    kernel: &'k Kernel,
    vcpu: VcpuPoller,
    writer: SampleWriter,
    receiver: RingReceiver,
    assembler: CallAssembler<'k>,
}

impl<'k> Fixture<'k> {
    fn new(guest: &'k Guest, kernel: &'k Kernel, selection: Selection) -> Self {
        guest.put_user(guest.init, IP - 2, &Abi::X86_64.opcode());
        let plan = CapturePlan {
            calls: Filter::all(),
            style: None,
            details: false,
            file_operations: true,
            origin: None,
        };
        let assembler = CallAssembler::new(TaskTable::new(kernel, selection), plan.clone());
        let (sender, receiver) = ring(true);
        let vcpu = VcpuPoller::new(kernel, kernel.cpus()[0].current_task);
        Self {
            guest,
            kernel,
            vcpu,
            writer: SampleWriter::new(kernel, plan, sender),
            receiver,
            assembler,
        }
    }

    fn run(&self, task: u64) {
        self.guest.machine.set_word(self.kernel.cpus()[0].current_task.0, task);
    }

    fn idle(&self) {
        self.run(self.guest.symbol("init_task"));
    }

    /// Returns the frame at the call's end.
    fn enter(&self, number: u64, args: [u64; 6], result: i64) -> Frame {
        let states = Frame::default().through_call(number, IP, args, result);
        let [.., in_progress, ended] = states[..] else { unreachable!() };
        self.run(self.guest.init);
        self.store(in_progress);
        ended
    }

    fn store(&self, frame: Frame) {
        let (_, at) = self.kernel.task(VirtAddr(self.guest.init)).registers().unwrap();
        self.guest.machine.write(at.0, &frame.to_bytes());
    }

    fn set(&self, member: &str, value: u64) {
        self.guest.set(self.guest.init, "task_struct", &[(member, value)]);
    }

    fn poll(&mut self) {
        (0..1000).for_each(|_| self.vcpu.poll(self.kernel, &mut self.writer));
    }

    fn receive(&mut self) {
        while let Some((sample, data)) = self.receiver.pop() {
            take(&sample, data, &mut self.assembler);
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Waking {
    /// While the vCPU is idle, so that it sees the thread come.
    Before,
    Halfway,
    After,
}

/// What is made of a write of the last two bytes of a file that has 12 when it is first looked at.
fn write_seen(waking: Waking) -> FileOp {
    let guest = Guest::new(Build::default());
    let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
    let file = guest.open(guest.init, 3, guest.create(home, "letter"));
    guest.set(guest.get(file, "file.f_inode"), "inode", &[("i_size", 12)]);
    guest.set(file, "file", &[("f_pos", 10)]);
    guest.put_user(guest.init, BUFFER, b"ab");

    let kernel = guest.discover().unwrap();
    let mut fixture = Fixture::new(&guest, &kernel, Selection::default());
    fixture.idle();
    if waking == Waking::Before {
        fixture.poll();
    }
    let ended = fixture.enter(WRITE, [3, BUFFER, 2, 0, 0, 0], 2);
    if waking != Waking::After {
        fixture.poll();
    }
    guest.set(file, "file", &[("f_pos", 12)]);
    fixture.set("ioac.syscw", 1);
    fixture.store(ended);
    fixture.poll();
    fixture.receive();

    let events = &mut fixture.assembler.events;
    events.retain(|event| matches!(event, Event::FileOp(_)));
    let [Event::FileOp(op)] = &events[..] else { panic!("{events:?}") };
    assert_eq!((&op.path[..], op.offset, op.size), (&b"/home/letter"[..], Some(10), 2));
    op.clone()
}

#[test]
fn a_write_that_is_seen_from_its_entry_has_its_content_and_the_size_before_it() {
    let op = write_seen(Waking::Before);
    assert_eq!((op.file_size, op.content.is_some()), (Some(12), true));
}

#[test]
fn an_append_that_a_waking_poller_meets_halfway_does_not_pass_for_an_overwrite() {
    let op = write_seen(Waking::Halfway);
    assert_eq!((op.file_size, op.content.is_some()), (None, true));
}

#[test]
fn the_buffer_of_a_write_that_ended_before_the_poller_woke_is_not_believed() {
    let op = write_seen(Waking::After);
    assert_eq!((op.file_size, op.content), (None, None));
}

#[test]
fn a_last_sample_that_a_sweep_overtakes_does_not_revive_its_thread() {
    let guest = Guest::new(Build::default());
    guest.set(guest.init, "task_struct", &[("ioac.syscr", 8)]);
    let kernel = guest.discover().unwrap();
    let mut fixture = Fixture::new(&guest, &kernel, Selection::default());
    fixture.enter(EXIT_GROUP, [0; 6], 0);
    fixture.poll();
    fixture.receive();
    fixture.set("flags", PF_EXITING);
    fixture.assembler.sweep(false);
    fixture.idle();
    fixture.poll();
    fixture.receive();
    let exits = fixture.assembler.events.iter().filter(|event| matches!(event, Event::Exit(_)));
    assert_eq!((exits.count(), fixture.assembler.counts.missed), (1, 0));

    std::thread::sleep(Duration::from_millis(1001));
    fixture.assembler.sweep(false);
    assert!(fixture.assembler.tasks.threads.is_empty());
}

#[test]
fn a_process_lives_on_in_an_unseen_thread_that_has_the_task_of_an_ended_one() {
    let guest = Guest::new(Build::default());
    let worker = guest.thread(guest.init, 7);
    let kernel = guest.discover().unwrap();
    let mut assembler = Fixture::new(&guest, &kernel, Selection::default()).assembler;
    assembler.end_thread(VirtAddr(worker), None, None);
    guest.set(worker, "task_struct", &[("pid", 8), ("start_time", 8000)]);
    assembler.end_thread(VirtAddr(guest.init), None, None);
    assert!(!assembler.events.iter().any(|event| matches!(event, Event::Exit(_))));
}

#[test]
fn an_exit_that_is_seen_late_does_not_end_the_sibling_that_has_its_task_by_then() {
    let guest = Guest::new(Build::default());
    let kernel = guest.discover().unwrap();
    let mut fixture = Fixture::new(&guest, &kernel, Selection::default());
    fixture.run(guest.init);
    fixture.poll();
    fixture.enter(EXIT, [0; 6], 0);
    fixture.set("pid", 8);
    fixture.set("start_time", 8000);
    fixture.poll();
    fixture.receive();
    fixture.assembler.sweep(false);
    let thread = &fixture.assembler.tasks.threads[&VirtAddr(guest.init)];
    assert_eq!((thread.identity.tid, thread.has_ended()), (8, false));
}

#[test]
fn the_reads_inside_an_exec_that_is_met_halfway_are_not_missed_calls() {
    for (reads, missed) in [(1, 0), (5, 0), (25, 20)] {
        let guest = Guest::new(Build::default());
        let kernel = guest.discover().unwrap();
        let mut fixture = Fixture::new(&guest, &kernel, Selection::default());
        let ended = fixture.enter(EXECVE, [0; 6], 0);
        fixture.set("ioac.syscr", reads);
        fixture.poll();
        fixture.set("ioac.syscr", missed + 5);
        fixture.store(ended);
        fixture.poll();
        fixture.receive();
        fixture.assembler.close();
        assert_eq!((fixture.assembler.counts.seen, fixture.assembler.counts.missed), (1, missed));
    }
}

#[test]
fn a_program_that_runs_and_ends_while_the_poller_is_away_is_counted_under_its_own_name() {
    let guest = Guest::new(Build::default());
    let kernel = guest.discover().unwrap();
    let selection = Selection { comms: vec![Comm::new(b"copy")], ..Default::default() };
    let mut fixture = Fixture::new(&guest, &kernel, selection);
    fixture.run(guest.init);
    fixture.poll();
    fixture.set("comm", u32::from_le_bytes(*b"copy").into());
    fixture.set("ioac.syscw", 30);
    fixture.set("flags", PF_EXITING);
    fixture.idle();
    fixture.poll();
    fixture.receive();
    assert_eq!(fixture.assembler.counts.missed, 30);
}
