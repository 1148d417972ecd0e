//! The state of adaptive polling: why the poller stays awake, and what traps may cost.

use std::sync::Arc;
use std::time::Duration;

use rustc_hash::FxHashMap;
use uw_record::{Process, ProcessKey};

use crate::poll::tuning::{LONGEST_SUSPICION, LONGEST_WAKE};
use crate::poll::{PollControl, WakeDeadlines};
use crate::tasks::{ProcessSet, TaskTable};
use crate::time::clock;
use crate::trap::TrapBudget;

/// Why the detector wants a guest polled.
#[derive(Clone, Copy, Debug)]
pub enum PollRequest {
    /// A stage wants content, and cannot have traps. Harmless work asks this too, so it is
    /// rationed.
    Content,
    /// A process has encrypted this many files lately. The more they are, the longer it may pause.
    /// Only the CPU budget limits this, and traps may go on too.
    Suspicion(ProcessKey, u32),
    /// A process and its family need no more watching.
    Cleared(ProcessKey),
}

/// One guest's wake deadlines and budget of traps.
pub struct AdaptiveState {
    pub control: Arc<PollControl>,
    pub budget: TrapBudget,
    pub deadlines: WakeDeadlines,
    suspicions: FxHashMap<ProcessKey, u64>,
    /// The processes that have just used up their budget of traps.
    pub over_budget: Vec<Process>,
}

impl AdaptiveState {
    /// A state with no suspicions yet.
    pub fn new(control: Arc<PollControl>) -> Self {
        let (budget, deadlines, suspicions, over_budget) = Default::default();
        Self { control, budget, deadlines, suspicions, over_budget }
    }

    /// Moves the deadlines, and returns the sets that get their traps back.
    pub fn request_polling(
        &mut self,
        request: PollRequest,
        tasks: &TaskTable<'_>,
    ) -> Vec<ProcessSet> {
        match request {
            PollRequest::Content => self.deadlines.content = clock() + LONGEST_SUSPICION,
            PollRequest::Suspicion(process, files) => {
                let time = LONGEST_WAKE.saturating_mul(files.into()).min(LONGEST_SUSPICION);
                let until = self.suspicions.entry(process).or_default();
                *until = (clock() + time).max(*until);
                self.deadlines.suspicion = self.deadlines.suspicion.max(*until);
                return self.budget.renew(|set| tasks.covers(set, process));
            }
            // Whose child a process was is not known once it has ended.
            PollRequest::Cleared(culprit) => {
                self.suspicions.retain(|process, _| {
                    tasks.processes.contains_key(process)
                        && !tasks.covers(ProcessSet::Family(culprit), *process)
                });
                self.deadlines.suspicion = self.suspicions.values().copied().max().unwrap_or(0);
            }
        }
        Vec::new()
    }

    /// Charges the sets that `caused` a delay, and returns those that lose their traps.
    pub fn charge(
        &mut self,
        delay: Duration,
        caused: impl Fn(ProcessSet) -> bool,
        tasks: &TaskTable<'_>,
    ) -> Vec<ProcessSet> {
        if delay.is_zero() {
            return Vec::new();
        }
        let spent = self.budget.charge(delay.as_nanos() as u64, caused);
        for process in spent.iter().filter_map(|set| tasks.oldest(*set)) {
            if !self.over_budget.contains(process) {
                self.over_budget.push(process.clone());
            }
        }
        spent
    }

    /// Returns the sets that may have their traps again.
    pub fn recover(&mut self, tasks: &TaskTable<'_>) -> Vec<ProcessSet> {
        let now = clock();
        self.suspicions.retain(|_, until| *until > now);
        self.budget.recover(now, |set| tasks.is_live(set))
    }
}
