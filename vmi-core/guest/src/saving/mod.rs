//! A program, a process or all of RAM as a file, which is read out of the guest a piece at a time.

mod core_notes;
mod data_core;
mod elf;
mod process_core;

use std::collections::VecDeque;

use uw_driver::PhysAddr;

use crate::address::PAGE;
use crate::dump::lime;
use crate::{Identity, Kernel, ReadError, Task, VirtAddr};

/// How much of a file one step covers.
const STEP: u64 = 4 << 20;
/// No program is this large, and a guest must not choose how long we work.
const MAX_PROGRAM: u64 = 16 << 30;

/// Pieces of a file, each as its offset and its bytes.
pub type Runs = Vec<(u64, Vec<u8>)>;

/// Where the bytes of a part of the file come from.
#[derive(Debug)]
enum PartSource {
    Own(Vec<u8>),
    Ram(u64),
    /// The start of the file with this `address_space`.
    Cache(u64),
    /// A process's memory, with the `address_space` and the offset of the file behind it.
    User(u64, Option<(u64, u64)>),
}

#[derive(Debug)]
struct Part {
    source: PartSource,
    length: u64,
}

/// A file that is being read out of a guest.
#[derive(Debug, Default)]
pub struct Extraction {
    /// The length of the whole file.
    pub size: u64,
    /// How many bytes belong in the file and were not in the guest's RAM, so far.
    pub missing: u64,
    /// Whether more may be missing than has been counted: a limit was reached, or the process kept
    /// changing its mappings.
    pub is_cut: bool,
    parts: VecDeque<Part>,
    /// How far the file has been read, and how far the first of the parts.
    position: u64,
    into_part: u64,
    /// The thread whose memory or program this is, and the number of its address space.
    owner: Option<(VirtAddr, Identity, Option<u64>)>,
}

impl Kernel {
    /// All of RAM in LiME's format.
    pub fn extract_ram(&self) -> Extraction {
        let mut file = Extraction::default();
        for range in self.ram().ranges() {
            file.add_own(lime::header(&range).into());
            file.add(PartSource::Ram(range.start), range.end - range.start);
        }
        file
    }
}

impl Task<'_> {
    /// The file that the process runs, as far as the page cache has it.
    pub fn extract_program(&self) -> Result<Extraction, ReadError> {
        let (kernel, program) = (self.kernel, self.program()?);
        kernel.layout.page_cache?;
        let pages = kernel.memory.field(program.address().0, kernel.layout.inode_status?.pages)?;
        let (mut file, size) = (Extraction::of(*self)?, program.status()?.size);
        if size > MAX_PROGRAM {
            return Err(ReadError::TooLarge(program.address()));
        }
        file.add(PartSource::Cache(pages), size);
        Ok(file)
    }
}

impl Extraction {
    fn of(task: Task<'_>) -> Result<Self, ReadError> {
        let owner = Some((task.address(), task.identity()?, task.space_id().ok()));
        Ok(Self { owner, ..Self::default() })
    }

    fn add(&mut self, source: PartSource, length: u64) {
        self.size += length;
        self.parts.push_back(Part { source, length });
    }

    fn add_own(&mut self, bytes: Vec<u8>) {
        let length = bytes.len() as u64;
        self.add(PartSource::Own(bytes), length);
    }

    /// Reads the next few MiB, as offsets and bytes. What lies between them is zeros or missing.
    /// `None` at the end of the file.
    pub fn step(&mut self, kernel: &Kernel) -> Result<Option<Runs>, ReadError> {
        if self.parts.is_empty() {
            return Ok(None);
        }
        let task = self.owner.map(|(address, ..)| kernel.task(address));
        let (end, mut runs) = (self.position + STEP, Runs::new());
        while let Some(part) = self.parts.front().filter(|_| self.position < end) {
            let mut page = [0; PAGE as usize];
            let page = &mut page[..(part.length - self.into_part).min(PAGE) as usize];
            let length = page.len() as u64;
            self.missing += length - part.source.read(kernel, task, self.into_part, page);
            match runs.last_mut() {
                _ if page.iter().fold(0, |any, byte| any | byte) == 0 => {}
                Some((at, run)) if *at + run.len() as u64 == self.position => run.extend(&*page),
                _ => runs.push((self.position, page.to_vec())),
            }
            (self.position, self.into_part) = (self.position + length, self.into_part + length);
            if self.into_part == part.length {
                self.into_part = 0;
                self.parts.pop_front();
            }
        }
        // The pages of a process that has ended, or executed another program, are someone else's.
        if let Some((task, (_, who, space))) = task.zip(self.owner) {
            let is_same = |now: Identity| (now.pid, now.start_time) == (who.pid, who.start_time);
            if !task.identity().is_ok_and(is_same) || task.space_id().ok() != space {
                return Err(ReadError::Absent("user memory"));
            }
        }
        Ok(Some(runs))
    }
}

impl PartSource {
    /// Copies what there is of the page that lies so far `into` the part, and says how much that is.
    fn read(&self, kernel: &Kernel, task: Option<Task<'_>>, into: u64, page: &mut [u8]) -> u64 {
        let length = page.len() as u64;
        let physical =
            |at, page: &mut [u8]| kernel.ram().read_once(at, page).map_or(0, |()| length);
        let cached = |pages, start: u64, page: &mut [u8]| {
            let runs = kernel.cached_runs(pages, start..start.saturating_add(length));
            for (at, run) in &runs {
                page[(at - start) as usize..][..run.len()].copy_from_slice(run);
            }
            runs.iter().map(|(_, run)| run.len() as u64).sum()
        };
        match *self {
            Self::Own(ref bytes) => {
                page.copy_from_slice(&bytes[into as usize..][..length as usize]);
                length
            }
            Self::Ram(start) => physical(PhysAddr(start + into), page),
            Self::Cache(pages) => cached(pages, into, page),
            Self::User(start, file) => {
                let space = task.and_then(|task| task.user_space().ok());
                match (space.map(|space| space.translate(VirtAddr(start + into))), file) {
                    (Some(Ok(frame)), _) => physical(frame, page),
                    (Some(Err(ReadError::NotPresent(_))), Some((pages, offset))) => {
                        cached(pages, offset.wrapping_add(into), page)
                    }
                    _ => 0,
                }
            }
        }
    }
}
