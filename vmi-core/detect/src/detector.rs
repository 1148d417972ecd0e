//! Scores windows, moves processes between stages, and raises alarms.

use uw_record::{Event, ProcessKey};

use crate::reasons::reasons;
use crate::subject::Subject;
use crate::tracker::{Tracker, WindowSink};
use crate::tree::ProcessLabel;
use crate::{Alarm, Cause, Indicator, Model, Scope, StageChange, Suspect, Verdict};

/// Turns one stream of events into verdicts.
pub struct Detector {
    pub(crate) model: Model,
    tracker: Tracker,
    alarms: u64,
}

impl Detector {
    /// Starts with no process known.
    pub fn new(model: Model) -> Self {
        Self { tracker: Tracker::new(model.0.spec.clone()), model, alarms: 0 }
    }

    /// Appends to `out` whatever the event changes.
    pub fn observe(&mut self, event: &Event, out: &mut Vec<Verdict>) {
        let time = match event {
            Event::FileOp(op) => op.time,
            Event::Call(call) => call.time,
            Event::Gap(gap) => gap.time,
            Event::Process(_) | Event::Exit(_) | Event::BlindSpot(_) => 0,
        };
        let mut scorer = Scorer { model: &self.model, time, alarms: &mut self.alarms, out };
        self.tracker.observe(event, &mut scorer);
    }

    /// Whether the last event is a reason to keep polling.
    pub fn indicator(&self) -> Option<Indicator> {
        self.tracker.indicator
    }

    /// Keeps what an allowed culprit did from counting against its ancestors.
    pub fn allow(&mut self, culprit: ProcessKey) {
        let tree = &mut self.tracker.tree;
        tree.active(culprit).allowed = true;
        let above: Vec<_> = tree.ancestry(culprit).skip(1).map(|it| it.label.process).collect();
        for key in above {
            if let Some(family) = tree.get_mut(key).and_then(|it| it.family.as_mut()) {
                family.history.losses.clear();
            }
        }
    }

    /// Judges allowed processes afresh, as when the operator's rules have changed.
    pub fn clear_allowed(&mut self) {
        self.tracker.tree.clear_allowed();
    }

    /// How closely a process is watched, for its own sake or that of a family.
    pub(crate) fn monitored_stage(&self, process: ProcessKey) -> u8 {
        let compiled = &self.model.0;
        let tree = &self.tracker.tree;
        let own = tree.get(process).and_then(|node| node.own.as_ref());
        let own = own.map_or(compiled.spec.start, |own| own.state.monitored_stage(compiled));
        let families = tree.ancestry(process).filter_map(|node| node.family.as_ref());
        families.map(|family| family.state.monitored_stage(compiled)).fold(own, u8::max)
    }

    /// The subjects above the lowest stage, the highest first, and at most `most` of them.
    pub fn suspects(&self, most: usize) -> Vec<Suspect> {
        let compiled = &self.model.0;
        let subjects = self.tracker.tree.subjects();
        let raised = subjects.filter(|(.., subject)| subject.state.monitored_stage(compiled) > 0);
        let all = raised.map(|(label, scope, subject)| Suspect {
            pid: label.pid,
            comm: label.comm.to_string(),
            scope: scope.into(),
            stage: subject.state.monitored_stage(compiled).into(),
            score: crate::verdict::rounded(subject.state.score),
            needs_content: subject.state.trapped(compiled),
        });
        let mut suspects: Vec<_> = all.collect();
        suspects.sort_by_key(|suspect| (std::cmp::Reverse(suspect.stage), suspect.pid));
        suspects.truncate(most);
        suspects
    }

    /// The highest stage of the process and its families, and the score there.
    pub fn stage_and_score(&self, process: ProcessKey) -> (u8, f32) {
        let tree = &self.tracker.tree;
        let own = tree.get(process).and_then(|node| node.own.as_ref());
        let families = tree.ancestry(process).filter_map(|node| node.family.as_ref());
        let all = families.chain(own).map(|it| (it.state.stage, it.state.score));
        all.fold((0, 0.0), |highest, it| if it > highest { it } else { highest })
    }

    /// How many processes it holds anything about.
    pub fn processes(&self) -> usize {
        self.tracker.tree.len()
    }
}

struct Scorer<'a> {
    model: &'a Model,
    time: u64,
    alarms: &'a mut u64,
    out: &'a mut Vec<Verdict>,
}

impl Scorer<'_> {
    /// Lets `change` act on the subject, and reports it if that moves it.
    fn update<T>(
        &mut self,
        (who, scope, cause): (&ProcessLabel, Scope, Cause),
        subject: &mut Subject,
        change: impl FnOnce(&mut Subject) -> T,
    ) -> T {
        let compiled = &self.model.0;
        let from = subject.state.monitored_stage(compiled);
        let result = change(subject);
        let to = subject.state.monitored_stage(compiled);
        if to != from {
            self.out.push(Verdict::Stage(StageChange {
                time: self.time,
                process: who.process,
                pid: who.pid,
                comm: who.comm,
                scope,
                from,
                to,
                score: subject.state.score,
                needs_content: subject.state.trapped(compiled),
                cause,
            }));
        }
        result
    }

    #[cold]
    fn count_quiet_call(&mut self, who: &ProcessLabel, scope: Scope, subject: &mut Subject) {
        let compiled = &self.model.0;
        self.update((who, scope, Cause::Calm), subject, |subject| {
            subject.state.count_quiet_call(compiled)
        });
    }
}

impl WindowSink for Scorer<'_> {
    fn window(&mut self, who: &ProcessLabel, scope: Scope, subject: &mut Subject) -> bool {
        let model = self.model;
        self.update((who, scope, Cause::Score), subject, |subject| {
            let mut state = subject.state;
            let alarm = state.score_window(&model.0, !subject.misses.are_most_missed(), |stage| {
                model.score(stage, &subject.features(&model.0.spec, stage))
            });
            subject.state = state;
            alarm
        })
    }

    #[inline(always)]
    fn call(&mut self, who: &ProcessLabel, scope: Scope, subject: &mut Subject) {
        if subject.state.trapped(&self.model.0) {
            self.count_quiet_call(who, scope, subject);
        }
    }

    fn gap(&mut self, who: &ProcessLabel, scope: Scope, subject: &mut Subject) {
        let compiled = &self.model.0;
        if subject.misses.should_trap(compiled.wire.missed_calls) {
            self.update((who, scope, Cause::Missed), subject, |it| {
                it.state.raise_to_trapped(compiled)
            });
        }
    }

    fn alarm(&mut self, who: &ProcessLabel, scope: Scope, subject: &Subject, score: f32) {
        let stages = &self.model.0.stages;
        let (files, paths) = subject.history.losses.damage();
        *self.alarms += 1;
        self.out.push(Verdict::Alarm(Alarm {
            id: format!("{}-{}-{}", self.time / 1_000_000_000, who.pid, self.alarms),
            time: self.time,
            process: who.process,
            pid: who.pid,
            comm: who.comm,
            scope,
            score,
            files,
            paths,
            reasons: reasons(&subject.history.losses, score, stages[stages.len() - 1].up),
        }));
    }

    fn suspects(&self, subject: &Subject) -> bool {
        subject.state.trapped(&self.model.0)
    }
}
