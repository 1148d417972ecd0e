//! One alarm's family, and what is copied from it before it ends.

use std::collections::BTreeSet;

use uw_guest::{Kernel, Task};
use uw_record::{CallCounts, Event, ProcessKey};
use uw_tracefile::{Header, Writer};

use super::family::FamilyInfo;

/// The guest is stopped while these are copied.
const MEMORY_BYTES: usize = 128 << 20;
const PROGRAM_BYTES: u64 = 64 << 20;
const MAX_PROCESSES: usize = 32;

/// A file for the incident's folder: its name and its content.
pub type Artifact = (String, Vec<u8>);

/// A family's latest events, not yet encoded.
pub struct FamilyTrace {
    pub header: Header,
    pub events: Vec<Event>,
}

impl FamilyTrace {
    /// Encodes the events as a trace file.
    pub fn encode(self) -> Option<Artifact> {
        let mut bytes = Vec::new();
        let mut writer = Writer::new(&mut bytes, &self.header).ok()?;
        // An event past the format's limits is left out, and the trace stays whole.
        self.events.iter().for_each(|event| _ = writer.write(event));
        writer.finish(CallCounts::default()).ok()?;
        Some(("trace".into(), bytes))
    }
}

/// The evidence of one alarm, until the vault has filed it.
pub struct OpenCase {
    pub family: FamilyInfo,
    pub trace: Option<FamilyTrace>,
    artifacts: Vec<Artifact>,
}

impl OpenCase {
    /// Reads a family from its `threads`. The guest is stopped meanwhile, unless the action is only
    /// to log.
    pub fn new(kernel: &Kernel, root: ProcessKey, pid: u32, threads: &[Task<'_>]) -> Self {
        let mut processes: Vec<_> =
            threads.iter().filter_map(|&it| Some((it.identity().ok()?.pid, it))).collect();
        processes.sort_by_key(|&(own, _)| (own != pid, own));
        processes.dedup_by_key(|(pid, _)| *pid);
        processes.truncate(MAX_PROCESSES);
        let family = FamilyInfo::read(kernel, root, &processes);
        Self { family, trace: None, artifacts: artifacts(&processes) }
    }

    /// Moves the artifacts and the trace out, so that the trace can be encoded with no lock held.
    pub fn take_artifacts(&mut self) -> (Vec<Artifact>, Option<FamilyTrace>) {
        (std::mem::take(&mut self.artifacts), self.trace.take())
    }
}

/// Copies the memory and the program of each process. A program that is not wholly in the page
/// cache is left out, and is taken from the disk later.
fn artifacts(processes: &[(u32, Task<'_>)]) -> Vec<Artifact> {
    let (mut artifacts, mut programs) = (Vec::new(), BTreeSet::new());
    let (mut memory_room, mut program_room) = (MEMORY_BYTES, PROGRAM_BYTES);
    for &(pid, task) in processes {
        if let Ok(core) = task.core_dump(memory_room) {
            memory_room = memory_room.saturating_sub(core.len());
            artifacts.push((format!("memory-{pid}.core"), core));
        }
        let program = task.program().ok().filter(|inode| programs.insert(inode.address()));
        if let Some(bytes) = program.and_then(|it| it.copy(program_room).ok()?.into_content()) {
            program_room -= bytes.len() as u64;
            artifacts.push((format!("program-{pid}"), bytes));
        }
    }
    artifacts
}
