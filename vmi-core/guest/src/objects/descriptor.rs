//! `files_struct` and `fs_struct`: from a descriptor's number to its file.

use uw_record::{CWD, OpenFile, ROOT};

use super::PathBuffer;
use crate::{ReadError, Task};

impl Task<'_> {
    /// The address and the length of the array of open files.
    #[inline]
    fn slots(&self) -> Result<(u64, u32), ReadError> {
        let (memory, layout) = (&self.kernel.memory, &self.kernel.layout);
        let at = &layout.descriptors;
        let table = memory.field(self.part(layout.task.files, "open files")?, at.table)?;
        let [slots, count] = memory.fields(table, [at.slots, at.count])?;
        Ok((slots, count as u32))
    }

    /// The `struct file` behind a descriptor, if it is open.
    #[inline]
    pub(super) fn file(&self, fd: i32) -> Option<u64> {
        let (slots, count) = self.slots().ok()?;
        let index = u32::try_from(fd).ok().filter(|&index| index < count)?;
        self.kernel.memory.field(slots, u64::from(index) * 8).ok().filter(|&file| file != 0)
    }

    pub(crate) fn descriptor<'b>(&self, fd: i32, path: &'b mut PathBuffer) -> Option<OpenFile<'b>> {
        let layout = &self.kernel.layout;
        let folder = match fd {
            CWD => layout.descriptors.cwd,
            ROOT => layout.descriptors.root,
            _ => return self.kernel.open_file(self.file(fd)?, path).ok(),
        };
        let folders = self.part(layout.task.fs, "working folder").ok()?;
        self.kernel.folder(folders.wrapping_add(folder), path).ok()
    }
}
