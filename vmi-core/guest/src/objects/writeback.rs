//! `bdi_writeback`: the files whose latest content is not on the disk yet.
//!
//! Linux keeps dirty inodes on the lists of each disk's flushers, and those under writeback on a
//! list of each file system. tmpfs and `O_DIRECT` never pass through either. A file that was
//! truncated and written again, or renamed over another, has its data written at once, but the disk
//! shows it only after the journal's next commit. Until then it is found by its dirty inode.

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use super::inode::LinkedFile;
use super::list::{self, ListCollector};
use super::mount::MountTable;
use crate::{FileHandle, Kernel, Mount, ReadError, ScannedFile, VirtAddr};

const MAX_STEPS: usize = 1 << 20;
const MAX_BYTES: usize = 32 << 20;
const MAX_TIME: Duration = Duration::from_secs(10);
/// How many of a file's hard links are tried for one that still has its name.
const MAX_LINKS: usize = 16;

/// A file that has pages which are dirty or under writeback.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DirtyFile {
    pub path: Vec<u8>,
    pub size: u64,
    pub handle: FileHandle,
}

/// The dirty files of a set of mounts, in the order of their paths.
#[derive(Debug, Default)]
pub struct DirtyFiles {
    pub files: Vec<DirtyFile>,
    /// False if a limit was reached, a list could not be read, or a file's name is not cached.
    pub is_whole: bool,
}

impl Kernel {
    /// Lists the dirty regular files of those mounts that are on block devices, each once.
    ///
    /// `with_flushed` adds the files whose pages are clean but whose inodes still wait for the
    /// flusher. A file that was renamed over another is one: its data is written at once, and the
    /// disk has its name only after the journal's next commit. So is one with a new time stamp.
    pub fn dirty_files(
        &self,
        mounts: &[Mount],
        with_flushed: bool,
    ) -> Result<DirtyFiles, ReadError> {
        self.layout.inode_status.and(self.layout.inode_identity).and(self.layout.page_cache)?;
        self.layout.block_device.ok_or(ReadError::Unsupported("known block devices"))?;
        let superblocks = on_devices(mounts);
        let (inodes, mut is_whole) = self.listed_inodes(&superblocks)?;
        let (table, began) = (MountTable::new(mounts), Instant::now());
        let (mut files, mut bytes) = (Vec::new(), 0);
        for inode in inodes {
            if bytes > MAX_BYTES || began.elapsed() > MAX_TIME {
                is_whole = false;
                break;
            }
            let file = self.linked_file(inode).filter(|it| superblocks.contains(&it.superblock));
            let Some(LinkedFile { handle, size, superblock, pages }) = file else { continue };
            // Pages that cannot be read are not known to be clean.
            let is_dirty = self.has_unwritten_pages(pages) != Ok(false);
            if !is_dirty && !with_flushed {
                continue;
            }
            // A rename can spoil one reading of the name.
            let Some(inner) = self.inner_path(inode).or_else(|| self.inner_path(inode)) else {
                is_whole &= !is_dirty || self.linked_file(inode).is_none();
                continue;
            };
            bytes += inner.len();
            if let Some(path) = table.path_of(superblock, &inner) {
                bytes += size_of::<DirtyFile>() + path.len().saturating_sub(inner.len());
                files.push(DirtyFile { path, size, handle });
            }
        }
        files.sort_unstable_by(|a, b| a.path.cmp(&b.path));
        Ok(DirtyFiles { files, is_whole })
    }

    /// The listed files of those mounts, the one that was changed last first.
    pub fn last_changed_files(&self, mounts: &[Mount]) -> Vec<ScannedFile> {
        let (inodes, _) = self.listed_inodes(&on_devices(mounts)).unwrap_or_default();
        let mut files: Vec<_> =
            inodes.into_iter().filter_map(|it| self.scan_file(VirtAddr(it))).collect();
        files.sort_unstable_by_key(|it| std::cmp::Reverse(it.stamp.ctime));
        files
    }

    /// The regular file whose inode is at an address, if one of these mounts shows it.
    pub fn named_file(&self, mounts: &MountTable<'_>, address: VirtAddr) -> Option<DirtyFile> {
        let LinkedFile { handle, size, superblock, .. } = self.linked_file(address.0)?;
        let path = mounts.path_of(superblock, &self.inner_path(address.0)?)?;
        Some(DirtyFile { path, size, handle })
    }

    /// What is on the lists of these file systems, and whether each list was read to its end.
    fn listed_inodes(
        &self,
        superblocks: &BTreeSet<u64>,
    ) -> Result<(BTreeSet<u64>, bool), ReadError> {
        let at = self.layout.writeback?;
        let mut collector = ListCollector::new(&self.memory, MAX_STEPS);
        // A disk has a flusher for each cgroup that writes to it.
        let (mut flushers, mut inodes) = (BTreeSet::new(), BTreeSet::new());
        for &superblock in superblocks {
            let device = self.memory.field(superblock, at.backing_device)?;
            collector.collect(device.wrapping_add(at.flushers), at.flusher_link, &mut flushers);
        }
        for flusher in flushers {
            // An inode moves both ways between these, and one pass could miss it in each.
            for list in [at.dirty, at.due, at.postponed, at.due, at.dirty] {
                collector.collect(flusher.wrapping_add(list), at.dirty_link, &mut inodes);
            }
        }
        // It leaves them once its last page is submitted, which is before the disk has that.
        for superblock in superblocks {
            let head = superblock.wrapping_add(at.being_written);
            collector.collect(head, at.being_written_link, &mut inodes);
        }
        Ok((inodes, collector.is_whole))
    }

    /// One of a file's paths from the root of its file system.
    fn inner_path(&self, inode: u64) -> Option<Vec<u8>> {
        let (at, dentry) = (self.layout.inode_identity.ok()?, &self.layout.dentry);
        let head = inode.wrapping_add(at.names);
        let names = list::unchecked(&self.memory, head, at.name_link, list::NEXT).take(MAX_LINKS);
        let is_named = |&name: &u64| {
            let fields = self.memory.fields(name, [dentry.parent, dentry.hashed, dentry.inode]);
            fields.is_ok_and(|[parent, hashed, own]| parent != name && hashed != 0 && own == inode)
        };
        names.filter(is_named).find_map(|name| self.path_below(0, name).ok())
    }
}

/// The superblocks of the mounts that are on block devices.
fn on_devices(mounts: &[Mount]) -> BTreeSet<u64> {
    mounts.iter().filter(|mount| mount.device.is_some()).map(|mount| mount.superblock).collect()
}
