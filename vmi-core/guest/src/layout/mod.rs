//! The offsets that we read at, looked up once. What differs between kernels is told by which
//! members and symbols exist, never by the version, since distributions backport.

use crate::DiscoveryError;
use crate::ReadError::{self, Unsupported};
use crate::profile::{Symbols, Types};

/// Declares a struct of offsets. Each field lists the names that its member has had in different
/// kernels, and the first that exists is used.
macro_rules! offsets {
    ($group:ident { $($field:ident: $member:literal $(| $other:literal)*),+ $(,)? }) => {
        #[derive(Clone, Copy)]
        pub struct $group {
            $(pub $field: u64,)+
        }

        impl $group {
            fn new(types: &Types) -> Result<Self, DiscoveryError> {
                Ok(Self {
                    $($field: types.require($member)
                        $(.or_else(|error| types.offset($other).ok_or(error)))*?,)+
                })
            }
        }
    };
}

mod inspection;

pub use inspection::{Inspection, Modules};

offsets!(TaskOffsets {
    flags: "task_struct.flags",
    stack: "task_struct.stack",
    pid: "task_struct.pid",
    tgid: "task_struct.tgid",
    start_time: "task_struct.start_time",
    comm: "task_struct.comm",
    tasks: "task_struct.tasks",
    children: "task_struct.children",
    sibling: "task_struct.sibling",
    thread_node: "task_struct.thread_node",
    group_leader: "task_struct.group_leader",
    real_parent: "task_struct.real_parent",
    exit_state: "task_struct.exit_state",
    exit_code: "task_struct.exit_code",
    real_cred: "task_struct.real_cred",
    euid: "cred.euid",
    signal: "task_struct.signal",
    mm: "task_struct.mm",
    fs: "task_struct.fs",
    files: "task_struct.files",
});

offsets!(SignalOffsets {
    thread_head: "signal_struct.thread_head",
    live: "signal_struct.live",
    leader: "signal_struct.leader",
    flags: "signal_struct.flags",
    group_exit_code: "signal_struct.group_exit_code",
});

offsets!(IoOffsets {
    of_task: "task_struct.ioac",
    reads: "task_io_accounting.syscr",
    writes: "task_io_accounting.syscw",
    dirtied: "task_io_accounting.write_bytes",
});

offsets!(MmOffsets {
    pgd: "mm_struct.pgd",
    exe_file: "mm_struct.exe_file",
    arg_start: "mm_struct.arg_start",
    arg_end: "mm_struct.arg_end",
});

offsets!(DescriptorOffsets {
    table: "files_struct.fdt",
    count: "fdtable.max_fds",
    slots: "fdtable.fd",
    root: "fs_struct.root",
    cwd: "fs_struct.pwd",
});

offsets!(FileOffsets {
    path: "file.f_path",
    inode: "file.f_inode",
    mode: "file.f_mode",
    flags: "file.f_flags",
    position: "file.f_pos",
    operations: "file.f_op",
    private_data: "file.private_data",
});

offsets!(InodeOffsets {
    mode: "inode.i_mode",
    size: "inode.i_size",
    number: "inode.i_ino",
    superblock: "inode.i_sb",
    magic: "super_block.s_magic",
});

offsets!(DentryOffsets {
    parent: "dentry.d_parent",
    name: "dentry.d_name.name",
    name_length: "dentry.d_name.len",
    short_name: "dentry.d_iname" | "dentry.d_shortname",
    hashed: "dentry.d_hash.pprev",
    inode: "dentry.d_inode",
    superblock: "dentry.d_sb",
    operations: "dentry.d_op",
    dynamic_name: "dentry_operations.d_dname",
});

offsets!(MountOffsets {
    path_mount: "path.mnt",
    path_dentry: "path.dentry",
    public_part: "mount.mnt",
    root: "mount.mnt.mnt_root",
    superblock: "mount.mnt.mnt_sb",
    parent: "mount.mnt_parent",
    mountpoint: "mount.mnt_mountpoint",
    namespace: "mount.mnt_ns",
});

offsets!(NamespaceOffsets {
    of_inode: "inode.i_private",
    operations: "ns_common.ops",
    name: "proc_ns_operations.name",
});

offsets!(VmaOffsets {
    start: "vm_area_struct.vm_start",
    end: "vm_area_struct.vm_end",
    mm: "vm_area_struct.vm_mm",
    flags: "vm_area_struct.vm_flags" | "vm_area_struct.flags",
    file: "vm_area_struct.vm_file",
    page_offset: "vm_area_struct.vm_pgoff",
});

offsets!(CodeOffsets {
    space_id: "mm_struct.context.ctx_id",
    main_start: "mm_struct.start_code",
    main_end: "mm_struct.end_code",
    ops: "vm_area_struct.vm_ops",
    copies: "vm_area_struct.anon_vma",
    pages: "file.f_mapping",
    host: "address_space.host",
    generation: "inode.i_generation",
});

offsets!(MapleOffsets {
    root: "mm_struct.mm_mt.ma_root",
    pivots: "maple_range_64.pivot",
    slots: "maple_range_64.slot",
    gap_pivots: "maple_arange_64.pivot",
    gap_slots: "maple_arange_64.slot",
});

offsets!(RedBlackOffsets {
    root: "mm_struct.mm_rb.rb_node",
    node: "vm_area_struct.vm_rb",
    left: "vm_area_struct.vm_rb.rb_left",
    right: "vm_area_struct.vm_rb.rb_right",
});

offsets!(UringOffsets {
    flags: "io_ring_ctx.flags",
    rings: "io_ring_ctx.rings",
    order: "io_ring_ctx.sq_array",
    entries: "io_ring_ctx.sq_sqes",
    capacity: "io_ring_ctx.sq_entries",
    head: "io_rings.sq.head",
    tail: "io_rings.sq.tail",
});

offsets!(InodeStatusOffsets {
    file_pages: "file.f_mapping",
    host: "address_space.host",
    pages: "inode.i_mapping",
    uid: "inode.i_uid",
    gid: "inode.i_gid",
    mtime_sec: "inode.i_mtime.tv_sec" | "inode.__i_mtime.tv_sec" | "inode.i_mtime_sec",
    mtime_nsec: "inode.i_mtime.tv_nsec" | "inode.__i_mtime.tv_nsec" | "inode.i_mtime_nsec",
    atime_sec: "inode.i_atime.tv_sec" | "inode.__i_atime.tv_sec" | "inode.i_atime_sec",
    atime_nsec: "inode.i_atime.tv_nsec" | "inode.__i_atime.tv_nsec" | "inode.i_atime_nsec",
    ctime_sec: "inode.i_ctime.tv_sec" | "inode.__i_ctime.tv_sec" | "inode.i_ctime_sec",
    ctime_nsec: "inode.i_ctime.tv_nsec" | "inode.__i_ctime.tv_nsec" | "inode.i_ctime_nsec",
});

offsets!(XArrayOffsets {
    head: "address_space.i_pages.xa_head",
    shift: "xa_node.shift",
    slots: "xa_node.slots",
});

offsets!(MountTreeOffsets {
    namespaces: "task_struct.nsproxy",
    namespace: "nsproxy.mnt_ns",
    root: "mnt_namespace.root",
    children: "mount.mnt_mounts",
    sibling: "mount.mnt_child",
    uuid: "super_block.s_uuid",
    private: "super_block.s_fs_info",
    kind: "super_block.s_type",
    kind_name: "file_system_type.name",
    dentry_children: "dentry.d_children" | "dentry.d_subdirs",
    dentry_sibling: "dentry.d_sib" | "dentry.d_child",
});

offsets!(WritebackOffsets {
    backing_device: "super_block.s_bdi",
    being_written: "super_block.s_inodes_wb",
    being_written_link: "inode.i_wb_list",
    flushers: "backing_dev_info.wb_list",
    flusher_link: "bdi_writeback.bdi_node",
    dirty: "bdi_writeback.b_dirty",
    due: "bdi_writeback.b_io",
    postponed: "bdi_writeback.b_more_io",
    dirty_link: "inode.i_io_list",
    marks: "xa_node.marks",
});

offsets!(ScanningOffsets {
    device_link: "backing_dev_info.bdi_list",
    dirtied_when: "inode.dirtied_when",
    inode_flags: "inode.i_flags",
    name_hash: "dentry.d_name.hash",
    switches: "task_struct.nivcsw",
    next_descriptor: "files_struct.next_fd",
    writers: "inode.i_writecount",
});

offsets!(BufferHeadOffsets {
    first: "page.private",
    folio: "buffer_head.b_page" | "buffer_head.b_folio",
    next: "buffer_head.b_this_page",
    state: "buffer_head.b_state",
    size: "buffer_head.b_size",
});

offsets!(IomapStateOffsets {
    of_folio: "page.private",
    filled: "iomap_folio_state.state" | "iomap_page.uptodate",
    block_bits: "inode.i_blkbits",
});

offsets!(InodeIdentityOffsets {
    generation: "inode.i_generation",
    links: "inode.i_nlink",
    in_use_link: "inode.i_sb_list",
    names: "inode.i_dentry",
    name_link: "dentry.d_u.d_alias" | "dentry.d_alias",
});

offsets!(BlockDeviceOffsets {
    of_superblock: "super_block.s_bdev",
    start: "block_device.bd_start_sect" | "hd_struct.start_sect",
    kobject: "block_device.bd_device.kobj" | "hd_struct.__dev.kobj",
    name: "kobject.name",
    parent: "kobject.parent",
});

offsets!(CgroupOffsets {
    of_task: "task_struct.cgroups",
    unified: "css_set.dfl_cgrp",
    node: "cgroup.kn",
    name: "kernfs_node.name",
    parent: "kernfs_node.parent" | "kernfs_node.__parent",
});

offsets!(PendingSignalOffsets {
    set: "task_struct.pending.signal",
    thread_flags: "task_struct.thread_info.flags",
});

/// What leads from a file's `address_space` to its pages in RAM.
#[derive(Clone, Copy)]
pub struct PageCache {
    pub tree: XArrayOffsets,
    /// The address of the variable that points to the first `struct page`.
    pub vmemmap_base: u64,
    pub page_struct_size: u64,
    /// The flag of a page whose content has been read or written.
    pub up_to_date: u64,
    /// The flags of a page that is dirty or under writeback.
    pub unwritten: u64,
}

impl PageCache {
    fn new(types: &Types, symbols: &Symbols) -> Option<Self> {
        let flag = |name| 1u64.checked_shl(types.constant(name)?);
        Some(Self {
            tree: XArrayOffsets::new(types).ok()?,
            vmemmap_base: symbols.get("vmemmap_base")?,
            page_struct_size: types.size("page").filter(|&size| size > 0)?,
            up_to_date: flag("PG_uptodate")?,
            unwritten: flag("PG_dirty")? | flag("PG_writeback")?,
        })
    }
}

/// How a process's mappings are indexed.
pub enum VmaTree {
    Maple(MapleOffsets),
    RedBlack(RedBlackOffsets),
}

/// All the offsets of one kernel. A group that is missing costs only the feature that needs it.
pub struct Layout {
    pub task: TaskOffsets,
    pub signal: SignalOffsets,
    pub io: Result<IoOffsets, ReadError>,
    pub mm: MmOffsets,
    pub descriptors: DescriptorOffsets,
    pub file: FileOffsets,
    pub inode: InodeOffsets,
    pub dentry: DentryOffsets,
    pub mount: MountOffsets,
    pub namespace: Option<NamespaceOffsets>,
    pub vma: VmaOffsets,
    pub vma_tree: VmaTree,
    pub code: Result<CodeOffsets, ReadError>,
    /// With the address of the operations that only a ring's file has.
    pub uring: Option<(UringOffsets, u64)>,
    pub inode_status: Result<InodeStatusOffsets, ReadError>,
    pub page_cache: Result<PageCache, ReadError>,
    pub buffer_head: Option<BufferHeadOffsets>,
    pub iomap_state: Option<IomapStateOffsets>,
    pub writeback: Result<WritebackOffsets, ReadError>,
    /// With the address of `bdi_list`.
    pub scanning: Option<(ScanningOffsets, u64)>,
    pub inode_identity: Result<InodeIdentityOffsets, ReadError>,
    pub mount_tree: Result<MountTreeOffsets, ReadError>,
    /// With the offset of a block device's pointer to its `hd_struct`, where those are apart.
    pub block_device: Option<(BlockDeviceOffsets, Option<u64>)>,
    pub cgroup: Result<CgroupOffsets, ReadError>,
    pub pending_signals: Result<PendingSignalOffsets, ReadError>,
    /// The address of `tasklist_lock`.
    pub task_list_lock: Option<u64>,
    /// From a file that overlayfs opened in one of its layers to the path that the user opened.
    pub user_path: Option<u64>,
    /// The task flags of threads that never run in user mode.
    pub kernel_only: u32,
    pub inspection: Inspection,
}

const PF_IO_WORKER: u32 = 0x10;
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;

impl Layout {
    /// Looks up the offsets. It fails only for those that every feature needs.
    pub fn new(types: &Types, symbols: &Symbols) -> Result<Self, DiscoveryError> {
        // These bits meant other things before the kernel had such threads.
        let flag = |symbol, flag| symbols.get(symbol).map_or(0, |_| flag);
        Ok(Self {
            task: TaskOffsets::new(types)?,
            signal: SignalOffsets::new(types)?,
            io: IoOffsets::new(types).or(Err(Unsupported("CONFIG_TASK_IO_ACCOUNTING"))),
            mm: MmOffsets::new(types)?,
            descriptors: DescriptorOffsets::new(types)?,
            file: FileOffsets::new(types)?,
            inode: InodeOffsets::new(types)?,
            dentry: DentryOffsets::new(types)?,
            mount: MountOffsets::new(types)?,
            namespace: NamespaceOffsets::new(types).ok(),
            vma: VmaOffsets::new(types)?,
            vma_tree: match RedBlackOffsets::new(types) {
                Ok(tree) => VmaTree::RedBlack(tree),
                Err(_) => VmaTree::Maple(MapleOffsets::new(types)?),
            },
            code: CodeOffsets::new(types).or(Err(Unsupported("numbered address spaces"))),
            uring: UringOffsets::new(types).ok().zip(symbols.get("io_uring_fops")),
            inode_status: InodeStatusOffsets::new(types).or(Err(Unsupported("known inode times"))),
            page_cache: PageCache::new(types, symbols).ok_or(Unsupported("a known page cache")),
            buffer_head: BufferHeadOffsets::new(types).ok(),
            iomap_state: IomapStateOffsets::new(types).ok(),
            writeback: WritebackOffsets::new(types)
                .or(Err(Unsupported("known lists of dirty files"))),
            scanning: ScanningOffsets::new(types).ok().zip(symbols.get("bdi_list")),
            inode_identity: InodeIdentityOffsets::new(types).or(Err(Unsupported("known inodes"))),
            mount_tree: MountTreeOffsets::new(types).or(Err(Unsupported("a known tree of mounts"))),
            block_device: BlockDeviceOffsets::new(types)
                .ok()
                .map(|at| (at, types.offset("block_device.bd_part"))),
            cgroup: CgroupOffsets::new(types).or(Err(Unsupported("cgroups"))),
            pending_signals: PendingSignalOffsets::new(types)
                .or(Err(Unsupported("known signal structures"))),
            task_list_lock: symbols.get("tasklist_lock"),
            user_path: types.offset("backing_file.user_path"),
            kernel_only: PF_KTHREAD
                | flag("create_io_thread", PF_IO_WORKER)
                | flag("vhost_task_create", PF_USER_WORKER),
            inspection: Inspection::new(types, symbols),
        })
    }
}
