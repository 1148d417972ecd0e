//! The job of `protect`: it runs the staged forests over a guest's calls, and acts on each verdict.

mod hold;

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::mpsc::{Receiver, SyncSender};
use std::time::Instant;

use uw_detect::{Alarm, Detector, Model, Scope, StageChange, Verdict};
use uw_guest::Kernel;
use uw_observe::{PollRequest, ProcessSet};
use uw_proto::events::alarm::Source;
use uw_proto::events::{self, Allowed, Mode, Ready, Suspect, hint};
use uw_record::{Escaped, Event as Record, Process, ProcessKey};

use super::alarm_policy::AlarmPolicy;
use super::allowlist::{Credentials, Match};
use super::hold_budget::HoldBudget;
use super::polling;
use super::request::ProtectRequest;
use super::responder::Responder;
use crate::event::{self, Event};
use crate::evidence::{Blame, EvidenceStore, Recorder};
use crate::policy::{Context, Policy};
use crate::queue::Queue;

const MOST_SUSPECTS: usize = 100;
/// How many of the newest processes are searched for one that has just written a file.
const MOST_SEARCHED: usize = 4096;

/// How a suspicious process is watched.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Escalation {
    /// Traps where they are fit for the host, and polling elsewhere.
    Auto,
    Trap,
    Poll,
}

/// How to protect a guest.
pub struct ProtectJob {
    pub model: Model,
    pub escalation: Escalation,
    pub policy: Arc<AlarmPolicy>,
    /// Where to gather what a vault needs, if there is a vault.
    pub evidence: Option<Arc<EvidenceStore>>,
    pub requests: Receiver<ProtectRequest>,
}

/// The policy of `protect` for one session. Scores start afresh in each.
pub struct CallDetector<'a> {
    job: &'a ProtectJob,
    kernel: &'a Kernel,
    detector: Detector,
    responder: Responder<'a>,
    holds: Option<HoldBudget>,
    deleted: VecDeque<Vec<u8>>,
}

impl<'a> CallDetector<'a> {
    /// Begins a session of `job`.
    pub fn new(job: &'a ProtectJob, ready: &Ready, kernel: &'a Arc<Kernel>) -> Self {
        let recorder = |store| Recorder::new(store, kernel.clone(), event::trace_header(ready));
        let responder = Responder::new(kernel, job.evidence.clone().map(recorder));
        // Where each look at RAM is a system call, polling misses too much content to judge by.
        let model = match ready.mode() {
            Mode::Hybrid if !ready.shared_ram => job.model.trapping_for_content(),
            _ => job.model.clone(),
        };
        Self {
            job,
            kernel,
            detector: Detector::new(model),
            responder,
            holds: None,
            deleted: VecDeque::new(),
        }
    }

    fn on_stage(&self, change: &StageChange, context: &mut Context<'_, '_>) {
        let processes = match change.scope {
            Scope::Process => ProcessSet::Process(change.process),
            Scope::Family => ProcessSet::Family(change.process),
        };
        context.observer.set_trapped(processes, change.needs_content);
        context.observer.origins().set_checked(processes, change.to > 0);
        polling::after_stage(change, context.observer);
        context.queue.publish(change.event(context.observer.has_traps()));
    }

    fn on_alarm(
        &mut self,
        mut alarm: Alarm,
        context: &mut Context<'_, '_>,
    ) -> Result<(), uw_driver::Error> {
        let process = alarm.process;
        if self.alarms_of(process).contains(&Source::Files) {
            polling::after_alarm(process, context.observer);
        } else if self.is_allowed(&alarm, context) {
            context.observer.request_polling(PollRequest::Cleared(process));
            self.detector.allow(process);
        } else {
            alarm.reasons.extend(context.observer.origins().take_findings(process));
            polling::after_alarm(process, context.observer);
            self.responder.respond(alarm, self.job.policy.action(), None, context)?;
        }
        context.observer.set_trapped(ProcessSet::Process(process), false);
        context.observer.set_trapped(ProcessSet::Family(process), false);
        Ok(())
    }

    fn alarms_of(&self, process: ProcessKey) -> Vec<Source> {
        self.responder.recorder.as_ref().map(|it| it.alarms_of(process)).unwrap_or_default()
    }

    /// Runs the forests over some records, acts on their verdicts, and says if one was an alarm.
    fn judge(
        &mut self,
        records: &[Record],
        context: &mut Context<'_, '_>,
    ) -> Result<bool, uw_driver::Error> {
        self.responder.recorder.iter_mut().for_each(|recorder| recorder.note(records));
        self.check_writers();
        let (mut verdicts, mut has_alarm) = (Vec::new(), false);
        for record in records {
            self.detector.observe(record, &mut verdicts);
            if let Record::FileOp(op) = record {
                self.note_deletion(op);
                if let Some(indicator) = self.detector.indicator() {
                    polling::after_indicator(indicator, op.process, context.observer);
                }
            }
            for verdict in verdicts.drain(..) {
                has_alarm |= matches!(verdict, Verdict::Alarm(_));
                match verdict {
                    Verdict::Stage(change) => self.on_stage(&change, context),
                    Verdict::Alarm(alarm) => self.on_alarm(alarm, context)?,
                }
            }
        }
        Ok(has_alarm)
    }

    fn on_request(
        &mut self,
        request: ProtectRequest,
        context: &mut Context<'_, '_>,
    ) -> Result<(), uw_driver::Error> {
        match request {
            ProtectRequest::Release(_) => {}
            ProtectRequest::Kill { id, reply } => {
                polling::after_kill(context.observer);
                let killed = self.responder.kill(&id, context);
                context.observer.proceed(context.driver)?;
                let _ = reply.send(killed);
            }
            ProtectRequest::Damage { id, blame, reply } => {
                polling::after_damage(context.observer);
                blame.map_or(Ok(()), |blame| self.on_blame(id, blame, reply, context))?;
            }
        }
        Ok(())
    }

    /// Responds as to an alarm, unless the process has ended or has had one since it was found.
    fn on_blame(
        &mut self,
        id: String,
        Blame { process: Process { key: process, pid, comm, .. }, scope, files, reason }: Blame,
        reply: SyncSender<events::Alarm>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), uw_driver::Error> {
        let (time, files, reasons) = (uw_observe::now(), files as u64, vec![reason]);
        let alarm = Alarm {
            id,
            time,
            process,
            pid,
            comm,
            scope,
            score: 0.0,
            files,
            paths: Vec::new(),
            reasons,
        };
        if context.observer.threads_of(process, false).is_empty()
            || !self.alarms_of(process).is_empty()
            || self.is_allowed(&alarm, context)
        {
            return Ok(());
        }
        polling::after_alarm(process, context.observer);
        self.responder.respond(alarm, self.job.policy.action(), Some(reply), context)
    }

    /// Finds out which writers of random data a rule allows, and says nothing of it. The detector
    /// of files may come upon their work when they have long ended.
    fn check_writers(&mut self) {
        let Some(recorder) = &mut self.responder.recorder else { return };
        for process in recorder.take_unchecked() {
            let rules = self.job.policy.rules();
            let searched = if rules.is_empty() { 0 } else { MOST_SEARCHED };
            let mut newest = self.kernel.newest_processes().take(searched);
            let task = newest.find(|it| it.identity().is_ok_and(|it| it.pid == process.pid));
            let check =
                |task| self.job.policy.programs.check(&rules, &Credentials::of(task, &rules));
            if let Some(Match::Allowed(_)) = task.map(check) {
                recorder.note_allowed(process.key, Scope::Process);
            }
        }
    }

    /// Whether a rule allows the process of an alarm. It says so, or why a rule that fits does not.
    fn is_allowed(&self, alarm: &Alarm, context: &mut Context<'_, '_>) -> bool {
        let (rules, queue) = (self.job.policy.rules(), context.queue);
        let threads =
            (!rules.is_empty()).then(|| context.observer.threads_of(alarm.process, false));
        let mut tasks = threads.into_iter().flatten().map(|it| self.kernel.task(it));
        let Some(task) = tasks.find(|it| it.identity().is_ok_and(|it| !it.exiting)) else {
            return false;
        };
        let (process, pid) = (Credentials::of(task, &rules), alarm.pid);
        let why = match self.job.policy.programs.check(&rules, &process) {
            Match::Allowed(rule) => {
                let (comm, rule) = (alarm.comm.to_string(), rule.description.clone());
                queue.publish(Event::Allowed(Allowed { pid, comm, rule }));
                let recorder = self.responder.recorder.iter();
                recorder.for_each(|it| it.note_allowed(alarm.process, alarm.scope));
                return true;
            }
            Match::None => return false,
            Match::WrongContent => "its content does not have the rule's sha256",
            Match::UnknownContent => {
                queue.publish(event::hint(hint::Kind::ProgramUnknown));
                "it is not wholly in RAM, and no file with the rule's sha256 has been read"
            }
        };
        let path = Escaped(process.executable.as_deref().unwrap_or_default());
        queue.publish(event::notice(format!("{path} (pid {pid}) is not allowed, since {why}")));
        false
    }
}

impl Policy for CallDetector<'_> {
    fn react(
        &mut self,
        records: &[Record],
        context: &mut Context<'_, '_>,
    ) -> Result<(), uw_driver::Error> {
        if self.job.policy.has_changed() {
            self.detector.clear_allowed();
            self.responder.recorder.iter().for_each(Recorder::forget_allowed);
        }
        if !self.judge(records, context)? {
            self.hold_if_due(context)?;
        }
        if let Ok(request) = self.job.requests.try_recv() {
            self.on_request(request, context)?;
            // Another may be waiting, whose wake-up this one has used.
            std::thread::current().unpark();
        }
        self.responder.follow_up(context)?;
        for process in context.observer.take_over_budget() {
            context.observer.request_polling(PollRequest::Content);
            context.queue.publish(event::notice(format!(
                "{} (pid {}) has used up its budget of traps, and is polled for now",
                process.comm, process.pid
            )));
        }
        Ok(())
    }

    fn publish(&self, records: &mut Vec<Record>, queue: &Queue) {
        for record in records.drain(..) {
            if let Record::BlindSpot(spot) = record {
                queue.publish(event::blind_spot(&spot));
            }
        }
    }

    fn is_urgent(&self) -> bool {
        self.holds.as_ref().is_some_and(|it| it.expects_one(Instant::now()))
    }

    fn suspects(&self) -> Vec<Suspect> {
        self.detector.suspects(MOST_SUSPECTS)
    }

    fn close(&mut self, context: &mut Context<'_, '_>, is_detaching: bool) {
        self.responder.close(context, is_detaching);
    }
}
