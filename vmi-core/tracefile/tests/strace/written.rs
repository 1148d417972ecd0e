use crate::log::Log;

/// On standard error, so the first process has no id while it is alone.
pub const FAMILY: &str = r#"execve("/bin/sh", ["sh"], 0x7ffc /* 4 vars */) = 0
chdir("/home")                          = 0
openat(AT_FDCWD, "a, \"b\") = 1", O_RDWR) = 3
openat(AT_FDCWD, "secret", O_RDONLY|O_CLOEXEC) = 4
vfork(strace: Process 11 attached
 <unfinished ...>
[pid    11] dup2(3, 1)                  = 1
[pid    11] execve("/bin/child", ["child"], 0x55 /* 4 vars */ <unfinished ...>
[pid    10] <... vfork resumed>)        = 11
[pid    10] wait4(-1,  <unfinished ...>
[pid    11] <... execve resumed>)       = 0
[pid    11] read(4, "x", 1)             = 1
[pid    11] clone3({flags=CLONE_VM|CLONE_FS|CLONE_FILES|CLONE_THREAD, exit_signal=0} => {parent_tid=[12]}, 88) = 12
[pid    12] chdir("sub")                = 0
[pid    12] read(1,  <unfinished ...>
[pid    11] unlink("../x")              = 0
[pid    12] <... read resumed>"\0\1\x02\t"..., 4096) = 100
[pid    12] +++ killed by SIGKILL +++
[pid    11] +++ killed by SIGKILL +++
<... wait4 resumed>[{WIFSIGNALED(s) && WTERMSIG(s) == SIGKILL}], 0, NULL) = 11
--- SIGCHLD {si_signo=SIGCHLD, si_code=CLD_KILLED, si_pid=11} ---
write(3, "hi", 2)                       = 2
rename("p", "q")                        = -1 ENOENT (No such file or directory)
exit_group(3)                           = ?
+++ exited with 3 +++
"#;

/// With `-y`, and the rarer ways to a file.
pub const ROUTES: &str = r#"7 1700000000.5 write(1</dev/pts/0<char 136:0>>, "x", 1) = 1 <0.000020>
7 1700000000.6 write(2<TCP:[1.2.3.4:5->6.7.8.9:10]>, "x", 1) = 1
7 1700000000.6 openat(AT_FDCWD</w>, "a>", O_RDWR|O_CREAT|O_EXCL, 0600) = 3</w/a\76>
7 1700000000.6 writev(3</w/a\76>, [{iov_base="ab", iov_len=2}, {iov_base="c"..., iov_len=98}], 2) = 100
7 1700000000.6 pwritev2(3</w/a\76>, [{iov_base="x", iov_len=1}], 1, 3, RWF_APPEND) = 1
7 1700000000.6 sendfile(4</w/b>(deleted), 3</w/a\76>, [5] => [15], 10) = 10
7 1700000000.6 ioctl(4</w/b (deleted)>, BTRFS_IOC_CLONE or FICLONE, 3) = 0
7 1700000000.6 mmap2(NULL, 4096, PROT_READ|PROT_WRITE, MAP_SHARED, 3</w/a\76>, 0) = 0xf7000000
7 1700000000.6 munmap(0xf7000000, 4096) = 0
7 1700000000.6 io_submit(0x7f, 1, [{aio_data=0, aio_lio_opcode=IOCB_CMD_PWRITE, aio_fildes=3</w/a\76>, aio_buf="abc", aio_nbytes=3, aio_offset=9}]) = 1
7 1700000000.6 renameat2(AT_FDCWD</w>, "a>", 5</d>, "c", RENAME_NOREPLACE) = 0
7 1700000000.6 ftruncate64(3</d/c>, 4) = 0
7 1700000000.6 getdents64(5</d>, 0x55 /* 3 entries */, 32768) = 80
7 1700000000.6 read(3</d/c>, 0x7ffd, 9) = ? ERESTARTSYS (To be restarted if SA_RESTART is set)
7 1700000000.6 io_uring_enter(6<anon_inode:[io_uring]>, 1, 0, 0, NULL, 8) = 1
"#;

/// Calls that only change or reveal state.
pub const STATE: &str = r#"getcwd("/start", 4096) = 7
stat("old", {st_mode=S_IFREG|0644, st_size=50, ...}) = 0
open("old", O_WRONLY|O_CREAT|O_TRUNC, 0666) = 3
access("new", F_OK) = -1 ENOENT (No such file or directory)
open("new", O_RDWR|O_CREAT, 0666) = 4
fcntl(4, F_GETFL) = 0x2 (flags O_RDWR)
write(2, "x", 1) = 1
fcntl(4, F_DUPFD, 9) = 9
lseek(4, 7, SEEK_SET) = 7
write(9, "x", 1) = 1
_llseek(9, -1, [7], SEEK_CUR) = 0
read(4, "x", 1) = 1
close_range(4, ~0, 0) = 0
write(9, "x", 1) = 1
open("fifo", O_WRONLY) = 4
statx(4, "", AT_EMPTY_PATH, STATX_ALL, {stx_mode=S_IFIFO|0644, stx_size=0, ...}) = 0
write(4, "x", 1) = 1
open("jail", O_RDONLY|O_DIRECTORY) = 5
fchdir(5) = 0
chroot(".") = 0
unlink("/../x") = 0
"#;

fn read(text: &str) -> Log {
    Log::read(text).unwrap()
}

#[test]
fn processes_descriptors_and_folders_are_rebuilt_across_forks_threads_and_execs() {
    let log = read(FAMILY);
    let name = r#"/home/a, "b") = 1"#;
    let operations = [
        "child: Delete /home/x".into(),
        format!("child: Read {name} 100@0"),
        format!("sh: Write {name} 2@100"),
    ];
    assert_eq!(log.operations(), operations);
    assert_eq!(log.lives(), ["1<0 10 sh", "2<1 11 sh", "2<1 11 child", "2=9", "1=768"]);
    let preview = log.ops().nth(1).unwrap().content.unwrap();
    assert_eq!((preview.sampled, &preview.head[..4]), (4, &b"\0\x01\x02\t"[..]));
}

#[test]
fn the_rarer_routes_go_through_the_same_mapping() {
    let log = read(ROUTES);
    assert_eq!(
        log.operations(),
        [
            ": Create /w/a>",
            ": Write /w/a> 100@0",
            ": Write /w/a> 1@100",
            ": Read /w/a> 10@5",
            ": Write /w/b",
            ": Read /w/a> 101@0",
            ": Write /w/b 101@0",
            ": Read /w/a> 101@0",
            ": Write /w/a> 101@0",
            ": Write /w/a> 101@0",
            ": Write /w/a> 3@9",
            ": Rename /w/a> /d/c",
            ": Write /d/c 0@4",
            ": Listing /d",
            ": some io_uring submissions could not be read",
        ]
    );
    let first = log.calls().next().unwrap();
    assert_eq!((first.time, first.duration), (1_700_000_000_500_000_000, Some(20_000)));
}

#[test]
fn what_earlier_calls_revealed_decides_what_a_later_one_did() {
    assert_eq!(
        read(STATE).operations(),
        [
            ": Write /start/old 0@0",
            ": Create /start/new",
            ": Write /start/new 1@7",
            ": Read /start/new 1@7",
            ": Delete /start/jail/x"
        ]
    );
}

#[test]
fn a_log_reads_the_same_however_it_was_saved() {
    let utf16 = |bytes: fn(u16) -> [u8; 2]| {
        format!("\u{feff}{FAMILY}").encode_utf16().flat_map(bytes).collect()
    };
    let saved: [Vec<u8>; 7] = [
        FAMILY.replace('\n', "\r").into(),
        FAMILY.replace('\n', "\r\n").into(),
        FAMILY.replace('\n', " \n\n").into(),
        FAMILY.trim_end().into(),
        format!("\u{feff}{FAMILY}").into(),
        utf16(u16::to_le_bytes),
        utf16(u16::to_be_bytes),
    ];
    for text in saved {
        assert_eq!(Log::read(text).unwrap().events, read(FAMILY).events);
    }
}

#[test]
fn the_programs_own_output_does_not_break_or_forge_a_call() {
    let log = read(concat!(
        "$ strace ./x 2>&1\n",
        "creat(\"/a\", 0644) = 3\n",
        "write(1, \"{\\nunlink(\\\"/b\\\");\\n\", 16{\nunlink(\"/b\");\n) = 16\n",
        "write(3, \"abc\", 3noise \"([) = 3\n",
    ));
    assert_eq!(log.operations(), [": Create /a", ": Write /a 3@0"]);
    assert!(log.notes.contains("were skipped (2, from line 1)"));
}

#[test]
fn a_descriptor_given_out_again_before_its_close_returns_stays_open() {
    let log = read(concat!(
        "1 clone(child_stack=0x1, flags=CLONE_FILES|CLONE_THREAD) = 2\n",
        "1 close(3 <unfinished ...>\n",
        "2 open(\"/a\", O_RDONLY) = 3\n",
        "1 <... close resumed> ) = 0\n",
        "2 read(3, \"x\", 1) = 1\n",
    ));
    assert_eq!(log.operations(), [": Read /a 1@0"]);
}

#[test]
fn a_thread_that_executes_a_program_becomes_its_process() {
    let log = read(concat!(
        "1 clone(child_stack=0x1, flags=CLONE_THREAD) = 2\n",
        "2 execve(\"/bin/new\", [], NULL <pid changed to 1 ...>\n",
        "1 +++ superseded by execve in pid 2 +++\n",
        "1 <... execve resumed>) = 0\n",
        "1 +++ exited with 0 +++\n",
    ));
    assert_eq!(log.lives(), ["1<0 1 ", "1<0 1 new", "1=0"]);
}

#[test]
fn a_pid_that_is_used_again_is_another_process() {
    let log = read(&"1 fork() = 2\n2 exit_group(1) = ?\n".repeat(2));
    assert_eq!(log.lives(), ["1<0 1 ", "2<1 2 ", "2=256", "3<1 2 ", "3=256"]);
}

#[test]
fn a_death_by_any_signal_has_its_status() {
    for (how, status) in [("SIGSYS", 31), ("SIGSEGV (core dumped)", 139), ("SIGRT_2", 34)] {
        let log = read(&format!("1 sync() = 0\n1 +++ killed by {how} +++\n"));
        assert_eq!(log.lives()[1], format!("1={status}"));
    }
}

#[test]
fn times_run_on_past_midnight_and_relative_ones_add_up() {
    let step = |text| {
        let times: Vec<_> = read(text).calls().map(|call| call.time).collect();
        times[1] - times[0]
    };
    assert_eq!(step("23:59:59.9 sync() = 0\n00:00:00.1 sync() = 0"), 200_000_000);
    assert_eq!(step("5      0.000000 sync() = 0\n5      0.000012 sync() = 0"), 12_000);
}

#[test]
fn notes_name_what_is_lacking_and_the_option_that_adds_it() {
    for (text, note) in [
        (FAMILY, "no times"),
        (FAMILY, "at most 4 bytes"),
        (FAMILY, "never opens were left out (1)"),
        ("10:00:01 sync() = 0", "whole seconds"),
        ("unlink(\"/x\") = 0", "no reads or writes"),
        ("1 sync() = 0\n2 sync() = 0", "how 1 of its threads began"),
        ("unlink(\"x\") = 0", "working folder"),
    ] {
        assert!(read(text).notes.contains(note), "{note}");
    }
    assert_eq!(read("1 1700000000.5 write(3</a>, \"x\", 1) = 1").notes, "");
}

#[test]
fn doubts_name_what_could_hide_an_attack() {
    let sound = "1 open(\"/a\", O_RDWR) = 3\n1 read(3, \"x\", 1) = 1\n1 write(3, \"x\", 1) = 1\n";
    let on_file = |number: u32| sound.replace("/a", &format!("/{number}"));
    let without = |call: &str| -> String {
        String::from_iter((0..8).map(on_file))
            .split_inclusive('\n')
            .filter(|line| !line.contains(call))
            .collect()
    };
    let orphans: String =
        (1..10).map(|tid| on_file(tid).replace("1 ", &format!("{tid} "))).collect();
    for (text, doubt) in [
        ("sync() = 0".into(), "no operations on files"),
        (format!("{sound}1 fork() = 5"), "does not follow (1)"),
        (format!("{sound}1 fork() = 5\n1 fork() = 6\n6 sync() = 0"), "does not follow (1)"),
        ("unlink(\"/a\") = 0".into(), "no file being opened"),
        (without("write"), "no writes"),
        (without("read"), "no reads"),
        (orphans, "parents are not known"),
        (format!("{sound}{}", "1 write(9, \"x\", 1) = 1\n".repeat(8)), "which files 8 writes"),
        (format!("{sound}\"1 unlink(\\\"/a\\\") = 0\"\n{sound}"), "be read (1, from line 4)"),
        (format!("{sound}1 write(3, \"abc…\n{sound}"), "be read (1, from line 4)"),
        (format!("{sound}1 unlink(\"x"), "cut off"),
    ] {
        assert!(read(&text).doubts.contains(doubt), "{doubt}");
    }
    let followed = format!("{sound}1 fork() = 5\nhello (world) = 1\n5 +++ exited with 0 +++");
    assert_eq!([read(FAMILY).doubts, read(&followed).doubts], ["", ""]);
}

#[test]
fn a_log_reads_the_same_whatever_is_put_before_its_lines() {
    for prefix in [
        "Mar  3 10:00:00 box strace[9]: ",
        "2031-03-03T10:00:00.1234567Z ",
        "[2031-03-03T10:00:00.123Z] ",
        "2031-03-03T10:00:00.123456789+00:00 stderr F ",
        "app-1  | ",
        "\x1b[36mapp-1  |\x1b[0m ",
        "#8 0.512 [build] ",
        "> ",
        ">>",
        "> > ",
        "    ",
    ] {
        for log in [FAMILY, ROUTES, STATE] {
            let lines = log.lines().map(|line| format!("{prefix}{line}\n"));
            let prefixed = read(&format!("It printed this:\n{}", String::from_iter(lines)));
            assert_eq!(prefixed.events, read(log).events, "{prefix}");
            assert_eq!(prefixed.doubts, read(log).doubts, "{prefix}");
        }
    }
}

#[test]
fn the_first_process_has_its_id_from_its_first_call_on() {
    let log = read(concat!(
        "getuid() = 0\n",
        "clone(child_stack=0x1, flags=CLONE_THREADstrace: Process 31 attached\n) = 31\n",
        "[pid    31] sync() = 0\n",
        "[pid    30] sync() = 0\n",
    ));
    assert!(log.calls().map(|it| (it.pid, it.tid)).eq([(30, 30), (30, 30), (30, 31), (30, 30)]));
}

#[test]
fn what_is_not_a_log_or_is_past_the_limits_is_refused() {
    let error = |text: Vec<u8>| Log::read(text).err().unwrap().to_string();
    assert!(error(b"Dear diary (again)\n".into()).contains("no system calls"));
    assert!(error(b"\x08\x01\x12\0\0\0".into()).contains("binary"));
    assert!(error([&b"sync() = 0\n"[..], &vec![b'x'; 33 << 20]].concat()).contains("line 2"));
    let forks: String = (2..20_000).map(|tid| format!("1 fork() = {tid}\n")).collect();
    assert!(error(forks.into()).contains("threads at once"));
}
