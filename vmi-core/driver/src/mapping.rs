//! A read-only mapping of a file that another process may write at any moment.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::fd::AsRawFd;

#[derive(Debug)]
pub struct Mapping {
    base: *const u8,
    length: usize,
    file: File,
}

// SAFETY: the mapping is only used with volatile accesses.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    pub fn new(file: File) -> io::Result<Self> {
        Self::with_access(file, libc::PROT_READ)
    }

    fn with_access(file: File, access: i32) -> io::Result<Self> {
        let length = file.metadata()?.len() as usize;
        let flags = libc::MAP_SHARED | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base =
            unsafe { libc::mmap(std::ptr::null_mut(), length, access, flags, file.as_raw_fd(), 0) };
        if base == libc::MAP_FAILED {
            return Err(io::Error::last_os_error());
        }
        Ok(Self { base: base.cast(), length, file })
    }

    #[inline]
    fn at(&self, offset: u64, length: usize) -> Option<*const u8> {
        let end = offset.checked_add(length as u64)?;
        (end <= self.length as u64).then(|| self.base.wrapping_add(offset as usize))
    }

    #[inline]
    pub fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let from = self.at(offset, buffer.len())?;
        // SAFETY: `at` checked the range.
        unsafe { copy_volatile(from, buffer) };
        Some(())
    }

    #[inline]
    pub fn read_words<const N: usize>(&self, offset: u64) -> Option<[u64; N]> {
        let from = self.at(offset, N * 8)?.cast::<u64>();
        if !from.is_aligned() {
            let mut bytes = [[0; 8]; N];
            self.read(offset, bytes.as_flattened_mut())?;
            return Some(bytes.map(u64::from_le_bytes));
        }
        // SAFETY: the range is inside the mapping, and aligned.
        Some(std::array::from_fn(|i| unsafe { from.add(i).read_volatile() }))
    }

    /// The aligned word around each of `fields`, which count from `offset`.
    #[inline(always)]
    pub fn read_fields<const N: usize>(&self, offset: u64, fields: [u64; N]) -> Option<[u64; N]> {
        let from = self.at(offset, extent(fields))?.cast::<u64>();
        let mut words = fields;
        for word in from.is_aligned().then_some(&mut words)? {
            // SAFETY: the word lies within the extent, which is inside the mapping, and is aligned.
            *word = unsafe { from.add(*word as usize / 8).read_volatile() };
        }
        Some(words)
    }

    /// Writes through a mapping of its own, so that a stray pointer of ours can never write.
    pub fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.at(offset, bytes.len()).ok_or(io::ErrorKind::InvalidInput)?;
        let path = format!("/proc/self/fd/{}", self.file.as_raw_fd());
        let file = File::options().read(true).write(true).open(path)?;
        let writable = Self::with_access(file, libc::PROT_READ | libc::PROT_WRITE)?;
        let to = writable.at(offset, bytes.len()).ok_or(io::ErrorKind::InvalidInput)?.cast_mut();
        for (index, &byte) in bytes.iter().enumerate() {
            // SAFETY: `at` checked the range, and the mapping is writable.
            unsafe { to.add(index).write_volatile(byte) };
        }
        Ok(())
    }

    /// Drops our page tables, which otherwise grow with every page that was ever read.
    pub fn shed(&self) {
        // SAFETY: the range is our shared mapping, so its content stays and is faulted in again.
        unsafe { libc::madvise(self.base.cast_mut().cast(), self.length, libc::MADV_DONTNEED) };
    }

    pub fn populated(&self, within: Range<u64>) -> Vec<Range<u64>> {
        populated(&self.file, within)
    }
}

impl Drop for Mapping {
    fn drop(&mut self) {
        // SAFETY: this is the range that `new` mapped, and no pointer into it outlives `self`.
        unsafe { libc::munmap(self.base.cast_mut().cast(), self.length) };
    }
}

/// # Safety
/// As many bytes as `buffer` holds must be readable at `from`.
#[inline]
pub unsafe fn copy_volatile(from: *const u8, buffer: &mut [u8]) {
    // Whole words where alignment allows, so that an aligned field is never torn.
    let lead = from.align_offset(8).min(buffer.len());
    let words = (buffer.len() - lead) / 8;
    let to = buffer.as_mut_ptr();
    // SAFETY: the caller vouches for the source, `buffer` is as long, and the words are aligned.
    unsafe {
        for i in (0..lead).chain(lead + words * 8..buffer.len()) {
            to.add(i).write(from.add(i).read_volatile());
        }
        let (from, to) = (from.add(lead).cast::<u64>(), to.add(lead).cast::<u64>());
        for i in 0..words {
            to.add(i).write_unaligned(from.add(i).read_volatile());
        }
    }
}

/// The parts of `within` that are not holes. Reading a hole of shared memory would allocate it.
pub fn populated(file: &File, within: Range<u64>) -> Vec<Range<u64>> {
    // SAFETY: `lseek` takes no pointer, and nothing here uses the file's position.
    let seek = |from: u64, what| unsafe { libc::lseek(file.as_raw_fd(), from as i64, what) };
    let mut found = Vec::new();
    let mut at = within.start;
    while at < within.end {
        let Ok(start) = u64::try_from(seek(at, libc::SEEK_DATA)) else { break };
        at = u64::try_from(seek(start, libc::SEEK_HOLE)).unwrap_or(within.end).max(start + 1);
        if start < within.end {
            found.push(start..at.min(within.end));
        }
    }
    found
}

/// How many bytes hold the words around all of these offsets.
#[inline(always)]
pub fn extent<const N: usize>(fields: [u64; N]) -> usize {
    (fields.into_iter().fold(0, u64::max) as usize | 7).saturating_add(1)
}
