//! From a frame in a synthetic guest to a file operation, with the poller's moves made by hand.

#[allow(dead_code, unused_imports, reason = "the kernel model's tests use the rest")]
#[path = "../../../guest/tests/model/synthetic/mod.rs"]
mod synthetic;

use synthetic::{Build, EXT4, Guest};
use uw_calls::Filter;
use uw_guest::VirtAddr;
use uw_record::{Abi, Event, FileOp};

use super::receiver::take;
use super::ring::ring;
use super::slot::{Outlet, Slot};
use crate::Plan;
use crate::frame::Frame;
use crate::ledger::Ledger;
use crate::roster::{Roster, Selection};

const IP: u64 = 0x1002;
const BUFFER: u64 = 0x3000;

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
    guest.place(guest.init, IP - 2, &Abi::X86_64.opcode());
    guest.place(guest.init, BUFFER, b"ab");

    let kernel = guest.discover().unwrap();
    let plan = Plan { calls: Filter::all(), style: None, file_operations: true, origin: None };
    let mut ledger = Ledger::new(Roster::new(&kernel, Selection::default()), plan.clone());
    let (sender, mut receiver) = ring(true);
    let current_task = kernel.cpus()[0].current_task;
    let (mut slot, mut outlet) =
        (Slot::new(&kernel, current_task), Outlet::new(&kernel, plan, sender));
    let mut poll = || (0..1000).for_each(|_| slot.poll(&kernel, &mut outlet));

    let (_, frame_at) = kernel.task(VirtAddr(guest.init)).registers().unwrap();
    let states = Frame::default().through_call(1, IP, [3, BUFFER, 2, 0, 0, 0], 2);
    let [.., in_progress, ended] = states[..] else { unreachable!() };
    guest.machine.set_word(current_task.0, guest.symbol("init_task"));
    if waking == Waking::Before {
        poll();
    }
    guest.machine.set_word(current_task.0, guest.init);
    guest.machine.write(frame_at.0, &in_progress.to_bytes());
    if waking != Waking::After {
        poll();
    }
    guest.set(file, "file", &[("f_pos", 12)]);
    guest.set(guest.init, "task_struct", &[("ioac.syscw", 1)]);
    guest.machine.write(frame_at.0, &ended.to_bytes());
    poll();

    while let Some((sample, evidence)) = receiver.pop() {
        take(&sample, evidence, &mut ledger);
    }
    ledger.events.retain(|event| matches!(event, Event::FileOp(_)));
    let [Event::FileOp(op)] = &ledger.events[..] else { panic!("{:?}", ledger.events) };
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
