//! Guest RAM, by guest-physical address.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::sync::Arc;

use crate::mapping::{MappedFile, extent, populated};

/// A guest-physical address.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct PhysAddr(pub u64);

/// The error of a read outside the guest's RAM, or of one that the host refused.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{size} bytes at physical address {:#x} are not in the guest's RAM", address.0)]
pub struct Unreadable {
    pub address: PhysAddr,
    pub size: usize,
}

/// Where the bytes of a region come from.
#[derive(Clone, Debug)]
pub struct Backing(BackingKind);

#[derive(Clone, Debug)]
enum BackingKind {
    Mapped(Arc<MappedFile>),
    Process(i32),
    External(Arc<dyn ExternalRam>),
}

/// Guest RAM that is reached through a library: Xen's or LibVMI.
pub(crate) trait ExternalRam: std::fmt::Debug + Send + Sync {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()>;

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()>;

    fn is_mapped(&self) -> bool;

    fn populated(&self, within: Range<u64>) -> Vec<Range<u64>> {
        vec![within]
    }
}

impl Backing {
    /// Maps shared guest RAM or a dump. A region's `offset` is into the file.
    pub fn map(file: File) -> io::Result<Self> {
        Ok(Self(BackingKind::Mapped(Arc::new(MappedFile::new(file)?))))
    }

    /// The private memory of a process, at a system call a read. A region's `offset` is an address.
    pub fn process(pid: i32) -> Self {
        Self(BackingKind::Process(pid))
    }

    pub(crate) fn external(pages: Arc<dyn ExternalRam>) -> Self {
        Self(BackingKind::External(pages))
    }
}

/// A range of guest-physical addresses, and where its bytes are.
#[derive(Clone, Debug)]
pub struct Region {
    pub start: PhysAddr,
    pub length: u64,
    pub backing: Backing,
    pub offset: u64,
}

/// All the RAM of a guest. Reads never allocate or lock, except through LibVMI. Any byte may change
/// between two reads.
#[derive(Clone, Debug)]
pub struct Ram {
    regions: Vec<Region>,
}

impl Ram {
    /// Joins regions, given in any order.
    pub fn new(mut regions: Vec<Region>) -> Self {
        // Most reads then end their search at the first region.
        regions.sort_by_key(|region| std::cmp::Reverse(region.length));
        Self { regions }
    }

    /// The bytes in all regions.
    pub fn size(&self) -> u64 {
        self.regions.iter().map(|region| region.length).sum()
    }

    /// The physical ranges that it has, in order.
    pub fn ranges(&self) -> Vec<Range<u64>> {
        let range = |it: &Region| it.start.0..it.start.0.saturating_add(it.length);
        let mut ranges: Vec<_> =
            self.regions.iter().map(range).filter(|it| !it.is_empty()).collect();
        ranges.sort_by_key(|range| range.start);
        ranges
    }

    /// Drops the pages read so far from our resident memory. The next read of each costs a page
    /// fault.
    pub fn shed(&self) {
        for region in &self.regions {
            if let BackingKind::Mapped(mapping) = &region.backing.0 {
                mapping.memory.shed();
            }
        }
    }

    /// Whether reads are plain loads, rather than system calls.
    pub fn is_mapped(&self) -> bool {
        self.regions.iter().all(|region| match &region.backing.0 {
            BackingKind::Mapped(_) => true,
            BackingKind::Process(_) => false,
            BackingKind::External(pages) => pages.is_mapped(),
        })
    }

    #[inline]
    fn locate(&self, address: PhysAddr, size: usize) -> Option<(&BackingKind, u64)> {
        self.regions.iter().find_map(|region| {
            let into = address.0.checked_sub(region.start.0)?;
            let fits = size as u64 <= region.length.checked_sub(into)?;
            fits.then(|| (&region.backing.0, region.offset.wrapping_add(into)))
        })
    }

    /// Fills all of `buffer`, or fails.
    #[inline]
    pub fn read(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), Unreadable> {
        let size = buffer.len();
        match self.locate(address, size) {
            Some((BackingKind::Mapped(mapping), offset)) => mapping.memory.read(offset, buffer),
            Some((BackingKind::Process(pid), offset)) => read_process(*pid, offset, buffer),
            Some((BackingKind::External(pages), offset)) => pages.read(offset, buffer),
            None => self.read_across(address, buffer),
        }
        .ok_or(Unreadable { address, size })
    }

    /// Reads from regions that adjoin, as a dump's do when it was written a block at a time.
    #[cold]
    fn read_across(&self, PhysAddr(mut address): PhysAddr, mut rest: &mut [u8]) -> Option<()> {
        loop {
            let room = self.regions.iter().find_map(|region| {
                region.length.checked_sub(address.checked_sub(region.start.0)?).filter(|&it| it > 0)
            })?;
            let (part, after) = rest.split_at_mut(room.min(rest.len() as u64) as usize);
            self.read(PhysAddr(address), part).ok()?;
            if after.is_empty() {
                return Some(());
            }
            (address, rest) = (address.checked_add(room)?, after);
        }
    }

    /// Like [`read`](Self::read), for a page that is read only once. A system call costs a fraction
    /// of the fault that would map it, and leaves our resident memory alone.
    pub fn read_once(&self, address: PhysAddr, buffer: &mut [u8]) -> Result<(), Unreadable> {
        match self.locate(address, buffer.len()) {
            Some((BackingKind::Mapped(it), at)) if it.file.read_exact_at(buffer, at).is_ok() => {
                Ok(())
            }
            _ => self.read(address, buffer),
        }
    }

    /// Consecutive words, lowest address first.
    #[inline]
    pub fn read_words<const N: usize>(&self, address: PhysAddr) -> Result<[u64; N], Unreadable> {
        match self.locate(address, N * 8) {
            Some((BackingKind::Mapped(mapping), offset)) => mapping.read_words(offset),
            Some(_) => self.copy_words(address),
            None => None,
        }
        .ok_or(Unreadable { address, size: N * 8 })
    }

    /// Reads words from RAM that is not a mapped file. It is out of line, so that the loads from a
    /// mapping stay small enough to inline.
    #[inline(never)]
    fn copy_words<const N: usize>(&self, address: PhysAddr) -> Option<[u64; N]> {
        let mut bytes = [[0; 8]; N];
        self.read(address, bytes.as_flattened_mut()).ok()?;
        Some(bytes.map(u64::from_le_bytes))
    }

    /// The aligned word around each field of an aligned object, if plain loads can reach them all.
    #[inline(always)]
    pub fn load_fields<const N: usize>(&self, object: PhysAddr, at: [u64; N]) -> Option<[u64; N]> {
        match self.locate(object, extent(at))? {
            (BackingKind::Mapped(mapping), offset) => mapping.read_fields(offset, at),
            _ => None,
        }
    }

    /// One word.
    #[inline]
    pub fn read_u64(&self, address: PhysAddr) -> Result<u64, Unreadable> {
        self.read_words(address).map(|[word]| word)
    }

    /// Changes the guest's RAM, within one region. QEMU's dirty tracking does not see it.
    pub fn write(&self, address: PhysAddr, bytes: &[u8]) -> io::Result<()> {
        match self.locate(address, bytes.len()) {
            Some((BackingKind::Mapped(mapping), offset)) => mapping.write(offset, bytes),
            Some((BackingKind::Process(pid), offset)) => File::options()
                .write(true)
                .open(format!("/proc/{pid}/mem"))?
                .write_all_at(bytes, offset),
            Some((BackingKind::External(pages), offset)) => pages.write(offset, bytes),
            None => Err(io::Error::other(Unreadable { address, size: bytes.len() })),
        }
    }

    /// The physical ranges worth scanning, in order: RAM that was never touched may be left out.
    pub fn populated(&self) -> Vec<Range<u64>> {
        let mut ranges = Vec::new();
        for region in &self.regions {
            let within = region.offset..region.offset.saturating_add(region.length);
            let physical = |offset: u64| region.start.0.saturating_add(offset - region.offset);
            let parts = match &region.backing.0 {
                BackingKind::Mapped(mapping) => populated(&mapping.file, within),
                BackingKind::Process(_) => vec![within],
                BackingKind::External(pages) => pages.populated(within),
            };
            ranges.extend(parts.into_iter().map(|part| physical(part.start)..physical(part.end)));
        }
        ranges.sort_by_key(|range| range.start);
        ranges
    }
}

fn read_process(pid: i32, address: u64, buffer: &mut [u8]) -> Option<()> {
    let local = libc::iovec { iov_base: buffer.as_mut_ptr().cast(), iov_len: buffer.len() };
    let remote = libc::iovec { iov_base: address as *mut _, iov_len: buffer.len() };
    // SAFETY: `local` is exactly `buffer`; the kernel checks `remote` against the other process.
    let read = unsafe { libc::process_vm_readv(pid, &local, 1, &remote, 1, 0) };
    (read == buffer.len() as isize).then_some(())
}
