//! `bdi_writeback.b_dirty`, read a few entries at a time, to follow files as they change.
//!
//! `writeback` reads all the lists whole, for one moment. These reads are cheap enough to repeat
//! every millisecond.

use super::file::{S_IFMT, S_IFREG};
use super::inode::nanoseconds;
use super::list;
use crate::address::PAGE;
use crate::{Kernel, VirtAddr};

/// A disk has a flusher for each cgroup that writes to it.
const MAX_FLUSHERS: usize = 4096;
const MAX_STEPS: u32 = 1 << 20;

/// The fields of an inode that change when its file is written, truncated or renamed. Two changes
/// within one tick of the guest's timer can leave the same stamp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct FileStamp {
    pub number: u64,
    pub size: u64,
    pub ctime: u64,
}

/// One reading of a regular file's inode.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ScannedFile {
    pub address: VirtAddr,
    pub stamp: FileStamp,
    /// Whether it is on one of the lists of dirty files.
    pub is_listed: bool,
    /// False if it is deleted, or was made with `O_TMPFILE` and may get a name yet.
    pub has_name: bool,
    pub mtime: u64,
    atime: u64,
    pages: u64,
}

/// A walk along one list, from the inode that became dirty last. It can be left and resumed.
#[derive(Clone, Copy, Debug)]
pub struct DirtyWalk {
    head: u64,
    link: u64,
    since: Option<u64>,
    steps: u32,
}

struct ListedInode {
    file: Option<ScannedFile>,
    next: u64,
    dirtied_when: u64,
}

impl Kernel {
    /// Whether the structures that a scan of the dirty files needs were found.
    pub fn can_scan_files(&self) -> bool {
        let layout = &self.layout;
        let has_inodes = layout.inode_identity.is_ok() && layout.inode_status.is_ok();
        let has_lists = layout.scanning.is_some() && layout.writeback.is_ok();
        has_inodes && has_lists && layout.page_cache.is_ok()
    }

    /// A count that stands still for as long as every CPU idles. It is `None` while one does not.
    pub fn idle_count(&self) -> Option<u64> {
        let offsets = [self.layout.task.pid, self.layout.scanning?.0.switches];
        let read = self.running().filter_map(|it| self.memory.fields(it.address, offsets).ok());
        read.map(|[tid, switches]| (tid as u32 == 0).then_some(switches))
            .try_fold(0u64, |sum, switches| Some(sum.wrapping_add(switches?)))
    }

    /// A walk for each list that is not empty, on any file system and in any container. It ends at
    /// the inodes that were dirty before the tick `since`.
    pub fn dirty_walks(&self, since: Option<u64>) -> impl Iterator<Item = DirtyWalk> {
        let layouts = self.layout.scanning.zip(self.layout.writeback.ok());
        layouts.into_iter().flat_map(move |((own, devices), at)| {
            let entries = |head, link| list::unchecked(&self.memory, head, link, list::NEXT);
            let devices = entries(devices, own.device_link).take(MAX_FLUSHERS);
            let flushers =
                devices.flat_map(move |it| entries(it.wrapping_add(at.flushers), at.flusher_link));
            flushers.take(MAX_FLUSHERS).filter_map(move |flusher| {
                let head = flusher.wrapping_add(at.dirty);
                let link = self.memory.field(head, list::NEXT).ok().filter(|&it| it != head)?;
                Some(DirtyWalk { head, link, since, steps: 0 })
            })
        })
    }

    /// Reads an inode, if it seems to be that of a regular file with a name. *Hot.*
    pub fn scan_file(&self, address: VirtAddr) -> Option<ScannedFile> {
        self.scan_inode(address).filter(|it| it.has_name)
    }

    /// The same for one that may have no name.
    pub fn scan_inode(&self, address: VirtAddr) -> Option<ScannedFile> {
        self.listed_inode(address.0)?.file
    }

    fn listed_inode(&self, address: u64) -> Option<ListedInode> {
        let layout = &self.layout;
        let (inode, status) = (&layout.inode, layout.inode_status.as_ref().ok()?);
        let link = layout.writeback.as_ref().ok()?.dirty_link;
        let offsets = [
            inode.mode,
            inode.number,
            inode.size,
            layout.inode_identity.as_ref().ok()?.links,
            status.ctime_sec,
            status.ctime_nsec,
            status.atime_sec,
            status.atime_nsec,
            status.mtime_sec,
            status.mtime_nsec,
            status.pages,
            link,
            layout.scanning?.0.dirtied_when,
        ];
        let [mode, number, size, links, times @ .., pages, next, dirtied_when] =
            self.memory.fields(address, offsets).ok()?;
        let file = (mode & S_IFMT == S_IFREG).then(|| ScannedFile {
            address: VirtAddr(address),
            stamp: FileStamp { number, size, ctime: nanoseconds(times[0], times[1]) },
            is_listed: next != address.wrapping_add(link),
            has_name: links as u32 > 0,
            mtime: nanoseconds(times[4], times[5]),
            atime: nanoseconds(times[2], times[3]),
            pages,
        });
        Some(ListedInode { file, next, dirtied_when })
    }

    /// The kernel's hash of a file's folder and name.
    pub fn name_hash(&self, file: &ScannedFile) -> Option<u32> {
        let at = self.layout.inode_identity.as_ref().ok()?;
        let dentry = self.memory.field(file.address.0, at.names).ok()?.wrapping_sub(at.name_link);
        Some(self.memory.field(dentry, self.layout.scanning?.0.name_hash).ok()? as u32)
    }

    /// How many times a file is open for writing.
    pub fn writers(&self, file: &ScannedFile) -> Option<i32> {
        Some(self.memory.field(file.address.0, self.layout.scanning?.0.writers).ok()? as i32)
    }

    /// Whether a file is on a dirty list only because reading it changed its access time.
    pub fn was_only_read(&self, file: &ScannedFile) -> bool {
        file.atime > file.stamp.ctime && self.has_unwritten_pages(file.pages) == Ok(false)
    }

    /// What a file's pages hold of a range just now, with zeros where it has none.
    ///
    /// Nothing checks that the pages are filled, or are still this file's. So the bytes may raise a
    /// suspicion, and must prove nothing.
    pub fn peek(&self, file: &ScannedFile, offset: u64, length: usize) -> Vec<u8> {
        let (mut bytes, mut done) = (vec![0; length], 0);
        while done < length {
            let at = offset.wrapping_add(done as u64);
            let end = length.min(done + (PAGE - at % PAGE) as usize);
            if let Some(frame) = self.page_frame(file.pages, at / PAGE) {
                let start = uw_driver::PhysAddr(frame.0.wrapping_add(at % PAGE));
                let _ = self.memory.ram.read_once(start, &mut bytes[done..end]);
            }
            done = end;
        }
        bytes
    }
}

impl DirtyWalk {
    /// Takes one step. The outer `None` is the walk's end, and the inner no regular file.
    pub fn step(&mut self, kernel: &Kernel) -> Option<Option<ScannedFile>> {
        if self.link == self.head || self.steps == MAX_STEPS {
            return None;
        }
        let address = self.link.wrapping_sub(kernel.layout.writeback.as_ref().ok()?.dirty_link);
        let ListedInode { file, next, dirtied_when } = kernel.listed_inode(address)?;
        if self.since.is_some_and(|since| (dirtied_when.wrapping_sub(since) as i64) < 0) {
            return None;
        }
        // An inode that has left the list points to itself.
        self.link = if next == self.link { self.head } else { next };
        self.steps += 1;
        Some(file)
    }
}
