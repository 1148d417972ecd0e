use uw_fileops::{Mapper, counted, is_deletion, is_relevant, written_descriptor};
use uw_record::{Abi::*, *};

use crate::process::*;

/// A call that leaves the positions where they were, as far as its exit data can tell.
fn ops(caller: &Caller, abi: Abi, name: &str, args: &[u64], ret: i64) -> String {
    let mut exit = caller.clone();
    exit.files.values_mut().for_each(|file| (file.position, file.size) = (None, None));
    shown(&mut Mapper::default(), &observed(invoke(abi, name, args, Some(ret)), caller, &exit))
}

fn check(caller: &Caller, abi: Abi, cases: &[(&str, &[u64], i64, &str)]) {
    for &(name, args, ret, expected) in cases {
        assert_eq!(ops(caller, abi, name, args, ret), expected, "{name}{args:?}");
    }
}

#[test]
fn every_form_of_read_and_write_gives_its_size_offset_and_content() {
    let caller = Caller::new()
        .bytes(0x300, &pack(8, &[0x1004, 2, 0, 0, 0x1000, 3]))
        .file(7, OpenFile { flags: 0o2000, ..regular("/log (deleted)", 50, 0) });
    check(
        &caller,
        X86_64,
        &[
            ("read", &[3, 0x1000, 8], 3, "Read /a 3@10/100 'abc'"),
            ("write", &[3, 0x1000, 8], 2, "Write /a 2@10/100 'ab'"),
            ("pread64", &[3, 0x1000, 8, 70], 3, "Read /a 3@70/100 'abc'"),
            ("writev", &[3, 0x300, 3], 5, "Write /a 5@10/100 'efabc'"),
            ("preadv", &[3, 0x300, 3, 7, 9], 4, "Read /a 4@7/100 'efab'"),
            ("pwritev2", &[3, 0x300, 1, u64::MAX], 2, "Write /a 2@10/100 'ef'"),
            ("pwritev2", &[3, 0x300, 1, 0, 0, 0x10], 2, "Write /a 2@100/100 'ef'"),
            ("pwrite64", &[7, 0x1000, 1, 3], 1, "Write /log 1@50/50 'a'"),
            ("write", &[3, 0x9000, 8], 8, "Write /a 8@10/100"),
        ],
    );
}

#[test]
fn failures_ends_of_files_and_what_is_not_a_file_are_no_operations() {
    let caller = Caller::new()
        .file(7, regular("/memfd:x (deleted)", 9, 0))
        .file(8, other(FileKind::Directory, "/proc"));
    check(
        &caller,
        X86_64,
        &[
            ("write", &[3, 0x1000, 8], -28, ""),
            ("unlink", &[0x100], -2, ""),
            ("read", &[3, 0x1000, 8], 0, ""),
            ("getdents64", &[6], 0, ""),
            ("getdents64", &[8], 48, ""),
            ("write", &[5, 0x1000, 8], 8, ""),
            ("write", &[7, 0x1000, 8], 8, ""),
            ("write", &[99, 0x1000, 8], 8, ""),
            ("unlinkat", &[6, 0x100, 0x200], 0, ""),
            ("mknod", &[0x100, 0o10644], 0, ""),
            ("ftruncate", &[3, 100], 0, ""),
            ("fallocate", &[3, 1, 0, 500], 0, ""),
            ("ioctl", &[3, 0x5401, 4], 0, ""),
        ],
    );
}

#[test]
fn a_buffer_bound_for_a_pipe_is_not_copied() {
    let write = invoke(X86_64, "write", &[5, 0x1000, 8], Some(8));
    let call = observed(write, &Caller::new(), &Caller::new());
    assert!(call.data.items().all(|(_, item)| matches!(item, Item::Descriptor { .. })));
}

#[test]
fn a_copy_in_the_kernel_is_a_read_and_a_write_without_content() {
    let caller = Caller::new().bytes(0x300, &pack(8, &[3, 20, 0, 40]));
    check(
        &caller,
        X86_64,
        &[
            ("sendfile", &[4, 3, 0, 999], 90, "Read /a 90@10/100, Write /b 90@0/0"),
            ("copy_file_range", &[3, 0x308, 4, 0, 99], 80, "Read /a 80@20/100, Write /b 80@0/0"),
            ("splice", &[5, 0, 4, 0, 99], 7, "Write /b 7@0/0"),
            ("ioctl", &[4, 0x40049409, 3], 0, "Read /a 100@0/100, Write /b 100@0/0"),
            ("ioctl", &[4, 0x4020940d, 0x300], 0, "Read /a 80@20/100, Write /b 80@40/0"),
        ],
    );
}

#[test]
fn names_are_resolved_from_the_folder_and_the_root_of_their_call() {
    let caller = Caller::new()
        .bytes(0x300, &pack(8, &[0o1101]))
        .bytes(0x400, b"no end")
        .file(7, OpenFile { created: true, ..regular("/jail/new", 0, 0) });
    check(
        &caller,
        X86_64,
        &[
            ("creat", &[0x100], 7, "Create /jail/new"),
            ("openat2", &[6, 0x100, 0x300], 7, "Create /jail/new"),
            ("openat", &[6, 0x100, 0o1101], 3, "Write /a cut@0"),
            ("open", &[0x100, 0o101], 3, ""),
            ("open", &[0x100, 0o1101], 5, ""),
            ("mknodat", &[6, 0x100, 0o644], 0, "Create /jail/d/x"),
            ("linkat", &[3, 0x101, AT_FDCWD, 0x100, 0x1000], 0, "Create /jail/home/x"),
            ("unlink", &[0x200], 0, "Delete /jail/y"),
            ("unlink", &[0x400], 0, "Delete "),
            ("unlinkat", &[99, 0x100], 0, "Delete "),
            ("truncate", &[0x100, 5], 0, "Write /jail/home/x cut@5"),
            ("ftruncate", &[3, 5], 0, "Write /a cut@5/100"),
            ("fallocate", &[3, 3, 90, 50], 0, "Write /a 10@90/100"),
            ("rename", &[0x100, 0x200], 0, "Rename /jail/home/x /jail/y"),
            (
                "renameat2",
                &[6, 0x100, 6, 0x200, 2],
                0,
                "Rename /jail/d/x /jail/y, Rename /jail/y /jail/d/x",
            ),
            ("getdents", &[6], 24, "Listing /jail/d"),
        ],
    );
}

#[test]
fn a_name_that_was_absent_at_entry_is_read_at_exit() {
    let unlink = invoke(X86_64, "unlink", &[0x9000], Some(0));
    let call = observed(unlink, &Caller::new(), &Caller::new().bytes(0x9000, b"z\0"));
    assert_eq!(shown(&mut Mapper::default(), &call), "Delete /jail/home/z");
}

#[test]
fn i386_splits_its_offsets_and_narrows_its_structures() {
    let caller = Caller::new()
        .bytes(0x300, &pack(4, &[0x1004, 2, 0x1000, 1]))
        .bytes(0x400, &pack(4, &[0, 50, 3, 1, 3, 0]))
        .file(7, regular("/big", 1 << 40, 0));
    check(
        &caller,
        I386,
        &[
            ("pwrite64", &[4, 0x1000, 1, 2, 1], 1, "Write /b 1@4294967298/0 'a'"),
            ("writev", &[4, 0x300, 2], 3, "Write /b 3@0/0 'efa'"),
            ("pwritev2", &[3, 0x300, 1, 0xffffffff, 0xffffffff], 2, "Write /a 2@10/100 'ef'"),
            ("truncate64", &[0x200, 0, 1], 0, "Write /jail/y cut@4294967296"),
            ("fallocate", &[3, 16, 4, 0, 6, 0], 0, "Write /a 6@4/100"),
            ("unlinkat", &[0xffffff9c, 0x100], 0, "Delete /jail/home/x"),
            ("mmap", &[0x400], 0x5000, "Read /a 50@0/100, Write /a 50@0/100"),
            ("mmap2", &[0, 9, 1, 2, 7, 2], 0x5000, "Read /big 9@8192/1099511627776"),
        ],
    );
}

#[test]
fn mappings_are_reads_and_writes_but_libraries_are_left_out() {
    let mut caller = Caller::new().file(7, regular("/lib/libc.so.6", 9000, 0));
    let file = regular("/a", 4102, 0);
    caller.mapping = Some(Mapping { start: 0x1000, end: 0x2000, offset: 4096, file });
    check(
        &caller,
        X86_64,
        &[
            ("mmap", &[0, 4096, 3, 2, 3, 0], 0x5000, "Read /a 100@0/100"),
            ("mmap", &[0, 4096, 1, 0x802, 3, 0], 0x5000, "Read /a 100@0/100"),
            ("mmap", &[0, 4096, 3, 1, 3, 0], 0x5000, "Read /a 100@0/100, Write /a 100@0/100"),
            ("mmap", &[0, 4096, 1, 0x802, 7, 0], 0x5000, ""),
            ("mmap", &[0, 4096, 3, 0x21, 3, 0], 0x5000, ""),
            ("mprotect", &[0x1000, 4096, 3], 0, "Write /a 6@4096/4102"),
            ("munmap", &[0x1000, 4096], 0, "Write /a 6@4096/4102 'abcdef'"),
            ("munmap", &[0x3000, 4096], 0, ""),
        ],
    );
    let mut mapper = Mapper::default();
    let mut flush = |name, caller: &Caller| {
        shown(&mut mapper, &observed(invoke(X86_64, name, &[0x1000, 6], Some(0)), caller, caller))
    };
    assert_ne!(flush("msync", &caller), "");
    assert_eq!(flush("munmap", &caller), "");
    assert_ne!(flush("msync", &caller), "");
    assert_ne!(flush("munmap", &caller.bytes(0x1000, b"changed")), "");
}

#[test]
fn aio_gives_the_requests_that_the_kernel_took() {
    let caller = Caller::new()
        .bytes(0x300, &pack(8, &[0x400, 0x500, 0x9000]))
        .bytes(0x400, &pack(8, &[0, 0, 4 << 32 | 1, 0x1000, 4, 7, 0, 0]))
        .bytes(0x500, &pack(8, &[0, 0, 3 << 32, 0x1000, 999, 60, 0, 0]));
    let both = "Write /b 4@7/0 'abcd', Read /a 40@60/100";
    check(
        &caller,
        X86_64,
        &[
            ("io_submit", &[1, 2, 0x300], 2, both),
            ("io_submit", &[1, 2, 0x300], 1, "Write /b 4@7/0 'abcd'"),
            (
                "io_submit",
                &[1, 3, 0x300],
                3,
                &format!("{both}, Blind some AIO submissions could not be read"),
            ),
        ],
    );
}

#[test]
fn io_uring_is_followed_or_reported_once_as_a_blind_spot() {
    let entry = |words: [u64; 4]| pack(8, &[words, [0; 4]].concat()).try_into().unwrap();
    let mut caller = Caller::new().bytes(0x300, &pack(4, &[0, 0, 2]));
    caller.ring = vec![
        entry([4 << 32 | 23, 7, 0x1000, 4]),
        entry([6 << 32 | 35, 0x200, 0x100, 6]),
        entry([4 << 32 | 1 << 8 | 23, 7, 0x1000, 4]),
        entry([4 << 32 | 1 << 8 | 22, 7, 0x1000, 4]),
    ];
    let followed = "Write /b 4@7/0 'abcd', Rename /jail/d/x /jail/y";
    let call = observed(invoke(X86_64, "io_uring_enter", &[9, 64], None), &caller, &caller);
    let mut mapper = Mapper::default();
    let first = format!("{followed}, Blind io_uring uses fixed files, which have no descriptor");
    assert_eq!(shown(&mut mapper, &call), first);
    assert_eq!(shown(&mut mapper, &call), followed);
    mapper.forget(call.process);
    assert_eq!(shown(&mut mapper, &call), first);
    assert!(ops(&caller, X86_64, "io_uring_setup", &[8, 0x300], 9).contains("SQPOLL"));
    assert!(ops(&caller, X86_64, "io_uring_enter", &[9, 1, 0, 2], 1).contains("SQPOLL"));
    assert!(
        ops(&Caller::new(), X86_64, "io_uring_enter", &[9, 1], 1).contains("could not be read")
    );
}

#[test]
fn calls_are_counted_as_the_kernel_counts_them() {
    for (name, args, ret, expected) in [
        ("read", &[3, 0x1000, 8][..], None, (1, 0)),
        ("read", &[3, 0x1000, 8], Some(-11), (1, 0)),
        ("read", &[3, 0x1000, 8], Some(-9), (0, 0)),
        ("write", &[3, 1, 8], Some(-14), (0, 1)),
        ("write", &[3, 1 << 63, 8], Some(-14), (0, 0)),
        ("pwrite64", &[3, 1, 8, u64::MAX], Some(-22), (0, 0)),
        ("writev", &[3], Some(-9), (0, 1)),
        ("preadv2", &[3, 1, 1, u64::MAX], Some(1), (1, 0)),
        ("sendfile", &[4, 3], Some(0), (1, 1)),
        ("copy_file_range", &[3], Some(5), (1, 1)),
        ("copy_file_range", &[3], Some(0), (0, 0)),
        ("copy_file_range", &[3], Some(-18), (0, 0)),
        ("splice", &[3], Some(5), (0, 0)),
    ] {
        assert_eq!(counted(&invoke(X86_64, name, args, ret)), expected, "{name} = {ret:?}");
    }
}

#[test]
fn a_number_is_relevant_in_its_own_table_only() {
    assert!(is_relevant(X86_64, 0) && !is_relevant(I386, 0));
    assert!(is_relevant(I386, 4) && !is_relevant(X86_64, 4));
    assert!(!is_relevant(X86_64, u32::MAX));
}

#[test]
fn every_form_of_write_and_copy_names_the_descriptor_that_it_writes_to() {
    let deletes = |name| is_deletion(&invoke(X86_64, name, &[3, 4, 5], None));
    assert_eq!(["unlink", "unlinkat", "rename"].map(deletes), [true, true, false]);
    let written = |name| written_descriptor(&invoke(X86_64, name, &[3, 4, 5], None));
    let writes = ["write", "pwrite64", "writev", "pwritev", "pwritev2", "sendfile"];
    assert_eq!(writes.map(written), [Some(3); 6]);
    assert_eq!(["splice", "copy_file_range"].map(written), [Some(5); 2]);
    assert_eq!(["read", "preadv2", "close"].map(written), [None; 3]);
}
