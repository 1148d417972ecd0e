//! Holds a guest still while the detector of files compares its suspect files.
//!
//! A comparison takes a tenth of a second, in which a fast attack damages hundreds of files. Traps
//! slow a suspect down meanwhile. Where there are none, only a halt of the whole guest does.

use std::time::{Duration, Instant};

use uw_driver::Error;
use uw_proto::events::{Action, Hint, hint};
use uw_record::{FileOp, OpKind};

use super::super::hold_budget::{HoldBudget, HoldOutcome, LONGEST};
use super::{CallDetector, ProtectRequest};
use crate::event::{self, Event};
use crate::policy::{Context, Policy};

/// The watchdog ends a halt that is not renewed for a second.
const RENEWAL: Duration = Duration::from_millis(100);

/// A harmless hold of this length may be felt in the guest, so the operator is told why.
const NOTICEABLE: Duration = Duration::from_millis(20);
const MOST_DELETED: usize = 32;

impl CallDetector<'_> {
    /// Remembers where files are being deleted, since no suspect file need lie there.
    pub(super) fn note_deletion(&mut self, op: &FileOp) {
        if op.kind == OpKind::Delete && self.holds.is_some() {
            self.deleted.truncate(MOST_DELETED - 1);
            self.deleted.push_front(op.path.clone());
        }
    }

    /// Holds a guest in which suspect files come fast while some process replaces files.
    pub(super) fn hold_if_due(&mut self, context: &mut Context<'_, '_>) -> Result<(), Error> {
        let is_of_use = self.job.evidence.is_some() && !context.observer.has_traps();
        let Some(control) = context.observer.poll_control().filter(|_| is_of_use) else {
            return Ok(());
        };
        let (now, files) = (Instant::now(), control.suspect_files());
        let budget = self.holds.get_or_insert_with(|| HoldBudget::new(now, files));
        let may_hold = budget.allows_one(now) && self.job.policy.action() != Action::Log;
        control.set_counts_suspect_files(may_hold);
        let is_due = may_hold && budget.is_due(now, files) && !self.responder.is_killing();
        if is_due && !self.detector.suspects(1).is_empty() {
            let last = budget.last_outcome();
            control.set_held(true);
            let outcome = self.hold(last, context);
            control.set_held(false);
            let (outcome, files) = (outcome?, control.suspect_files());
            if outcome == HoldOutcome::Harmless && now.elapsed() > NOTICEABLE {
                context.queue.publish(event::notice(format!(
                    "the guest was held still for {} ms to compare files that looked encrypted, \
                     and runs on",
                    now.elapsed().as_millis()
                )));
            }
            self.holds.iter_mut().for_each(|it| it.charge(now..Instant::now(), outcome, files));
        }
        Ok(())
    }

    /// Halts the guest, and serves the detector of files until that has decided.
    fn hold(
        &mut self,
        if_unanswered: HoldOutcome,
        context: &mut Context<'_, '_>,
    ) -> Result<HoldOutcome, Error> {
        if !context.observer.halt_if_running(context.driver)? || self.judge_last_calls(context)? {
            return Ok(HoldOutcome::Damaged);
        }
        let (kind, deleted) = (hint::Kind::Held.into(), self.deleted.drain(..).collect());
        context.queue.publish(Event::Hint(Hint { kind, deleted }));
        let began = Instant::now();
        while began.elapsed() < LONGEST {
            context.driver.renew_halt()?;
            match self.job.requests.try_recv() {
                // The comparison may need QEMU, or wait for a thread that does.
                Err(_) => match context.machine.next_command() {
                    Some(command) => command.run(context.driver),
                    None => std::thread::park_timeout(RENEWAL),
                },
                Ok(ProtectRequest::Release(outcome)) => return Ok(outcome),
                Ok(it @ ProtectRequest::Damage { blame: None, .. }) => {
                    self.on_request(it, context)?
                }
                // A kill takes effect only once the guest runs.
                Ok(it) => return self.on_request(it, context).map(|()| HoldOutcome::Damaged),
            }
        }
        Ok(if_unanswered)
    }

    /// Takes in the calls from just before the halt, and says whether they raised an alarm.
    fn judge_last_calls(&mut self, context: &mut Context<'_, '_>) -> Result<bool, Error> {
        let mut records = Vec::new();
        context.observer.drain(&mut records);
        let has_alarm = self.judge(&records, context)?;
        self.publish(&mut records, context.queue);
        Ok(has_alarm)
    }
}
