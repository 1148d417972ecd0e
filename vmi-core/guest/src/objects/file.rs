//! `file` and `inode`: what kind of thing is open, and its state.

use uw_record::{FileKind, OpenFile};

use super::path::{Location, Naming, PathBuffer};
use crate::{Kernel, ReadError};

/// `FMODE_OPENED` and `FMODE_CREATED`. Their neighbours have moved; these two have kept their
/// places since they came with Linux 4.19. Before that both bits are unused.
const OPENED_AND_CREATED: u64 = 0b11 << 19;
/// The namespace of mounts that no process can see.
const MNT_NS_INTERNAL: u64 = -22i64 as u64;

pub(super) const S_IFMT: u64 = 0o170000;
pub(super) const S_IFDIR: u64 = 0o040000;
pub(super) const S_IFREG: u64 = 0o100000;
pub(super) const S_IFSOCK: u64 = 0o140000;
pub(super) const S_IFCHR: u64 = 0o020000;
pub(super) const S_IFBLK: u64 = 0o060000;

/// Whether the regular files of this file system hold data, rather than show the kernel's state.
fn stores_data(magic: u32) -> bool {
    !matches!(
        magic,
        0x9fa0 // proc
            | 0x6265_6572 // sysfs
            | 0x0027_e0eb // cgroup
            | 0x6367_7270 // cgroup2
            | 0x6462_6720 // debugfs
            | 0x7472_6163 // tracefs
            | 0x7363_6673 // securityfs
            | 0xf97c_ff8c // selinuxfs
            | 0x4341_5d53 // smackfs
            | 0x5a3c_69f0 // apparmorfs
            | 0xcafe_4a11 // bpf
            | 0x6265_6570 // configfs
            | 0xde5e_81e4 // efivarfs
            | 0x6165_676c // pstore
            | 0x4249_4e4d // binfmt_misc
            | 0x1980_0202 // mqueue
            | 0x6e73_6673 // nsfs
            | 0x5049_4446 // pidfs
            | 0x6573_5543 // fusectl
            | 0x6e66_7364 // nfsd
            | 0x6759_6969 // rpc_pipefs
            | 0x0765_5821 // resctrl
            | 0x9584_58f6 // hugetlbfs
            | 0xabba_1974 // xenfs
            | 0x6c6f_6f70 // binderfs
    )
}

/// What one read of an `inode` gives.
pub struct InodeFields {
    pub address: u64,
    pub number: u64,
    /// Which file system it is on.
    pub magic: u32,
    mode: u64,
    size: u64,
}

impl InodeFields {
    fn kind(&self, naming: Naming) -> FileKind {
        match self.mode & S_IFMT {
            S_IFREG if naming == Naming::Tree && stores_data(self.magic) => FileKind::Regular,
            S_IFDIR => FileKind::Directory,
            S_IFSOCK => FileKind::Socket,
            0o010000 => FileKind::Pipe,
            S_IFCHR | S_IFBLK => FileKind::Device,
            _ => FileKind::Other,
        }
    }
}

impl Kernel {
    #[inline]
    fn inode_fields(&self, address: u64) -> Result<InodeFields, ReadError> {
        let at = &self.layout.inode;
        let [mode, size, number, superblock] =
            self.memory.fields(address, [at.mode, at.size, at.number, at.superblock])?;
        let magic = self.memory.field(superblock, at.magic)? as u32;
        Ok(InodeFields { address, number, magic, mode, size })
    }

    fn describe<'b>(
        &self,
        at: Location,
        inode: &InodeFields,
        path: &'b mut PathBuffer,
    ) -> OpenFile<'b> {
        let naming = self.write_path(at, inode, path);
        OpenFile {
            kind: inode.kind(naming),
            size: (inode.mode & S_IFMT == S_IFREG).then_some(inode.size),
            path: path.bytes(),
            ..OpenFile::default()
        }
    }

    /// Describes the `struct path` of a working or root folder.
    pub(super) fn folder<'b>(
        &self,
        address: u64,
        path: &'b mut PathBuffer,
    ) -> Result<OpenFile<'b>, ReadError> {
        let location = self.location(address)?;
        let inode =
            self.inode_fields(self.memory.field(location.dentry, self.layout.dentry.inode)?)?;
        Ok(self.describe(location, &inode, path))
    }

    pub(super) fn open_file<'b>(
        &self,
        file: u64,
        path: &'b mut PathBuffer,
    ) -> Result<OpenFile<'b>, ReadError> {
        self.file_at(file, self.layout.file.path, path)
    }

    /// Describes the file behind a mapping, by the path that the user opened.
    ///
    /// A mapping of an overlayfs file refers to the file in the layer beneath. Newer kernels give
    /// that file its path within the layer, and store the user's path after the `struct file`.
    pub(super) fn mapped_file<'b>(
        &self,
        file: u64,
        path: &'b mut PathBuffer,
    ) -> Result<OpenFile<'b>, ReadError> {
        self.file_at(file, self.user_path(file).unwrap_or(self.layout.file.path), path)
    }

    /// The number of the inode at that same path.
    pub(super) fn mapped_inode_number(&self, file: u64) -> Result<u64, ReadError> {
        let at = &self.layout;
        match self.user_path(file).map(|path| path + at.mount.path_dentry) {
            Some(dentry) => self.memory.follow(file, [dentry, at.dentry.inode, at.inode.number]),
            None => self.memory.follow(file, [at.file.inode, at.inode.number]),
        }
    }

    #[inline]
    fn user_path(&self, file: u64) -> Option<u64> {
        self.layout.user_path.filter(|&at| self.is_layer_file(file, at) == Ok(true))
    }

    /// Whether overlayfs opened this file in one of its layers.
    ///
    /// The flag that says so has moved between releases, so this checks what only such a file has:
    /// a private mount, and a second path whose mount and dentry are of one file system.
    fn is_layer_file(&self, file: u64, user_path: u64) -> Result<bool, ReadError> {
        let (memory, layout) = (&self.memory, &self.layout);
        let own = self.location(file.wrapping_add(layout.file.path))?;
        if memory.field(own.mount, layout.mount.namespace)? != MNT_NS_INTERNAL {
            return Ok(false);
        }
        let user = self.location(file.wrapping_add(user_path))?;
        let superblock = memory.field(user.mount, layout.mount.superblock)?;
        Ok(superblock != 0 && superblock == memory.field(user.dentry, layout.dentry.superblock)?)
    }

    #[inline]
    fn file_at<'b>(
        &self,
        file: u64,
        path_offset: u64,
        path: &'b mut PathBuffer,
    ) -> Result<OpenFile<'b>, ReadError> {
        let (at, mount) = (&self.layout.file, &self.layout.mount);
        let (vfsmount, dentry) = (path_offset + mount.path_mount, path_offset + mount.path_dentry);
        let [vfsmount, dentry, inode, mode, flags, position] = self
            .memory
            .fields(file, [vfsmount, dentry, at.inode, at.mode, at.flags, at.position])?;
        let location = Location { mount: vfsmount.wrapping_sub(mount.public_part), dentry };
        Ok(OpenFile {
            created: mode & OPENED_AND_CREATED == OPENED_AND_CREATED,
            flags: flags as u32,
            position: Some(position),
            ..self.describe(location, &self.inode_fields(inode)?, path)
        })
    }
}
