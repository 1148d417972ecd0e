//! A process's data as an ELF core file with no registers, copied at once while it is stopped.

use uw_driver::PhysAddr;
use uw_record::Abi;

use super::elf::{self, LoadSegment};
use crate::{ReadError, Task, VirtAddr};

const PAGE: usize = crate::address::PAGE as usize;
/// ELF counts them in 16 bits.
const MAX_SEGMENTS: usize = 0xfff0;

impl Task<'_> {
    /// A core file of the pages in RAM that the process can change or has changed. Past `limit`
    /// bytes the middle is left out, since the heap lies low and the stacks high.
    pub fn core_dump(&self, limit: usize) -> Result<Vec<u8>, ReadError> {
        let (mut pages, most) = (self.user_space()?.data_pages(), limit / PAGE);
        if pages.len() > most {
            pages.drain(most / 2..pages.len() - most / 2);
        }
        if pages.is_empty() {
            return Err(ReadError::Absent("data in RAM"));
        }
        let runs = pages.chunk_by(|(a, _), (b, _)| a.0 + PAGE as u64 == b.0);
        let segment = |run: &[(VirtAddr, PhysAddr)]| LoadSegment {
            address: run[0].0.0,
            size: (run.len() * PAGE) as u64,
            flags: elf::READ_WRITE,
        };
        let segments: Vec<_> = runs.take(MAX_SEGMENTS).map(segment).collect();
        let mut core = elf::head(Abi::X86_64, &[], &segments);
        let start = core.len();
        core.resize(start + segments.iter().map(|it| it.size as usize).sum::<usize>(), 0);
        for (room, (_, frame)) in core[start..].chunks_mut(PAGE).zip(&pages) {
            // A device's memory is not RAM, and stays zero.
            let _ = self.kernel.ram().read(*frame, room);
        }
        Ok(core)
    }
}
