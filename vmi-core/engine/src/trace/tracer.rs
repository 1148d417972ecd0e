//! The job of `trace`, and what it does in each session.

use std::path::PathBuf;
use std::sync::Arc;

use uw_calls::CallSelection;
use uw_driver::Error;
use uw_guest::Kernel;
use uw_observe::{CapturePlan, Selection};
use uw_proto::events::Mode;
use uw_record::{Call, Event as Record};

use super::collector::ArtifactCollector;
use super::hybrid::Hybrid;
use crate::policy::{Context, Policy};
use crate::queue::{Output, Queue};

/// What to trace, and how.
pub struct TraceJob {
    pub selection: Selection,
    pub mode: Mode,
    /// A plan without a style leaves the calls out, and gives only file operations.
    pub plan: CapturePlan,
    /// Which of the plan's calls are passed on.
    pub shown: CallSelection,
    /// Traps only the entry to `do_syscall_64`.
    pub baseline: bool,
    /// A folder for the memory and the new files of trapped processes.
    pub artifacts: Option<PathBuf>,
}

/// The policy of a trace: it passes on the records that were asked for.
pub struct Tracer {
    /// `None` when only file operations are shown.
    shown: Option<CallSelection>,
    hybrid: Option<Hybrid>,
    collector: Option<ArtifactCollector>,
}

impl Tracer {
    /// Begins a session of `job`.
    pub fn new(job: &TraceJob, kernel: &Arc<Kernel>) -> Self {
        Self {
            shown: job.plan.style.map(|_| job.shown.clone()),
            hybrid: (job.mode == Mode::Hybrid).then(|| Hybrid::new(job.plan.style)),
            collector: job
                .artifacts
                .clone()
                .map(|folder| ArtifactCollector::new(kernel.clone(), folder)),
        }
    }

    fn shows(&self, call: &Call) -> bool {
        self.shown.as_ref().is_some_and(|shown| shown.matches(call))
    }
}

impl Policy for Tracer {
    fn open(&mut self, context: &mut Context<'_, '_>) {
        let blocked = context.observer.blocked_calls().into_iter();
        context.queue.extend(blocked.filter(|call| self.shows(call)).map(Output::Blocked));
    }

    fn react(&mut self, records: &[Record], context: &mut Context<'_, '_>) -> Result<(), Error> {
        self.collector.iter_mut().for_each(|collector| collector.note(records));
        if let Some(hybrid) = &mut self.hybrid {
            records.iter().for_each(|record| hybrid.react(record, context.observer));
        }
        Ok(())
    }

    fn publish(&self, records: &mut Vec<Record>, queue: &Queue) {
        let is_wanted =
            |record: &Record| !matches!(record, Record::Call(call) if !self.shows(call));
        queue.extend(records.drain(..).filter(is_wanted).map(Output::Record));
    }
}
