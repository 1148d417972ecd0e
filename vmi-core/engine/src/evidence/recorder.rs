//! Feeds the evidence store from the session's thread.

use std::sync::Arc;

use uw_detect::{Alarm, Scope};
use uw_guest::{Kernel, Task};
use uw_proto::events::alarm::Source;
use uw_record::{Event, Process, ProcessKey};
use uw_tracefile::Header;

use super::EvidenceStore;
use super::case::{FamilyTrace, OpenCase};

/// Writes one session's events and alarms to an [`EvidenceStore`].
pub struct Recorder {
    store: Arc<EvidenceStore>,
    kernel: Arc<Kernel>,
    header: Header,
    unchecked: Vec<Process>,
}

impl Recorder {
    /// Makes a recorder whose traces begin with `header`.
    pub fn new(store: Arc<EvidenceStore>, kernel: Arc<Kernel>, header: Header) -> Self {
        Self { store, kernel, header, unchecked: Vec::new() }
    }

    /// Records one step's events.
    pub fn note(&mut self, events: &[Event]) {
        if events.is_empty() {
            return;
        }
        let (mut journal, mut allowed) = (self.store.journal(), self.store.allowed());
        for event in events {
            let unchecked = allowed.note(event, &journal).and_then(|key| journal.log(key));
            self.unchecked.extend(unchecked.map(|log| log.process.clone()));
            journal.note(event);
        }
    }

    /// The processes that have begun to write what looks like ciphertext since the last call.
    pub fn take_unchecked(&mut self) -> Vec<Process> {
        std::mem::take(&mut self.unchecked)
    }

    /// Records that a rule allows a process or its family.
    pub fn note_allowed(&self, process: ProcessKey, scope: Scope) {
        let journal = self.store.journal();
        self.store.allowed().allow(process, scope, &journal);
    }

    /// Records that the rules have changed.
    pub fn forget_allowed(&self) {
        self.store.allowed().forget_processes();
    }

    /// The detectors whose alarms cover a process.
    pub fn alarms_of(&self, process: ProcessKey) -> Vec<Source> {
        self.store.journal().alarms_of(process).collect()
    }

    /// Opens a case for an alarm, and copies the memory and the programs of its family's `threads`.
    pub fn open_case(&self, alarm: &Alarm, source: Source, threads: &[Task<'_>]) {
        let case = OpenCase::new(&self.kernel, alarm.process, alarm.pid, threads);
        self.store.journal().pin(alarm.process, (uw_observe::now(), source));
        self.store.cases().insert(alarm.id.clone(), case);
    }

    /// Adds the family's latest events to its case.
    pub fn add_trace(&self, alarm: &Alarm) {
        let events = self.store.journal().trace(alarm.process);
        if let Some(case) = self.store.cases().get_mut(&alarm.id) {
            let header = Header { started: uw_observe::now(), ..self.header.clone() };
            case.trace = Some(FamilyTrace { header, events });
        }
    }

    /// Records that the family of this alarm has ended.
    pub fn note_end(&self, id: &str) {
        if let Some(case) = self.store.cases().get_mut(id) {
            case.family.ended.get_or_insert(uw_observe::now());
        }
    }
}

/// Marks every process as ended, since no exits are seen when a guest reboots.
impl Drop for Recorder {
    fn drop(&mut self) {
        self.store.journal().end_all(uw_observe::now());
        self.forget_allowed();
    }
}
