//! A process's memory as an ELF core file, with no registers.

use uw_driver::PhysAddr;
use uw_guest::{Kernel, Task};

const PAGE: usize = 4096;
const FRAME: u64 = 0x000f_ffff_ffff_f000;
const PRESENT: u64 = 1;
const WRITABLE_OR_DIRTY: u64 = 1 << 1 | 1 << 6;
const HUGE: u64 = 1 << 7;
/// The guest is stopped meanwhile.
const MAX_TABLES: u32 = 8192;
const MAX_PAGES: usize = 4 << 20;
/// ELF counts them in 16 bits.
const MAX_SEGMENTS: usize = 0xfff0;

struct Walk<'a> {
    kernel: &'a Kernel,
    tables: u32,
    pages: Vec<(u64, PhysAddr)>,
}

impl Walk<'_> {
    fn table(&mut self, table: u64, base: u64, shift: u32, entries: usize) {
        let Ok(words) = self.kernel.ram().read_words::<512>(PhysAddr(table & FRAME)) else {
            return;
        };
        self.tables += 1;
        for (index, &entry) in (0..).zip(&words[..entries]) {
            let address = base | index << shift;
            if entry & PRESENT == 0 || self.tables > MAX_TABLES || self.pages.len() > MAX_PAGES {
                continue;
            } else if shift > 12 && entry & HUGE == 0 {
                self.table(entry, address, shift - 9, 512);
            } else if entry & WRITABLE_OR_DIRTY != 0 && shift <= 30 {
                let frame = entry & FRAME & !((1 << shift) - 1);
                let pages = (0..1 << shift).step_by(PAGE);
                self.pages.extend(pages.map(|into| (address + into, PhysAddr(frame + into))));
            }
        }
    }
}

/// The pages in RAM that the process can change or has changed. Past `limit` bytes the middle is
/// left out, since the heap lies low and the stacks high.
pub fn core_dump(kernel: &Kernel, task: Task<'_>, limit: usize) -> Option<Vec<u8>> {
    let mut walk = Walk { kernel, tables: 0, pages: Vec::new() };
    walk.table(task.user_space().ok()?.root().0, 0, 3 + 9 * u32::from(kernel.paging_levels()), 256);
    let (mut pages, most) = (walk.pages, limit / PAGE);
    if pages.len() > most {
        pages.drain(most / 2..pages.len() - most / 2);
    }
    let runs: Vec<_> = pages.chunk_by(|a, b| a.0 + PAGE as u64 == b.0).take(MAX_SEGMENTS).collect();
    let mut core = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0".to_vec();
    core.extend([0u64, 64, 0].map(u64::to_le_bytes).as_flattened());
    core.extend([0, 0, 64, 56, runs.len() as u16, 0, 0, 0].map(u16::to_le_bytes).as_flattened());
    let start = (64 + 56 * runs.len()).next_multiple_of(PAGE);
    let mut end = start;
    for run in &runs {
        let (readable_load, size) = (6 << 32 | 1, (run.len() * PAGE) as u64);
        let header = [readable_load, end as u64, run[0].0, 0, size, size, PAGE as u64];
        core.extend(header.map(u64::to_le_bytes).as_flattened());
        end += size as usize;
    }
    core.resize(end, 0);
    for (room, (_, frame)) in core[start..].chunks_mut(PAGE).zip(&pages) {
        // A device's memory is not RAM, and stays zero.
        let _ = kernel.ram().read(*frame, room);
    }
    (!runs.is_empty()).then_some(core)
}
