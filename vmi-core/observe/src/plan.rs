//! What to copy out of a process while its call runs.

use uw_calls::{Filter, Style};
use uw_guest::{Fetcher, Scratch, Task};
use uw_record::{Evidence, Invocation, Phase};

/// The most that is copied for one phase of one call.
const EVIDENCE_LIMIT: usize = 128 << 10;

#[derive(Clone)]
pub struct Plan {
    /// The calls that become events.
    pub calls: Filter,
    /// Copy what it takes to show those calls as strace does.
    pub style: Option<Style>,
    pub file_operations: bool,
}

/// Follows a plan without allocating.
pub struct Gatherer {
    pub plan: Plan,
    evidence: Evidence,
    scratch: Scratch,
}

impl Gatherer {
    pub fn new(plan: Plan) -> Self {
        Self { plan, evidence: Evidence::with_capacity(EVIDENCE_LIMIT), scratch: Scratch::new() }
    }

    /// Returns encoded [`Evidence`].
    pub fn gather(&mut self, task: Task<'_>, call: &Invocation, phases: &[Phase]) -> &[u8] {
        self.evidence.clear();
        for &phase in phases {
            let mut fetcher = Fetcher::new(task, phase, &mut self.evidence, &mut self.scratch);
            if self.plan.file_operations {
                uw_fileops::fetch(call, phase, &mut fetcher);
            }
            if let Some(style) = self.plan.style.filter(|_| self.plan.calls.matches(call)) {
                uw_calls::fetch(call, phase, style, &mut fetcher);
            }
        }
        self.evidence.encoded()
    }
}
