//! `vm_area_struct`, all of them: a process's memory as `/proc/PID/maps` lists it.

use super::PathBuffer;
use crate::address::PAGE;
use crate::{ReadError, Task, VirtAddr};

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

impl<'a> Task<'a> {
    /// The process's mappings, lowest first. An error among them means that they changed under
    /// the walk, so that some may be missing.
    pub fn memory_map(
        &self,
    ) -> Result<impl Iterator<Item = Result<MemoryArea, ReadError>> + use<'a>, ReadError> {
        let (kernel, mm, known) = (self.kernel, self.mm()?, self.kernel.layout.inspection.memory?);
        let [count, heap_start, heap_end, stack] = (kernel.memory)
            .fields(mm, [known.area_count, known.heap_start, known.heap_end, known.stack])?;
        let all = kernel.all_vmas(mm)?;
        let lacking = (all.len() != count as u32 as usize)
            .then_some(Err(ReadError::Inconsistent(VirtAddr(mm))));
        let (at, mut path, mut last) =
            (kernel.layout.vma, PathBuffer::new(), MemoryArea::default());
        let areas = all.into_iter().map(move |vma| {
            let offsets = [at.mm, at.flags, at.file, at.start, at.end, at.page_offset];
            let [owner, flags, file, start, end, page] = kernel.memory.fields(vma, offsets)?;
            if owner != mm || start < last.end || end <= start {
                return Err(ReadError::Inconsistent(VirtAddr(vma)));
            }
            let (name, inode) = if file == 0 {
                let is_heap = start < heap_end && end > heap_start;
                let role = match (is_heap, (start..=end).contains(&stack)) {
                    (true, _) => Some(&b"[heap]"[..]),
                    (_, true) => Some(&b"[stack]"[..]),
                    _ => None,
                };
                (kernel.area_name(vma, role).ok(), 0)
            } else if file == last.file {
                (last.name.take(), last.inode)
            } else {
                let name = kernel.mapped_file(file, &mut path)?.path;
                ((!name.is_empty()).then(|| name.to_vec()), kernel.mapped_inode_number(file)?)
            };
            let offset = if file == 0 { 0 } else { page.wrapping_mul(PAGE) };
            last = MemoryArea { start, end, offset, inode, name, flags, file };
            Ok(last.clone())
        });
        Ok(areas.chain(lacking))
    }
}

impl crate::Kernel {
    /// The name of an area that has no file: the kernel's, its `role`, or the process's own.
    fn area_name(&self, vma: u64, role: Option<&[u8]>) -> Result<Vec<u8>, ReadError> {
        let (memory, known) = (&self.memory, &self.layout.inspection);
        let at = known.memory?;
        let [operations, private_data] = memory.fields(vma, [at.operations, at.private_data])?;
        if Some(operations) == known.special_operations {
            return memory.name(memory.field(private_data, at.special_name)?);
        } else if let Some(role) = role {
            return Ok(role.into());
        }
        let Some(at) = known.area_name else { return Ok(Vec::new()) };
        Ok(match memory.field(vma, at.of_area)? {
            0 => Vec::new(),
            name => [b"[anon:", &memory.name(name.wrapping_add(at.text))?[..], b"]"].concat(),
        })
    }
}
