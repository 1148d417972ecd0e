//! What is read and written after an alarm: the clock, cgroups, mounts, files, memory and signals.

use uw_guest::{Kernel, ReadError, VirtAddr};

use crate::profiles;
use crate::synthetic::machine::{PAGE, PRESENT, WRITABLE};
use crate::synthetic::{Build, EXT4, Guest, SECOND, both_generations};

/// Runs a test on each generation of the kernel, with the address of a new process.
fn with_process(test: impl Fn(&Guest, &Kernel, u64)) {
    for guest in both_generations().map(Guest::new) {
        test(&guest, &guest.discover().unwrap(), guest.fork(guest.init, 10, "sh"));
    }
}

#[test]
fn a_cgroup_has_a_path_unless_it_is_its_own_parent() {
    with_process(|guest, kernel, address| {
        let task = kernel.task(VirtAddr(address));
        guest.join_cgroup(address, &[]);
        assert_eq!(task.cgroup().unwrap(), b"/");
        let node = guest.join_cgroup(address, &["system.slice", "cron.service"]);
        assert_eq!(task.cgroup().unwrap(), b"/system.slice/cron.service");
        let link = if guest.build.modern { "__parent" } else { "parent" };
        guest.set(node, "kernfs_node", &[(link, node)]);
        assert_eq!(task.cgroup(), Err(ReadError::Inconsistent(VirtAddr(node))));
    });
}

#[test]
fn a_bind_mount_has_its_path_and_the_folder_that_it_shows() {
    with_process(|guest, kernel, address| {
        let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
        guest.bind(guest.create(home, "ann/work/").dentry, Some(guest.create(home, "bob/mnt/")));
        let mounts = kernel.task(VirtAddr(address)).mounts().unwrap();
        let paths: Vec<_> = mounts.iter().map(|it| [&it.path[..], &it.root[..]]).collect();
        let expected = [["", ""], ["/home", ""], ["/home/bob/mnt", "/ann/work"]];
        assert_eq!(paths, expected.map(|pair| pair.map(str::as_bytes)));
        assert_eq!((&mounts[2].kind[..], &mounts[2].uuid[..2]), (&b"ext4"[..], &[0x53, 0xef][..]));
    });
}

#[test]
fn a_mount_beneath_a_covered_folder_is_left_out() {
    with_process(|guest, kernel, _| {
        let mount = |within, path| guest.file_system(EXT4, Some(guest.create(within, path)));
        let [_, _, lower] = ["srv/old/", "srv-2/", "srv/"].map(|path| mount(guest.top, path));
        mount(lower, "older/");
        mount(guest.file_system(EXT4, Some(lower)), "new/");
        let mounts = kernel.first_process().unwrap().mounts().unwrap();
        let paths: Vec<_> = mounts.iter().map(|it| &it.path[..]).collect();
        assert_eq!(paths, ["", "/srv-2", "/srv", "/srv", "/srv/new"].map(str::as_bytes));
    });
}

#[test]
fn thousands_of_mounts_hide_none_that_lies_deeper() {
    with_process(|guest, kernel, _| {
        let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
        guest.file_system(EXT4, Some(guest.create(home, "ann/")));
        (0..4200)
            .fold(guest.create(guest.top, "a/"), |below, _| guest.bind(home.dentry, Some(below)));
        let mounts = kernel.first_process().unwrap().mounts().unwrap();
        assert_eq!((mounts.len(), &mounts.last().unwrap().path[..]), (4203, &b"/home/ann"[..]));
    });
}

#[test]
fn a_mount_has_its_block_device_unless_the_parents_of_that_form_a_cycle() {
    with_process(|guest, kernel, address| {
        let path = "pci0000:00/0000:00:04.0/virtio1/block/vda/vda1";
        let home = guest.file_system(EXT4, Some(guest.create(guest.top, "home/")));
        let kobject = guest.put_on_device(home, &format!("devices/{path}"), 2048);
        let devices = || {
            let mounts = kernel.task(VirtAddr(address)).mounts().unwrap();
            Vec::from_iter(mounts.into_iter().map(|it| it.device))
        };
        let device = uw_guest::BlockDevice { path: path.into(), start: 1 << 20 };
        assert_eq!(devices(), [None, Some(device)]);
        guest.set(kobject, "kobject", &[("parent", kobject)]);
        assert_eq!(devices(), [None, None]);
    });
}

#[test]
fn a_copy_of_a_file_has_its_attributes_and_the_pages_that_are_cached() {
    with_process(|guest, kernel, address| {
        let file = guest.open(address, 3, guest.create(guest.top, "notes"));
        guest.cache(file, 3 * PAGE + 2, &[0, 1, 3]);
        let inode = kernel.task(VirtAddr(address)).open_inode(3).unwrap();
        let seconds = if guest.build.modern { "i_ctime_sec" } else { "i_ctime.tv_sec" };
        guest.set(inode.address().0, "inode", &[("i_uid", 1000), (seconds, 9)]);
        let copy = inode.copy(4 * PAGE).unwrap();
        assert_eq!((copy.inode, copy.uid, copy.ctime, copy.mtime), (4026, 1000, 9 * SECOND, 0));
        assert_eq!(copy.runs, [(0, [[1; 4096], [2; 4096]].concat()), (3 * PAGE, vec![4, 4])]);
        assert_eq!(copy.into_content(), None);
        assert_eq!(inode.copy(PAGE).err(), Some(ReadError::TooLarge(inode.address())));
    });
}

#[test]
fn a_core_dump_has_the_writable_pages_and_loses_its_middle_past_the_limit() {
    with_process(|guest, kernel, address| {
        guest.put_user(address, PAGE, b"read-only");
        for (fill, at) in [(1, 1 << 20), (2, 1 << 32), (3, 0x7fff_ffff_f000)] {
            let page = guest.machine.page();
            guest.machine.write(page, &[fill; PAGE as usize]);
            guest.map_user(address, at, 1, page | PRESENT | WRITABLE);
        }
        let dump = |pages: usize| kernel.task(VirtAddr(address)).core_dump(pages * 4096).unwrap();
        assert_eq!(dump(8)[4096..], [[1; 4096], [2; 4096], [3; 4096]].concat());
        assert_eq!(dump(2)[4096..], [[1; 4096], [3; 4096]].concat());
        let second_address = 64 + 56 + 16;
        assert_eq!(dump(2)[second_address..][..8], 0x7fff_ffff_f000u64.to_le_bytes());
    });
}

#[test]
fn sigkill_is_added_to_what_is_pending() {
    with_process(|guest, kernel, address| {
        guest.set(address, "task_struct", &[("pending.signal", 0x4002), ("thread_info.flags", 8)]);
        let task = kernel.task(VirtAddr(address));
        assert!(!task.has_sigkill_pending());
        task.send_sigkill().unwrap();
        assert!(task.has_sigkill_pending());
        assert_eq!(guest.get(address, "task_struct.pending.signal"), 0x4102);
        assert_eq!(guest.get(address, "task_struct.thread_info.flags"), 0b1110);
    });
}

#[test]
fn a_thread_is_forking_only_in_a_fork_with_the_task_list_locked() {
    with_process(|guest, kernel, address| {
        let task = kernel.task(VirtAddr(address));
        for (call, lock, expected) in [(56, 0, false), (56, 0xff, true), (1, 0xff, false)] {
            guest.set_word(task.registers().unwrap().0.0 + 15 * 8, call);
            guest.set_word(guest.symbol("tasklist_lock"), lock);
            assert_eq!(task.is_forking(), expected);
        }
    });
}

#[test]
fn a_structure_that_the_kernel_lacks_costs_only_what_needs_it() {
    let guest = Guest::new(Build::default());
    let mut isf = guest.isf();
    isf["user_types"].as_object_mut().unwrap().remove("bdi_writeback");
    let profile = profiles::load(isf.to_string().as_bytes()).unwrap();
    let kernel = Kernel::discover(guest.machine.ram(), &[guest.vcpu()], Some(&profile)).unwrap();
    assert!(matches!(kernel.dirty_files(&[], true), Err(ReadError::Unsupported(_))));
    assert!(kernel.can_kill() && !kernel.can_scan_files());
}
