//! The kernel's structures with their members in a seeded order, as BTF and as ISF.

use serde_json::{Map, Value, json};

/// `name` is 8 bytes, `name:N` is N bytes, `name=record` is a record, `=record` an anonymous one.
/// The members of a record whose name ends in `!` keep their order.
const COMMON: &str = "
list_head! next prev
hlist_bl_node! next pprev
path mnt dentry
length_and_hash! hash:4 len:4
qstr =length_and_hash name
task_io_accounting syscr syscw write_bytes rchar
task_struct flags:4 stack pid:4 tgid:4 start_time comm:16 tasks=list_head children=list_head \
  sibling=list_head thread_node=list_head group_leader real_parent exit_state:4 exit_code:4 \
  real_cred signal mm fs files ioac=task_io_accounting stack_canary pending=sigpending \
  thread_info=thread_info nsproxy cgroups nivcsw thread_pid pid_links:64 thread=thread_struct __state:4 other:1000
sigpending list=list_head signal
thread_info flags status:4
nsproxy mnt_ns count:4
mnt_namespace root seq ns=ns_common
css_set dfl_cgrp refcount:4
cgroup kn level:4
xarray xa_head xa_flags:4
xa_node shift:1 slots:512 marks:24
address_space host i_pages=xarray
page! flags other:56
file_system_type name fs_flags:4
cred uid:4 euid:4
signal_struct thread_head=list_head live:4 leader:4 flags:4 group_exit_code:4 \
  ioac=task_io_accounting
mm_struct =mm_fields cpu_bitmap start_brk brk start_stack env_start env_end saved_auxv:32 map_count:4
files_struct fdt count:4 next_fd:4
fdtable max_fds:4 fd
fs_struct root=path pwd=path
file f_path=path f_inode f_mode:4 f_flags:4 f_pos f_op private_data f_mapping
inode i_mode:2 i_size i_ino i_sb i_private i_rdev:4 i_uid:4 i_gid:4 i_mapping i_flags:4 dirtied_when =inode_times \
  i_generation:4 i_nlink:4 i_writecount:4 i_dentry i_sb_list=list_head i_io_list=list_head i_wb_list=list_head
super_block s_magic s_flags s_type s_uuid:16 s_fs_info s_bdev s_bdi s_inodes_wb=list_head
backing_dev_info wb_list=list_head bdi_list=list_head
bdi_writeback bdi_node=list_head b_dirty=list_head b_io=list_head b_more_io=list_head
kobject name parent entry=list_head
device kobj=kobject driver
dentry_operations d_dname d_hash
vfsmount mnt_root mnt_sb
mount mnt=vfsmount mnt_parent mnt_mountpoint mnt_ns mnt_mounts=list_head mnt_child=list_head
io_uring! head:4 tail:4
io_rings sq=io_uring cq=io_uring
io_ring_ctx flags:4 rings sq_array sq_sqes sq_entries:4
real_mode_header! text_start:4 trampoline_pgd:4
rb_node! parent rb_right rb_left
thread_struct fsbase gsbase
vm_special_mapping name pages
ns_common inum:4 count:4
net ns=ns_common
proto name:32 close
sock_common skc_family:2 skc_state:1 skc_prot skc_net skc_rcv_saddr:4 skc_num:2 skc_daddr:4 \
  skc_dport:2 skc_nulls_node
sock! common=sock_common sk_protocol:2 sk_socket
inet_timewait_sock! common=sock_common tw_substate:1
unix_sock! sk=sock addr peer
unix_address! len:4 name:112
socket sk type:2
socket_alloc! socket=socket vfs_inode=inode
inet_hashinfo ehash ehash_mask:4
upid nr:4 ns
pid level:4 tasks:32 numbers:32
idr idr_rt=xarray
pid_namespace idr=idr ns=ns_common
proc_inode! pid vfs_inode=inode
kset list=list_head
module_kobject kobj=kobject mod
module state:4 list=list_head name:56 taints refcnt:4 source_list=list_head mkobj=module_kobject \
  =module_parts
module_use source_list=list_head source
latch_tree_root tree:16
mod_tree_root root=latch_tree_root
mod_tree_node mod node=rb_node
";
const OLD: &str = "
rb_root! rb_node
module_layout base size:4
module_parts core_layout=module_layout init_layout=module_layout
mm_fields pgd exe_file arg_start arg_end mm_rb=rb_root
vm_area_struct vm_start vm_end vm_mm vm_flags vm_file vm_pgoff vm_ops vm_private_data vm_rb=rb_node
dentry d_parent d_name=qstr d_iname:32 d_hash=hlist_bl_node d_inode d_sb d_op \
  d_subdirs=list_head d_child=list_head d_u=dentry_links
dentry_links d_alias=hlist_bl_node
kernfs_node name parent
block_device bd_part bd_disk
hd_struct start_sect __dev=device
timespec64! tv_sec tv_nsec
inode_times i_mtime=timespec64 i_atime=timespec64 i_ctime=timespec64
";
const NEW: &str = "
pcpu_hot current_task top_of_stack
maple_tree ma_flags ma_root
maple_range_64! parent pivot:120 slot:128
maple_arange_64! parent pivot:72 slot:80 gap:80
mm_fields pgd exe_file arg_start arg_end mm_mt=maple_tree
vm_area_struct vm_start vm_end vm_mm vm_flags vm_file vm_pgoff vm_ops vm_private_data
module_memory base size:4
module_parts mem:32
dentry d_parent d_name=qstr d_shortname:40 d_hash=hlist_bl_node d_inode d_sb d_op \
  d_children d_sib=hlist_bl_node d_alias=hlist_bl_node
kernfs_node name __parent
block_device bd_start_sect bd_device=device
inode_times i_mtime_sec i_atime_sec i_ctime_sec i_mtime_nsec:4 i_atime_nsec:4 i_ctime_nsec:4
backing_file! file=file user_path=path
";
pub const RUNNING: u64 = 3;
pub const UP_TO_DATE: u64 = 2;
pub const DIRTY: u64 = 4;
const CONSTANTS: [(&str, u64); 6] = [
    ("MOD_MEM_NUM_TYPES", 2),
    ("SYSTEM_RUNNING", RUNNING),
    ("SYSTEM_SUSPEND", 7),
    ("PG_uptodate", UP_TO_DATE),
    ("PG_dirty", DIRTY),
    ("PG_writeback", 1),
];

struct Member {
    name: &'static str,
    offset: u64,
    record: Option<&'static str>,
    size: u64,
}

pub struct Types(Vec<(&'static str, Vec<Member>)>);

impl Types {
    pub fn new(modern: bool, seed: u64) -> Self {
        let lines = COMMON.lines().chain(if modern { NEW } else { OLD }.lines());
        let mut pending: Vec<Vec<_>> =
            lines.map(|line| line.split_whitespace().collect()).collect();
        pending.retain(|words| !words.is_empty());
        let (mut types, mut random) = (Self(Vec::new()), fastrand::Rng::with_seed(seed));
        while !pending.is_empty() {
            pending.retain_mut(|words| types.define(words, &mut random).is_none());
        }
        types
    }

    /// `None` while a record that this one contains is still undefined.
    fn define(&mut self, words: &mut [&'static str], random: &mut fastrand::Rng) -> Option<()> {
        if !words[0].ends_with('!') {
            random.shuffle(&mut words[1..]);
        }
        let (mut members, mut end) = (Vec::new(), 0u64);
        for word in &words[1..] {
            let (name, record, size) = match (word.split_once('='), word.split_once(':')) {
                (Some((name, record)), _) => (name, Some(record), self.size(record)?),
                (_, Some((name, size))) => (name, None, size.parse().unwrap()),
                _ => (*word, None, 8),
            };
            let offset = end.next_multiple_of(if name == "comm" { 1 } else { size.min(8) });
            members.push(Member { name, offset, record, size });
            end = offset + size;
        }
        self.0.push((words[0].trim_end_matches('!'), members));
        Some(())
    }

    fn members(&self, record: &str) -> Option<&[Member]> {
        self.0.iter().find(|(name, _)| *name == record).map(|(_, members)| &members[..])
    }

    pub fn size(&self, record: &str) -> Option<u64> {
        self.members(record)?.last().map(|last| (last.offset + last.size).next_multiple_of(8))
    }

    /// The offset and the size of `record.member.member`.
    pub fn find(&self, path: &str) -> Option<(u64, u64)> {
        let (record, rest) = path.split_once('.')?;
        self.members(record)?.iter().find_map(|member| {
            let inner = match rest.split_once('.') {
                _ if member.name == rest => return Some((member.offset, member.size)),
                _ if member.name.is_empty() => rest,
                Some((first, inner)) if first == member.name => inner,
                _ => return None,
            };
            let (offset, size) = self.find(&format!("{}.{inner}", member.record?))?;
            Some((member.offset + offset, size))
        })
    }

    /// Type 1 is an integer. Each record is followed by a typedef, which is what members refer to.
    pub fn btf(&self) -> Vec<u8> {
        let mut names = vec![0];
        let mut name = |text: &str| {
            names.extend(text.bytes().chain([0]));
            if text.is_empty() { 0 } else { (names.len() - text.len() - 1) as u32 }
        };
        let mut words = vec![name("long"), 1 << 24, 8, 64];
        for (number, (record, members)) in (1..).zip(&self.0) {
            let size = self.size(record).unwrap() as u32;
            words.extend([name(record), 4 << 24 | members.len() as u32, size]);
            for member in members {
                let index = self.0.iter().position(|(name, _)| Some(*name) == member.record);
                let kind = index.map_or(1, |index| 2 * index as u32 + 3);
                words.extend([name(member.name), kind, member.offset as u32 * 8]);
            }
            words.extend([name("alias"), 8 << 24, 2 * number]);
        }
        // A kind of the future, with one item, which only the table of shapes explains.
        words.extend([0, 20 << 24 | 1, 0, 0, 0, 0]);
        words.extend([name("system_states"), 6 << 24 | CONSTANTS.len() as u32, 4]);
        words.extend(CONSTANTS.iter().flat_map(|&(state, value)| [name(state), value as u32]));
        let length = words.len() as u32 * 4;
        let header = [0x1_eb9f, 32, 0, length, length + 84, names.len() as u32, length, 84];
        let words = header.into_iter().chain(words).chain([0; 20]).chain([4 | 8 << 8]);
        words.flat_map(u32::to_le_bytes).chain(names).collect()
    }

    /// Everything but the symbols.
    pub fn isf(&self) -> Value {
        let field = |member: &Member| {
            let (kind, name) = member.record.map_or(("base", "long"), |name| ("struct", name));
            let mut field = json!({"offset": member.offset, "type": {"kind": kind, "name": name}});
            if member.name.is_empty() {
                field["anonymous"] = true.into();
                return ("unnamed_field_0".into(), field);
            }
            (member.name.into(), field)
        };
        let records = self.0.iter().map(|(name, members)| {
            let fields: Map<_, _> = members.iter().map(field).collect();
            (name.to_string(), json!({"kind": "struct", "size": self.size(name), "fields": fields}))
        });
        let states: Map<_, _> =
            CONSTANTS.map(|(name, n)| (name.into(), n.into())).into_iter().collect();
        json!({
            "metadata": {"format": "6.2.0"},
            "base_types": {"pointer": {"size": 8, "kind": "int"}},
            "user_types": records.collect::<Map<_, _>>(),
            "enums": {"system_states": {"size": 4, "base": "long", "constants": states}},
        })
    }
}
