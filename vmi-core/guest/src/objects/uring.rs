//! `io_ring_ctx`: requests that a process queues in memory instead of making calls.

use crate::layout::UringOffsets;
use crate::{Kernel, Task};

const IORING_SETUP_SQE128: u64 = 1 << 10;
const IORING_SETUP_NO_SQARRAY: u64 = 1 << 16;
/// The kernel then ignores the head and the tail, and always starts at the first entry.
const IORING_SETUP_SQ_REWIND: u64 = 1 << 20;

impl Kernel {
    /// The ring behind a `struct file`, if it is one.
    fn ring(&self, file: u64) -> Option<(u64, &UringOffsets)> {
        let ((at, ring_operations), file_at) = (self.layout.uring.as_ref()?, &self.layout.file);
        let [operations, ring] =
            self.memory.fields(file, [file_at.operations, file_at.private_data]).ok()?;
        (operations == *ring_operations).then_some((ring, at))
    }
}

impl Task<'_> {
    /// The first 64 bytes of the `index`th waiting entry.
    ///
    /// It counts from the head that the process sees. The kernel moves that only after taking a
    /// whole batch, so entries keep their index while they are being submitted.
    pub(crate) fn submission(&self, fd: i32, index: u32) -> Option<[u8; 64]> {
        let memory = &self.kernel.memory;
        let (ring, at) = self.kernel.ring(self.file(fd)?)?;
        let [flags, rings, order, entries, capacity] =
            memory.fields(ring, [at.flags, at.rings, at.order, at.entries, at.capacity]).ok()?;
        let capacity = capacity as u32;
        let [head, tail] = match flags & IORING_SETUP_SQ_REWIND {
            0 => memory.fields(rings, [at.head, at.tail]).ok()?.map(|count| count as u32),
            _ => [0, capacity],
        };
        if index >= tail.wrapping_sub(head).min(capacity) {
            return None;
        }
        let mut slot = head.wrapping_add(index) & (capacity - 1);
        if flags & IORING_SETUP_NO_SQARRAY == 0 {
            slot = memory.field(order, u64::from(slot) * 4).ok()? as u32;
        }
        if slot >= capacity {
            return None;
        }
        let size = if flags & IORING_SETUP_SQE128 != 0 { 128 } else { 64 };
        let mut entry = [0; 64];
        memory.read(entries.wrapping_add(u64::from(slot) * size), &mut entry).ok().map(|()| entry)
    }
}
