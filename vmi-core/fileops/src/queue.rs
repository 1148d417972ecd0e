//! Requests that reach the kernel in batches: AIO and io_uring.

use uw_record::{Abi, Fetch, Invocation};

use crate::buffer::{Buffer, field, word, word_size};
use crate::group::{CallGroup, Direction};
use crate::request::{At, FilePosition, FileRequest, PathArgument};

/// How many entries of one batch are read.
pub(crate) const BATCH: u64 = 128;

const IORING_SETUP_SQPOLL: u64 = 2;
/// `SQ_WAKEUP` and `SQ_WAIT`, which only a ring with a polling thread has use for.
const IORING_ENTER_SQPOLL: u64 = 2 | 4;
const IORING_ENTER_REGISTERED_RING: u64 = 16;
const IOSQE_FIXED_FILE: u8 = 1;
const SPLICE_F_FD_IN_FIXED: u64 = 1 << 31;

/// Why some of a process's file I/O cannot be followed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum BlindReason {
    KernelPolls,
    RegisteredRing,
    FixedFiles,
    UnreadRing,
    UnreadAio,
}

impl BlindReason {
    /// The reason in words.
    pub fn reason(self) -> &'static str {
        match self {
            Self::KernelPolls => "io_uring with SQPOLL takes requests without a system call",
            Self::RegisteredRing => "io_uring is entered through a registered ring",
            Self::FixedFiles => "io_uring uses fixed files, which have no descriptor",
            Self::UnreadRing => "some io_uring submissions could not be read",
            Self::UnreadAio => "some AIO submissions could not be read",
        }
    }
}

/// Visits each file request that a call submits, and each reason why one cannot be followed.
pub(crate) fn visit<F: Fetch>(
    group: CallGroup,
    call: &Invocation,
    memory: &mut F,
    mut each: impl FnMut(&mut F, Result<FileRequest, BlindReason>),
) {
    let [first, count, list, flags, ..] = call.args;
    let (count, unread) = match group {
        CallGroup::IoSubmit => (count, BlindReason::UnreadAio),
        CallGroup::IoUringSetup => {
            let flags = word(memory, call.args[1].wrapping_add(8), 4).unwrap_or(0);
            if flags & IORING_SETUP_SQPOLL != 0 {
                each(memory, Err(BlindReason::KernelPolls));
            }
            return;
        }
        _ if flags & IORING_ENTER_SQPOLL != 0 => {
            return each(memory, Err(BlindReason::KernelPolls));
        }
        _ if flags & IORING_ENTER_REGISTERED_RING != 0 => {
            return each(memory, Err(BlindReason::RegisteredRing));
        }
        _ => (u64::from(count as u32), BlindReason::UnreadRing),
    };
    // Both calls return how many entries the kernel took.
    let count = call.ret.map_or(count, |taken| count.min(taken.max(0) as u64));
    for index in 0..count {
        let entry = match group {
            _ if index == BATCH => None,
            CallGroup::IoSubmit => control_block(call.abi, list, index, memory),
            _ => memory.submission(first as i32, index as u32),
        };
        let Some(entry) = entry else {
            // A caller may offer more than its ring holds; only the result tells.
            let may_be_empty = group == CallGroup::IoUringEnter && call.ret.is_none();
            if !(may_be_empty && (1..BATCH).contains(&index)) {
                each(memory, Err(unread));
            }
            return;
        };
        let request = match group {
            CallGroup::IoSubmit => aio_request(&entry, call.abi).map(Ok),
            _ => ring_request(&entry, call.abi, memory),
        };
        if let Some(request) = request {
            each(memory, request);
        }
    }
}

fn control_block(abi: Abi, list: u64, index: u64, memory: &mut impl Fetch) -> Option<[u8; 64]> {
    let size = word_size(abi);
    let address = word(memory, list.wrapping_add(index * size as u64), size)?;
    memory.memory(address, 64)?.first_chunk().copied()
}

/// Decodes a `struct iocb`.
fn aio_request(block: &[u8; 64], abi: Abi) -> Option<FileRequest> {
    let (address, length) = (field(block, 24, 8), field(block, 32, 8));
    let (direction, buffer) = match field(block, 16, 2) {
        0 => (Direction::Read, Buffer::Flat { address, length }),
        1 => (Direction::Write, Buffer::Flat { address, length }),
        7 => (Direction::Read, Buffer::Vector { address, count: length, abi }),
        8 => (Direction::Write, Buffer::Vector { address, count: length, abi }),
        _ => return None,
    };
    let at = At::flagged(direction, field(block, 40, 8), field(block, 12, 4));
    Some(FileRequest::transfer(direction, field(block, 20, 4), at, buffer))
}

/// Decodes a `struct io_uring_sqe`.
fn ring_request(
    entry: &[u8; 64],
    abi: Abi,
    memory: &mut impl Fetch,
) -> Option<Result<FileRequest, BlindReason>> {
    use opcode::*;
    let (fd, offset, address) = (field(entry, 4, 4), field(entry, 8, 8), field(entry, 16, 8));
    let (length, flags) = (field(entry, 24, 4), field(entry, 28, 4));
    let (name, second_name) = (PathArgument::at(fd, address), PathArgument::at(length, offset));
    let flat = Buffer::Flat { address, length };
    let vector = Buffer::Vector { address, count: length, abi };
    let transfer = |direction, buffer| {
        FileRequest::transfer(direction, fd, At::flagged(direction, offset, flags), buffer)
    };
    let request = match entry[0] {
        READ | READ_FIXED => transfer(Direction::Read, flat),
        WRITE | WRITE_FIXED => transfer(Direction::Write, flat),
        READV | READV_FIXED => transfer(Direction::Read, vector),
        WRITEV | WRITEV_FIXED => transfer(Direction::Write, vector),
        FALLOCATE => FileRequest::fallocate(fd, length, offset, address)?,
        FTRUNCATE => FileRequest::Ftruncate { fd: fd as i32, length: offset },
        OPENAT => FileRequest::open(Some(name), flags)?,
        OPENAT2 => FileRequest::open(Some(name), word(memory, offset, 8)?)?,
        SPLICE if flags & SPLICE_F_FD_IN_FIXED != 0 => return Some(Err(BlindReason::FixedFiles)),
        SPLICE => FileRequest::Copy {
            from: FilePosition::new(field(entry, 44, 4), At::flagged(Direction::Read, address, 0)),
            to: FilePosition::new(fd, At::flagged(Direction::Write, offset, 0)),
            length,
        },
        RENAMEAT => FileRequest::rename(name, second_name, flags),
        UNLINKAT => FileRequest::unlink(name, flags)?,
        LINKAT => FileRequest::Create(second_name),
        _ => return None,
    };
    Some(if entry[1] & IOSQE_FIXED_FILE == 0 { Ok(request) } else { Err(BlindReason::FixedFiles) })
}

mod opcode {
    // Linux's `IORING_OP_*`, from `io_uring.h`.
    pub const READV: u8 = 1;
    pub const WRITEV: u8 = 2;
    pub const READ_FIXED: u8 = 4;
    pub const WRITE_FIXED: u8 = 5;
    pub const FALLOCATE: u8 = 17;
    pub const OPENAT: u8 = 18;
    pub const READ: u8 = 22;
    pub const WRITE: u8 = 23;
    pub const OPENAT2: u8 = 28;
    pub const SPLICE: u8 = 30;
    pub const RENAMEAT: u8 = 35;
    pub const UNLINKAT: u8 = 36;
    pub const LINKAT: u8 = 39;
    pub const FTRUNCATE: u8 = 55;
    pub const READV_FIXED: u8 = 60;
    pub const WRITEV_FIXED: u8 = 61;
}
