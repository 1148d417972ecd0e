//! `dentry` and `mount`: the path of an open file, as `/proc/PID/fd` shows it.

use super::file::InodeFields;
use crate::bytes::until_nul;
use crate::{Kernel, ReadError, VirtAddr};

const DELETED: &[u8] = b" (deleted)";
/// `PATH_MAX`, and room for the mark of a deleted file.
const CAPACITY: usize = 4096 + DELETED.len();
/// Mounts stacked on each other add no text, so the buffer alone does not end a walk.
const MAX_MOUNTS: usize = 256;
/// A name of up to this length lies inside its dentry on every kernel.
const SHORT_NAME: usize = 32;

/// The longest name that a file system on a disk allows.
const NAME_MAX: usize = 255;

const PIPEFS: u32 = 0x5049_5045;
pub(super) const SOCKFS: u32 = 0x534f_434b;
const ANON_INODE_FS: u32 = 0x0904_1934;
const PIDFS: u32 = 0x5049_4446;
const NSFS: u32 = 0x6e73_6673;

/// Room for one path. It is filled from the end, as a path is walked from the file up.
pub struct PathBuffer {
    bytes: Box<[u8; CAPACITY]>,
    start: usize,
}

impl PathBuffer {
    /// Allocates an empty buffer.
    pub fn new() -> Self {
        Self { bytes: Box::new([0; CAPACITY]), start: CAPACITY }
    }

    /// The path written last.
    pub fn bytes(&self) -> &[u8] {
        &self.bytes[self.start..]
    }

    #[inline]
    fn grow(&mut self, length: usize) -> Option<&mut [u8]> {
        self.start = self.start.checked_sub(length)?;
        Some(&mut self.bytes[self.start..][..length])
    }

    #[inline]
    fn prepend(&mut self, text: &[u8]) -> Option<()> {
        self.grow(text.len()).map(|room| room.copy_from_slice(text))
    }

    fn prepend_numbered(&mut self, kind: &[u8], mut number: u64) -> Option<()> {
        self.prepend(b"]")?;
        loop {
            self.prepend(&[b'0' + (number % 10) as u8])?;
            number /= 10;
            if number == 0 {
                self.prepend(b":[")?;
                return self.prepend(kind);
            }
        }
    }
}

/// A `struct path`, with the whole `struct mount` in place of its public part.
#[derive(Clone, Copy)]
pub struct Location {
    pub mount: u64,
    pub dentry: u64,
}

/// Where a file's name comes from.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Naming {
    /// It has, or had, a name in some folder.
    Tree,
    /// The kernel makes its name up, as for a pipe or a memfd.
    Dynamic,
}

struct DentryFields {
    address: u64,
    parent: u64,
    hashed: bool,
    name: u64,
    length: usize,
    short_name: [u64; SHORT_NAME / 8],
}

struct MountFields {
    address: u64,
    root: u64,
    parent: u64,
    mountpoint: u64,
}

impl Kernel {
    pub(super) fn location(&self, path: u64) -> Result<Location, ReadError> {
        let at = &self.layout.mount;
        let [mount, dentry] = self.memory.fields(path, [at.path_mount, at.path_dentry])?;
        Ok(Location { mount: mount.wrapping_sub(at.public_part), dentry })
    }

    #[inline(always)]
    fn dentry(&self, address: u64) -> Option<DentryFields> {
        let at = &self.layout.dentry;
        let [a, b, c, d] = [0, 8, 16, 24].map(|into| at.short_name + into);
        let offsets = [at.parent, at.hashed, at.name, at.name_length, a, b, c, d];
        let [parent, hashed, name, length, short_name @ ..] =
            self.memory.fields(address, offsets).ok()?;
        let length = length as u32 as usize;
        Some(DentryFields { address, parent, hashed: hashed != 0, name, length, short_name })
    }

    #[inline(always)]
    fn mount_fields(&self, address: u64) -> Option<MountFields> {
        let at = &self.layout.mount;
        let [root, parent, mountpoint] =
            self.memory.fields(address, [at.root, at.parent, at.mountpoint]).ok()?;
        Some(MountFields { address, root, parent, mountpoint })
    }

    /// Writes a file's path into `path`, and leaves that empty if it cannot be read or is too long.
    pub(super) fn write_path(
        &self,
        at: Location,
        inode: &InodeFields,
        path: &mut PathBuffer,
    ) -> Naming {
        path.start = CAPACITY;
        let Some((dentry, mount)) = self.dentry(at.dentry).zip(self.mount_fields(at.mount)) else {
            return Naming::Tree;
        };
        let detached = dentry.parent == dentry.address && dentry.address != mount.root;
        let (naming, written) = if detached && self.has_dynamic_name(&dentry) {
            (Naming::Dynamic, self.write_dynamic(&dentry, inode, path))
        } else {
            (Naming::Tree, self.write_tree_path(dentry, mount, path))
        };
        if written.is_none() {
            path.start = CAPACITY;
        }
        naming
    }

    fn has_dynamic_name(&self, dentry: &DentryFields) -> bool {
        let at = &self.layout.dentry;
        let operations = self.memory.field(dentry.address, at.operations);
        operations.and_then(|table| self.memory.field(table, at.dynamic_name)).is_ok_and(|f| f != 0)
    }

    /// Writes the path of a file that has a name in a folder. The walk goes up to the top of the
    /// mount tree, and so past the root of a chroot. A container's own root is the top of its
    /// namespace's tree.
    fn write_tree_path(
        &self,
        file: DentryFields,
        mut mount: MountFields,
        path: &mut PathBuffer,
    ) -> Option<()> {
        if !file.hashed && file.parent != file.address {
            path.prepend(DELETED)?;
        }
        let (end, mut address, mut known) = (path.start, file.address, Some(file));
        for _ in 0..MAX_MOUNTS {
            if self.prepend_names(mount.root, address, known, path)? != mount.root {
                return None;
            }
            if mount.parent == mount.address {
                return if path.start == end { path.prepend(b"/") } else { Some(()) };
            }
            (address, known) = (mount.mountpoint, None);
            mount = self.mount_fields(mount.parent)?;
        }
        None
    }

    /// The path from the folder `top`, or from the root of the file system, down to `dentry`.
    pub(super) fn path_below(&self, top: u64, dentry: u64) -> Result<Vec<u8>, ReadError> {
        let mut path = PathBuffer::new();
        let walked = self.prepend_names(top, dentry, None, &mut path);
        walked.map(|_| path.bytes().to_vec()).ok_or(ReadError::Inconsistent(VirtAddr(dentry)))
    }

    /// The name of a dentry on a disk, behind a slash.
    pub(super) fn entry_name<'b>(&self, dentry: u64, path: &'b mut PathBuffer) -> Option<&'b [u8]> {
        let dentry = self.dentry(dentry).filter(|it| (1..=NAME_MAX).contains(&it.length))?;
        path.start = CAPACITY;
        self.prepend_component(&dentry, path).map(|()| path.bytes())
    }

    /// Walks up from `address`, which may be `known` already, to `top` or to the root of the file
    /// system. Returns the dentry at which it stopped.
    #[inline(always)]
    fn prepend_names(
        &self,
        top: u64,
        mut address: u64,
        mut known: Option<DentryFields>,
        path: &mut PathBuffer,
    ) -> Option<u64> {
        while address != top {
            let dentry = known.take().or_else(|| self.dentry(address))?;
            if dentry.parent == address {
                break;
            }
            self.prepend_component(&dentry, path)?;
            address = dentry.parent;
        }
        Some(address)
    }

    #[inline(always)]
    fn prepend_component(&self, dentry: &DentryFields, path: &mut PathBuffer) -> Option<()> {
        // A rename under us can pair one name's length with another's text.
        if self.prepend_name(dentry, path)?.iter().any(|&byte| byte == 0 || byte == b'/') {
            return None;
        }
        path.prepend(b"/")
    }

    #[inline]
    fn prepend_name<'b>(
        &self,
        dentry: &DentryFields,
        path: &'b mut PathBuffer,
    ) -> Option<&'b [u8]> {
        let room = path.grow(dentry.length)?;
        let inside = dentry.name == dentry.address.wrapping_add(self.layout.dentry.short_name);
        if inside && dentry.length <= SHORT_NAME && dentry.name.is_multiple_of(8) {
            let text = dentry.short_name.map(u64::to_le_bytes);
            room.copy_from_slice(&text.as_flattened()[..dentry.length]);
        } else {
            self.memory.read(dentry.name, room).ok()?;
        }
        Some(room)
    }

    fn write_dynamic(
        &self,
        dentry: &DentryFields,
        inode: &InodeFields,
        path: &mut PathBuffer,
    ) -> Option<()> {
        match inode.magic {
            PIPEFS => path.prepend_numbered(b"pipe", inode.number),
            SOCKFS => path.prepend_numbered(b"socket", inode.number),
            NSFS => path.prepend_numbered(until_nul(&self.namespace_kind(inode)?), inode.number),
            PIDFS => path.prepend(b"anon_inode:[pidfd]"),
            ANON_INODE_FS => {
                self.prepend_name(dentry, path)?;
                path.prepend(b"anon_inode:")
            }
            _ => {
                path.prepend(DELETED)?;
                self.prepend_name(dentry, path)?;
                path.prepend(b"/")
            }
        }
    }

    fn namespace_kind(&self, inode: &InodeFields) -> Option<[u8; 24]> {
        let at = self.layout.namespace.as_ref()?;
        let name = self.memory.follow(inode.address, [at.of_inode, at.operations, at.name]).ok()?;
        let mut text = [0; 24];
        self.memory.read(name, &mut text).ok().map(|()| text)
    }
}
