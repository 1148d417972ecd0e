//! RAM in a sparse file, and page tables in it.

use std::cell::Cell;
use std::os::unix::fs::FileExt;
use std::path::Path;
use std::rc::Rc;

use tempfile::NamedTempFile;
use uw_driver::{Backing, PhysAddr, Ram, Region};

pub const PAGE: u64 = 4096;
pub const PRESENT: u64 = 1;
pub const WRITABLE: u64 = 2;
pub const HUGE: u64 = 1 << 7;
pub const NO_EXECUTE: u64 = 1 << 63;

#[derive(Clone)]
pub struct Machine {
    file: Rc<NamedTempFile>,
    pub size: u64,
    /// Everything from 1 MiB up to here has been handed out.
    pub used: Rc<Cell<u64>>,
}

impl Machine {
    pub fn new(size: u64) -> Self {
        let file = NamedTempFile::new().unwrap();
        file.as_file().set_len(size).unwrap();
        Self { file: Rc::new(file), size, used: Rc::new(Cell::new(1 << 20)) }
    }

    pub fn path(&self) -> &Path {
        self.file.path()
    }

    /// Sees later writes, as with a running guest.
    pub fn ram(&self) -> Ram {
        let backing = Backing::map(self.file.reopen().unwrap()).unwrap();
        Ram::new(vec![Region { start: PhysAddr(0), length: self.size, backing, offset: 0 }])
    }

    /// A copy that is read as unshared RAM is, with a system call a read.
    pub fn private_ram(&self) -> Ram {
        let offset = self.read(0, self.used.get() as usize).leak().as_ptr() as u64;
        let backing = Backing::process(std::process::id() as i32);
        Ram::new(vec![Region { start: PhysAddr(0), length: self.used.get(), backing, offset }])
    }

    pub fn allocate(&self, size: u64, alignment: u64) -> u64 {
        let start = self.used.get().next_multiple_of(alignment);
        self.used.set(start + size);
        start
    }

    pub fn page(&self) -> u64 {
        self.allocate(PAGE, PAGE)
    }

    pub fn write(&self, at: u64, bytes: &[u8]) {
        self.file.as_file().write_all_at(bytes, at).unwrap();
    }

    pub fn read(&self, at: u64, length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        self.file.as_file().read_exact_at(&mut bytes, at).unwrap();
        bytes
    }

    pub fn word(&self, at: u64) -> u64 {
        u64::from_le_bytes(self.read(at, 8).try_into().unwrap())
    }

    pub fn set_word(&self, at: u64, value: u64) {
        self.write(at, &value.to_le_bytes());
    }

    /// Puts `entry` at `level` (1 is the lowest) on the way to `address`.
    pub fn map(&self, root: u64, levels: u32, address: u64, level: u32, entry: u64) {
        let slot = |table, level: u32| table + (address >> (3 + 9 * level) & 511) * 8;
        let table = (level + 1..=levels).rev().fold(root, |table, level| {
            if self.word(slot(table, level)) == 0 {
                self.set_word(slot(table, level), self.page() | PRESENT | WRITABLE);
            }
            self.word(slot(table, level)) & !(PAGE - 1)
        });
        self.set_word(slot(table, level), entry);
    }
}
