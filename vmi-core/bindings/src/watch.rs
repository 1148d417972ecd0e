//! Starting, reading and stopping a watch. Events cross as encoded messages of `events.proto`.

use std::path::PathBuf;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender, SyncSender};
use std::time::Duration;

use pyo3::prelude::*;
use uw_detect::Model;
use uw_engine::event::{self, Event};
use uw_engine::protect::{Escalation, HoldOutcome, ProtectJob, ProtectRequest};
use uw_engine::{Error, Job};
use uw_proto::Message;
use uw_proto::events::Envelope;

use crate::alarm_policy::AlarmPolicy;
use crate::choice::one_of;
use crate::errors;
use crate::evidence::EvidenceStore;
use crate::guest::{Guest, load_profile};
use crate::machine::Machine;
use crate::trace_options::TraceOptions;

/// An event in its envelope.
pub fn encode(event: Event) -> Vec<u8> {
    Envelope { event: Some(event) }.encode_to_vec()
}

/// A handle to [`uw_engine::Watch`].
#[pyclass(frozen)]
pub struct Watch {
    pub engine: uw_engine::Watch,
    requests: Sender<ProtectRequest>,
    evidence: Option<Arc<uw_engine::EvidenceStore>>,
}

impl Watch {
    fn start(
        py: Python<'_>,
        machine: &Machine,
        profile: Option<PathBuf>,
        job: impl FnOnce(mpsc::Receiver<ProtectRequest>) -> Job,
    ) -> PyResult<Self> {
        let (profile, (requests, receiver)) = (load_profile(py, profile)?, mpsc::channel());
        let job = job(receiver);
        let evidence = if let Job::Protect(job) = &job { job.evidence.clone() } else { None };
        let engine = py.detach(|| uw_engine::Watch::start(machine.0.clone(), profile, job));
        Ok(Self { engine: engine.map_err(errors::engine)?, requests, evidence })
    }

    /// Waits for the answer to a request. If no session runs, the request is dropped, and so the
    /// wait ends with none.
    fn ask<T>(&self, request: impl FnOnce(SyncSender<T>) -> ProtectRequest) -> Option<T> {
        let (reply, answer) = mpsc::sync_channel(1);
        self.requests.send(request(reply)).ok()?;
        self.engine.wake();
        answer.recv().ok()
    }
}

#[pymethods]
impl Watch {
    #[staticmethod]
    fn trace(
        py: Python<'_>,
        machine: &Machine,
        profile: Option<PathBuf>,
        options: TraceOptions,
    ) -> PyResult<Self> {
        let job = options.job()?;
        Self::start(py, machine, profile, |_| Job::Trace(job.into()))
    }

    #[staticmethod]
    fn protect(
        py: Python<'_>,
        machine: &Machine,
        profile: Option<PathBuf>,
        model: PathBuf,
        escalation: &str,
        policy: &AlarmPolicy,
        evidence: Option<&EvidenceStore>,
    ) -> PyResult<Self> {
        use Escalation::{Auto, Poll, Trap};
        let model = py.detach(|| Model::load(&model)).map_err(errors::input)?;
        let escalation = one_of(escalation, [("auto", Auto), ("trap", Trap), ("poll", Poll)])?;
        let (policy, evidence) = (policy.0.clone(), evidence.map(|store| store.0.clone()));
        let job =
            |requests| Job::Protect(ProtectJob { model, escalation, policy, evidence, requests });
        Self::start(py, machine, profile, job)
    }

    fn next_event(&self, py: Python<'_>, seconds: f64) -> Option<Vec<u8>> {
        let event =
            py.detach(|| self.engine.queue().next_event(Duration::from_secs_f64(seconds)))?;
        Some(event.map(encode).unwrap_or_default())
    }

    fn kill(&self, py: Python<'_>, id: String) -> PyResult<()> {
        let outcome = py.detach(|| self.ask(|reply| ProtectRequest::Kill { id, reply }));
        outcome.unwrap_or(Err(Error::NotWatched)).map_err(errors::engine)
    }

    fn blame(
        &self,
        py: Python<'_>,
        id: String,
        damaged: Vec<Vec<u8>>,
        made: Vec<Vec<u8>>,
    ) -> Option<Vec<u8>> {
        py.detach(|| {
            let store = self.evidence.as_ref();
            let blame = store.and_then(|it| it.find_blame(&self.engine, &damaged, &made));
            Some(self.ask(|reply| ProtectRequest::Damage { id, blame, reply })?.encode_to_vec())
        })
    }

    fn release(&self, is_damaged: bool) {
        let outcome = if is_damaged { HoldOutcome::Damaged } else { HoldOutcome::Harmless };
        let _ = self.requests.send(ProtectRequest::Release(outcome));
        self.engine.wake();
    }

    fn allowed_folders(&self, py: Python<'_>) -> Vec<Vec<u8>> {
        py.detach(|| self.evidence.as_ref().map(|it| it.allowed_folders()).unwrap_or_default())
    }

    fn guest(&self) -> Option<Guest> {
        self.engine.guest().map(Guest)
    }

    fn set_polling(&self, budget: Option<f64>, is_constant: bool) {
        self.engine.poll_control().set_budget(budget);
        self.engine.poll_control().set_constant(is_constant);
    }

    fn counters(&self) -> Vec<u8> {
        self.engine.counters().encode_to_vec()
    }

    fn stop(&self) {
        self.engine.stop();
    }

    fn finish(&self, py: Python<'_>) -> (Vec<u8>, Option<PyErr>) {
        let (counts, outcome) = py.detach(|| self.engine.finish());
        (event::summary(counts).encode_to_vec(), outcome.err().map(errors::engine))
    }
}

/// Sets the CPU budget of all guests that this process protects, in percent of one core.
#[pyfunction]
pub fn set_cpu_budget(percent: f64) {
    uw_engine::set_budget(percent);
}
