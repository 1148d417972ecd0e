//! Mounts, dentries, open files and rings.

use super::Guest;

pub const EXT4: u64 = 0xef53;
pub const REGULAR: u64 = 0o100644;
const FOLDER: u64 = 0o040755;
const FMODE_OPENED: u64 = 1 << 19;

#[derive(Clone, Copy, Debug, Default)]
pub struct Place {
    pub mount: u64,
    pub dentry: u64,
}

impl Guest {
    fn dentry(&self, superblock: u64, parent: Option<u64>, name: &str, mode: u64) -> u64 {
        let values = [("i_mode", mode), ("i_sb", superblock), ("i_ino", 4026), ("i_size", 123)];
        let dentry = self.make("dentry", &[("d_inode", self.make("inode", &values))]);
        let short = if self.build.modern { "dentry.d_shortname" } else { "dentry.d_iname" };
        let (offset, room) = self.types.find(short).unwrap();
        let text =
            if name.len() < room as usize { dentry + offset } else { self.store(name.as_bytes()) };
        self.machine.write(self.physical(text), name.as_bytes());
        let values = [
            ("d_parent", parent.unwrap_or(dentry)),
            ("d_hash.pprev", parent.unwrap_or(0)),
            ("d_name.name", text),
            ("d_name.len", name.len() as u64),
            ("d_sb", superblock),
        ];
        self.set(dentry, "dentry", &values);
        dentry
    }

    /// Mounts `root` on `point`, or as the top of a tree of mounts.
    pub fn bind(&self, root: u64, point: Option<Place>) -> Place {
        let superblock = self.get(root, "dentry.d_sb");
        let mount = self.make("mount", &[("mnt.mnt_root", root), ("mnt.mnt_sb", superblock)]);
        let point = point.unwrap_or(Place { mount, dentry: root });
        self.set(mount, "mount", &[("mnt_parent", point.mount), ("mnt_mountpoint", point.dentry)]);
        Place { mount, dentry: root }
    }

    pub fn file_system(&self, magic: u64, point: Option<Place>) -> Place {
        let superblock = self.make("super_block", &[("s_magic", magic)]);
        self.bind(self.dentry(superblock, None, "/", FOLDER), point)
    }

    /// Makes each folder of `path`, and at its end a file, unless it ends in a slash.
    pub fn create(&self, within: Place, path: &str) -> Place {
        let superblock = self.get(within.dentry, "dentry.d_sb");
        let dentry = path.split_inclusive('/').fold(within.dentry, |parent, name| {
            let (name, mode) =
                name.strip_suffix('/').map_or((name, REGULAR), |name| (name, FOLDER));
            self.dentry(superblock, Some(parent), name, mode)
        });
        Place { dentry, ..within }
    }

    /// A pipe, a socket or the like, which lies in no folder.
    pub fn invent(&self, magic: u64, name: &str, mode: u64) -> Place {
        let root = self.file_system(magic, None);
        let dentry = self.dentry(self.get(root.dentry, "dentry.d_sb"), None, name, mode);
        let operations = self.make("dentry_operations", &[("d_dname", self.symbol("_stext"))]);
        self.set(dentry, "dentry", &[("d_op", operations)]);
        Place { dentry, ..root }
    }

    pub fn set_path(&self, path: u64, place: Place) {
        let mount = place.mount + self.offset("mount.mnt");
        self.set(path, "path", &[("mnt", mount), ("dentry", place.dentry)]);
    }

    pub fn set_folder(&self, task: u64, which: &str, place: Place) {
        let folders = self.get(task, "task_struct.fs");
        self.set_path(folders + self.offset(&format!("fs_struct.{which}")), place);
    }

    pub fn file(&self, place: Place) -> u64 {
        let file = self.make(if self.build.modern { "backing_file" } else { "file" }, &[]);
        let inode = self.get(place.dentry, "dentry.d_inode");
        self.set(file, "file", &[("f_inode", inode), ("f_mode", FMODE_OPENED)]);
        self.set_path(file + self.offset("file.f_path"), place);
        file
    }

    pub fn open(&self, task: u64, fd: u64, place: Place) -> u64 {
        let table = self.get(self.get(task, "task_struct.files"), "files_struct.fdt");
        let file = self.file(place);
        self.set_word(self.get(table, "fdtable.fd") + fd * 8, file);
        file
    }

    /// A ring of four entries, each filled with its slot's number. Three wait, across a wrap of the
    /// counters, and the array of indexes lists the slots backwards.
    pub fn ring(&self, task: u64, fd: u64, flags: u64) {
        let size = if flags & 1 << 10 != 0 { 128 } else { 64 };
        let entries: Vec<u8> = (0..4).flat_map(|slot| vec![slot; size]).collect();
        let values = [
            ("flags", flags),
            ("sq_entries", 4),
            ("sq_sqes", self.store(&entries)),
            ("sq_array", self.store([3u32, 2, 1, 0].map(u32::to_le_bytes).as_flattened())),
            ("rings", self.make("io_rings", &[("sq.head", u32::MAX.into()), ("sq.tail", 2)])),
        ];
        let ring = self.make("io_ring_ctx", &values);
        let file = self.open(task, fd, self.invent(0x0904_1934, "[io_uring]", 0o600));
        self.set(file, "file", &[("f_op", self.symbol("io_uring_fops")), ("private_data", ring)]);
    }
}
