use std::time::Duration;

use uw_driver::PhysAddr;
use uw_guest::{Budget, Concealment, Dump, Extraction, Kernel, ReadError, VirtAddr};

use crate::synthetic::machine::PAGE;
use crate::synthetic::{Area, Build, EXT4, Guest, SHARED, both_generations};
use crate::{dumps, fuzz};

pub fn budget() -> Budget {
    Budget::new(16 << 20, Duration::from_secs(60))
}

/// The whole file, with zeros where nothing was read.
fn bytes(kernel: &Kernel, mut file: Extraction) -> Vec<u8> {
    let mut bytes = vec![0; file.size as usize];
    while let Some(runs) = file.step(kernel).unwrap() {
        runs.iter().for_each(|(at, run)| bytes[*at as usize..][..run.len()].copy_from_slice(run));
    }
    bytes
}

#[test]
fn sockets_mappings_and_modules_are_read_from_old_and_new_structures() {
    for build in both_generations() {
        let (guest, [task, _]) = fuzz::populated(build);
        let kernel = guest.discover().unwrap();
        let task = kernel.task(VirtAddr(task));
        // A caller with a deadline gets its turn at each descriptor, not only at each socket.
        assert_eq!(task.sockets().unwrap().count(), task.open_files().unwrap().count());
        let sockets = task.sockets().unwrap().filter_map(Result::unwrap).map(|(fd, it)| {
            format!("{fd} {} {} {}", it.protocol(), it.local.unwrap(), it.remote.unwrap())
        });
        let expected = ["3 tcp 0.0.0.0:4000 10.0.0.1:80", r"4 unix @ab\x1b ", r"5 unix  @ab\x1b"];
        assert_eq!(sockets.collect::<Vec<_>>(), expected);
        let files = uw_guest::MappedFiles::default();
        let starts = task.memory_map(&files).unwrap().map(|area| area.unwrap().start / PAGE);
        assert!(starts.eq((2..24).step_by(2)));
        let modules = kernel.modules(&mut budget()).unwrap();
        assert_eq!((&modules[0].users[..], &modules[0].taints[..]), (&[b"b".into()][..], "OE"));
        assert_eq!(task.pid_namespace().unwrap().map(|it| it.number), Some(77));
    }
}

#[test]
fn a_module_that_is_marked_unformed_or_a_task_marked_as_a_kernel_thread_is_found() {
    let (guest, [task, _]) = fuzz::populated(Build::default());
    let module = guest.word(guest.symbol("modules")) - guest.offset("module.list");
    guest.set(module, "module", &[("state", 3)]);
    guest.set(task, "task_struct", &[("flags", 0x20_0000)]);
    guest.set_word(guest.symbol("sys_call_table") + 8, 0);
    let hidden = guest.discover().unwrap().hidden_objects(budget);
    let found: Vec<_> = hidden.found.iter().map(|it| (it.how, &it.name[..])).collect();
    use Concealment::{CallTable, FalseKernelThread, UnlinkedModule};
    let expected =
        [(FalseKernelThread, "sh"), (UnlinkedModule, "a"), (CallTable, "sys_call_table")];
    assert_eq!((&found[..], &hidden.unchecked[..]), (&expected[..], &[][..]));
}

#[test]
fn a_check_that_runs_out_of_its_budget_says_so() {
    let (guest, _) = fuzz::populated(Build::default());
    let hidden = guest.discover().unwrap().hidden_objects(|| Budget::new(1, Duration::MAX / 4));
    assert!(hidden.unchecked.contains(&("the tasks", ReadError::OverBudget)));
}

#[test]
fn a_core_counts_what_is_swapped_out_and_ends_with_its_process() {
    let (guest, [task, _]) = fuzz::populated(Build::default());
    guest.map_user(task, 4 * PAGE, 1, 0x1234_5000);
    let kernel = guest.discover().unwrap();
    let mut core = kernel.task(VirtAddr(task)).extract_core(&mut budget()).unwrap();
    assert_eq!((core.size, core.missing, core.is_cut), (2 * PAGE, PAGE, false));
    guest.set(task, "task_struct", &[("start_time", 1)]);
    assert!(core.step(&kernel).is_err());
}

#[test]
fn a_core_counts_the_pages_of_a_mapped_file_that_are_not_in_ram_unless_they_are_holes() {
    const TMPFS: u64 = 0x0102_1994;
    for (magic, missing) in [(EXT4, 3), (TMPFS, 1)] {
        let (guest, [task, _]) = fuzz::populated(Build::default());
        let folder = guest.file_system(magic, Some(guest.create(guest.top, "mnt/")));
        let file = guest.open(task, 3, guest.create(folder, "mapped"));
        // The area has the file's pages 2 to 7. One is cached, one has left, and two lie past its
        // end.
        guest.cache(file, 6 * PAGE, &[2]);
        let node = guest.get(guest.get(file, "file.f_mapping"), "address_space.i_pages.xa_head");
        guest.set_word(node - 2 + guest.offset("xa_node.slots") + 3 * 8, 0x1235);
        guest.set_areas(task, &[Area { start: 64 * PAGE, end: 70 * PAGE, flags: SHARED, file }]);
        let kernel = guest.discover().unwrap();
        let core = kernel.task(VirtAddr(task)).extract_core(&mut budget()).unwrap();
        assert_eq!((core.size, core.missing), (2 * PAGE, missing * PAGE), "{magic:#x}");
    }
}

#[test]
fn the_processes_are_whole_while_their_list_or_the_table_of_pids_can_be_read() {
    let (guest, [task, _]) = fuzz::populated(Build::default());
    let kernel = guest.discover().unwrap();
    let count = || {
        let views = kernel.task_views(&mut budget()).unwrap();
        views.check_whole().map(|()| views.processes().count())
    };
    let all = count().unwrap();
    guest.set(task, "task_struct", &[("tasks.next", 0)]);
    assert!(kernel.processes().is_err());
    assert_eq!(count(), Ok(all));
    guest.set(guest.symbol("init_pid_ns"), "pid_namespace", &[("idr.idr_rt.xa_head", 0x10_0002)]);
    assert!(count().is_err());
}

#[test]
fn saved_ram_is_a_lime_dump_that_reads_back() {
    let guest = Guest::new(Build::default());
    let Dump { ram, vcpus } = dumps::open(&dumps::elf(&guest)).unwrap();
    let kernel = Kernel::discover(ram, &vcpus, None).unwrap();
    let lime = bytes(&kernel, kernel.extract_ram());
    let again = Kernel::discover(dumps::open(&lime).unwrap().ram, &[], None).unwrap();
    assert_eq!((again.ram().ranges(), again.ram().ranges().len()), (kernel.ram().ranges(), 2));
    assert!(bytes(&again, again.extract_ram()) == lime);
    let message = |bytes: &[u8]| dumps::open(bytes).unwrap_err().to_string();
    for length in [20, 32, lime.len() - PAGE as usize - 8, lime.len() - 1] {
        assert!(message(&lime[..length]).contains("cut off"), "{length}");
    }
    assert!(message(&lime.repeat(2)).contains("damaged headers"));
}

#[test]
fn a_lime_dump_that_was_written_a_block_at_a_time_reads_as_one() {
    let guest = Guest::new(Build::default());
    let ram = guest.machine.read(0, guest.machine.used.get() as usize);
    let block = |(first, bytes): (u64, &[u8])| {
        let header = [0x1_4c69_4d45, first, first + bytes.len() as u64 - 1, 0];
        [header.map(u64::to_le_bytes).as_flattened(), bytes].concat()
    };
    let blocks = (0..).step_by(PAGE as usize).zip(ram.chunks(PAGE as usize));
    let dump = dumps::open(&blocks.flat_map(block).collect::<Vec<_>>()).unwrap();
    let mut read = vec![0; ram.len() - 8];
    dump.ram.read(PhysAddr(8), &mut read).unwrap();
    assert!(read == ram[8..] && dump.ram.read(PhysAddr(9), &mut read).is_err());
    assert_eq!(Kernel::discover(dump.ram, &[], None).unwrap().processes().unwrap().len(), 2);
}
