//! `inode`: a file as the page cache has it, on disk yet or not.

use std::ops::Range;

use super::file::{S_IFMT, S_IFREG};
use crate::{Kernel, ReadError, Task, VirtAddr};

const SECOND: u64 = 1_000_000_000;
/// The bits of a time stamp's nanoseconds. Those above are flags.
const NANOSECONDS: u64 = 0x3fff_ffff;
const S_ENCRYPTED: u64 = 1 << 14;

/// A time stamp's two fields as nanoseconds since 1970.
pub(super) fn nanoseconds(seconds: u64, fraction: u64) -> u64 {
    let seconds = (seconds as i64).max(0) as u64;
    seconds.saturating_mul(SECOND).saturating_add(fraction & NANOSECONDS)
}

/// A file in the guest's memory. It is only an address, which the kernel may free at any moment.
#[derive(Clone, Copy)]
pub struct Inode<'a> {
    kernel: &'a Kernel,
    address: u64,
}

/// What finds a file's inode again, and tells it from a later one at the same address.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct FileHandle {
    pub address: VirtAddr,
    pub number: u64,
    pub generation: u32,
}

/// One reading of a regular file that has a name.
pub(super) struct LinkedFile {
    pub handle: FileHandle,
    pub size: u64,
    pub superblock: u64,
    pub pages: u64,
}

/// A copy of a file's attributes and of its cached pages. Times are nanoseconds since 1970.
#[derive(Clone, Debug, Default)]
pub struct CachedFile {
    pub inode: u64,
    pub mode: u16,
    pub uid: u32,
    pub gid: u32,
    pub size: u64,
    pub mtime: u64,
    pub atime: u64,
    pub ctime: u64,
    /// Offsets and bytes. What lies between them is on disk only, or a hole.
    pub runs: Vec<(u64, Vec<u8>)>,
}

impl CachedFile {
    /// The content, if there is some and the cache had all of it.
    pub fn into_content(mut self) -> Option<Vec<u8>> {
        self.runs.pop().map(|(_, bytes)| bytes).filter(|bytes| bytes.len() as u64 == self.size)
    }
}

impl Kernel {
    /// The inode at an address.
    pub fn inode(&self, address: VirtAddr) -> Inode<'_> {
        Inode { kernel: self, address: address.0 }
    }

    /// The offsets and bytes of what the page cache has of a range of a file. It is `None` if the
    /// file has been deleted or evicted. The caller bounds the range.
    pub fn read_cached(&self, file: FileHandle, range: Range<u64>) -> Option<Vec<(u64, Vec<u8>)>> {
        let find = || self.linked_file(file.address.0).filter(|it| it.handle == file);
        let LinkedFile { size, pages, .. } = find()?;
        let runs = self.cached_runs(pages, range.start..range.end.min(size));
        find().map(|_| runs)
    }

    /// Reads an inode, if a regular file that has a name is at this address now.
    pub(super) fn linked_file(&self, address: u64) -> Option<LinkedFile> {
        let (inode, status) = (&self.layout.inode, self.layout.inode_status.ok()?);
        let at = self.layout.inode_identity.ok()?;
        let offsets = [inode.mode, inode.number, inode.size, inode.superblock];
        let [mode, number, size, superblock] = self.memory.fields(address, offsets).ok()?;
        let offsets = [status.pages, at.generation, at.links, at.in_use_link];
        let [pages, generation, links, next] = self.memory.fields(address, offsets).ok()?;
        // A freed inode keeps most of its fields, but has left its file system's list.
        let is_in_use = next != address.wrapping_add(at.in_use_link)
            && self.memory.field(pages, status.host) == Ok(address);
        let handle =
            FileHandle { address: VirtAddr(address), number, generation: generation as u32 };
        let is_linked = is_in_use && mode & S_IFMT == S_IFREG && links as u32 > 0;
        is_linked.then_some(LinkedFile { handle, size, superblock, pages })
    }

    /// The inode that holds a `struct file`'s pages. On overlayfs it is that of the layer beneath.
    fn inode_of(&self, file: u64) -> Result<Inode<'_>, ReadError> {
        let at = self.layout.inode_status?;
        Ok(Inode { kernel: self, address: self.memory.follow(file, [at.file_pages, at.host])? })
    }
}

impl<'a> Task<'a> {
    /// The file that is open at a descriptor.
    pub fn open_inode(&self, fd: i32) -> Result<Inode<'a>, ReadError> {
        self.kernel.inode_of(self.file(fd).ok_or(ReadError::Absent("such open file"))?)
    }

    /// The file that the process runs.
    pub fn program(&self) -> Result<Inode<'a>, ReadError> {
        self.kernel.inode_of(self.kernel.memory.field(self.mm()?, self.kernel.layout.mm.exe_file)?)
    }
}

impl Inode<'_> {
    /// Where the `struct inode` is.
    pub fn address(&self) -> VirtAddr {
        VirtAddr(self.address)
    }

    fn time(&self, seconds: u64, nanoseconds: u64) -> Result<u64, ReadError> {
        let [seconds, nanoseconds] =
            self.kernel.memory.fields(self.address, [seconds, nanoseconds])?;
        Ok(self::nanoseconds(seconds, nanoseconds))
    }

    /// Whether fscrypt encrypts it on the disk, or may. The page cache has its plain content.
    pub fn is_encrypted(&self) -> bool {
        let flags = |at| self.kernel.memory.field(self.address, at).ok();
        let flags = self.kernel.layout.scanning.and_then(|(at, _)| flags(at.inode_flags));
        flags.is_none_or(|flags| flags & S_ENCRYPTED != 0)
    }

    /// The file's attributes, and none of its content.
    pub fn status(&self) -> Result<CachedFile, ReadError> {
        let Kernel { memory, layout, .. } = self.kernel;
        let (inode, at) = (&layout.inode, layout.inode_status?);
        let offsets = [inode.number, inode.mode, inode.size, at.uid, at.gid];
        let [inode, mode, size, uid, gid] = memory.fields(self.address, offsets)?;
        Ok(CachedFile {
            inode,
            mode: mode as u16,
            uid: uid as u32,
            gid: gid as u32,
            size,
            mtime: self.time(at.mtime_sec, at.mtime_nsec)?,
            atime: self.time(at.atime_sec, at.atime_nsec)?,
            ctime: self.time(at.ctime_sec, at.ctime_nsec)?,
            runs: Vec::new(),
        })
    }

    /// Copies what the page cache has of the file. Fails if it is larger than `limit` bytes, or
    /// changed meanwhile.
    pub fn copy(&self, limit: u64) -> Result<CachedFile, ReadError> {
        let (at, file) = (self.kernel.layout.inode_status?, self.status()?);
        self.kernel.layout.page_cache?;
        if file.size > limit {
            return Err(ReadError::TooLarge(self.address()));
        }
        let pages = self.kernel.memory.field(self.address, at.pages)?;
        let runs = self.kernel.cached_runs(pages, 0..file.size);
        if self.time(at.ctime_sec, at.ctime_nsec)? == file.ctime {
            Ok(CachedFile { runs, ..file })
        } else {
            Err(ReadError::Inconsistent(self.address()))
        }
    }
}
