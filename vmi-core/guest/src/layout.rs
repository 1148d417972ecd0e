//! The offsets that we read at, looked up once. What differs between kernels is told by which
//! members and symbols exist, never by the version, since distributions backport.

use crate::DiscoveryError;
use crate::profile::{Symbols, Types};

/// Declares a group of offsets, each with the members that it may be called by.
macro_rules! offsets {
    ($group:ident { $($field:ident: $member:literal $(| $other:literal)*,)+ }) => {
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

offsets!(Task {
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

offsets!(Signal {
    thread_head: "signal_struct.thread_head",
    live: "signal_struct.live",
    leader: "signal_struct.leader",
    flags: "signal_struct.flags",
    group_exit_code: "signal_struct.group_exit_code",
});

offsets!(Io {
    of_task: "task_struct.ioac",
    of_ended: "signal_struct.ioac",
    reads: "task_io_accounting.syscr",
    writes: "task_io_accounting.syscw",
    dirtied: "task_io_accounting.write_bytes",
});

offsets!(Mm {
    pgd: "mm_struct.pgd",
    exe_file: "mm_struct.exe_file",
    arg_start: "mm_struct.arg_start",
    arg_end: "mm_struct.arg_end",
});

offsets!(Descriptors {
    table: "files_struct.fdt",
    count: "fdtable.max_fds",
    slots: "fdtable.fd",
    root: "fs_struct.root",
    cwd: "fs_struct.pwd",
});

offsets!(File {
    path: "file.f_path",
    inode: "file.f_inode",
    mode: "file.f_mode",
    flags: "file.f_flags",
    position: "file.f_pos",
    operations: "file.f_op",
    private_data: "file.private_data",
});

offsets!(Inode {
    mode: "inode.i_mode",
    size: "inode.i_size",
    number: "inode.i_ino",
    superblock: "inode.i_sb",
    magic: "super_block.s_magic",
});

offsets!(Dentry {
    parent: "dentry.d_parent",
    name: "dentry.d_name.name",
    name_length: "dentry.d_name.len",
    short_name: "dentry.d_iname" | "dentry.d_shortname",
    hashed: "dentry.d_hash.pprev",
    inode: "dentry.d_inode",
    superblock: "dentry.d_sb",
    operations: "dentry.d_op",
    name_maker: "dentry_operations.d_dname",
});

offsets!(Mount {
    path_mount: "path.mnt",
    path_dentry: "path.dentry",
    public_part: "mount.mnt",
    root: "mount.mnt.mnt_root",
    superblock: "mount.mnt.mnt_sb",
    parent: "mount.mnt_parent",
    mountpoint: "mount.mnt_mountpoint",
    namespace: "mount.mnt_ns",
});

offsets!(Namespace {
    of_inode: "inode.i_private",
    operations: "ns_common.ops",
    name: "proc_ns_operations.name",
});

offsets!(Vma {
    start: "vm_area_struct.vm_start",
    end: "vm_area_struct.vm_end",
    mm: "vm_area_struct.vm_mm",
    flags: "vm_area_struct.vm_flags" | "vm_area_struct.flags",
    file: "vm_area_struct.vm_file",
    page_offset: "vm_area_struct.vm_pgoff",
});

offsets!(Code {
    space_id: "mm_struct.context.ctx_id",
    main_start: "mm_struct.start_code",
    main_end: "mm_struct.end_code",
    ops: "vm_area_struct.vm_ops",
    copies: "vm_area_struct.anon_vma",
    pages: "file.f_mapping",
    host: "address_space.host",
    generation: "inode.i_generation",
});

offsets!(Maple {
    root: "mm_struct.mm_mt.ma_root",
    pivots: "maple_range_64.pivot",
    slots: "maple_range_64.slot",
    gap_pivots: "maple_arange_64.pivot",
    gap_slots: "maple_arange_64.slot",
});

offsets!(RedBlack {
    root: "mm_struct.mm_rb.rb_node",
    node: "vm_area_struct.vm_rb",
    left: "vm_area_struct.vm_rb.rb_left",
    right: "vm_area_struct.vm_rb.rb_right",
});

offsets!(Uring {
    flags: "io_ring_ctx.flags",
    rings: "io_ring_ctx.rings",
    order: "io_ring_ctx.sq_array",
    entries: "io_ring_ctx.sq_sqes",
    capacity: "io_ring_ctx.sq_entries",
    head: "io_rings.sq.head",
    tail: "io_rings.sq.tail",
});

pub enum VmaTree {
    Maple(Maple),
    RedBlack(RedBlack),
}

pub struct Layout {
    pub task: Task,
    pub signal: Signal,
    pub io: Option<Io>,
    pub mm: Mm,
    pub descriptors: Descriptors,
    pub file: File,
    pub inode: Inode,
    pub dentry: Dentry,
    pub mount: Mount,
    pub namespace: Option<Namespace>,
    pub vma: Vma,
    pub vma_tree: VmaTree,
    pub code: Option<Code>,
    /// With the address of the operations that only a ring's file has.
    pub uring: Option<(Uring, u64)>,
    /// From a file that overlayfs opened in one of its layers to the path that the user opened.
    pub user_path: Option<u64>,
    /// The task flags of threads that never run in user mode.
    pub kernel_only: u32,
}

const PF_IO_WORKER: u32 = 0x10;
const PF_USER_WORKER: u32 = 0x4000;
const PF_KTHREAD: u32 = 0x20_0000;

impl Layout {
    pub fn new(types: &Types, symbols: &Symbols) -> Result<Self, DiscoveryError> {
        // These bits meant other things before the kernel had such threads.
        let flag = |symbol, flag| symbols.get(symbol).map_or(0, |_| flag);
        Ok(Self {
            task: Task::new(types)?,
            signal: Signal::new(types)?,
            io: Io::new(types).ok(),
            mm: Mm::new(types)?,
            descriptors: Descriptors::new(types)?,
            file: File::new(types)?,
            inode: Inode::new(types)?,
            dentry: Dentry::new(types)?,
            mount: Mount::new(types)?,
            namespace: Namespace::new(types).ok(),
            vma: Vma::new(types)?,
            vma_tree: match RedBlack::new(types) {
                Ok(tree) => VmaTree::RedBlack(tree),
                Err(_) => VmaTree::Maple(Maple::new(types)?),
            },
            code: Code::new(types).ok(),
            uring: Uring::new(types).ok().zip(symbols.get("io_uring_fops")),
            user_path: types.offset("backing_file.user_path"),
            kernel_only: PF_KTHREAD
                | flag("create_io_thread", PF_IO_WORKER)
                | flag("vhost_task_create", PF_USER_WORKER),
        })
    }
}
