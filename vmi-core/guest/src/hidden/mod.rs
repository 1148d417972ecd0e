//! Looks for what hides from the guest's own tools, by comparing the kernel's structures.

mod call_tables;
mod modules;
mod tasks;

use std::collections::HashSet;
use std::time::Duration;

use crate::{Budget, Kernel, ReadError};

/// How often a check is run. The guest changes its structures while they are read, so they disagree
/// now and then, and only what every pass finds is reported.
const PASSES: usize = 3;
const BETWEEN_PASSES: Duration = Duration::from_millis(20);

/// How something hides.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Concealment {
    UnlinkedTask,
    FalseKernelThread,
    CoveredByMount,
    UnlinkedModule,
    CallTable,
}

/// One thing that hides. Its text is escaped.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct HiddenObject {
    pub how: Concealment,
    pub pid: Option<u32>,
    /// Of the task, the module or the table.
    pub name: String,
    pub reason: String,
    /// What stays the same between passes: the address of the task, the module or the entry.
    address: u64,
}

/// What the checks found.
#[derive(Debug, Default)]
pub struct HiddenObjects {
    pub found: Vec<HiddenObject>,
    /// What could not be checked, and why.
    pub unchecked: Vec<(&'static str, ReadError)>,
}

impl HiddenObjects {
    fn add(&mut self, object: HiddenObject, budget: &mut Budget) -> Result<(), ReadError> {
        budget.spend(size_of_val(&object) + object.name.len() + object.reason.len())?;
        self.found.push(object);
        Ok(())
    }

    fn note(&mut self, what: &'static str, outcome: Result<(), ReadError>) {
        let is_new = self.unchecked.iter().all(|(other, _)| *other != what);
        self.unchecked.extend(outcome.err().filter(|_| is_new).map(|error| (what, error)));
    }
}

impl Kernel {
    /// Runs every check. Each pass of each gets a budget from `budget`.
    pub fn hidden_objects(&self, budget: impl Fn() -> Budget) -> HiddenObjects {
        let mut all = HiddenObjects::default();
        for (what, check) in [
            ("the tasks", tasks::check as Check),
            ("the modules", modules::check),
            ("the tables of calls", call_tables::check),
        ] {
            let pass = || {
                let mut hidden = HiddenObjects::default();
                let outcome = check(self, &mut budget(), &mut hidden);
                hidden.note(what, outcome);
                hidden
            };
            let HiddenObjects { found, unchecked } = confirmed(pass);
            all.found.extend(found);
            all.unchecked.extend(unchecked);
        }
        all.found.sort_by_key(|it| (it.pid.is_none(), it.pid, it.how as u8));
        all
    }
}

type Check = fn(&Kernel, &mut Budget, &mut HiddenObjects) -> Result<(), ReadError>;

/// Repeats a check, and keeps what every pass finds. A pass that could check less than an earlier
/// one is ignored, and one that could check more starts the count again.
fn confirmed(pass: impl Fn() -> HiddenObjects) -> HiddenObjects {
    let (mut kept, mut passes) = (pass(), 1);
    while passes < PASSES && !(kept.found.is_empty() && kept.unchecked.is_empty()) {
        passes += 1;
        if !kept.found.is_empty() {
            std::thread::sleep(BETWEEN_PASSES);
        }
        let next = pass();
        if next.unchecked.len() < kept.unchecked.len() {
            (kept, passes) = (next, 1);
        } else if next.unchecked.len() == kept.unchecked.len() {
            let again: HashSet<_> = next.found.iter().map(|it| (it.how, it.address)).collect();
            kept.found.retain(|it| again.contains(&(it.how, it.address)));
        }
    }
    kept
}
