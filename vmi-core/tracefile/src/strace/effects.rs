//! What a logged call reveals of files and descriptors, and what it does to them.

use uw_record::FileKind;

use super::arguments::Arguments;
use super::constants::*;
use super::files::{Disk, FileDescription, LoggedFile, SharedCell, ThreadView};
use super::syntax::{ParsedCall, annotation, field, items, number, string};

const ENOENT: i64 = 2;
const PATH_MAX: usize = 4096;

/// Takes in what the call shows of how things stood before it.
pub(super) fn learn(call: &ParsedCall, arguments: &Arguments, view: &ThreadView, disk: &mut Disk) {
    let args = arguments.invocation.args;
    for (index, fd) in args.into_iter().enumerate() {
        let Some(shown) = annotation(call.arg(index)) else { continue };
        if fd == AT_FDCWD {
            view.folders.get().working = shown;
        } else if view.node(fd).is_none_or(|node| node.get().path != shown) {
            let node = shown_node(&shown, disk);
            view.set(
                fd,
                Some(SharedCell::new(FileDescription { node, ..FileDescription::default() })),
                false,
            );
        }
    }
    if call.name.starts_with("getdents") && call.ret >= Some(0) {
        view.node(args[0]).inspect(|node| node.get().kind = FileKind::Directory);
    }
    let path = || match call.name {
        "open" | "access" | "stat" | "lstat" | "stat64" | "lstat64" | "unlink" => {
            path(call, view, None, 0)
        }
        "openat" | "faccessat" | "faccessat2" | "newfstatat" | "fstatat64" | "statx"
        | "unlinkat" => path(call, view, Some(0), 1),
        _ => None,
    };
    if let Some(path) = (call.ret == Some(-ENOENT)).then(path).flatten() {
        disk.put(&path, None);
    }
}

/// Does what a call that returned `ret` without error did.
pub(super) fn apply(
    call: &ParsedCall,
    args: [u64; 6],
    ret: u64,
    view: &ThreadView,
    disk: &mut Disk,
) -> Option<()> {
    let [a, b, c, d, e, f] = args;
    let plain = |index| path(call, view, None, index);
    let at = |folder| path(call, view, Some(folder), folder + 1);
    let other = || Some(SharedCell::new(FileDescription::default()));
    match call.name {
        "creat" => open(call, plain(0), O_WRONLY | O_CREAT | O_TRUNC, view, disk),
        "open" => open(call, plain(0), b, view, disk),
        "openat" => open(call, at(0), c, view, disk),
        "openat2" => open(call, at(0), number(field(call.arg(2), "flags")), view, disk),
        "open_by_handle_at" => open(call, None, c, view, disk),
        "socket" | "accept" | "accept4" | "eventfd" | "eventfd2" | "memfd_create" | "signalfd4"
        | "timerfd_create" | "inotify_init" | "inotify_init1" => view.set(ret, other(), false),
        "pipe" | "pipe2" | "socketpair" => {
            let pair = call.arg(if call.name == "socketpair" { 3 } else { 0 });
            items(pair).into_iter().for_each(|fd| view.set(number(fd), other(), false));
        }
        "close" => view.set(a, None, false),
        "close_range" => view.table.get().descriptors.retain(|&fd, descriptor| {
            let within = (a..=b).contains(&(fd as u64));
            descriptor.closes_on_exec |= within;
            !within || c & CLOSE_RANGE_CLOEXEC != 0
        }),
        "dup" | "dup2" | "dup3" => view.set(ret, view.file(a), c & O_CLOEXEC != 0),
        "fcntl" | "fcntl64" => match b {
            F_DUPFD if !matches!(call.arg(1), "F_DUPFD" | "0") => {}
            F_DUPFD | F_DUPFD_CLOEXEC => view.set(ret, view.file(a), b == F_DUPFD_CLOEXEC),
            F_SETFD => view.set(a, view.file(a), c & FD_CLOEXEC != 0),
            F_SETFL => view.file(a)?.get().flags = c,
            _ => {}
        },
        "ioctl" if b == FIOCLEX || b == FIONCLEX => view.set(a, view.file(a), b == FIOCLEX),
        "lseek" => seek(view, a, ret, (c == SEEK_END).then_some(b))?,
        "_llseek" => {
            seek(view, a, number(items(call.arg(2)).first()?), (d == SEEK_END).then_some(b))?
        }
        "read" | "readv" => advance(view, a, ret, false),
        "write" | "writev" => advance(view, a, ret, true),
        "preadv2" | "pwritev2" if d == u64::MAX => advance(view, a, ret, call.name == "pwritev2"),
        "sendfile" | "sendfile64" => {
            advance(view, a, ret, true);
            (c == 0).then(|| advance(view, b, ret, false));
        }
        "splice" | "copy_file_range" => {
            (b == 0).then(|| advance(view, a, ret, false));
            (d == 0).then(|| advance(view, c, ret, true));
        }
        "ftruncate" | "ftruncate64" => view.node(a)?.get().size = Some(b),
        "fallocate" => view.node(a)?.get().size = None,
        "fstat" | "fstat64" => stat(&view.node(a)?, call.arg(1), "st"),
        "stat" | "lstat" | "stat64" | "lstat64" => stat(&disk.node(&plain(0)?), call.arg(1), "st"),
        "newfstatat" | "fstatat64" | "statx" => {
            let by_descriptor = matches!(call.arg(1), "\"\"" | "NULL");
            let node = if by_descriptor { view.node(a)? } else { disk.node(&at(0)?) };
            let (index, prefix) = if call.name == "statx" { (4, "stx") } else { (2, "st") };
            stat(&node, call.arg(index), prefix);
        }
        "unlink" | "rmdir" => disk.put(&plain(0)?, None),
        "unlinkat" => disk.put(&at(0)?, None),
        "rename" => rename(&plain(0)?, &plain(1)?, 0, disk),
        "renameat" | "renameat2" => rename(&at(0)?, &at(2)?, e, disk),
        "chdir" => view.folders.get().working = plain(0)?,
        "fchdir" => view.folders.get().working = view.resolve(a, b".")?,
        "chroot" => view.folders.get().root = plain(0)?,
        "getcwd" => view.folders.get().working = plain(0)?,
        "mmap" | "mmap2"
            if d & (MAP_SHARED | MAP_ANONYMOUS) == MAP_SHARED && c & PROT_WRITE != 0 =>
        {
            view.map(ret, b, if call.name == "mmap2" { f << 12 } else { f }, view.node(e)?);
        }
        "munmap" => drop(view.table.get().mappings.remove(&a)),
        _ => {}
    }
    Some(())
}

/// The path in argument `name`, relative to the descriptor in argument `folder`.
fn path(
    call: &ParsedCall,
    view: &ThreadView,
    folder: Option<usize>,
    name: usize,
) -> Option<Vec<u8>> {
    let (name, true) = string(call.arg(name), PATH_MAX)? else { return None };
    view.resolve(folder.map_or(AT_FDCWD, |index| number(call.arg(index))), &name)
}

/// The file that -y shows behind a descriptor.
fn shown_node(shown: &[u8], disk: &mut Disk) -> SharedCell<LoggedFile> {
    let is_device = shown.ends_with(b">") && shown.contains(&b'<');
    if shown.starts_with(b"/") && !shown.starts_with(b"/memfd:") && !is_device {
        return disk.node(shown);
    }
    SharedCell::new(LoggedFile { path: shown.to_vec(), ..LoggedFile::default() })
}

fn open(call: &ParsedCall, named: Option<Vec<u8>>, flags: u64, view: &ThreadView, disk: &mut Disk) {
    let fd = number(call.result);
    let shown = annotation(call.result);
    // Old versions of -y show the working folder only in the paths of what is opened from it.
    if let (Some(shown), Some([b'.', relative @ ..])) = (&shown, named.as_deref())
        && let (Some(folder), folders) = (shown.strip_suffix(relative), &mut view.folders.get())
        && folders.working == b"."
    {
        folders.working = [b"/", folder.strip_prefix(b"/").unwrap_or(folder)].concat();
    }
    let unnamed = flags & O_TMPFILE == O_TMPFILE;
    let existed = shown.iter().chain(&named).find_map(|path| disk.exists(path));
    let node = match (shown, named) {
        (Some(shown), _) => shown_node(&shown, disk),
        (None, Some(folder)) if unnamed => {
            disk.node(&[&folder, format!("/#{fd}").as_bytes()].concat())
        }
        (None, Some(path)) => disk.node(&path),
        (None, None) => return view.set(fd, None, false),
    };
    // Where the log has not shown, O_TRUNC mostly comes with a new file and its absence with an old one.
    let new = flags & O_EXCL != 0 || existed.map_or(flags & O_TRUNC != 0, |existed| !existed);
    let created = flags & O_CREAT != 0 && new;
    if created || unnamed {
        node.get().size = Some(0);
    } else if flags & O_DIRECTORY != 0 {
        node.get().kind = FileKind::Directory;
    }
    let file = SharedCell::new(FileDescription { node, flags, created, position: Some(0) });
    view.set(fd, Some(file), flags & O_CLOEXEC != 0);
}

fn seek(view: &ThreadView, fd: u64, position: u64, from_end: Option<u64>) -> Option<()> {
    view.file(fd)?.get().position = Some(position);
    view.node(fd)?.get().size = Some(position.wrapping_sub(from_end?));
    Some(())
}

fn advance(view: &ThreadView, fd: u64, moved: u64, writes: bool) {
    let Some(file) = view.file(fd) else { return };
    let mut file = file.get();
    let start =
        if writes && file.flags & O_APPEND != 0 { file.node.get().size } else { file.position };
    file.position = start.map(|start| start.saturating_add(moved));
}

fn stat(node: &SharedCell<LoggedFile>, structure: &str, prefix: &str) {
    let value = |name| {
        Some(field(structure, &format!("{prefix}_{name}"))).filter(|v| !v.is_empty()).map(number)
    };
    let mut node = node.get();
    node.kind = match value("mode").map(|mode| mode & S_IFMT) {
        // What `lstat` says of a link is not about the file that opening it gives.
        None | Some(S_IFLNK) => return,
        // procfs and memfd call their files regular too, and their paths have told them apart.
        Some(S_IFREG) => node.kind,
        Some(S_IFDIR) => FileKind::Directory,
        Some(_) => FileKind::Other,
    };
    node.size = value("size");
}

fn rename(from: &[u8], to: &[u8], flags: u64, disk: &mut Disk) {
    let moved = disk.node(from);
    let exchanged = (flags & RENAME_EXCHANGE != 0).then(|| disk.node(to));
    disk.put(from, exchanged);
    disk.put(to, Some(moved));
}
