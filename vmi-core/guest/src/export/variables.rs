//! The types of the kernel's variables that Volatility's plugins start from. BTF has none of them.

use std::collections::HashMap;

use super::Build;
use super::graph::{Id, Type};

/// Each line is a type and its variables. `*` makes a pointer, and `[N]` an array.
const DECLARATIONS: &str = "
    atomic_notifier_head: keyboard_notifier_list
    char: _text _etext *log_buf
    dentry_operations: sockfs_dentry_operations
    fb_info: *registered_fb[32]
    file_operations: socket_file_ops
    files_struct: init_files
    fs_struct: init_fs
    ftrace_ops: *ftrace_ops_list ftrace_list_end
    gate_struct: idt_table[256]
    idr: prog_idr
    int: cap_last_cap num_registered_fb __start___tracepoints_ptrs
    kset: *module_kset
    list_head: bpf_kallsyms ftrace_mod_maps ftrace_ops_trampoline_list modules
    list_head: net_namespace_list super_blocks tty_drivers
    long unsigned int: module_addr_max module_addr_min page_offset_base vmemmap_base
    mm_struct: init_mm
    mod_tree_root: mod_tree
    net: init_net
    nsproxy: init_nsproxy
    pid_namespace: init_pid_ns
    printk_ringbuffer: *prb
    resource: iomem_resource ioport_resource
    seq_operations: tcp4_seq_ops tcp6_seq_ops udp_seq_ops udp6_seq_ops
    task_struct: init_task
    tcp_seq_afinfo: tcp4_seq_afinfo tcp6_seq_afinfo
    udp_seq_afinfo: udp4_seq_afinfo udp6_seq_afinfo udplite4_seq_afinfo udplite6_seq_afinfo
    unsigned int: log_buf_len log_first_idx log_next_idx
    uts_namespace: init_uts_ns";

/// The type of a global variable.
#[derive(Clone, Copy, Default)]
pub struct VariableType {
    pub of: Id,
    pub pointer: bool,
    pub count: Option<u64>,
}

/// The types of the variables, by name. What this build lacks is left out.
pub fn types<'a>(build: &'a Build<'_>) -> HashMap<&'a str, VariableType> {
    let graph = &build.graph;
    let plain = |of| VariableType { of, ..VariableType::default() };
    let mut types: HashMap<_, _> = graph.variables().map(|(name, of)| (name, plain(of))).collect();
    let named: HashMap<_, _> = (graph.all())
        .filter_map(|(id, it)| match it {
            Type::Number { name, size, .. } | Type::Record { name, size: Some(size), .. } => {
                // clang's name for what gcc calls so.
                Some((if name == "unsigned long" { "long unsigned int" } else { name }, (id, size)))
            }
            _ => None,
        })
        .collect();
    for (kind, variables) in DECLARATIONS.lines().filter_map(|line| line.trim().split_once(": ")) {
        let Some(&(of, _)) = named.get(kind) else { continue };
        for variable in variables.split(' ') {
            let (name, count) = variable.split_once('[').unwrap_or((variable, ""));
            let count = count.strip_suffix(']').and_then(|count| count.parse().ok());
            let pointer = name.starts_with('*');
            types.insert(name.trim_start_matches('*'), VariableType { of, pointer, count });
        }
    }
    if let Some(&(of, _)) = named.get("char") {
        let count = Some(build.banner.len() as u64);
        types.insert("linux_banner", VariableType { count, ..plain(of) });
    }
    if let Some(&(of, size)) = named.get("taint_flag") {
        let count = Some(taint_flags(build, size));
        types.insert("taint_flags", VariableType { count, ..plain(of) });
    }
    // Its structure had no name before Linux 6.13.
    let keeps_time = |&id: &Id| {
        graph.members(id).take(2).map(|it| it.name).eq([Some("seq"), Some("timekeeper")])
    };
    types.extend(graph.all().map(|(id, _)| id).find(keeps_time).map(|of| ("tk_core", plain(of))));
    types
}

/// The length of `taint_flags`, which the distance to the next symbol does not give: padding lies
/// between them. Each entry begins with the flag's letter and with what is printed without it.
fn taint_flags(build: &Build<'_>, size: u32) -> u64 {
    let entries = build.taint_flags.chunks_exact(size.max(1) as usize);
    entries.take_while(|entry| matches!(entry, [b'A'..=b'Z', b' ' | b'G', ..])).count() as u64
}
