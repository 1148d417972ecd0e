//! What a watch is asked to do.

use std::sync::Arc;

use uw_calls::Filter;
use uw_guest::Kernel;
use uw_observe::{CapturePlan, Selection};
use uw_proto::events::Ready;

use crate::policy::Policy;
use crate::protect::{CallDetector, ProtectJob};
use crate::trace::{TraceJob, Tracer};

/// The work of a watch, which lasts through all of its sessions.
pub enum Job {
    Trace(Box<TraceJob>),
    Protect(ProtectJob),
}

impl Job {
    /// What to capture of each call, and of which processes.
    pub(crate) fn capture(&self) -> (CapturePlan, Selection) {
        match self {
            Self::Trace(trace) => (trace.plan.clone(), trace.selection.clone()),
            Self::Protect(_) => {
                let (calls, file_operations) = (Filter::all(), true);
                let plan = CapturePlan {
                    calls,
                    style: None,
                    details: false,
                    file_operations,
                    origin: None,
                };
                (plan, Selection::default())
            }
        }
    }

    /// The policy for a session that begins now.
    pub(crate) fn policy<'a>(
        &'a self,
        ready: &Ready,
        kernel: &'a Arc<Kernel>,
    ) -> Box<dyn Policy + 'a> {
        match self {
            Self::Trace(job) => Box::new(Tracer::new(job, kernel)),
            Self::Protect(job) => Box::new(CallDetector::new(job, ready, kernel)),
        }
    }

    /// The PIDs that the job names.
    pub(crate) fn pids(&mut self) -> &mut [u32] {
        match self {
            Self::Trace(trace) => &mut trace.selection.pids,
            Self::Protect(_) => &mut [],
        }
    }

    /// Turns away the requests that were made while no session ran.
    pub(crate) fn refuse_requests(&self) {
        if let Self::Protect(job) = self {
            job.requests.try_iter().for_each(drop);
        }
    }
}
