//! Turns a trapper's hits into the entries and exits of calls.

use uw_driver::{CallBoundary, Error, Hit};
use uw_guest::VirtAddr;
use uw_record::Source;

use super::{Armed, Trapper};
use crate::assembler::CallAssembler;
use crate::frame::{AX_OFFSET, Frame, Role};
use crate::plan::{CapturePoint, Gathered};
use crate::tasks::{PendingCall, ThreadKey, ThreadSnapshot};
use crate::trap::forks;
use crate::trap::sites::needs_exit;
use crate::trap::transition::{Transition, TrapStop};

impl Trapper {
    /// Handles a hit, by inspecting the thread on each vCPU that may have caused it.
    pub fn serve(&mut self, hit: &Hit, assembler: &mut CallAssembler<'_>) -> Result<(), Error> {
        let kernel = assembler.tasks.kernel;
        self.held.clear();
        let mut unexplained = hit.addresses.clone();
        let stopped = hit.tasks.is_none().then(|| kernel.running()).into_iter().flatten();
        let named = hit.tasks.iter().flatten().map(|&task| kernel.task(VirtAddr(task)));
        for task in stopped.chain(named) {
            let key = task.address();
            if let Some(armed) = self.armed.get(&key).copied() {
                unexplained.retain(|address| *address != armed.at + AX_OFFSET);
                if self.forking.contains(&key) {
                    forks::register_children(assembler, task);
                }
                self.inspect(key, armed, hit, assembler)?;
            } else if let Some(frame) = self.execs.set.then(|| Frame::of(kernel, key)).flatten() {
                forks::select_by_program(assembler, task, &frame);
            }
        }
        // Another task writes the frame when the stack of a thread that was killed is used again.
        for address in unexplained {
            if let Some((&key, _)) = self.armed.iter().find(|(_, it)| it.at + AX_OFFSET == address)
            {
                assembler.check_alive(key);
            }
        }
        Ok(())
    }

    fn inspect(
        &mut self,
        key: ThreadKey,
        armed: Armed,
        hit: &Hit,
        assembler: &mut CallAssembler<'_>,
    ) -> Result<(), Error> {
        let kernel = assembler.tasks.kernel;
        let (Some(who), Some(frame)) =
            (ThreadSnapshot::of(kernel.task(key)), Frame::read(kernel.ram(), armed.physical))
        else {
            return Ok(());
        };
        assembler.tasks.thread(&who, &mut assembler.events);
        let Some(thread) = assembler.tasks.threads.get(&key).filter(|it| it.is_trapped()) else {
            assembler.tasks.trap_changes.push(key);
            return Ok(());
        };
        if thread.has_ended() {
            return Ok(());
        }
        self.held.push(thread.process);
        if let Some(boundary) = self.traps.boundary(key.0) {
            self.serve_boundary(key, frame, boundary, assembler);
            return Ok(());
        }
        let was_hit = hit.addresses.contains(&(armed.at + AX_OFFSET));
        let in_call = thread.pending.is_some();
        let unknown =
            |it: &PendingCall| uw_calls::name(it.frame.abi(), it.frame.number()).is_none();
        let may_exit_silently = thread.pending.as_ref().is_some_and(unknown);
        let Armed { at, ax: ax_before, .. } = armed;
        let stop = TrapStop { frame, at, ax_before, in_call, may_exit_silently, was_hit };
        self.armed.insert(key, Armed { ax: frame.ax(), ..armed });
        let live = match stop.needs_registers() {
            true => self.traps.registers_on(Frame::stack(armed.at))?,
            false => None,
        };
        match stop.transition(live) {
            Transition::None => {}
            Transition::Exit => self.exit(key, Some(&frame), assembler),
            Transition::SilentExit => self.exit(key, None, assembler),
            Transition::Entry(frame) => self.enter(key, frame, assembler),
            Transition::Reentry(frame) => {
                self.exit(key, None, assembler);
                self.enter(key, frame, assembler);
            }
        }
        Ok(())
    }

    fn serve_boundary(
        &mut self,
        key: ThreadKey,
        frame: Frame,
        boundary: CallBoundary,
        assembler: &mut CallAssembler<'_>,
    ) {
        let pending = assembler.tasks.pending(key);
        let continues = pending.is_some_and(|pending| pending.frame.continues_as(&frame));
        match boundary {
            CallBoundary::Exit => self.exit(key, Some(&frame), assembler),
            // The call was adopted on its way to the breakpoint.
            CallBoundary::Entry { before_exit: true } if continues => {}
            CallBoundary::Entry { .. } => {
                self.forking.remove(&key);
                assembler.end(key, None, &[], None);
                self.enter(key, frame, assembler);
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

    pub(super) fn enter(
        &mut self,
        key: ThreadKey,
        frame: Frame,
        assembler: &mut CallAssembler<'_>,
    ) {
        self.await_exit(key, &frame);
        let task = assembler.tasks.kernel.task(key);
        let Gathered { data, lacking } =
            self.gatherer.gather(task, &frame.invocation(None), CapturePoint::Entry);
        let pending =
            PendingCall { lacking, ..PendingCall::new(frame, crate::now(), Source::Trapped, data) };
        assembler.begin(key, pending, task.io().ok());
    }

    /// Ends the thread's call. `end` is `None` if it left no trace, which only ENOSYS does.
    pub(super) fn exit(
        &mut self,
        key: ThreadKey,
        end: Option<&Frame>,
        assembler: &mut CallAssembler<'_>,
    ) {
        self.forking.remove(&key);
        let task = assembler.tasks.kernel.task(key);
        let pending = assembler.tasks.pending(key);
        let Some(PendingCall { frame, lacking, .. }) = pending else { return };
        let end = *end.unwrap_or(frame);
        let call = frame.completed_from(&end).invocation(Some(&end));
        let data = self.gatherer.gather(task, &call, CapturePoint::Exit { again: *lacking }).data;
        assembler.end(key, Some((&end, crate::now())), data, task.io().ok());
    }
}
