//! `vm_area_struct`: mappings through which a process can change a file with no call.

use uw_record::{FileKind, Mapping};

use super::PathBuffer;
use crate::Task;
use crate::address::PAGE;

const VM_WRITE_AND_SHARED: u64 = 0x2 | 0x8;

impl Task<'_> {
    /// The mapping at `address`, if it is a shared, writable one of a regular file.
    pub(crate) fn shared_mapping<'b>(
        &self,
        address: u64,
        path: &'b mut PathBuffer,
    ) -> Option<Mapping<'b>> {
        let (kernel, mm) = (self.kernel, self.mm().ok()?);
        let (area, at) = (kernel.vma_at(mm, address)?, &kernel.layout.vma);
        let offsets = [at.mm, at.flags, at.file, at.start, at.end, at.page_offset];
        let [owner, flags, file, start, end, pages] = kernel.memory.fields(area, offsets).ok()?;
        let covers = owner == mm && (start..end).contains(&address);
        if !covers || flags & VM_WRITE_AND_SHARED != VM_WRITE_AND_SHARED || file == 0 {
            return None;
        }
        let file = kernel.mapped_file(file, path).ok()?;
        let offset = pages.wrapping_mul(PAGE);
        (file.kind == FileKind::Regular).then_some(Mapping { start, end, offset, file })
    }
}
