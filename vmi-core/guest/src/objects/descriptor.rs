//! `files_struct` and `fs_struct`: from a descriptor's number to its file.

use uw_record::{CWD, OpenFile, ROOT};

use super::PathBuffer;
use crate::{ReadError, Task};

/// How many slots of a table are looked at when all of a process's files are wanted.
const MAX_LISTED: u32 = 1 << 16;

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

    /// Each open descriptor with its `struct file`.
    pub(super) fn files(&self) -> Result<Vec<(i32, u64)>, ReadError> {
        let (slots, count) = self.slots()?;
        let mut table = vec![[0; 8]; count.min(MAX_LISTED) as usize];
        self.kernel.memory.read(slots, table.as_flattened_mut())?;
        let files = (0..).zip(table.into_iter().map(u64::from_le_bytes));
        Ok(files.filter(|&(_, file)| file != 0).collect())
    }

    /// The open descriptors below 65,536, in order.
    pub fn descriptors(&self) -> Result<Vec<i32>, ReadError> {
        Ok(self.files()?.into_iter().map(|(fd, _)| fd).collect())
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
