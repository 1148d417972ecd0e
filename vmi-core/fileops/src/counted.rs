//! What a call adds to the guest's own counts of reads and writes, after `fs/read_write.c`.

use libc::{EBADF, EDQUOT, EFAULT, EINTR, EINVAL, EIO, ENOSPC, ENOSYS, ESPIPE};
use uw_record::{Abi, Invocation};

use crate::group::{CallGroup, Direction};

/// What a call adds to its thread's `syscr` and `syscw`. An unseen result is taken as success.
pub fn counted(invocation: &Invocation) -> (u64, u64) {
    let Some(group) = CallGroup::of(invocation.abi, invocation.number) else { return (0, 0) };
    let [_, address, length, low, high, _] = invocation.args;
    let offset = if invocation.abi == Abi::I386 { low | high << 32 } else { low } as i64;
    let error = invocation.ret.map_or(0, |ret| -ret.clamp(-4096, 0) as i32);
    // `vfs_read` and `vfs_write` return early for a bad descriptor or a buffer outside user space.
    // Other faults and invalid arguments come from the file's own method, which is counted.
    let reached_file = match error {
        EBADF | ESPIPE => false,
        EFAULT | EINVAL => address.saturating_add(length) < 1 << 56,
        _ => true,
    };
    let one = |direction| match direction {
        Direction::Read => (1, 0),
        Direction::Write => (0, 1),
    };
    match group {
        _ if error == ENOSYS => (0, 0),
        CallGroup::Plain(way) if reached_file => one(way),
        CallGroup::Positional(way) if reached_file && offset >= 0 => one(way),
        // The vectored calls count whatever happens, unless their offset is refused.
        CallGroup::Vectored(way) => one(way),
        CallGroup::VectoredAt(way) if offset >= 0 => one(way),
        CallGroup::VectoredFlags(way) if offset >= -1 => one(way),
        CallGroup::Sendfile | CallGroup::Sendfile64
            if !matches!(error, EBADF | ESPIPE | EFAULT) =>
        {
            (1, 1)
        }
        // At the end of the source it returns 0 before counting.
        CallGroup::CopyFileRange
            if invocation.ret != Some(0) && matches!(error, 0 | EINTR | EIO | ENOSPC | EDQUOT) =>
        {
            (1, 1)
        }
        _ => (0, 0),
    }
}
