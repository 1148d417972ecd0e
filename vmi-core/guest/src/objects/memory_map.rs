//! `vm_area_struct`, all of them: a process's memory as `/proc/PID/maps` lists it.

use std::cell::RefCell;
use std::collections::hash_map::{Entry, HashMap};

use super::PathBuffer;
use crate::address::PAGE;
use crate::{Kernel, ReadError, Task, VirtAddr};

const VM_MAYSHARE: u64 = 0x80;
/// `VM_PFNMAP` and `VM_IO`.
const VM_DEVICE: u64 = 0x400 | 0x4000;

/// One mapping of a process.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct MemoryArea {
    pub start: u64,
    pub end: u64,
    /// In its file, or 0 if it has none.
    pub offset: u64,
    /// Of its file, or 0.
    pub inode: u64,
    /// A path, a name such as `[heap]`, or nothing. `None` if it could not be read.
    pub name: Option<Vec<u8>>,
    pub(crate) flags: u64,
    /// Its `struct file`, or 0.
    pub(crate) file: u64,
}

impl MemoryArea {
    /// Such as `r-xp`.
    pub fn permissions(&self) -> String {
        let letter = |bit, set, clear| if self.flags & bit != 0 { set } else { clear };
        let letters = [(1, 'r', '-'), (2, 'w', '-'), (4, 'x', '-'), (VM_MAYSHARE, 's', 'p')];
        letters.into_iter().map(|(bit, set, clear)| letter(bit, set, clear)).collect()
    }

    /// Whether it maps a device, or other memory that is not the process's own.
    pub(crate) fn is_device(&self) -> bool {
        self.flags & VM_DEVICE != 0
    }
}

/// The paths of mapped files. Most processes map the same few, so a listing looks each up once.
#[derive(Default)]
pub struct MappedFiles(RefCell<HashMap<[u64; 4], NameAndInode>>);

type NameAndInode = (Option<Vec<u8>>, u64);

impl MappedFiles {
    fn get(
        &self,
        kernel: &Kernel,
        file: u64,
        path: &mut PathBuffer,
    ) -> Result<NameAndInode, ReadError> {
        let (memory, at) = (&kernel.memory, &kernel.layout);
        let offsets = [
            at.file.path + at.mount.path_mount,
            at.file.path + at.mount.path_dentry,
            at.file.inode,
        ];
        let [mount, dentry, inode] = memory.fields(file, offsets)?;
        // The kernel uses the three addresses again, but not with the same number.
        let key = [mount, dentry, inode, memory.field(inode, at.inode.number)?];
        Ok(match self.0.borrow_mut().entry(key) {
            Entry::Occupied(known) => known.get().clone(),
            Entry::Vacant(room) => {
                let name = kernel.mapped_file(file, path)?.path;
                let name = (!name.is_empty()).then(|| name.to_vec());
                room.insert((name, kernel.mapped_inode_number(file)?)).clone()
            }
        })
    }
}

impl<'a> Task<'a> {
    /// The process's mappings, lowest first. An error among them means that they changed under
    /// the walk, so that some may be missing.
    pub fn memory_map<'f>(
        &self,
        files: &'f MappedFiles,
    ) -> Result<impl Iterator<Item = Result<MemoryArea, ReadError>> + use<'a, 'f>, ReadError> {
        let (kernel, mm, known) = (self.kernel, self.mm()?, self.kernel.layout.inspection.memory?);
        let [count, heap_start, heap_end, stack] = (kernel.memory)
            .fields(mm, [known.area_count, known.heap_start, known.heap_end, known.stack])?;
        let all = kernel.all_vmas(mm)?;
        let is_short = all.len() != count as u32 as usize;
        let (at, mut path, mut last) =
            (kernel.layout.vma, PathBuffer::new(), MemoryArea::default());
        let areas = all.into_iter().map(move |vma| {
            let offsets =
                [at.mm, at.flags, at.file, at.start, at.end, at.page_offset, known.operations];
            let [owner, flags, file, start, end, page, operations] =
                kernel.memory.fields(vma, offsets)?;
            if owner != mm || start < last.end || end <= start {
                return Err(ReadError::Inconsistent(VirtAddr(vma)));
            }
            let (name, inode) = match file {
                0 if Some(operations) == kernel.layout.inspection.special_operations => {
                    let name = kernel.memory.follow(vma, [known.private_data, known.special_name]);
                    (name.and_then(|name| kernel.memory.name(name)).ok(), 0)
                }
                0 if start < heap_end && end > heap_start => (Some(b"[heap]".into()), 0),
                0 if (start..=end).contains(&stack) => (Some(b"[stack]".into()), 0),
                0 => (kernel.given_name(vma).ok(), 0),
                _ if file == last.file => (last.name.take(), last.inode),
                _ => files.get(kernel, file, &mut path)?,
            };
            let offset = if file == 0 { 0 } else { page.wrapping_mul(PAGE) };
            last = MemoryArea { start, end, offset, inode, name, flags, file };
            Ok(last.clone())
        });
        Ok(areas.chain(is_short.then_some(Err(ReadError::Inconsistent(VirtAddr(mm))))))
    }
}

impl Kernel {
    /// The name that a process has given to an area with no file, or nothing.
    fn given_name(&self, vma: u64) -> Result<Vec<u8>, ReadError> {
        let Some(at) = self.layout.inspection.area_name else { return Ok(Vec::new()) };
        Ok(match self.memory.field(vma, at.of_area)? {
            0 => Vec::new(),
            name => [b"[anon:", &self.memory.name(name.wrapping_add(at.text))?[..], b"]"].concat(),
        })
    }
}
