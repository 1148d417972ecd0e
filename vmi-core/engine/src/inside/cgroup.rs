//! A thread's place in the unified hierarchy of control groups.

use uw_guest::{Kernel, Task, VirtAddr};

use super::{follow, offsets, word};

const MAX_DEPTH: usize = 64;

/// The path as `/proc/PID/cgroup` has it outside any cgroup namespace.
pub fn cgroup(kernel: &Kernel, task: Task<'_>) -> Option<Vec<u8>> {
    let to_node = offsets(kernel, ["task_struct.cgroups", "css_set.dfl_cgrp", "cgroup.kn"])?;
    let name_at = kernel.offset_of("kernfs_node.name")?;
    let parent_at =
        kernel.offset_of("kernfs_node.parent").or(kernel.offset_of("kernfs_node.__parent"))?;
    let (mut node, mut path) = (follow(kernel, task.address().0, &to_node)?, Vec::new());
    for _ in 0..MAX_DEPTH {
        let parent = word(kernel, node, parent_at)?;
        if parent == 0 {
            return Some(if path.is_empty() { b"/".into() } else { path });
        }
        let mut name = [0; 256];
        let read = kernel.space().read_some(VirtAddr(word(kernel, node, name_at)?), &mut name);
        let length = name[..read].iter().position(|&byte| byte == 0)?;
        (node, path) = (parent, [b"/", &name[..length], &path].concat());
    }
    None
}
