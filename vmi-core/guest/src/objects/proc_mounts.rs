//! `proc_inode`: mounts that cover a process's folder in `/proc`, or something in it.

use std::collections::HashSet;

use super::list;
use crate::{Budget, Kernel, ReadError, Task};

const PROC_MAGIC: u32 = 0x9fa0;
/// Nothing in a process's folder lies deeper than this.
const MAX_DEPTH: usize = 16;

/// A mount that covers part of `/proc`.
pub(crate) struct CoveredProcess<'a> {
    pub task: Task<'a>,
    /// What is covered, from the top of that `/proc`.
    pub path: Vec<u8>,
    /// The inode number of the mount's namespace.
    pub namespace: u32,
}

impl Task<'_> {
    /// The address of the thread's mount namespace.
    pub(crate) fn mount_namespace(&self) -> Result<u64, ReadError> {
        let at = self.kernel.layout.mount_tree?;
        self.kernel.memory.field(self.part(at.namespaces, "namespaces")?, at.namespace)
    }
}

impl Kernel {
    /// The processes whose folders are covered in a mount namespace.
    pub(crate) fn covered_processes(
        &self,
        namespace: u64,
        budget: &mut Budget,
    ) -> Result<Vec<CoveredProcess<'_>>, ReadError> {
        let (memory, layout) = (&self.memory, &self.layout);
        let (at, proc) = (layout.mount_tree?, layout.inspection.proc_inode?);
        let [root, number] = memory.fields(namespace, [at.root, proc.namespace_number])?;
        let (mut waiting, mut seen, mut covered) = (vec![root], HashSet::new(), Vec::new());
        while let Some(mount) = waiting.pop() {
            let magic = memory.follow(mount, [layout.mount.superblock, layout.inode.magic])?;
            for child in list::entries(memory, mount.wrapping_add(at.children), at.sibling)? {
                budget.spend(4 * size_of_val(&child))?;
                waiting.extend(seen.insert(child).then_some(child));
                if magic as u32 != PROC_MAGIC {
                    continue;
                }
                let mountpoint = memory.field(child, layout.mount.mountpoint)?;
                if let Some(task) = self.owner_in_proc(mountpoint)? {
                    let path = self.path_below(0, mountpoint)?;
                    budget.spend(path.len())?;
                    covered.push(CoveredProcess { task, path, namespace: number as u32 });
                }
            }
        }
        Ok(covered)
    }

    /// The task in whose folder a dentry of `/proc` lies. The folder's name is its number in some
    /// PID namespace, so the inode is asked.
    fn owner_in_proc(&self, mut dentry: u64) -> Result<Option<Task<'_>>, ReadError> {
        let (at, proc) = (&self.layout.dentry, self.layout.inspection.proc_inode?);
        for _ in 0..MAX_DEPTH {
            let [parent, inode] = self.memory.fields(dentry, [at.parent, at.inode])?;
            match self.memory.field(inode.wrapping_sub(proc.inode), proc.pid)? {
                0 if parent == dentry => break,
                0 => dentry = parent,
                pid => return self.task_of_pid(pid),
            }
        }
        Ok(None)
    }
}
