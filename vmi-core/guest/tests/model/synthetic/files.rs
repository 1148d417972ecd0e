//! Mounts, dentries, open files and rings.

use super::Guest;
use super::machine::PAGE;
use super::types::{DIRTY, UP_TO_DATE};

pub const EXT4: u64 = 0xef53;
pub const REGULAR: u64 = 0o100644;
const FOLDER: u64 = 0o040755;
const FMODE_OPENED: u64 = 1 << 19;

#[derive(Clone, Copy, Debug, Default)]
pub struct Location {
    pub mount: u64,
    pub dentry: u64,
}

impl Guest {
    /// The offsets of a dentry's list of children, and of its link in its parent's.
    pub fn child_list(&self) -> [u64; 2] {
        let names =
            if self.build.modern { ["d_children", "d_sib"] } else { ["d_subdirs", "d_child"] };
        names.map(|name| self.offset(&format!("dentry.{name}")))
    }

    fn dentry(&self, superblock: u64, parent: Option<u64>, name: &str, mode: u64) -> u64 {
        let values = [("i_mode", mode), ("i_sb", superblock), ("i_ino", 4026), ("i_size", 123)];
        let inode = self.make("inode", &values);
        let dentry = self.make("dentry", &[("d_inode", inode)]);
        let alias = if self.build.modern { "dentry.d_alias" } else { "dentry.d_u.d_alias" };
        self.set(inode, "inode", &[("i_nlink", 1), ("i_dentry", dentry + self.offset(alias))]);
        if let Some(parent) = parent {
            let [children, sibling] = self.child_list();
            self.set_word(dentry + sibling, self.word(parent + children));
            self.set_word(parent + children, dentry + sibling);
        }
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
    pub fn bind(&self, root: u64, point: Option<Location>) -> Location {
        let superblock = self.get(root, "dentry.d_sb");
        let mount = self.make("mount", &[("mnt.mnt_root", root), ("mnt.mnt_sb", superblock)]);
        self.empty_list(mount, "mount.mnt_mounts");
        if let Some(point) = point {
            self.append(point.mount, "mount.mnt_mounts", mount, "mount.mnt_child");
        }
        let point = point.unwrap_or(Location { mount, dentry: root });
        self.set(mount, "mount", &[("mnt_parent", point.mount), ("mnt_mountpoint", point.dentry)]);
        Location { mount, dentry: root }
    }

    pub fn file_system(&self, magic: u64, point: Option<Location>) -> Location {
        let kind = self.make("file_system_type", &[("name", self.store(b"ext4\0"))]);
        let values = [("s_magic", magic), ("s_type", kind), ("s_uuid", magic)];
        let superblock = self.make("super_block", &values);
        self.bind(self.dentry(superblock, None, "/", FOLDER), point)
    }

    /// Puts a file system on the block device at this path below `/sys`, and returns its `kobject`.
    pub fn put_on_device(&self, file_system: Location, path: &str, sector: u64) -> u64 {
        let name = |name: &str| ("name", self.store(format!("{name}\0").as_bytes()));
        let (above, own) = path.rsplit_once('/').unwrap();
        let child = |parent, own| self.make("kobject", &[name(own), ("parent", parent)]);
        let (device, kobject) = if self.build.modern {
            let device = self.make("block_device", &[("bd_start_sect", sector)]);
            (device, device + self.offset("block_device.bd_device.kobj"))
        } else {
            let partition = self.make("hd_struct", &[("start_sect", sector)]);
            let device = self.make("block_device", &[("bd_part", partition)]);
            (device, partition + self.offset("hd_struct.__dev.kobj"))
        };
        self.set(kobject, "kobject", &[name(own), ("parent", above.split('/').fold(0, child))]);
        self.set(self.get(file_system.dentry, "dentry.d_sb"), "super_block", &[("s_bdev", device)]);
        kobject
    }

    /// Puts a file system on a disk of its own, and returns that disk's flusher.
    pub fn add_flusher(&self, file_system: Location) -> u64 {
        self.put_on_device(file_system, "devices/virtual/block/vda", 0);
        let superblock = self.get(file_system.dentry, "dentry.d_sb");
        let (device, flusher) =
            (self.make("backing_dev_info", &[]), self.make("bdi_writeback", &[]));
        self.set(superblock, "super_block", &[("s_bdi", device)]);
        self.empty_list(superblock, "super_block.s_inodes_wb");
        self.empty_list(device, "backing_dev_info.wb_list");
        let (all, link) =
            (self.symbol("bdi_list"), device + self.offset("backing_dev_info.bdi_list"));
        self.set_word(all, link);
        self.set_word(link, all);
        self.append(device, "backing_dev_info.wb_list", flusher, "bdi_writeback.bdi_node");
        for list in ["b_dirty", "b_io", "b_more_io"] {
            self.empty_list(flusher, &format!("bdi_writeback.{list}"));
        }
        flusher
    }

    /// Gives a file one dirty page, puts it on the `list` of `owner`, and returns its inode.
    pub fn make_dirty(&self, file: Location, owner: u64, list: &str) -> u64 {
        let inode = self.get(file.dentry, "dentry.d_inode");
        let page = self.make("page", &[("flags", 1 << DIRTY)]);
        let pages = self.make("address_space", &[("host", inode), ("i_pages.xa_head", page)]);
        self.set(inode, "inode", &[("i_mapping", pages)]);
        let link =
            if list.ends_with("s_inodes_wb") { "inode.i_wb_list" } else { "inode.i_io_list" };
        self.append(owner, list, inode, link);
        inode
    }

    /// Makes each folder of `path`, and at its end a file, unless it ends in a slash.
    pub fn create(&self, within: Location, path: &str) -> Location {
        let superblock = self.get(within.dentry, "dentry.d_sb");
        let dentry = path.split_inclusive('/').fold(within.dentry, |parent, name| {
            let (name, mode) =
                name.strip_suffix('/').map_or((name, REGULAR), |name| (name, FOLDER));
            self.dentry(superblock, Some(parent), name, mode)
        });
        Location { dentry, ..within }
    }

    /// A pipe, a socket or the like, which lies in no folder.
    pub fn pseudo_file(&self, magic: u64, name: &str, mode: u64) -> Location {
        let root = self.file_system(magic, None);
        let dentry = self.dentry(self.get(root.dentry, "dentry.d_sb"), None, name, mode);
        let operations = self.make("dentry_operations", &[("d_dname", self.symbol("_stext"))]);
        self.set(dentry, "dentry", &[("d_op", operations)]);
        Location { dentry, ..root }
    }

    pub fn set_path(&self, path: u64, location: Location) {
        let mount = location.mount + self.offset("mount.mnt");
        self.set(path, "path", &[("mnt", mount), ("dentry", location.dentry)]);
    }

    pub fn set_folder(&self, task: u64, which: &str, location: Location) {
        let folders = self.get(task, "task_struct.fs");
        self.set_path(folders + self.offset(&format!("fs_struct.{which}")), location);
    }

    pub fn file(&self, location: Location) -> u64 {
        let file = self.make(if self.build.modern { "backing_file" } else { "file" }, &[]);
        let inode = self.get(location.dentry, "dentry.d_inode");
        self.set(file, "file", &[("f_inode", inode), ("f_mode", FMODE_OPENED)]);
        self.set_path(file + self.offset("file.f_path"), location);
        file
    }

    pub fn open(&self, task: u64, fd: u64, location: Location) -> u64 {
        let table = self.get(self.get(task, "task_struct.files"), "files_struct.fdt");
        let file = self.file(location);
        self.set_word(self.get(table, "fdtable.fd") + fd * 8, file);
        file
    }

    /// Gives an open file a size, and these pages in the cache, each filled with its index plus 1.
    /// The array of `struct page` is made to fit, so a guest can have only one such file.
    pub fn cache(&self, file: u64, size: u64, indexes: &[u64]) {
        let (inode, node) = (self.get(file, "file.f_inode"), self.make("xa_node", &[]));
        let pages = self.make("address_space", &[("host", inode), ("i_pages.xa_head", node | 2)]);
        self.set(file, "file", &[("f_mapping", pages)]);
        self.set(inode, "inode", &[("i_mapping", pages), ("i_size", size)]);
        let first = self.machine.allocate(indexes.len() as u64 * PAGE, PAGE);
        for (frame, &index) in (first..).step_by(PAGE as usize).zip(indexes) {
            let page = self.make("page", &[("flags", 1 << UP_TO_DATE)]);
            self.set_word(self.symbol("vmemmap_base"), page - frame / PAGE * 64);
            self.set_word(node + self.offset("xa_node.slots") + index * 8, page);
            self.machine.write(frame, &[index as u8 + 1; PAGE as usize]);
        }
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
        let file = self.open(task, fd, self.pseudo_file(0x0904_1934, "[io_uring]", 0o600));
        self.set(file, "file", &[("f_op", self.symbol("io_uring_fops")), ("private_data", ring)]);
    }
}
