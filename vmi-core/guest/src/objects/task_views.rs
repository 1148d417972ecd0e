//! Every task that any of the kernel's structures leads to, and which of them do.

use std::collections::{BTreeMap, HashSet};

use super::list;
use crate::{Budget, Kernel, ReadError, Task};

/// The state of a task that `fork` has not finished with. The scheduler runs no such task.
const TASK_NEW: u32 = 0x800;
/// What a task takes in the map and in the lists of a walk.
const ENTRY_BYTES: usize = 64;

/// A place in which the kernel keeps tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum TaskView {
    ProcessList,
    PidTable,
    Children,
    Threads,
    Running,
}

impl TaskView {
    /// The place in words.
    pub fn name(self) -> &'static str {
        match self {
            Self::ProcessList => "the list of processes",
            Self::PidTable => "the table of PIDs",
            Self::Children => "its parent's children",
            Self::Threads => "its process's threads",
            Self::Running => "the running tasks",
        }
    }
}

/// The tasks of a guest, each with the places that have it.
pub struct TaskViews<'a> {
    kernel: &'a Kernel,
    /// A bit for each [`TaskView`], by the task's address.
    found: BTreeMap<u64, u8>,
    /// The places that could not be read to their end.
    pub(crate) failures: Vec<(TaskView, ReadError)>,
}

impl Kernel {
    /// Finds tasks by every way there is, so that one which was taken off a list is still found.
    pub fn task_views(&self, budget: &mut Budget) -> Result<TaskViews<'_>, ReadError> {
        let mut views = TaskViews { kernel: self, found: BTreeMap::new(), failures: Vec::new() };
        let mut waiting = vec![self.boot.init_task];
        for (view, tasks) in [
            (TaskView::ProcessList, self.processes()),
            (TaskView::PidTable, self.numbered_tasks(budget)),
            (TaskView::Running, Ok(self.running().collect())),
        ] {
            match tasks {
                Ok(tasks) => waiting.extend(views.add(view, tasks.iter().map(|it| it.address))),
                Err(error) => views.failures.push((view, error)),
            }
        }
        let (at, mut groups, mut paid_for) = (&self.layout.task, HashSet::new(), 0);
        while let Some(address) = waiting.pop() {
            budget.spend(ENTRY_BYTES * (views.found.len() - paid_for))?;
            paid_for = views.found.len();
            // A list that cannot be read is as a rule that of a task which has just ended.
            let on = |head: u64, link| list::entries(&self.memory, head, link).unwrap_or_default();
            let children = on(address.wrapping_add(at.children), at.sibling);
            waiting.extend(views.add(TaskView::Children, children));
            if let Ok(group) = (Task { kernel: self, address }).signal()
                && groups.insert(group)
            {
                let threads =
                    on(group.wrapping_add(self.layout.signal.thread_head), at.thread_node);
                waiting.extend(views.add(TaskView::Threads, threads));
            }
        }
        Ok(views)
    }
}

impl<'a> TaskViews<'a> {
    /// Records that a view has these tasks, and returns those that no view had yet.
    fn add(&mut self, view: TaskView, tasks: impl IntoIterator<Item = u64>) -> Vec<u64> {
        let is_new = |address: &u64| {
            let views = self.found.entry(*address).or_default();
            std::mem::replace(views, *views | 1 << view as u8) == 0
        };
        tasks.into_iter().filter(is_new).collect()
    }

    pub(crate) fn has(&self, view: TaskView, task: Task<'_>) -> bool {
        self.found.get(&task.address).is_some_and(|views| views & 1 << view as u8 != 0)
    }

    /// Every thread, the idle ones too.
    pub(crate) fn tasks(&self) -> impl Iterator<Item = Task<'a>> {
        self.found.keys().map(|&address| Task { kernel: self.kernel, address })
    }

    /// The leader of every thread group, without the idle tasks.
    pub fn processes(&self) -> impl Iterator<Item = Task<'a>> {
        self.tasks().filter(|&task| {
            self.has(TaskView::ProcessList, task) || (task.leader() == Ok(task) && task.can_run())
        })
    }

    /// Why the list of processes could not be read, if it could not.
    pub fn list_failure(&self) -> Option<ReadError> {
        self.failure(TaskView::ProcessList)
    }

    /// Fails unless the list of processes or the table of PIDs was read to its end. Either one
    /// leads to every process.
    pub fn check_whole(&self) -> Result<(), ReadError> {
        self.failure(TaskView::PidTable).and(self.list_failure()).map_or(Ok(()), Err)
    }

    fn failure(&self, view: TaskView) -> Option<ReadError> {
        self.failures.iter().find(|(it, _)| *it == view).map(|it| it.1)
    }
}

impl Task<'_> {
    /// False for a task that is idle, still being made, or ending. The kernel rightly has those in
    /// only some of its places. A leader that has ended stays in all while another thread lives.
    pub(crate) fn can_run(&self) -> bool {
        let state = self.kernel.layout.inspection.task_state.and_then(|at| self.field(at).ok());
        let living = || if self.leader() == Ok(*self) { self.live_thread() } else { *self };
        let is_done =
            |who: crate::Identity| (who.exiting || who.tid == 0) && living().mm().is_err();
        state.is_none_or(|state| state as u32 != TASK_NEW)
            && self.identity().is_ok_and(|who| !is_done(who))
    }
}
