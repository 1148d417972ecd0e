//! Makes the entries and exits of calls of a trapper's hits.

use uw_driver::{Crossing, Error, Hit};
use uw_guest::VirtAddr;
use uw_record::Source;

use super::{Armed, Trapper};
use crate::frame::{AX_OFFSET, Frame, Role};
use crate::ledger::Ledger;
use crate::plan::{Gathered, Moment};
use crate::roster::{Pending, Sighting, ThreadKey};
use crate::trap::births;
use crate::trap::passage::{Look, Passage};
use crate::trap::sites::needs_exit;

impl Trapper {
    /// Looks at whatever each vCPU that the hit speaks for is running.
    pub fn serve(&mut self, hit: &Hit, ledger: &mut Ledger<'_>) -> Result<(), Error> {
        let kernel = ledger.roster.kernel;
        self.held.clear();
        let mut unexplained = hit.addresses.clone();
        let stopped = hit.tasks.is_none().then(|| kernel.running()).into_iter().flatten();
        let named = hit.tasks.iter().flatten().map(|&task| kernel.task(VirtAddr(task)));
        for task in stopped.chain(named) {
            let key = task.address();
            if let Some(armed) = self.armed.get(&key).copied() {
                unexplained.retain(|address| *address != armed.at + AX_OFFSET);
                if self.forking.contains(&key) {
                    births::enrol_offspring(ledger, task);
                }
                self.look(key, armed, hit, ledger)?;
            } else if let Some(frame) = self.execs.set.then(|| Frame::of(kernel, key)).flatten() {
                births::select_by_program(ledger, task, &frame);
            }
        }
        // Another task writes the frame when the stack of a thread that was killed is used again.
        for address in unexplained {
            if let Some((&key, _)) = self.armed.iter().find(|(_, it)| it.at + AX_OFFSET == address)
            {
                ledger.check_alive(key);
            }
        }
        Ok(())
    }

    fn look(
        &mut self,
        key: ThreadKey,
        armed: Armed,
        hit: &Hit,
        ledger: &mut Ledger<'_>,
    ) -> Result<(), Error> {
        let kernel = ledger.roster.kernel;
        let (Some(who), Some(frame)) =
            (Sighting::of(kernel.task(key)), Frame::read(kernel.ram(), armed.physical))
        else {
            return Ok(());
        };
        ledger.roster.thread(&who, &mut ledger.events);
        let Some(thread) = ledger.roster.threads.get(&key).filter(|it| it.is_trapped()) else {
            ledger.roster.unsettled.push(key);
            return Ok(());
        };
        if thread.has_ended() {
            return Ok(());
        }
        self.held.push(thread.process);
        if let Some(crossing) = self.traps.crossing(key.0) {
            self.cross(key, frame, crossing, ledger);
            return Ok(());
        }
        let named = hit.addresses.contains(&(armed.at + AX_OFFSET));
        let in_call = thread.pending.is_some();
        let unknown = |it: &Pending| uw_calls::name(it.frame.abi(), it.frame.number()).is_none();
        let may_lapse = thread.pending.as_ref().is_some_and(unknown);
        let look = Look { frame, at: armed.at, ax_before: armed.ax, in_call, may_lapse, named };
        self.armed.insert(key, Armed { ax: frame.ax(), ..armed });
        let live = match look.needs_registers() {
            true => self.traps.registers_on(Frame::stack(armed.at))?,
            false => None,
        };
        match look.passage(live) {
            Passage::None => {}
            Passage::Exit => self.exit(key, Some(&frame), ledger),
            Passage::Lapse => self.exit(key, None, ledger),
            Passage::Entry(frame) => self.enter(key, frame, ledger),
            Passage::Reentry(frame) => {
                self.exit(key, None, ledger);
                self.enter(key, frame, ledger);
            }
        }
        Ok(())
    }

    fn cross(&mut self, key: ThreadKey, frame: Frame, crossing: Crossing, ledger: &mut Ledger<'_>) {
        let pending = ledger.roster.pending(key);
        let continues = pending.is_some_and(|pending| pending.frame.continues_as(&frame));
        match crossing {
            Crossing::Exit => self.exit(key, Some(&frame), ledger),
            // The call was adopted on its way to the breakpoint.
            Crossing::Entry { before_exit: true } if continues => {}
            Crossing::Entry { .. } => {
                self.forking.remove(&key);
                ledger.end(key, None, &[], None);
                self.enter(key, frame, ledger);
            }
        }
    }

    pub(super) fn await_exit(&mut self, key: ThreadKey, frame: &Frame) {
        if frame.role() == Role::Fork {
            self.forking.insert(key);
        }
        if needs_exit(&self.plan, frame.abi(), frame.number()) {
            self.traps.await_exit(key.0);
        }
    }

    pub(super) fn enter(&mut self, key: ThreadKey, frame: Frame, ledger: &mut Ledger<'_>) {
        self.await_exit(key, &frame);
        let task = ledger.roster.kernel.task(key);
        let Gathered { evidence, lacking } =
            self.gatherer.gather(task, &frame.invocation(None), Moment::Entry);
        let pending =
            Pending { lacking, ..Pending::new(frame, crate::now(), Source::Trapped, evidence) };
        ledger.begin(key, pending, task.io().ok());
    }

    /// `end` is `None` if the call's end left no trace, which only a result of ENOSYS does.
    pub(super) fn exit(&mut self, key: ThreadKey, end: Option<&Frame>, ledger: &mut Ledger<'_>) {
        self.forking.remove(&key);
        let task = ledger.roster.kernel.task(key);
        let pending = ledger.roster.pending(key);
        let Some(Pending { frame, lacking, .. }) = pending else { return };
        let end = *end.unwrap_or(frame);
        let call = frame.completed_from(&end).invocation(Some(&end));
        let evidence = self.gatherer.gather(task, &call, Moment::Exit { again: *lacking }).evidence;
        ledger.end(key, Some((&end, crate::now())), evidence, task.io().ok());
    }
}
