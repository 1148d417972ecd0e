//! Which calls can amount to a file operation.

use std::sync::LazyLock;

use uw_record::{Abi, Invocation, OpKind};

/// A group of calls that take the same arguments. One without a direction has a call's name.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::EnumString)]
#[strum(serialize_all = "snake_case")]
pub(crate) enum CallGroup {
    #[strum(disabled)]
    Plain(Direction),
    #[strum(disabled)]
    Positional(Direction),
    #[strum(disabled)]
    Vectored(Direction),
    #[strum(disabled)]
    VectoredAt(Direction),
    #[strum(disabled)]
    VectoredFlags(Direction),
    Sendfile,
    Sendfile64,
    Splice,
    CopyFileRange,
    Ioctl,
    Creat,
    Open,
    Openat,
    Openat2,
    OpenByHandleAt,
    Mknod,
    Mknodat,
    Link,
    Linkat,
    Truncate,
    Truncate64,
    Ftruncate,
    Ftruncate64,
    Fallocate,
    Unlink,
    Unlinkat,
    Rename,
    Renameat,
    Renameat2,
    Getdents,
    Mmap,
    Mmap2,
    Mprotect,
    Msync,
    Munmap,
    IoSubmit,
    IoUringSetup,
    IoUringEnter,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Direction {
    Read,
    Write,
}

impl Direction {
    /// The kind of operation that moves data this way.
    pub fn kind(self) -> OpKind {
        if self == Self::Read { OpKind::Read } else { OpKind::Write }
    }
}

static GROUPS: LazyLock<[[Option<CallGroup>; 512]; 2]> = LazyLock::new(|| {
    [Abi::X86_64, Abi::I386]
        .map(|abi| std::array::from_fn(|number| named(uw_calls::name(abi, number as u32)?)))
});

/// Whether a call can amount to a file operation, or is one that the guest counts.
pub fn is_relevant(abi: Abi, number: u32) -> bool {
    CallGroup::of(abi, number).is_some()
}

/// Whether a call deletes a file or a folder.
pub fn is_deletion(call: &Invocation) -> bool {
    matches!(CallGroup::of(call.abi, call.number), Some(CallGroup::Unlink | CallGroup::Unlinkat))
}

/// The descriptor that a call writes or copies data to.
pub fn written_descriptor(call: &Invocation) -> Option<i32> {
    use {CallGroup::*, Direction::Write};
    let argument = match CallGroup::of(call.abi, call.number)? {
        Plain(Write) | Positional(Write) | Sendfile | Sendfile64 => 0,
        Vectored(Write) | VectoredAt(Write) | VectoredFlags(Write) => 0,
        Splice | CopyFileRange => 2,
        _ => return None,
    };
    Some(call.args[argument] as i32)
}

impl CallGroup {
    /// Whether its requests reach the kernel in batches.
    pub(crate) fn is_queued(self) -> bool {
        matches!(self, Self::IoSubmit | Self::IoUringSetup | Self::IoUringEnter)
    }

    pub(crate) fn of(abi: Abi, number: u32) -> Option<Self> {
        *GROUPS[usize::from(abi == Abi::I386)].get(number as usize)?
    }
}

fn named(name: &str) -> Option<CallGroup> {
    use {CallGroup::*, Direction::*};
    Some(match name {
        "read" => Plain(Read),
        "write" => Plain(Write),
        "pread64" => Positional(Read),
        "pwrite64" => Positional(Write),
        "readv" => Vectored(Read),
        "writev" => Vectored(Write),
        "preadv" => VectoredAt(Read),
        "pwritev" => VectoredAt(Write),
        "preadv2" => VectoredFlags(Read),
        "pwritev2" => VectoredFlags(Write),
        "getdents" | "getdents64" | "readdir" => Getdents,
        "mprotect" | "pkey_mprotect" => Mprotect,
        _ => name.parse().ok()?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_group_without_a_direction_is_found_by_the_name_of_its_call() {
        let names = "sendfile sendfile64 splice copy_file_range ioctl creat open openat openat2 \
            open_by_handle_at mknod mknodat link linkat truncate truncate64 ftruncate ftruncate64 \
            fallocate unlink unlinkat rename renameat renameat2 mmap mmap2 msync munmap io_submit \
            io_uring_setup io_uring_enter";
        for name in names.split(' ') {
            let number = uw_calls::number(Abi::I386, name).unwrap();
            assert!(is_relevant(Abi::I386, number), "{name}");
        }
        assert_eq!(named("close"), None);
    }
}
