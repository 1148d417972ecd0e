//! What ties a process to a suspect file when none of its calls on that file was seen whole.

use uw_guest::{Kernel, ScannedFile, VirtAddr};

const HEAD: usize = 16;

/// A process that wrote to a file and closed it, and left something that may be damage.
#[derive(Clone, Debug)]
pub struct SeenWriter {
    pub pid: u32,
    file: ScannedFile,
    head: Vec<u8>,
}

impl SeenWriter {
    pub(super) fn new(kernel: &Kernel, pid: u32, file: ScannedFile) -> Self {
        Self { pid, file, head: kernel.peek(&file, 0, HEAD) }
    }

    /// The file's inode, unless someone has written to it since. It may have another name by now.
    pub fn unchanged_file(&self, kernel: &Kernel) -> Option<VirtAddr> {
        let state = |it: &ScannedFile| (it.stamp.number, it.stamp.size, it.mtime);
        let now = kernel.scan_file(self.file.address)?;
        let is_same = state(&now) == state(&self.file) && kernel.peek(&now, 0, HEAD) == self.head;
        is_same.then_some(now.address)
    }
}
