//! Hands each event to the process and the families that it counts for.
//!
//! Each operation counts for its process and for the family of each ancestor. A family is not
//! judged while one child, or the parent alone, accounts for four fifths of its suspect losses, so
//! the narrowest subject that explains them gets the blame.

use uw_record::{Event, FileOp, Gap, ProcessKey};

use crate::Scope;
use crate::budget::MemoryBudget;
use crate::files::{AnalysedOp, Indicator};
use crate::model::WindowSpec;
use crate::subject::Subject;
use crate::tree::{ProcessLabel, ProcessNode, ProcessTree};

/// At most this many of a child's missed calls count for its parent, so that only many children add
/// up.
const GAP_PER_CHILD: u64 = 8;

/// What is done with windows: the detector scores them, and training collects them.
pub(crate) trait WindowSink {
    /// Says whether the window raises the alarm.
    fn window(&mut self, who: &ProcessLabel, scope: Scope, subject: &mut Subject) -> bool;

    /// A call that ended no window.
    fn call(&mut self, _who: &ProcessLabel, _scope: Scope, _subject: &mut Subject) {}

    fn gap(&mut self, _who: &ProcessLabel, _scope: Scope, _subject: &mut Subject) {}

    fn alarm(&mut self, _who: &ProcessLabel, _scope: Scope, _subject: &Subject, _score: f32) {}

    /// Whether a family is under enough suspicion to take the blame for one of its members.
    fn suspects(&self, _subject: &Subject) -> bool {
        false
    }
}

#[derive(Clone, Copy)]
struct SubjectRef {
    key: ProcessKey,
    index: usize,
    scope: Scope,
    /// The child through which the event came, or the process itself.
    branch: ProcessKey,
}

/// Routes events to subjects, and their windows to a sink.
pub(crate) struct Tracker {
    pub tree: ProcessTree,
    /// The strongest indicator that the last event gave.
    pub indicator: Option<Indicator>,
    spec: WindowSpec,
    /// The subjects of the present event, narrowest first.
    subjects: Vec<SubjectRef>,
    /// The process and the tree's revision for which `subjects` holds, and whether it is judged.
    cached: Option<(ProcessKey, u64, bool)>,
    budget: MemoryBudget,
}

impl Tracker {
    /// A tracker that knows no process yet.
    pub fn new(spec: WindowSpec) -> Self {
        let (tree, subjects, budget) = Default::default();
        Self { tree, indicator: None, spec, subjects, cached: None, budget }
    }

    /// Takes one event, and hands the windows that it completes to `sink`.
    pub fn observe(&mut self, event: &Event, sink: &mut impl WindowSink) {
        self.indicator = None;
        match event {
            Event::Process(process) => self.tree.add(process),
            Event::Exit(exit) => self.tree.end(exit.process),
            Event::FileOp(op) => self.operation(op, sink),
            // The guest counts sockets and pipes too; only a burst that dirtied files matters.
            Event::Gap(gap) if gap.writes > 0 && gap.dirtied > 0 && !gap.skipped => {
                self.gap(gap, sink)
            }
            Event::Call(call) => {
                self.find_subjects(call.process);
                self.report_call(sink);
            }
            Event::Gap(_) | Event::BlindSpot(_) => {}
        }
        self.budget.enforce(&mut self.tree);
    }

    /// Says whether the process is still to be judged. Once it or one of its families has been
    /// blamed it is not, and `subjects` holds only the families above the culprit.
    #[inline]
    fn find_subjects(&mut self, key: ProcessKey) -> bool {
        match self.cached {
            Some((last, revision, open)) if (last, revision) == (key, self.tree.revision) => open,
            _ => {
                let open = self.rebuild_subjects(key);
                self.cached = Some((key, self.tree.revision, open));
                open
            }
        }
    }

    #[inline(never)]
    fn rebuild_subjects(&mut self, key: ProcessKey) -> bool {
        self.subjects.clear();
        let (mut branch, mut open, mut started_later) = (key, true, false);
        let depth = if self.spec.families { usize::MAX } else { 1 };
        for (index, node) in self.tree.indexed_ancestry(key).take(depth) {
            let at = node.label.process;
            // A login shell lives on after its alarm, and what it starts later is judged afresh.
            if started_later && node.session_leader && node.blamed == Some(Scope::Family) {
                break;
            }
            started_later = node.born_after_blame;
            if node.blamed == Some(Scope::Family) || at == key && node.blamed.is_some() {
                self.subjects.clear();
                open = false;
            } else {
                let subject_ref = |scope| SubjectRef { key: at, index, scope, branch };
                self.subjects.extend((at == key).then_some(subject_ref(Scope::Process)));
                let has_family = at != key || node.family.is_some();
                self.subjects.extend(has_family.then_some(subject_ref(Scope::Family)));
            }
            branch = at;
        }
        open
    }

    fn subject(&mut self, key: ProcessKey, scope: Scope) -> Option<(&ProcessLabel, &mut Subject)> {
        Some(self.tree.get_mut(key)?.subject_or_new(scope, &self.spec))
    }

    fn report_call(&mut self, sink: &mut impl WindowSink) {
        for &SubjectRef { index, scope, .. } in &self.subjects {
            let ProcessNode { label, own, family, .. } = self.tree.at_index(index);
            if let Some(subject) = if scope == Scope::Process { own } else { family } {
                sink.call(label, scope, subject);
            }
        }
    }

    fn operation(&mut self, op: &FileOp, sink: &mut impl WindowSink) {
        self.tree.active(op.process);
        if !self.find_subjects(op.process) {
            let is_allowed = || self.tree.ancestry(op.process).any(|node| node.allowed);
            self.indicator =
                (op.kind.changes_files() && !is_allowed()).then_some(Indicator::Culprit);
            return self.report_call(sink);
        }
        let analysed = AnalysedOp::new(op);
        let (mut known, mut alarmed) = (Some(u8::MAX), None);
        let mut indicator = None;
        let spec = &self.spec;
        for (at, &SubjectRef { index, scope, branch, .. }) in self.subjects.iter().enumerate() {
            let (who, subject) = self.tree.at_index(index).subject_or_new(scope, spec);
            let (lost, windows) = subject.observe(&analysed, spec);
            self.budget.charge(subject);
            indicator = indicator.max(subject.history.take_indicator());
            known = subject.history.losses.attribute(lost, branch, known);
            if windows == 0 || alarmed.is_some() || scope == Scope::Family && subject.defers(spec) {
                sink.call(who, scope, subject);
            } else if (0..windows).any(|_| sink.window(who, scope, subject)) {
                alarmed = Some((at, subject.state.score));
            }
        }
        self.indicator = indicator;
        if let Some((at, score)) = alarmed {
            self.blame(at, score, sink);
        }
    }

    /// Raises the alarm for the subject at index `alarmed`, or for a suspect family above it.
    fn blame(&mut self, alarmed: usize, score: f32, sink: &mut impl WindowSink) {
        let leads = |key| self.tree.get(key).is_some_and(|node| node.session_leader);
        let session = self
            .subjects
            .iter()
            .position(|subject_ref| leads(subject_ref.key))
            .unwrap_or(self.subjects.len());
        // One worker of a pool may get there first; the pool is the culprit.
        let shares_blame = |at: &usize| {
            let family = self.tree.get(self.subjects[*at].key).and_then(|m| m.family.as_ref());
            family.is_some_and(|family| sink.suspects(family) && !family.defers(&self.spec))
        };
        let culprit = (alarmed + 1..session).rfind(shares_blame).unwrap_or(alarmed);
        let SubjectRef { key, scope, .. } = self.subjects[culprit];
        if let Some((who, subject)) = self.subject(key, scope) {
            sink.alarm(who, scope, subject, score);
        }
        self.tree.active(key).blamed = Some(scope);
        self.tree.revision += 1;
        // A script that starts a second culprit is to blame for both. A login shell is not.
        for at in session.max(culprit + 1)..self.subjects.len() {
            if let Some((_, subject)) = self.subject(self.subjects[at].key, Scope::Family) {
                subject.history.losses.clear();
            }
        }
    }

    fn gap(&mut self, gap: &Gap, sink: &mut impl WindowSink) {
        let shared = std::mem::replace(&mut self.tree.active(gap.process).gap_shared, true);
        if !self.find_subjects(gap.process) {
            return;
        }
        let calls = gap.reads.saturating_add(gap.writes);
        let parent =
            self.subjects.iter().map(|subject_ref| subject_ref.key).find(|key| *key != gap.process);
        let parent = parent.filter(|_| !shared).map(|key| (key, Scope::Family, GAP_PER_CHILD));
        for (key, scope, most) in [(gap.process, Scope::Process, calls)].into_iter().chain(parent) {
            if let Some(node) = self.tree.get_mut(key) {
                let (who, subject) = node.subject_or_new(scope, &self.spec);
                self.budget.charge(subject);
                subject.misses.miss(calls.min(most));
                sink.gap(who, scope, subject);
            }
        }
    }
}
