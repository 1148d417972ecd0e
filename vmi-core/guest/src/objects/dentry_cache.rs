//! `dentry`: what a folder holds now, from the kernel's cache of names.
//!
//! The cache knows of a change at once. The disk may not for half a minute, and polling may never.

use std::collections::{BTreeSet, HashMap};

use super::file::{S_IFDIR, S_IFMT};
use super::mount::MountTable;
use super::{PathBuffer, list};
use crate::{FileHandle, Kernel, Mount};

const MAX_BYTES: usize = 64 << 20;
/// How many links are followed to find a folder, and again to list it.
const MAX_STEPS: usize = 1 << 20;

/// What a name in a folder stands for now.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct CachedEntry {
    /// 0 if the name is known not to exist.
    pub inode: u64,
    pub size: u64,
}

impl Kernel {
    /// The cached children of a folder of these mounts, or `None` if the folder is not cached.
    ///
    /// Nothing is known of a name that is left out: it was never looked up, was evicted or renamed,
    /// or lies past a limit.
    pub fn cached_names(
        &self,
        mounts: &[Mount],
        folder: &[u8],
    ) -> Option<HashMap<Vec<u8>, CachedEntry>> {
        let (tree, folder) = (self.layout.mount_tree.ok()?, self.find_dentry(mounts, folder)?);
        let mode = self.memory.follow(folder, [self.layout.dentry.inode, self.layout.inode.mode]);
        mode.ok().filter(|mode| mode & S_IFMT == S_IFDIR)?;
        let (head, mut children) = (folder.wrapping_add(tree.dentry_children), BTreeSet::new());
        let mut collector = list::ListCollector::new(&self.memory, MAX_STEPS);
        collector.collect(head, tree.dentry_sibling, &mut children);
        let (mut names, mut bytes, mut buffer) = (HashMap::new(), 0, PathBuffer::new());
        for child in children {
            let Some(name) = self.entry_name(child, &mut buffer) else { continue };
            let Some(entry) = self.cached_entry(folder, child) else { continue };
            bytes += name.len() + size_of::<(Vec<u8>, CachedEntry)>();
            if bytes > MAX_BYTES {
                break;
            }
            // A deleted file that is still open can share its name with a new one.
            let known = names.entry(name[1..].to_vec()).or_insert(entry);
            if entry.inode != 0 {
                *known = entry;
            }
        }
        Some(names)
    }

    fn cached_entry(&self, folder: u64, dentry: u64) -> Option<CachedEntry> {
        let (memory, at, of_inode) = (&self.memory, &self.layout.dentry, &self.layout.inode);
        let [parent, hashed, inode] =
            memory.fields(dentry, [at.parent, at.hashed, at.inode]).ok()?;
        match (hashed, inode) {
            _ if parent != folder => None,
            // It is being looked up.
            (0, 0) => None,
            (_, 0) => Some(CachedEntry::default()),
            (0, _) => {
                let links = memory.field(inode, self.layout.inode_identity.ok()?.links).ok()?;
                (links as u32 == 0).then(CachedEntry::default)
            }
            _ => {
                let [inode, size] = memory.fields(inode, [of_inode.number, of_inode.size]).ok()?;
                Some(CachedEntry { inode, size })
            }
        }
    }

    /// The regular file at a path of these mounts, if its name is cached.
    pub fn find_file(&self, mounts: &[Mount], path: &[u8]) -> Option<FileHandle> {
        let inode = self.memory.field(self.find_dentry(mounts, path)?, self.layout.dentry.inode);
        Some(self.linked_file(inode.ok()?)?.handle)
    }

    /// Finds the cached dentry of a path, without following symbolic links.
    fn find_dentry(&self, mounts: &[Mount], path: &[u8]) -> Option<u64> {
        let (memory, tree) = (&self.memory, self.layout.mount_tree.ok()?);
        let mount = MountTable::new(mounts).containing(path)?;
        let (mut folder, mut steps, mut buffer) = (mount.dentry, 0..MAX_STEPS, PathBuffer::new());
        for name in path[mount.path.len()..].split(|&it| it == b'/').filter(|it| !it.is_empty()) {
            let head = folder.wrapping_add(tree.dentry_children);
            let children = list::unchecked(memory, head, tree.dentry_sibling, list::NEXT);
            let is_wanted = |&child: &u64| {
                self.entry_name(child, &mut buffer).is_some_and(|own| own[1..] == *name)
                    && self.cached_entry(folder, child).is_some_and(|it| it.inode != 0)
            };
            folder = children.zip(&mut steps).map(|(child, _)| child).find(is_wanted)?;
        }
        Some(folder)
    }
}
