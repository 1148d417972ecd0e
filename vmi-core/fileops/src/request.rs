//! What a call asks of the kernel, with the differences between its variants and ABIs taken out.

use uw_record::{Abi, CWD, Fetch, Invocation};

use crate::buffer::{Buffer, word, word_size, words};
use crate::group::{CallGroup, Direction};

pub(crate) const O_CREAT: u64 = 0o100;
pub(crate) const O_EXCL: u64 = 0o200;
pub(crate) const O_TRUNC: u64 = 0o1000;
const O_PATH: u64 = 0o10000000;
const AT_REMOVEDIR: u64 = 0x200;
const RENAME_EXCHANGE: u64 = 2;
const RWF_APPEND: u64 = 0x10;
const FICLONE: u32 = 0x4004_9409;
const FICLONERANGE: u32 = 0x4020_940d;
/// `PUNCH_HOLE`, `COLLAPSE_RANGE`, `ZERO_RANGE`, `INSERT_RANGE` and `WRITE_ZEROES`.
const FALLOCATE_DESTROYS: u64 = 0x02 | 0x08 | 0x10 | 0x20 | 0x80;
const PROT_WRITE: u64 = 2;
const PROT_ANY: u64 = 7;
const MAP_SHARED: u64 = 1;
const MAP_ANONYMOUS: u64 = 0x20;
const S_IFMT: u64 = 0o170000;
const S_IFREG: u64 = 0o100000;

/// A path in the caller's memory, and the folder that it is relative to.
#[derive(Clone, Copy, Debug)]
pub(crate) struct PathArgument {
    pub folder: i32,
    pub address: u64,
}

impl PathArgument {
    /// The path at `address`, relative to the descriptor `folder`.
    pub fn at(folder: u64, address: u64) -> Self {
        Self { folder: folder as i32, address }
    }

    fn plain(address: u64) -> Self {
        Self { folder: CWD, address }
    }
}

/// Where in a file a transfer begins.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum At {
    /// The descriptor's own position.
    Position,
    /// An offset that the call gives.
    Offset(u64),
    /// An offset in the caller's memory, which the kernel advances.
    Pointer { address: u64, size: usize },
    /// The end of the file.
    End,
}

impl At {
    /// As `preadv2`, AIO and io_uring take it: -1 stands for the descriptor's position.
    pub fn flagged(direction: Direction, offset: u64, flags: u64) -> Self {
        match offset {
            _ if direction == Direction::Write && flags & RWF_APPEND != 0 => Self::End,
            u64::MAX => Self::Position,
            _ => Self::Offset(offset),
        }
    }

    fn pointer(address: u64, size: usize) -> Self {
        if address == 0 { Self::Position } else { Self::Pointer { address, size } }
    }
}

/// A descriptor, and where in its file a transfer begins.
#[derive(Clone, Copy, Debug)]
pub(crate) struct FilePosition {
    pub fd: i32,
    pub at: At,
}

impl FilePosition {
    /// A position in the file whose descriptor a register holds.
    pub fn new(fd: u64, at: At) -> Self {
        Self { fd: fd as i32, at }
    }
}

/// What a call asks to have done to files.
#[derive(Clone, Copy, Debug)]
pub(crate) enum FileRequest {
    /// Reads a file into memory, or writes memory to it.
    Transfer { direction: Direction, position: FilePosition, buffer: Buffer },
    /// Moves data from one descriptor to another.
    Copy { from: FilePosition, to: FilePosition, length: u64 },
    /// A copy that shares blocks, and returns 0 instead of a length.
    Reflink { from: FilePosition, to: FilePosition, length: u64 },
    /// An open that may create or truncate.
    Open { name: Option<PathArgument>, flags: u64 },
    /// Makes a name without opening it.
    Create(PathArgument),
    /// Sets a file's length, by name.
    Truncate { name: PathArgument, length: u64 },
    /// Sets a file's length, by descriptor.
    Ftruncate { fd: i32, length: u64 },
    /// Destroys a range with `fallocate`.
    Erase { fd: i32, offset: u64, length: u64 },
    /// Removes a name.
    Unlink(PathArgument),
    /// Moves a name, or exchanges two.
    Rename { from: PathArgument, to: PathArgument, exchange: bool },
    /// Reads a folder.
    List { fd: i32 },
    /// Maps a file into memory.
    Map { writes: bool, fd: i32, offset: u64, length: u64 },
    /// Makes memory writable, which may be a shared mapping.
    Unprotect { address: u64, length: u64 },
    /// Syncs or unmaps memory, which may be a shared mapping.
    Flush { address: u64, length: u64, unmaps: bool },
}

impl FileRequest {
    /// Decodes a call's arguments, some in `memory`. `None` if they amount to no file operation.
    pub fn of(group: CallGroup, call: &Invocation, memory: &mut impl Fetch) -> Option<Self> {
        let [a, b, c, d, e, f] = call.args;
        let narrow = call.abi == Abi::I386;
        let wide = |low: u64, high: u64| if narrow { low | high << 32 } else { low };
        let flat = Buffer::Flat { address: b, length: c };
        let vector = Buffer::Vector { address: b, count: c, abi: call.abi };
        let transfer = |direction, at, buffer| Self::transfer(direction, a, at, buffer);
        let sendfile = |size| Self::Copy {
            from: FilePosition::new(b, At::pointer(c, size)),
            to: FilePosition::new(a, At::Position),
            length: d,
        };
        Some(match group {
            CallGroup::Plain(way) => transfer(way, At::Position, flat),
            CallGroup::Positional(way) => transfer(way, At::Offset(wide(d, e)), flat),
            CallGroup::Vectored(way) => transfer(way, At::Position, vector),
            CallGroup::VectoredAt(way) => transfer(way, At::Offset(wide(d, e)), vector),
            CallGroup::VectoredFlags(way) => transfer(way, At::flagged(way, wide(d, e), f), vector),
            CallGroup::Sendfile => sendfile(word_size(call.abi)),
            CallGroup::Sendfile64 => sendfile(8),
            CallGroup::Splice | CallGroup::CopyFileRange => Self::Copy {
                from: FilePosition::new(a, At::pointer(b, 8)),
                to: FilePosition::new(c, At::pointer(d, 8)),
                length: e,
            },
            CallGroup::Ioctl => Self::reflink(a, b as u32, c, memory)?,
            CallGroup::Creat => Self::open(Some(PathArgument::plain(a)), O_CREAT | O_TRUNC)?,
            CallGroup::Open => Self::open(Some(PathArgument::plain(a)), b)?,
            CallGroup::Openat => Self::open(Some(PathArgument::at(a, b)), c)?,
            CallGroup::Openat2 => Self::open(Some(PathArgument::at(a, b)), word(memory, c, 8)?)?,
            CallGroup::OpenByHandleAt => Self::open(None, c & !O_CREAT)?,
            CallGroup::Mknod => Self::mknod(PathArgument::plain(a), b)?,
            CallGroup::Mknodat => Self::mknod(PathArgument::at(a, b), c)?,
            CallGroup::Link => Self::Create(PathArgument::plain(b)),
            CallGroup::Linkat => Self::Create(PathArgument::at(c, d)),
            CallGroup::Truncate => Self::Truncate { name: PathArgument::plain(a), length: b },
            CallGroup::Truncate64 => {
                Self::Truncate { name: PathArgument::plain(a), length: wide(b, c) }
            }
            CallGroup::Ftruncate => Self::Ftruncate { fd: a as i32, length: b },
            CallGroup::Ftruncate64 => Self::Ftruncate { fd: a as i32, length: wide(b, c) },
            CallGroup::Fallocate if narrow => Self::fallocate(a, b, wide(c, d), wide(e, f))?,
            CallGroup::Fallocate => Self::fallocate(a, b, c, d)?,
            CallGroup::Unlink => Self::Unlink(PathArgument::plain(a)),
            CallGroup::Unlinkat => Self::unlink(PathArgument::at(a, b), c)?,
            CallGroup::Rename => Self::rename(PathArgument::plain(a), PathArgument::plain(b), 0),
            CallGroup::Renameat => Self::rename(PathArgument::at(a, b), PathArgument::at(c, d), 0),
            CallGroup::Renameat2 => Self::rename(PathArgument::at(a, b), PathArgument::at(c, d), e),
            CallGroup::Getdents => Self::List { fd: a as i32 },
            // i386's first mmap takes a pointer to its six arguments.
            CallGroup::Mmap if narrow => Self::map(words(memory, a, 4)?)?,
            CallGroup::Mmap => Self::map(call.args)?,
            CallGroup::Mmap2 => Self::map([a, b, c, d, e, f << 12])?,
            CallGroup::Mprotect if c & PROT_WRITE != 0 => Self::Unprotect { address: a, length: b },
            CallGroup::Msync => Self::Flush { address: a, length: b, unmaps: false },
            CallGroup::Munmap => Self::Flush { address: a, length: b, unmaps: true },
            CallGroup::Mprotect
            | CallGroup::IoSubmit
            | CallGroup::IoUringSetup
            | CallGroup::IoUringEnter => {
                return None;
            }
        })
    }

    /// A read or a write.
    pub fn transfer(direction: Direction, fd: u64, at: At, buffer: Buffer) -> Self {
        Self::Transfer { direction, position: FilePosition::new(fd, at), buffer }
    }

    /// An open, if it may create or truncate a file.
    pub fn open(name: Option<PathArgument>, flags: u64) -> Option<Self> {
        (flags & (O_CREAT | O_TRUNC) != 0 && flags & O_PATH == 0)
            .then_some(Self::Open { name, flags })
    }

    /// An erasure, if the mode destroys data.
    pub fn fallocate(fd: u64, mode: u64, offset: u64, length: u64) -> Option<Self> {
        (mode & FALLOCATE_DESTROYS != 0).then_some(Self::Erase { fd: fd as i32, offset, length })
    }

    /// An unlink, unless it removes a folder.
    pub fn unlink(name: PathArgument, flags: u64) -> Option<Self> {
        (flags & AT_REMOVEDIR == 0).then_some(Self::Unlink(name))
    }

    /// A rename, or an exchange if the flags say so.
    pub fn rename(from: PathArgument, to: PathArgument, flags: u64) -> Self {
        Self::Rename { from, to, exchange: flags & RENAME_EXCHANGE != 0 }
    }

    fn mknod(name: PathArgument, mode: u64) -> Option<Self> {
        matches!(mode & S_IFMT, 0 | S_IFREG).then_some(Self::Create(name))
    }

    fn map([_, length, protection, flags, fd, offset]: [u64; 6]) -> Option<Self> {
        let writes = flags & MAP_SHARED != 0 && protection & PROT_WRITE != 0;
        let maps_file = flags & MAP_ANONYMOUS == 0 && protection & PROT_ANY != 0;
        maps_file.then_some(Self::Map { writes, fd: fd as i32, offset, length })
    }

    fn reflink(fd: u64, command: u32, argument: u64, memory: &mut impl Fetch) -> Option<Self> {
        let [source, from, length, to] = match command {
            FICLONE => [argument, 0, 0, 0],
            FICLONERANGE => words(memory, argument, 8)?,
            _ => return None,
        };
        Some(Self::Reflink {
            from: FilePosition::new(source, At::Offset(from)),
            to: FilePosition::new(fd, At::Offset(to)),
            // No length means "to the end of the source".
            length: if length == 0 { u64::MAX } else { length },
        })
    }
}
