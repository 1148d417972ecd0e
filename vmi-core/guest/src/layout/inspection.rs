//! The offsets that only listings and dumps need.

use crate::DiscoveryError;
use crate::ReadError::{self, Unsupported};
use crate::profile::{Symbols, Types};

offsets!(SockOffsets {
    family: "sock_common.skc_family",
    state: "sock_common.skc_state",
    handler: "sock_common.skc_prot",
    handler_name: "proto.name",
    namespace: "sock_common.skc_net",
    namespace_number: "net.ns.inum",
    local_host: "sock_common.skc_rcv_saddr",
    local_port: "sock_common.skc_num",
    remote_host: "sock_common.skc_daddr",
    remote_port: "sock_common.skc_dport",
    waiting_state: "inet_timewait_sock.tw_substate",
    protocol: "sock.sk_protocol",
    socket: "sock.sk_socket",
    of_socket: "socket.sk",
    kind: "socket.type",
    inode: "socket_alloc.vfs_inode",
});

offsets!(Ipv6SockOffsets {
    local_host: "sock_common.skc_v6_rcv_saddr",
    remote_host: "sock_common.skc_v6_daddr",
});

offsets!(UnixSockOffsets {
    address: "unix_sock.addr",
    peer: "unix_sock.peer",
    length: "unix_address.len",
    name: "unix_address.name",
});

offsets!(NetlinkSockOffsets {
    port: "netlink_sock.portid",
    remote_port: "netlink_sock.dst_portid"
});

offsets!(PacketSockOffsets { protocol: "packet_sock.num", interface: "packet_sock.ifindex" });

offsets!(TcpTableOffsets {
    buckets: "inet_hashinfo.ehash",
    mask: "inet_hashinfo.ehash_mask",
    link: "sock_common.skc_nulls_node",
});

offsets!(ProcessMemoryOffsets {
    heap_start: "mm_struct.start_brk",
    heap_end: "mm_struct.brk",
    stack: "mm_struct.start_stack",
    environment_start: "mm_struct.env_start",
    environment_end: "mm_struct.env_end",
    auxiliary_vector: "mm_struct.saved_auxv",
    area_count: "mm_struct.map_count",
    operations: "vm_area_struct.vm_ops",
    private_data: "vm_area_struct.vm_private_data",
    special_name: "vm_special_mapping.name",
    fs_base: "task_struct.thread.fsbase",
    gs_base: "task_struct.thread.gsbase",
});

offsets!(AreaNameOffsets { of_area: "vm_area_struct.anon_name", text: "anon_vma_name.name" });

offsets!(VdsoOffsets { of_mm: "mm_struct.context.vdso_image", data: "vdso_image.data" });

offsets!(PidOffsets {
    of_task: "task_struct.thread_pid",
    task_link: "task_struct.pid_links",
    tasks: "pid.tasks",
    level: "pid.level",
    numbers: "pid.numbers",
    number: "upid.nr",
    namespace: "upid.ns",
    namespace_number: "pid_namespace.ns.inum",
    table: "pid_namespace.idr.idr_rt.xa_head",
    slots: "xa_node.slots",
});

offsets!(ProcInodeOffsets {
    pid: "proc_inode.pid",
    inode: "proc_inode.vfs_inode",
    namespace_number: "mnt_namespace.ns.inum",
});

offsets!(ModuleOffsets {
    state: "module.state",
    link: "module.list",
    name: "module.name",
    taints: "module.taints",
    memory: "module.mem" | "module.core_layout",
    base: "module_memory.base" | "module_layout.base",
    size: "module_memory.size" | "module_layout.size",
});

offsets!(ModuleUseOffsets {
    references: "module.refcnt",
    users: "module.source_list",
    link: "module_use.source_list",
    user: "module_use.source",
});

offsets!(ModuleFolderOffsets {
    list: "kset.list",
    link: "module_kobject.kobj.entry",
    module: "module_kobject.mod",
});

offsets!(ModuleTreeOffsets {
    root: "mod_tree_root.root.tree",
    node: "mod_tree_node.node",
    module: "mod_tree_node.mod",
    left: "rb_node.rb_left",
    right: "rb_node.rb_right",
});

/// More kinds of memory than any kernel gives a module.
const MAX_MODULE_PARTS: u32 = 16;

/// What leads to every task by its number.
#[derive(Clone, Copy)]
pub struct Pids {
    pub at: PidOffsets,
    /// The address of `init_pid_ns`.
    pub first_namespace: u64,
    pub upid_size: u64,
}

/// What leads to the loaded modules.
pub struct Modules {
    pub at: ModuleOffsets,
    /// The address of their list.
    pub list: u64,
    /// The offset in a module of each description of a part of its memory, the code first.
    pub parts: Vec<u64>,
    pub uses: Option<ModuleUseOffsets>,
    /// With the address of `module_kset`.
    pub folders: Option<(ModuleFolderOffsets, u64)>,
    /// With the address of `mod_tree`.
    pub tree: Option<(ModuleTreeOffsets, u64)>,
}

impl Modules {
    fn new(types: &Types, symbols: &Symbols) -> Option<Self> {
        let at = ModuleOffsets::new(types).ok()?;
        let parts = match types.offset("module.init_layout") {
            Some(init) => vec![at.memory, init],
            None => {
                let count = types.constant("MOD_MEM_NUM_TYPES")?.min(MAX_MODULE_PARTS);
                let size = types.size("module_memory")?;
                (0..count.into()).map(|index: u64| at.memory + index * size).collect()
            }
        };
        Some(Self {
            at,
            list: symbols.get("modules")?,
            parts,
            uses: ModuleUseOffsets::new(types).ok(),
            folders: ModuleFolderOffsets::new(types).ok().zip(symbols.get("module_kset")),
            tree: ModuleTreeOffsets::new(types).ok().zip(symbols.get("mod_tree")),
        })
    }
}

/// The offsets of one kernel for listings and dumps.
pub struct Inspection {
    pub sock: Result<SockOffsets, ReadError>,
    pub ipv6: Option<Ipv6SockOffsets>,
    pub unix: Option<UnixSockOffsets>,
    pub netlink: Option<NetlinkSockOffsets>,
    pub packet: Option<PacketSockOffsets>,
    /// With the address of `tcp_hashinfo`.
    pub tcp_table: Result<(TcpTableOffsets, u64), ReadError>,
    pub memory: Result<ProcessMemoryOffsets, ReadError>,
    pub area_name: Option<AreaNameOffsets>,
    pub vdso: Option<VdsoOffsets>,
    /// The address of the operations of areas such as the vDSO.
    pub special_operations: Option<u64>,
    pub pids: Result<Pids, ReadError>,
    pub proc_inode: Result<ProcInodeOffsets, ReadError>,
    /// `None` in a kernel that takes no modules.
    pub modules: Option<Result<Modules, ReadError>>,
    pub task_state: Option<u64>,
    pub device_number: Option<u64>,
}

impl Inspection {
    /// Looks up the offsets.
    pub fn new(types: &Types, symbols: &Symbols) -> Self {
        let pids = || {
            let (at, upid_size) = (PidOffsets::new(types).ok()?, types.size("upid")?);
            Some(Pids { at, first_namespace: symbols.get("init_pid_ns")?, upid_size })
        };
        let tcp_table = TcpTableOffsets::new(types).ok().zip(symbols.get("tcp_hashinfo"));
        let modules = |_| Modules::new(types, symbols).ok_or(Unsupported("known modules"));
        Self {
            sock: SockOffsets::new(types).or(Err(Unsupported("known sockets"))),
            ipv6: Ipv6SockOffsets::new(types).ok(),
            unix: UnixSockOffsets::new(types).ok(),
            netlink: NetlinkSockOffsets::new(types).ok(),
            packet: PacketSockOffsets::new(types).ok(),
            tcp_table: tcp_table.ok_or(Unsupported("a known table of TCP connections")),
            memory: ProcessMemoryOffsets::new(types).or(Err(Unsupported("known memory areas"))),
            area_name: AreaNameOffsets::new(types).ok(),
            vdso: VdsoOffsets::new(types).ok(),
            special_operations: symbols.get("special_mapping_vmops"),
            pids: pids().ok_or(Unsupported("a known table of PIDs")),
            proc_inode: ProcInodeOffsets::new(types).or(Err(Unsupported("a known /proc"))),
            modules: symbols.get("modules").map(modules),
            task_state: types.offset("task_struct.__state").or(types.offset("task_struct.state")),
            device_number: types.offset("inode.i_rdev"),
        }
    }
}
