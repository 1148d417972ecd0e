//! `pid` and `pid_namespace`: a task's numbers, and the table that finds a task by its number.

use std::collections::HashSet;

use super::list::MAX_ENTRIES;
use super::page_cache::INTERNAL;
use crate::address::PAGE;
use crate::bytes::u64_at;
use crate::{Budget, Kernel, ReadError, Task, VirtAddr};

/// Linux's own limit on the nesting of PID namespaces.
const MAX_LEVEL: u64 = 32;
const SLOTS: usize = 64;

/// Where a task is, if not in the first PID namespace.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct PidNamespace {
    /// The inode number of the namespace.
    pub number: u32,
    /// The task's number in it.
    pub pid: u32,
}

impl Task<'_> {
    /// The task's own PID namespace. `None` for the first one.
    pub fn pid_namespace(&self) -> Result<Option<PidNamespace>, ReadError> {
        let (memory, pids) = (&self.kernel.memory, self.kernel.layout.inspection.pids?);
        let (at, pid) = (pids.at, self.part(pids.at.of_task, "PID")?);
        let innermost = match u64::from(memory.field(pid, at.level)? as u32) {
            0 => return Ok(None),
            level @ ..=MAX_LEVEL => pid.wrapping_add(at.numbers + level * pids.upid_size),
            _ => return Err(ReadError::Inconsistent(VirtAddr(pid))),
        };
        let [pid, namespace] = memory.fields(innermost, [at.number, at.namespace])?;
        let number = memory.field(namespace, at.namespace_number)? as u32;
        Ok(Some(PidNamespace { number, pid: pid as u32 }))
    }
}

impl Kernel {
    /// The thread that has a `struct pid`, unless it has ended.
    pub(crate) fn task_of_pid(&self, pid: u64) -> Result<Option<Task<'_>>, ReadError> {
        let at = self.layout.inspection.pids?.at;
        let link = self.memory.field(pid, at.tasks)?;
        Ok((link != 0).then(|| self.task(VirtAddr(link.wrapping_sub(at.task_link)))))
    }

    /// Every thread in the table of PIDs, from which `/proc` is made.
    pub(crate) fn numbered_tasks(&self, budget: &mut Budget) -> Result<Vec<Task<'_>>, ReadError> {
        let pids = self.layout.inspection.pids?;
        let mut waiting = vec![self.memory.field(pids.first_namespace, pids.at.table)?];
        let (mut tasks, mut nodes) = (Vec::new(), HashSet::new());
        while let Some(entry) = waiting.pop() {
            if entry & 3 == 0 && entry != 0 {
                tasks.extend(self.task_of_pid(entry)?);
            } else if entry & 3 == INTERNAL && entry > PAGE {
                if !nodes.insert(entry) || tasks.len() > MAX_ENTRIES {
                    return Err(ReadError::Inconsistent(VirtAddr(entry)));
                }
                let mut slots = [0; SLOTS * 8];
                budget.spend(slots.len())?;
                self.memory.read((entry - INTERNAL).wrapping_add(pids.at.slots), &mut slots)?;
                waiting.extend(slots.chunks_exact(8).filter_map(|slot| u64_at(slot, 0)));
            }
        }
        Ok(tasks)
    }
}
