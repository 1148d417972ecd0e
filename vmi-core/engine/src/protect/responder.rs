//! Carries out the action of each alarm, publishes it, and follows its family to the end.

use std::sync::mpsc::SyncSender;
use std::time::{Duration, Instant};

use uw_detect::Alarm;
use uw_driver::Error;
use uw_guest::{Kernel, Task};
use uw_proto::events::alarm::Source;
use uw_proto::events::{self, Action};
use uw_record::ProcessKey;

use crate::error::{self, KillError};
use crate::event::{self, Event};
use crate::evidence::Recorder;
use crate::policy::Context;
use crate::queue::Queue;

/// How long after a halt began the guest's memory may still be written. The watchdog ends a halt
/// after a second.
const HALT: Duration = Duration::from_millis(700);
/// How long a kill waits for its threads to end. One that sleeps for longer ends when it wakes, and
/// runs no code of its own first.
const GRACE: Duration = Duration::from_millis(1000);
const GIVE_UP: Duration = Duration::from_secs(5);
/// How often a family is checked while it is being killed, and otherwise.
const KILL_CHECK: Duration = Duration::from_millis(4);
const CHECK: Duration = Duration::from_millis(500);

/// The living family of an alarm.
struct Culprit {
    id: String,
    root: ProcessKey,
    /// The alarm is held back until the kill has worked.
    unpublished: Option<Alarm>,
    /// Who waits for the alarm, if it is the detector of files that will publish it.
    reply: Option<SyncSender<events::Alarm>>,
    /// When the kill began.
    killed: Option<Instant>,
    checked: Instant,
}

/// The response to the alarms of one session.
pub struct Responder<'a> {
    kernel: &'a Kernel,
    /// Only when there is a vault to gather evidence for.
    pub recorder: Option<Recorder>,
    culprits: Vec<Culprit>,
    /// A check costs a sweep of the guest, so families that are not being killed take turns.
    checked: Instant,
    halted: Instant,
}

impl<'a> Responder<'a> {
    /// Begins with no alarm.
    pub fn new(kernel: &'a Kernel, recorder: Option<Recorder>) -> Self {
        let now = Instant::now();
        Self { kernel, recorder, culprits: Vec::new(), checked: now, halted: now }
    }

    /// Takes the action of an alarm. The alarm is published once that has worked, or has failed.
    /// One of the detector of files goes to its `reply` instead.
    pub fn respond(
        &mut self,
        alarm: Alarm,
        action: Action,
        reply: Option<SyncSender<events::Alarm>>,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        let (id, root) = (alarm.id.clone(), alarm.process);
        let stopped = match action {
            Action::Pause => context.observer.pause(context.driver),
            Action::Kill => self.halt(context),
            Action::Log => Ok(()),
        };
        let action = if stopped.is_ok() { action } else { Action::Log };
        // The signals go first: the guest may not stay stopped for as long as the copying takes.
        let threads = self.threads(root, context);
        let signalled = (action == Action::Kill).then(|| self.signal(root, context));
        let source = if reply.is_some() { Source::Files } else { Source::Calls };
        self.recorder.iter().for_each(|recorder| recorder.open_case(&alarm, source, &threads));
        let (checked, killed) = (Instant::now(), signalled.is_some().then(Instant::now));
        let mut culprit = Culprit { id, root, unpublished: Some(alarm), reply, killed, checked };
        let outcome = match signalled {
            Some(Ok(())) => Ok(()),
            Some(Err(why)) => self.pause_instead(&mut culprit, why, context),
            None => {
                self.publish(&mut culprit, action, context.queue);
                stopped
            }
        };
        self.culprits.push(culprit);
        outcome
    }

    /// Kills the family of an earlier alarm. In a paused guest it ends once the guest runs.
    pub fn kill(&mut self, id: &str, context: &mut Context<'_, '_>) -> Result<(), error::Error> {
        let at = self.culprits.iter().position(|it| it.id == id).ok_or(KillError::Ended)?;
        self.halt(context)?;
        self.signal(self.culprits[at].root, context)?;
        self.culprits[at].killed = Some(Instant::now());
        Ok(())
    }

    /// Whether a family has been sent SIGKILL, and needs the guest to run so that it can end.
    pub fn is_killing(&self) -> bool {
        self.culprits.iter().any(|it| it.killed.is_some_and(|since| since.elapsed() < GRACE))
    }

    /// Repeats a kill that a fork or the guest's own write got past, and notices a family's end.
    pub fn follow_up(&mut self, context: &mut Context<'_, '_>) -> Result<(), Error> {
        for at in (0..self.culprits.len()).rev() {
            let Culprit { killed, checked, ref unpublished, .. } = self.culprits[at];
            let is_urgent = unpublished.is_some() || killed.is_some_and(|it| it.elapsed() < GRACE);
            let has_turn = at == 0 && self.checked.elapsed() >= CHECK;
            if has_turn || (is_urgent && checked.elapsed() >= KILL_CHECK) {
                self.checked = Instant::now();
                let mut culprit = self.culprits.remove(at);
                let is_alive = self.check(&mut culprit, context);
                if !matches!(is_alive, Ok(false)) {
                    self.culprits.push(Culprit { checked: Instant::now(), ..culprit });
                }
                is_alive?;
            }
        }
        Ok(())
    }

    /// Ends any halt, and publishes the alarms that were held back, whose signals are set.
    ///
    /// A family that was not killed outlives a detach, so its case stays open.
    pub fn close(&mut self, context: &mut Context<'_, '_>, is_detaching: bool) {
        if !context.observer.has_traps() {
            let _ = context.observer.proceed(context.driver);
        }
        for mut culprit in std::mem::take(&mut self.culprits) {
            if !is_detaching || culprit.killed.is_some() {
                self.end(&mut culprit, context.queue);
            }
        }
    }

    /// Halts the guest. If that was so slow that the halt may be over already, it halts again,
    /// which is then quick.
    fn halt(&mut self, context: &mut Context<'_, '_>) -> Result<(), Error> {
        for _ in 0..3 {
            self.halted = Instant::now();
            context.observer.halt(context.driver)?;
            // A trap or an earlier alarm may have halted the guest, longer ago than a halt lasts.
            context.driver.renew_halt()?;
            if self.halted.elapsed() < HALT / 2 {
                break;
            }
        }
        Ok(())
    }

    /// Says whether the family is still alive.
    fn check(
        &mut self,
        culprit: &mut Culprit,
        context: &mut Context<'_, '_>,
    ) -> Result<bool, Error> {
        let threads = self.threads(culprit.root, context);
        match culprit.killed.map(|since| since.elapsed()) {
            _ if threads.is_empty() => self.end(culprit, context.queue),
            Some(waited) if !threads.iter().all(Task::has_sigkill_pending) => {
                self.halt(context)?;
                let is_hopeless = waited > GIVE_UP && culprit.unpublished.is_some();
                let failure = self.signal(culprit.root, context).err();
                if let Some(why) = failure.or(is_hopeless.then_some(KillError::Survives)) {
                    self.pause_instead(culprit, why, context)?;
                }
            }
            Some(waited) if waited >= GRACE => self.end(culprit, context.queue),
            _ => {}
        }
        Ok(!threads.is_empty())
    }

    /// The live user threads of a family. io_uring's workers are left out: they count as kernel
    /// threads, and end with their process.
    fn threads(&self, root: ProcessKey, context: &mut Context<'_, '_>) -> Vec<Task<'a>> {
        let tasks = context.observer.threads_of(root, true).into_iter();
        let is_live =
            |it: &Task<'_>| it.identity().is_ok_and(|it| !it.exiting && !it.kernel_thread);
        tasks.map(|address| self.kernel.task(address)).filter(is_live).collect()
    }

    /// Sends SIGKILL in a halted guest. A thread that is passed over gets it at the next check.
    fn signal(&self, root: ProcessKey, context: &mut Context<'_, '_>) -> Result<(), KillError> {
        let threads = self.threads(root, context);
        if !self.kernel.can_kill() {
            return Err(KillError::Unsupported);
        } else if threads.iter().any(|task| !task.identity().is_ok_and(|it| it.pid > 1)) {
            return Err(KillError::Init);
        }
        let ready = threads.into_iter().filter(|task| !task.is_forking());
        let mut in_time = ready.take_while(|_| self.halted.elapsed() < HALT);
        in_time.try_for_each(|task| task.send_sigkill()).map_err(KillError::Write)
    }

    fn pause_instead(
        &self,
        culprit: &mut Culprit,
        why: KillError,
        context: &mut Context<'_, '_>,
    ) -> Result<(), Error> {
        culprit.killed = None;
        let (paused, id) = (context.observer.pause(context.driver), &culprit.id);
        if paused.is_ok() {
            context.queue.publish(event::notice(format!(
                "the family of alarm {id} cannot be killed safely, so the guest is paused: {why}"
            )));
        }
        self.publish(
            culprit,
            if paused.is_ok() { Action::Pause } else { Action::Log },
            context.queue,
        );
        paused
    }

    /// The one place where an alarm leaves the engine.
    fn publish(&self, culprit: &mut Culprit, action: Action, queue: &Queue) {
        if let Some(alarm) = culprit.unpublished.take() {
            self.recorder.iter().for_each(|recorder| recorder.add_trace(&alarm));
            match (alarm.into_event(action), culprit.reply.take()) {
                (Event::Alarm(alarm), Some(reply)) => {
                    let _ = reply.send(events::Alarm { source: Source::Files.into(), ..alarm });
                }
                (event, _) => queue.publish(event),
            }
        }
    }

    fn end(&self, culprit: &mut Culprit, queue: &Queue) {
        self.recorder.iter().for_each(|recorder| recorder.note_end(&culprit.id));
        self.publish(culprit, Action::Kill, queue);
    }
}
