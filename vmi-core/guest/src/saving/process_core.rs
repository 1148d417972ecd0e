//! A process as a core file for a debugger: its threads' registers, and all its pages in RAM.

use super::elf::{self, LoadSegment};
use super::{Extraction, PartSource};
use crate::address::PAGE;
use crate::{Budget, MemoryArea, ReadError, Task, VirtAddr};

const NT_PRSTATUS: u32 = 1;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_FILE: u32 = 0x4649_4c45;
/// The words of `pt_regs`, and where among them the two selectors are.
const REGISTERS: usize = 21;
const SELECTORS: [usize; 2] = [17, 20];
const MAX_AUXILIARY_PAIRS: u64 = 64;
/// Pages may be mapped more than once, but a guest must not choose how large the file gets.
const TIMES_RAM: u64 = 4;
/// How often the mappings are read, while the process changes them under the walk.
const ATTEMPTS: usize = 8;

impl Task<'_> {
    /// A core file of the process. A page of a mapped file that the process has not touched comes
    /// from the page cache, and a page that is not in RAM has no segment.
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
        let notes = self.notes(&areas, budget)?;
        // The smallest go first, so that a limit costs only the largest.
        areas.sort_by_key(|area| area.end - area.start);
        let (mut parts, mut room) =
            (Vec::new(), self.kernel.ram().size().saturating_mul(TIMES_RAM));
        for area in areas.iter().filter(|area| !area.is_device()) {
            match self.add_segments(area, budget, &mut room, &mut parts) {
                Ok(swapped) => file.missing += swapped,
                Err(ReadError::OverBudget) => file.is_cut = true,
                Err(error) => return Err(error),
            }
        }
        parts.sort_by_key(|(segment, _)| segment.address);
        let segments: Vec<_> = parts.iter().map(|(segment, _)| *segment).collect();
        file.add_own(elf::head(&notes, &segments));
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
        for area in self.memory_map()? {
            let name = area.as_ref().ok().and_then(|area| area.name.as_ref());
            budget.spend(size_of_val(&area) + 2 * name.map_or(0, Vec::len))?;
            is_whole &= area.map(|area| areas.push(area)).is_ok();
        }
        Ok(is_whole)
    }

    /// Adds the runs of an area's pages that are in RAM, and says how many bytes are swapped out.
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
                let pages = kernel.memory.field(file, kernel.layout.inode_status?.file_pages)?;
                Some((pages, kernel.file_id(pages)?.size))
            }
        };
        let flags = (area.flags as u32 & 7).reverse_bits() >> 29;
        let (first, mut address, mut swapped) = (parts.len(), area.start, 0);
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
            } else if matches!(translation, Err(ReadError::Swapped(_))) {
                swapped += size;
            }
            address += size;
        }
        Ok(swapped)
    }

    fn notes(&self, areas: &[MemoryArea], budget: &mut Budget) -> Result<Vec<u8>, ReadError> {
        let mut notes = Vec::new();
        elf::add_note(&mut notes, NT_PRPSINFO, &self.process_note()?);
        for thread in self.threads()? {
            // One that has ended meanwhile has no registers.
            if let Ok(note) = thread.thread_note() {
                budget.spend(note.len())?;
                elf::add_note(&mut notes, NT_PRSTATUS, &note);
            }
        }
        elf::add_note(&mut notes, NT_AUXV, &self.auxiliary_vector()?);
        let named = areas.iter().filter(|it| it.file != 0);
        let named: Vec<_> = named.filter_map(|it| Some((it, it.name.as_ref()?))).collect();
        let ranges = named.iter().flat_map(|(it, _)| [it.start, it.end, it.offset / PAGE]);
        let words = [named.len() as u64, PAGE].into_iter().chain(ranges).flat_map(u64::to_le_bytes);
        let names = named.iter().flat_map(|(_, name)| name.iter().copied().chain([0]));
        elf::add_note(&mut notes, NT_FILE, &words.chain(names).collect::<Vec<_>>());
        Ok(notes)
    }

    /// `struct elf_prpsinfo`. A debugger prints its text as it is, so that is made printable.
    fn process_note(&self) -> Result<[u8; 136], ReadError> {
        let (mut note, who) = ([0; 136], self.leader()?.identity()?);
        let numbers = [self.uid()?, 0, who.pid, self.parent()?.identity()?.pid];
        note[16..32].copy_from_slice(numbers.map(u32::to_le_bytes).as_flattened());
        let words = self.command_line().unwrap_or_default().join(&b' ');
        for (room, text) in [(40..55, who.comm.as_bytes()), (56..135, &words)] {
            let printable = |&byte: &u8| if matches!(byte, b' '..=b'~') { byte } else { b'?' };
            note[room].iter_mut().zip(text).for_each(|(to, from)| *to = printable(from));
        }
        Ok(note)
    }

    /// `struct elf_prstatus`, with the registers that the thread last entered the kernel with.
    fn thread_note(&self) -> Result<[u8; 336], ReadError> {
        let (memory, at) = (&self.kernel.memory, self.kernel.layout.inspection.memory?);
        let mut registers = memory.ram.read_words::<REGISTERS>(self.registers()?.1)?;
        SELECTORS.into_iter().for_each(|index| registers[index] &= 0xffff);
        let bases = memory.fields(self.address().0, [at.fs_base, at.gs_base])?;
        let mut note = [0; 336];
        note[32..36].copy_from_slice(&self.identity()?.tid.to_le_bytes());
        let words = registers.into_iter().chain(bases).flat_map(u64::to_le_bytes);
        note[112..].iter_mut().zip(words).for_each(|(to, from)| *to = from);
        Ok(note)
    }

    fn auxiliary_vector(&self) -> Result<Vec<u8>, ReadError> {
        let start = self.mm()?.wrapping_add(self.kernel.layout.inspection.memory?.auxiliary_vector);
        let mut vector = Vec::new();
        for index in 0..MAX_AUXILIARY_PAIRS {
            let pair = self.kernel.memory.fields(start, [16 * index, 16 * index + 8])?;
            vector.extend(pair.map(u64::to_le_bytes).as_flattened());
            if pair[0] == 0 {
                break;
            }
        }
        Ok(vector)
    }
}
