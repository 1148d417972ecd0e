//! x86-64 page walks, with four or five levels.

use uw_driver::{PhysAddr, Ram};

use crate::address::{PAGE, rest_of_page};
use crate::{ReadError, VirtAddr};

pub(crate) const FRAME: u64 = 0x000f_ffff_ffff_f000;
const PRESENT: u64 = 1;
const WRITABLE: u64 = 1 << 1;
const DIRTY: u64 = 1 << 6;
/// Some CPUs set the accessed and dirty bits in entries that are not present.
const STRAY: u64 = 0b11 << 5;
const HUGE: u64 = 1 << 7;
/// Linux hides a page that is still in RAM by clearing `PRESENT`, setting this bit and inverting
/// the frame number. NUMA balancing does so to pages in use. In the kernel's half it is the global
/// bit, which early boot leaves set in entries that map nothing.
const HIDDEN: u64 = 1 << 8;
const NO_EXECUTE: u64 = 1 << 63;
/// Bounds on a walk of a whole address space, during which the guest is stopped.
const MAX_TABLES: u32 = 8192;
const MAX_PAGES: usize = 4 << 20;

/// One set of page tables.
#[derive(Clone, Copy, Debug)]
pub struct AddressSpace<'a> {
    ram: &'a Ram,
    root: PhysAddr,
    levels: u8,
    user_only: bool,
}

/// Where a walk ended.
#[derive(Clone, Copy)]
pub(crate) struct Page {
    pub address: PhysAddr,
    pub size: u64,
    pub writable: bool,
    pub executable: bool,
    dirty: bool,
}

/// What an entry of a page table leads to.
enum Translation {
    Table(u64),
    Page(Page),
}

impl Translation {
    /// Decodes the entry for `address` in a table whose entries each cover `1 << shift` bytes.
    #[inline(always)]
    fn decode(entry: u64, shift: u32, address: VirtAddr) -> Result<Self, ReadError> {
        let (last, user) = (shift == 12 || entry & HUGE != 0, address.0 as i64 >= 0);
        let frame = match entry {
            _ if entry & PRESENT != 0 => entry & FRAME,
            _ if last && user && entry & HIDDEN != 0 => !entry & FRAME,
            _ if !user || entry & !STRAY == 0 => return Err(ReadError::NotPresent(address)),
            _ if shift <= 21 => return Err(ReadError::Swapped(address)),
            _ => return Err(ReadError::Invalid(address)),
        };
        if !last {
            return Ok(Self::Table(frame));
        } else if shift > 30 {
            return Err(ReadError::Invalid(address));
        }
        let size = 1 << shift;
        Ok(Self::Page(Page {
            address: PhysAddr(frame & !(size - 1) | address.0 & (size - 1)),
            size,
            writable: entry & WRITABLE != 0,
            executable: entry & NO_EXECUTE == 0,
            dirty: entry & DIRTY != 0,
        }))
    }
}

impl<'a> AddressSpace<'a> {
    pub(crate) fn new(ram: &'a Ram, root: PhysAddr, levels: u8) -> Self {
        Self { ram, root, levels, user_only: false }
    }

    /// The same page tables, but refusing kernel addresses, as the kernel does when a process
    /// passes one to a call.
    pub(crate) fn user_half(self) -> Self {
        Self { user_only: true, ..self }
    }

    #[inline]
    pub(crate) fn walk(&self, address: VirtAddr) -> Result<Page, ReadError> {
        self.descend(address, &mut 0)
    }

    /// Translates an address, and says for how many bytes from it the outcome is of the same kind.
    pub(crate) fn translate_span(&self, address: VirtAddr) -> (Result<PhysAddr, ReadError>, u64) {
        let mut shift = 0;
        let page = self.descend(address, &mut shift);
        (page.map(|page| page.address), (1 << shift) - address.0 % (1 << shift))
    }

    /// Walks the page tables for an address. It leaves in `shift` how many bits of the address the
    /// last entry that was read covers.
    #[inline(always)]
    fn descend(&self, address: VirtAddr, shift: &mut u32) -> Result<Page, ReadError> {
        *shift = 12 + 9 * u32::from(self.levels);
        let sign = address.0 as i64 >> (*shift - 1);
        if sign != 0 && (sign != -1 || self.user_only) {
            return Err(ReadError::Invalid(address));
        }
        let mut table = self.root.0 & FRAME;
        loop {
            *shift -= 9;
            let entry = self.ram.read_u64(PhysAddr(table + (address.0 >> *shift & 511) * 8))?;
            match Translation::decode(entry, *shift, address)? {
                Translation::Table(next) => table = next,
                Translation::Page(page) => return Ok(page),
            }
        }
    }

    /// The 4 KiB pages of the user half that are writable or dirty, lowest first.
    pub(crate) fn data_pages(&self) -> Vec<(VirtAddr, PhysAddr)> {
        let (mut pages, mut tables_left) = (Vec::new(), MAX_TABLES);
        let top = 3 + 9 * u32::from(self.levels);
        self.collect(self.root.0 & FRAME, 0, top, &mut tables_left, &mut pages);
        pages
    }

    fn collect(
        &self,
        table: u64,
        base: u64,
        shift: u32,
        tables_left: &mut u32,
        pages: &mut Vec<(VirtAddr, PhysAddr)>,
    ) {
        *tables_left -= 1;
        let Ok(entries) = self.ram.read_words::<512>(PhysAddr(table)) else { return };
        let user_end = 1 << (11 + 9 * u32::from(self.levels));
        for (address, entry) in (base..user_end).step_by(1 << shift).zip(entries) {
            match Translation::decode(entry, shift, VirtAddr(address)) {
                _ if pages.len() > MAX_PAGES => return,
                Ok(Translation::Table(next)) if *tables_left > 0 => {
                    self.collect(next, address, shift - 9, tables_left, pages);
                }
                Ok(Translation::Page(page)) if page.writable || page.dirty => {
                    let small = |into| (VirtAddr(address + into), PhysAddr(page.address.0 + into));
                    pages.extend((0..page.size).step_by(PAGE as usize).map(small));
                }
                _ => {}
            }
        }
    }

    /// The physical address that a virtual one maps to. *Hot.*
    #[inline]
    pub fn translate(&self, address: VirtAddr) -> Result<PhysAddr, ReadError> {
        self.walk(address).map(|page| page.address)
    }

    /// Fills all of `buffer`, or fails. *Hot.*
    pub fn read(&self, address: VirtAddr, buffer: &mut [u8]) -> Result<(), ReadError> {
        self.copy(address, buffer).1
    }

    /// Fills `buffer` up to the first page that cannot be read, and says how far that is. *Hot.*
    pub fn read_some(&self, address: VirtAddr, buffer: &mut [u8]) -> usize {
        self.copy(address, buffer).0
    }

    /// Reads eight bytes, aligned or not. *Hot.*
    #[inline]
    pub fn read_u64(&self, address: VirtAddr) -> Result<u64, ReadError> {
        if rest_of_page(address.0) >= 8 {
            return Ok(self.ram.read_u64(self.translate(address)?)?);
        }
        let mut bytes = [0; 8];
        self.read(address, &mut bytes).map(|()| u64::from_le_bytes(bytes))
    }

    fn copy(&self, address: VirtAddr, buffer: &mut [u8]) -> (usize, Result<(), ReadError>) {
        let mut done = 0;
        while done < buffer.len() {
            let from = address.0.checked_add(done as u64).ok_or(ReadError::Invalid(address));
            match from.and_then(|from| self.copy_within_page(from, &mut buffer[done..])) {
                Ok(length) => done += length,
                Err(error) => return (done, Err(error)),
            }
        }
        (done, Ok(()))
    }

    fn copy_within_page(&self, from: u64, buffer: &mut [u8]) -> Result<usize, ReadError> {
        let page = self.walk(VirtAddr(from))?;
        let length = buffer.len().min((page.size - from % page.size) as usize);
        self.ram.read(page.address, &mut buffer[..length])?;
        Ok(length)
    }
}
