//! `mount` and `super_block`: the file systems that a process sees.

use std::collections::{HashMap, HashSet};

use super::list;
use crate::{BlockDevice, Kernel, ReadError, Task, VirtAddr};

/// The memory for one namespace's mounts, which is enough for some 50,000.
const MAX_BYTES: usize = 16 << 20;
/// How many mounts of one file are tried for one that no other covers.
const MAX_COVERED: usize = 16;
const MAX_PATH: usize = 4096;

/// One mounted file system.
#[derive(Clone, Debug)]
pub struct Mount {
    /// Where it is mounted. Empty for the root.
    pub path: Vec<u8>,
    /// The type of the file system, such as `ext4`.
    pub kind: Vec<u8>,
    pub uuid: [u8; 16],
    /// The folder of the file system that shows at `path`.
    pub root: Vec<u8>,
    pub device: Option<BlockDevice>,
    /// Of an overlayfs, once [`Kernel::add_layers`] has found them: its folders, the top one first.
    pub layers: Vec<Vec<u8>>,
    pub(super) dentry: u64,
    pub(super) superblock: u64,
}

/// A process's mounts, indexed to translate between its paths and those within a file system.
pub struct MountTable<'a> {
    by_path: HashMap<&'a [u8], &'a Mount>,
    /// Those that show the most of the file system come first.
    by_superblock: HashMap<u64, Vec<&'a Mount>>,
}

impl<'a> MountTable<'a> {
    /// Indexes what [`Task::mounts`] gave.
    pub fn new(mounts: &'a [Mount]) -> Self {
        let mut by_superblock: HashMap<_, Vec<_>> = HashMap::new();
        mounts.iter().for_each(|it| by_superblock.entry(it.superblock).or_default().push(it));
        by_superblock.values_mut().for_each(|all| all.sort_by_key(|it| it.root.len()));
        Self { by_path: mounts.iter().map(|it| (&it.path[..], it)).collect(), by_superblock }
    }

    /// The mount that a path leads into.
    pub fn containing(&self, path: &[u8]) -> Option<&'a Mount> {
        let mut ends = std::iter::once(path.len()).chain(memchr::memrchr_iter(b'/', path));
        ends.find_map(|end| self.by_path.get(&path[..end]).copied())
    }

    /// The path that leads to `inner` of a file system, unless no mount shows it.
    pub(super) fn path_of(&self, superblock: u64, inner: &[u8]) -> Option<Vec<u8>> {
        let showing = self.by_superblock.get(&superblock)?.iter().filter_map(|&mount| {
            let rest = inner.strip_prefix(&mount.root[..])?;
            matches!(rest, [] | [b'/', ..]).then(|| (mount, [&mount.path[..], rest].concat()))
        });
        let is_on_top = |(mount, path): &(&Mount, Vec<u8>)| {
            self.containing(path).is_some_and(|top| std::ptr::eq(top, *mount))
        };
        showing.take(MAX_COVERED).find(is_on_top).map(|(_, path)| path)
    }
}

impl Task<'_> {
    /// The mounts of the thread's namespace, without any that cannot be read or that lie beneath
    /// a folder which another covers. Of those with one path, the last hides the others. A
    /// namespace with too many is refused, since a part of its mounts would give wrong paths.
    pub fn mounts(&self) -> Result<Vec<Mount>, ReadError> {
        let (kernel, at) = (self.kernel, self.kernel.layout.mount_tree?);
        let first = kernel.memory.follow(self.address, [at.namespaces, at.namespace, at.root])?;
        let (mut waiting, mut mounts) = (vec![(first, Vec::new())], Vec::new());
        let (mut seen, mut room) = (HashSet::from([first]), MAX_BYTES);
        let mut spend = |bytes| {
            room = room.checked_sub(bytes).ok_or(ReadError::TooLarge(self.address()))?;
            Ok::<_, ReadError>(())
        };
        while let Some((address, path)) = waiting.pop() {
            let mount = kernel.mount(address, path);
            // A path that cannot be read may have cost as much time as the longest that can.
            spend(mount.as_ref().map_or(MAX_PATH, |it| it.root.len()))?;
            let Ok(mount) = mount else { continue };
            let head = address.wrapping_add(at.children);
            let mut children = Vec::new();
            let listed = list::unchecked(&kernel.memory, head, at.sibling, list::NEXT);
            for child in listed.take_while(|it| seen.insert(*it)) {
                let mountpoint = kernel.memory.field(child, kernel.layout.mount.mountpoint);
                let below = mountpoint.and_then(|dentry| kernel.path_below(mount.dentry, dentry));
                let length = below.as_ref().map_or(MAX_PATH, |it| mount.path.len() + it.len());
                spend(size_of::<Mount>() + length)?;
                children.extend(below.map(|below| (child, below)));
            }
            drop_covered(&mut children);
            let joined =
                |(child, below): (u64, Vec<u8>)| (child, [&mount.path[..], &below].concat());
            waiting.extend(children.into_iter().rev().map(joined));
            mounts.push(mount);
        }
        Ok(mounts)
    }
}

/// Sorts the children of one mount by their paths, and drops those that lie beneath another.
fn drop_covered(children: &mut Vec<(u64, Vec<u8>)>) {
    // With a slash at its end, a folder sorts directly before all that is beneath it.
    children.sort_by(|(_, a), (_, b)| a.iter().chain(b"/").cmp(b.iter().chain(b"/")));
    children.dedup_by(|(_, path), (_, kept)| {
        path.strip_prefix(&kept[..]).is_some_and(|rest| rest.starts_with(b"/"))
    });
}

impl Kernel {
    fn mount(&self, address: u64, path: Vec<u8>) -> Result<Mount, ReadError> {
        if path.len() > MAX_PATH {
            return Err(ReadError::TooLarge(VirtAddr(address)));
        }
        let (memory, mount, at) = (&self.memory, &self.layout.mount, self.layout.mount_tree?);
        let [dentry, superblock] = memory.fields(address, [mount.root, mount.superblock])?;
        let mut uuid = [0; 16];
        memory.read(superblock.wrapping_add(at.uuid), &mut uuid)?;
        let kind = memory.name(memory.follow(superblock, [at.kind, at.kind_name])?)?;
        let (root, device) = (self.path_below(0, dentry)?, self.block_device(superblock));
        Ok(Mount { path, kind, uuid, root, device, layers: Vec::new(), dentry, superblock })
    }
}
