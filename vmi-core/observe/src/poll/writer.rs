//! What ties a process to a suspect file when none of its calls on that file was seen whole.

use uw_guest::{Kernel, ScannedFile, Task, VirtAddr};

use super::tuning::LONGEST_SUSPICION;
use crate::time::clock;

const HEAD: usize = 16;

/// A file as it was at one moment, and a process that had it open for writing.
#[derive(Clone, Debug)]
pub struct SeenWriter {
    pub pid: u32,
    /// Of the process, since its PID may be given to another.
    pub start_time: u64,
    pub(super) file: ScannedFile,
    head: Vec<u8>,
    seen: u64,
}

impl SeenWriter {
    pub(super) fn new(kernel: &Kernel, task: Task<'_>, file: ScannedFile) -> Option<Self> {
        let process = task.leader().ok()?.identity().ok()?;
        let (head, seen) = (kernel.peek(&file, 0, HEAD), clock());
        Some(Self { pid: process.pid, start_time: process.start_time, file, head, seen })
    }

    /// Whether the page cache has other bytes at the file's start `now`.
    pub(super) fn has_new_start(&self, kernel: &Kernel, now: &ScannedFile) -> bool {
        kernel.peek(now, 0, HEAD) != self.head
    }

    /// The file as it is `now`, if the process has replaced its start and closed it.
    ///
    /// To have written is not enough, for one can append to what another has encrypted. A start
    /// that was not cached reads as zeros, and may be the same now.
    pub(super) fn after_rewrite(&self, kernel: &Kernel, now: &ScannedFile) -> Option<Self> {
        let was_known = self.file.stamp.size == 0 || self.head != [0; HEAD];
        let is_left = now.stamp.number == self.file.stamp.number && kernel.writers(now)? == 0;
        let head = (was_known && is_left).then(|| kernel.peek(now, 0, HEAD))?;
        (head != self.head).then_some(Self { file: *now, head, ..*self })
    }

    /// The file's inode, unless that is long ago or someone has written to it since.
    pub fn unchanged_file(&self, kernel: &Kernel) -> Option<VirtAddr> {
        let state = |it: &ScannedFile| (it.stamp.number, it.stamp.size, it.mtime);
        let now = kernel.scan_file(self.file.address)?;
        let is_same = state(&now) == state(&self.file) && kernel.peek(&now, 0, HEAD) == self.head;
        (is_same && clock() < self.seen + LONGEST_SUSPICION).then_some(now.address)
    }
}
