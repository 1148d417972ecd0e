//! What the guest's kernel showed of a family at its alarm, and the case that is built on that.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use uw_guest::{Kernel, Mount, Task};
use uw_proto::vault;
use uw_record::{OpKind, Process, ProcessKey};

use super::descriptors;
use super::file_changes::file_changes;
use super::history::History;
use super::message::{self, signed};

#[derive(Clone, Default)]
struct ProgramInfo {
    argv: Vec<Vec<u8>>,
    executable: Vec<u8>,
    cgroup: Vec<u8>,
    descriptors: Option<vault::Descriptors>,
}

/// A family's programs, descriptors, mounts and times, as they were at its alarm.
#[derive(Clone)]
pub struct FamilyInfo {
    pub root: ProcessKey,
    pub opened: u64,
    pub ended: Option<u64>,
    programs: Arc<HashMap<u32, ProgramInfo>>,
    mounts: Arc<Vec<Mount>>,
}

impl FamilyInfo {
    /// Reads a family from a thread of each of its `processes`. The blamed one comes first
    /// if it is alive.
    pub fn read(kernel: &Kernel, root: ProcessKey, processes: &[(u32, Task<'_>)]) -> Self {
        let init = || kernel.first_process().ok();
        let any_thread = processes.first().map(|(_, task)| *task).or_else(init);
        let mounts_of = |task: Option<Task<'_>>| task.and_then(|it| it.mounts().ok());
        let mut mounts = mounts_of(any_thread).unwrap_or_default();
        kernel.add_layers(&mut mounts, &mounts_of(init()).unwrap_or_default());
        let program = |(&(pid, task), descriptors): (&(u32, Task<'_>), _)| {
            (
                pid,
                ProgramInfo {
                    argv: task.command_line().unwrap_or_default(),
                    executable: task.executable().unwrap_or_default(),
                    cgroup: task.cgroup().unwrap_or_default(),
                    descriptors: Some(descriptors),
                },
            )
        };
        Self {
            root,
            ended: None,
            opened: uw_observe::now(),
            programs: Arc::new(
                processes.iter().zip(descriptors::read(processes)).map(program).collect(),
            ),
            mounts: Arc::new(mounts),
        }
    }

    /// Builds the family's case from its history.
    pub fn case(&self, history: &History) -> vault::Case {
        let mut ops: Vec<_> = history.ops.iter().map(|logged| &logged.op).collect();
        ops.sort_by_key(|op| (op.time, op.kind != OpKind::Create, op.kind != OpKind::Read));
        let visited = ops.iter().filter_map(|op| match op.kind {
            OpKind::Listing => Some(&op.path[..]),
            _ => Some(&op.path[..op.path.iter().rposition(|&byte| byte == b'/')?]),
        });
        vault::Case {
            began: signed(history.first_change.unwrap_or(self.opened).min(self.opened)),
            ended: self.ended.map_or(0, signed),
            processes: self.processes(history),
            mounts: self.mounts.iter().cloned().map(message::mount).collect(),
            visited: BTreeSet::from_iter(visited).into_iter().map(<[u8]>::to_vec).collect(),
            changes: file_changes(ops).into_iter().map(|it| it.message).collect(),
        }
    }

    fn processes(&self, history: &History) -> Vec<vault::Process> {
        let mut processes: Vec<_> = history.processes.iter().collect();
        processes.sort_by_key(|(process, _)| process.key);
        let message = |&(Process { pid, ppid, uid, comm, .. }, guilty): &(Process, bool)| {
            let ProgramInfo { argv, executable, cgroup, descriptors } =
                self.programs.get(&pid).cloned().unwrap_or_default();
            vault::Process {
                pid: pid.into(),
                ppid: ppid.into(),
                uid: uid.into(),
                comm: comm.as_bytes().to_vec(),
                argv,
                executable,
                guilty,
                cgroup,
                descriptors,
            }
        };
        processes.into_iter().map(message).collect()
    }
}
