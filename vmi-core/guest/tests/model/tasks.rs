use uw_guest::{Identity, IoCounters, Kernel, ReadError, Task, VirtAddr};
use uw_record::Comm;

use crate::synthetic::{Build, Guest};

fn tids(tasks: Result<Vec<Task<'_>>, ReadError>) -> Vec<u32> {
    tasks.unwrap().iter().map(|task| task.identity().unwrap().tid).collect()
}

fn booted() -> (Guest, Kernel) {
    let guest = Guest::new(Build::default());
    let kernel = guest.discover().unwrap();
    (guest, kernel)
}

#[test]
fn a_family_is_read_whatever_the_order_of_members_and_the_route_to_ram() {
    for seed in 0..12 {
        let guest = Guest::new(Build { seed, ..Build::default() });
        let shell = guest.fork(guest.init, 10, "fifteen-letters");
        let worker = guest.thread(shell, 11);
        let child = guest.fork(worker, 12, "cat");
        guest.fork(shell, 13, "ls");
        let ram = if seed % 2 == 0 { guest.machine.ram() } else { guest.machine.private_ram() };
        let kernel = Kernel::discover(ram, &[guest.vcpu()], None).unwrap();
        let [shell, worker, child] = [shell, worker, child].map(|at| kernel.task(VirtAddr(at)));
        assert_eq!(tids(kernel.processes()), [1, 2, 10, 12, 13]);
        assert_eq!(tids(worker.threads()), [10, 11]);
        assert_eq!(tids(shell.children()), [13, 12]);
        assert_eq!(
            (worker.leader(), child.parent(), shell.uid()),
            (Ok(shell), Ok(shell), Ok(1000))
        );
        let (start_time, comm) = (11_000 + seed, Comm::new(b"worker"));
        let expected = Identity { pid: 10, tid: 11, start_time, comm, ..Identity::default() };
        assert_eq!(worker.identity(), Ok(expected));
        assert_eq!(shell.identity().unwrap().comm.as_bytes(), b"fifteen-letters");
    }
}

#[test]
fn idle_tasks_kernel_threads_and_io_workers_never_make_calls() {
    let (guest, kernel) = booted();
    let kernel_only = |task| kernel.task(VirtAddr(task)).identity().unwrap().kernel_thread;
    assert!(kernel_only(guest.symbol("init_task")));
    // This kernel has no vhost tasks, so their flag means something else.
    for (flags, expected) in [(0x20_0000, true), (0x10, true), (0x4000, false), (0, false)] {
        guest.set(guest.init, "task_struct", &[("flags", flags)]);
        assert_eq!(kernel_only(guest.init), expected, "{flags:#x}");
    }
}

#[test]
fn a_leader_has_an_exit_status_only_when_its_last_thread_has_ended() {
    let (guest, kernel) = booted();
    let (task, signal) =
        (kernel.task(VirtAddr(guest.init)), guest.get(guest.init, "task_struct.signal"));
    assert_eq!(task.exit_status(), Ok(None));
    guest.set(guest.init, "task_struct", &[("exit_state", 0x20), ("exit_code", 3 << 8)]);
    assert_eq!(task.exit_status(), Ok(None));
    guest.set(signal, "signal_struct", &[("live", 0)]);
    assert_eq!(task.exit_status(), Ok(Some(3 << 8)));
    guest.set(signal, "signal_struct", &[("flags", 4), ("group_exit_code", 9)]);
    assert_eq!(task.exit_status(), Ok(Some(9)));
}

#[test]
fn a_thread_has_counters_of_its_own_and_its_process_has_those_of_the_ended() {
    let (guest, kernel) = booted();
    let (task, signal) =
        (kernel.task(VirtAddr(guest.init)), guest.get(guest.init, "task_struct.signal"));
    let counted = |n| [("ioac.syscr", n), ("ioac.syscw", 2 * n), ("ioac.write_bytes", 512 * n)];
    let counters = |n| Ok(IoCounters { reads: n, writes: 2 * n, dirtied: 512 * n });
    guest.set(guest.init, "task_struct", &counted(1));
    guest.set(guest.thread(guest.init, 7), "task_struct", &counted(10));
    guest.set(signal, "signal_struct", &counted(100));
    assert_eq!(task.io(), counters(1));
    assert_eq!(IoCounters::at(&kernel, task.io_address().unwrap()), counters(1));
}

#[test]
fn a_program_and_its_arguments_are_read() {
    let (guest, kernel) = booted();
    let program = guest.file(guest.create(guest.top, "bin/sh"));
    guest.put_user(guest.init, 0x7ffc, b"sh\0\0two words\0");
    let values = [("exe_file", program), ("arg_start", 0x7ffc), ("arg_end", 0x7ffc + 14)];
    guest.set(guest.get(guest.init, "task_struct.mm"), "mm_struct", &values);
    let [init, kthreadd] = kernel.processes().unwrap()[..] else { panic!() };
    assert_eq!(init.executable().unwrap(), b"/bin/sh");
    assert_eq!(init.command_line().unwrap(), [&b"sh"[..], b"", b"two words"]);
    assert!(matches!(kthreadd.command_line(), Err(ReadError::Absent(_))));
}

#[test]
fn a_list_caught_halfway_through_a_change_is_still_read() {
    let (guest, kernel) = booted();
    let last = guest.fork(guest.init, 10, "sh");
    guest.set(last, "task_struct", &[("tasks.prev", guest.direct)]);
    assert_eq!(tids(kernel.processes()), [1, 2, 10]);
}

#[test]
fn a_list_that_loops_or_leads_nowhere_is_an_error() {
    let (guest, kernel) = booted();
    let last = guest.fork(guest.init, 10, "sh");
    for next in [guest.init + guest.offset("task_struct.tasks"), 0, 0xdead_0000_0000_0100] {
        guest.set(last, "task_struct", &[("tasks.next", next)]);
        assert!(kernel.processes().is_err(), "{next:#x}");
    }
}
