//! `files_struct` and `fs_struct`: from a descriptor's number to its file.

use std::collections::HashSet;

use uw_record::{CWD, FileKind, OpenFile, ROOT};

use super::PathBuffer;
use crate::bytes::u64_at;
use crate::{ReadError, Task};

const O_ACCMODE: u64 = 3;
const FMODE_READ_AND_WRITE: u64 = 3;
const O_APPEND: u32 = 0o2000;
/// For all the tables of a process. It is twice what Linux allows one by default.
const MAX_DESCRIPTORS: u32 = 2 << 20;

/// A regular file that a process has open for writing.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct WritableFile {
    pub path: Vec<u8>,
    /// Whether this opening created it.
    pub created: bool,
    pub appends: bool,
}

/// One of a process's descriptors.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OpenDescriptor {
    pub fd: i32,
    pub kind: FileKind,
    /// As in [`OpenFile`], but `None` if it could not be read.
    pub path: Option<Vec<u8>>,
    /// `r`, `w` or `rw`, or nothing for a descriptor that is only a name.
    pub access: &'static str,
    pub position: u64,
    pub inode: u64,
}

impl<'a> Task<'a> {
    /// Each descriptor that is open, with a thread that has it and the address of its `struct file`.
    ///
    /// A thread can unshare its table. What it still has in common with another is given once.
    fn files(&self) -> Result<Vec<(Self, i32, u64)>, ReadError> {
        let others = self.threads().unwrap_or_default().into_iter();
        let others = others.filter_map(|thread| Some((thread, thread.slots().ok()?)));
        let (mut tables, mut files, mut room) = (HashSet::new(), Vec::new(), MAX_DESCRIPTORS);
        for (thread, (slots, count)) in [(*self, self.slots()?)].into_iter().chain(others) {
            if tables.insert(slots) {
                room = room.checked_sub(count).ok_or(ReadError::TooLarge(self.address()))?;
                let mut table = vec![0; count as usize * 8];
                self.kernel.memory.read(slots, &mut table)?;
                let open = |fd| u64_at(&table, fd as usize * 8).filter(|&it| it != 0);
                files.extend((0..count as i32).filter_map(|fd| Some((thread, fd, open(fd)?))));
            }
        }
        files.sort_by_key(|&(_, fd, file)| (fd, file));
        files.dedup_by_key(|&mut (_, fd, file)| (fd, file));
        Ok(files)
    }

    /// What `read` makes of each descriptor and its file. One that is closed meanwhile is left out,
    /// since its file may be another process's by then.
    pub(super) fn read_files<T, F: FnMut(i32, u64) -> T>(
        &self,
        mut read: F,
    ) -> Result<impl Iterator<Item = T> + use<'a, T, F>, ReadError> {
        Ok(self.files()?.into_iter().filter_map(move |(thread, fd, file)| {
            Some(read(fd, file)).filter(|_| thread.file(fd) == Some(file))
        }))
    }

    /// The process's descriptors, one at a time.
    pub fn open_files(
        &self,
    ) -> Result<impl Iterator<Item = Result<OpenDescriptor, ReadError>> + use<'a>, ReadError> {
        let (kernel, mut path) = (self.kernel, PathBuffer::new());
        self.read_files(move |fd, file| {
            let (at, open) = (&kernel.layout, kernel.open_file(file, &mut path)?);
            let [mode, inode] = kernel.memory.fields(file, [at.file.mode, at.file.inode])?;
            Ok(OpenDescriptor {
                fd,
                kind: open.kind,
                path: (!open.path.is_empty()).then(|| open.path.to_vec()),
                access: ["", "r", "w", "rw"][(mode & FMODE_READ_AND_WRITE) as usize],
                position: open.position.unwrap_or(0),
                inode: kernel.memory.field(inode, at.inode.number)?,
            })
        })
    }

    /// The regular files that the process has open for writing, one at a time.
    pub fn writable_files(&self) -> Result<impl Iterator<Item = WritableFile>, ReadError> {
        let (kernel, mut path) = (self.kernel, PathBuffer::new());
        Ok(self.files()?.into_iter().filter_map(move |(_, _, file)| {
            let flags = kernel.memory.field(file, kernel.layout.file.flags).ok()?;
            let open = (flags & O_ACCMODE != 0).then(|| kernel.open_file(file, &mut path))?.ok()?;
            (open.kind == FileKind::Regular).then(|| WritableFile {
                path: open.path.to_vec(),
                created: open.created,
                appends: open.flags & O_APPEND != 0,
            })
        }))
    }

    /// The descriptor that the process was given last, if it is still open, and for writing.
    ///
    /// The kernel notes where its search for a free one is to begin, which is just past that.
    pub fn last_opened_for_writing(&self) -> Option<i32> {
        let (memory, layout) = (&self.kernel.memory, &self.kernel.layout);
        let files = self.part(layout.task.files, "open files").ok()?;
        let next = memory.field(files, layout.scanning?.0.next_descriptor).ok()?;
        let fd = (next as i32).checked_sub(1)?;
        let flags = memory.field(self.file(fd)?, layout.file.flags).ok()?;
        (flags & O_ACCMODE != 0).then_some(fd)
    }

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
