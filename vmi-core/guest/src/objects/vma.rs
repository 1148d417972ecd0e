//! `vm_area_struct`: mappings through which a process can change a file with no call.

use uw_record::{FileKind, Mapping};

use super::PathBuffer;
use super::vma_tree::Walk;
use crate::address::PAGE;
use crate::{ReadError, Task, VirtAddr};

const VM_WRITE_AND_SHARED: u64 = 0x2 | 0x8;
const MAX_LOOKUP_STEPS: u32 = 64;
/// Some distributions allow a process about a million areas.
const MAX_LISTING_STEPS: u32 = 1 << 21;
const MAX_LISTED_BYTES: usize = 16 << 20;

/// A shared, writable mapping of a regular file.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct SharedMapping {
    pub start: u64,
    pub end: u64,
    /// Where in the file `start` lies.
    pub offset: u64,
    pub file_size: Option<u64>,
    /// As in [`uw_record::OpenFile`].
    pub path: Vec<u8>,
}

impl Task<'_> {
    /// The tree may have changed meanwhile, so check that the area covers `address`.
    pub(super) fn vma_at(&self, mm: u64, address: u64) -> Option<u64> {
        let mut found = None;
        let visit = |area| {
            found = Some(area);
            Ok(())
        };
        let wanted = address..=address;
        Walk { kernel: self.kernel, wanted, steps: MAX_LOOKUP_STEPS, visit }.run(mm).ok()?;
        found
    }

    pub(crate) fn shared_mapping<'b>(
        &self,
        address: u64,
        path: &'b mut PathBuffer,
    ) -> Option<Mapping<'b>> {
        let mm = self.mm().ok()?;
        let mapping = self.shared_area(mm, self.vma_at(mm, address)?, path).ok()??;
        let covers = (mapping.start..mapping.end).contains(&address);
        (covers && mapping.file.kind == FileKind::Regular).then_some(mapping)
    }

    /// Every shared, writable mapping of a regular file, by rising address.
    pub fn shared_mappings(&self) -> Result<Vec<SharedMapping>, ReadError> {
        let (mm, mut path) = (self.mm()?, PathBuffer::new());
        let (mut mappings, mut bytes) = (Vec::new(), 0);
        let visit = |area| {
            let Some(found) = self.shared_area(mm, area, &mut path)? else { return Ok(()) };
            let Mapping { start, end, offset, file } = found;
            // A path that could not be read may have cost as much as the longest.
            bytes += size_of::<SharedMapping>() + file.path.len();
            bytes += if file.path.is_empty() { PAGE as usize } else { 0 };
            if bytes > MAX_LISTED_BYTES {
                return Err(ReadError::Inconsistent(VirtAddr(mm)));
            }
            if file.kind == FileKind::Regular {
                let (file_size, path) = (file.size, file.path.to_vec());
                mappings.push(SharedMapping { start, end, offset, file_size, path });
            }
            Ok(())
        };
        let wanted = 0..=u64::MAX;
        Walk { kernel: self.kernel, wanted, steps: MAX_LISTING_STEPS, visit }.run(mm)?;
        Ok(mappings)
    }

    /// The area, if it is a shared, writable mapping of a file of any kind.
    fn shared_area<'b>(
        &self,
        mm: u64,
        area: u64,
        path: &'b mut PathBuffer,
    ) -> Result<Option<Mapping<'b>>, ReadError> {
        let at = &self.kernel.layout.vma;
        let offsets = [at.mm, at.flags, at.file, at.start, at.end, at.page_offset];
        let [owner, flags, file, start, end, pages] = self.kernel.memory.fields(area, offsets)?;
        if owner != mm {
            return Err(ReadError::Inconsistent(VirtAddr(area)));
        }
        if flags & VM_WRITE_AND_SHARED != VM_WRITE_AND_SHARED || file == 0 {
            return Ok(None);
        }
        let file = self.kernel.mapped_file(file, path)?;
        Ok(Some(Mapping { start, end, offset: pages.wrapping_mul(PAGE), file }))
    }
}
