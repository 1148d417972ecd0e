//! A process as a core file for a debugger: its threads' registers, and all its pages in RAM.

use super::elf::{self, LoadSegment};
use super::{Extraction, PartSource};
use crate::address::PAGE;
use crate::{Budget, MappedFiles, MemoryArea, ReadError, Task, VirtAddr};

/// The size limit of a core file, as a multiple of the guest's RAM. A process can map the same
/// pages any number of times.
const TIMES_RAM: u64 = 4;
const MAX_VDSO: u64 = 1 << 20;
/// How often the mappings are read, while the process changes them under the walk.
const ATTEMPTS: usize = 8;

impl Task<'_> {
    /// A core file of the process. A page of a mapped file that the process has not touched comes
    /// from the page cache, and a page that is not in RAM has no segment. Such a page counts as
    /// missing unless it has never held anything.
    pub fn extract_core(&self, budget: &mut Budget) -> Result<Extraction, ReadError> {
        let (mut file, mut areas) = (Extraction::of(*self)?, Vec::new());
        file.is_cut = true;
        for _ in 0..ATTEMPTS {
            areas.clear();
            if self.add_areas(budget, &mut areas)? {
                file.is_cut = false;
                break;
            }
        }
        let abi = self.core_abi(&areas);
        let notes = self.core_notes(abi, &areas, budget)?;
        // The smallest go first, so that a limit costs only the largest.
        areas.sort_by_key(|area| area.end - area.start);
        let (mut parts, mut room) =
            (Vec::new(), self.kernel.ram().size().saturating_mul(TIMES_RAM));
        for area in areas.iter().filter(|area| !area.is_device()) {
            match self.add_segments(area, budget, &mut room, &mut parts) {
                Ok(missing) => file.missing += missing,
                Err(ReadError::OverBudget) => file.is_cut = true,
                Err(error) => return Err(error),
            }
        }
        parts.sort_by_key(|(segment, _)| segment.address);
        let segments: Vec<_> = parts.iter().map(|(segment, _)| *segment).collect();
        file.add_own(elf::head(abi, &notes, &segments));
        parts.into_iter().for_each(|(segment, source)| file.add(source, segment.size));
        Ok(file)
    }

    /// Adds the areas that can be read, and says whether that is all of them.
    fn add_areas(
        &self,
        budget: &mut Budget,
        areas: &mut Vec<MemoryArea>,
    ) -> Result<bool, ReadError> {
        let mut is_whole = true;
        for area in self.memory_map(&MappedFiles::default())? {
            let name = area.as_ref().ok().and_then(|area| area.name.as_ref());
            budget.spend(size_of_val(&area) + 2 * name.map_or(0, Vec::len))?;
            is_whole &= area.map(|area| areas.push(area)).is_ok();
        }
        Ok(is_whole)
    }

    /// The whole of an area that is the vDSO, without which a debugger cannot unwind a call made
    /// there. The pages that the process has not touched come from the kernel's own copy.
    fn vdso(&self, area: &MemoryArea) -> Option<Vec<u8>> {
        let (memory, size) = (&self.kernel.memory, area.end - area.start);
        let is_vdso = area.name.as_deref() == Some(b"[vdso]") && size <= MAX_VDSO;
        let at = self.kernel.layout.inspection.vdso.filter(|_| is_vdso && size % PAGE == 0)?;
        let (mut bytes, space) = (vec![0; size as usize], self.user_space().ok()?);
        memory.read(memory.follow(self.mm().ok()?, [at.of_mm, at.data]).ok()?, &mut bytes).ok()?;
        let addresses = (area.start..area.end).step_by(PAGE as usize);
        for (address, page) in addresses.zip(bytes.chunks_mut(PAGE as usize)) {
            space.read_some(VirtAddr(address), page);
        }
        Some(bytes)
    }

    /// Adds the runs of an area's pages that are in RAM, and says how many bytes are elsewhere.
    fn add_segments(
        &self,
        area: &MemoryArea,
        budget: &mut Budget,
        room: &mut u64,
        parts: &mut Vec<(LoadSegment, PartSource)>,
    ) -> Result<u64, ReadError> {
        let (kernel, space) = (self.kernel, self.user_space()?);
        let file = match area.file {
            0 => None,
            file => {
                let at = kernel.layout.inode_status?;
                let pages = kernel.memory.field(file, at.file_pages)?;
                Some((pages, kernel.memory.follow(pages, [at.host, kernel.layout.inode.size])?))
            }
        };
        let flags = (area.flags as u32 & 7).reverse_bits() >> 29;
        if let Some(bytes) = self.vdso(area) {
            budget.spend(bytes.len())?;
            let segment = LoadSegment { address: area.start, size: bytes.len() as u64, flags };
            parts.push((segment, PartSource::Own(bytes)));
            return Ok(0);
        }
        let (first, mut address, mut missing) = (parts.len(), area.start, 0);
        while address < area.end {
            budget.spend(0)?;
            let offset = area.offset.wrapping_add(address - area.start);
            let behind = file.filter(|&(_, size)| offset < size).map(|(pages, _)| pages);
            let (translation, reach) = space.translate_span(VirtAddr(address));
            let (is_in_ram, reach) = match (translation, behind) {
                (Ok(_), _) => (true, reach),
                (Err(ReadError::NotPresent(_)), Some(pages)) => {
                    (kernel.cached_page(pages, offset / PAGE).is_some(), PAGE)
                }
                _ => (false, reach),
            };
            let size = reach.min(area.end - address);
            let is_empty = || {
                matches!(translation, Err(ReadError::NotPresent(_)))
                    && behind.is_none_or(|pages| kernel.is_hole(pages, offset / PAGE))
            };
            if is_in_ram {
                *room = room.checked_sub(size).ok_or(ReadError::OverBudget)?;
                match parts[first..].last_mut() {
                    Some((last, _)) if last.address + last.size == address => last.size += size,
                    _ => {
                        budget.spend(4 * size_of::<(LoadSegment, PartSource)>())?;
                        let source = PartSource::User(address, behind.map(|pages| (pages, offset)));
                        parts.push((LoadSegment { address, size, flags }, source));
                    }
                }
            } else if !is_empty() {
                missing += size;
            }
            address += size;
        }
        Ok(missing)
    }
}
