//! Traps as `int3` in the kernel's code. Xen emulates the instruction that each one replaces, so
//! none is ever lifted to let a vCPU pass, and neither single-stepping nor altp2m is needed.

use std::ops::Range;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::breakpoint_set::BreakpointSet;
use super::control::XenControl;
use super::domain::XenDomain;
use super::ring::{SLOTS, VERSION};
use super::undo_log::UndoLog;
use crate::watchdog::protocol::{Patch, WatchdogRequest};
use crate::watchdog::{CHECK, Watchdog};
use crate::{
    CallBoundary, Control, Error, Hit, Ram, Registers, RunState, Site, TaskWord, Traps, Watchpoint,
};

/// A guess at what a hit costs on real hardware, with one vCPU held and with the guest halted.
const DELAYS: [Duration; 2] = [Duration::from_micros(30), Duration::from_micros(150)];

/// A vCPU at an `int3`.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub ip: u64,
    pub gs_base: u64,
}

/// What Xen is to do with a vCPU at an `int3`.
#[derive(Clone, Copy, Debug)]
pub enum Answer {
    /// It is the guest's own.
    PassOn,
    /// The ring is no longer ours, and its vCPU has long run on.
    Stale,
    Emulate {
        code: [u8; 16],
        hold: bool,
    },
}

/// Gives the answer to each stop.
pub type Handler<'a> = &'a mut dyn FnMut(Stop) -> Answer;

/// A source of `int3` events: the ring itself, or LibVMI.
pub trait Events {
    /// Whether an answer can wait. If not, every answer is given at once, and a hit halts the whole
    /// guest.
    fn holds_one_vcpu(&self) -> bool;

    /// Answers the events that have come, waiting for the first until `deadline` at most.
    fn listen(&mut self, deadline: Instant, handler: Handler<'_>) -> Result<(), Error>;

    /// Gives the answers that were held back.
    fn release(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Lets go of the events. It is called only while the domain's ring is still ours.
    fn close(&mut self) {}
}

/// The watchdog, while it has the domain's event ring reserved for us.
struct Reservation {
    watchdog: Arc<Watchdog>,
    domain: XenDomain,
}

impl Drop for Reservation {
    fn drop(&mut self) {
        if matches!(self.watchdog.request(WatchdogRequest::EndTraps), Err(Error::Unguarded)) {
            // If this fails too, the log stays for `doctor` and for the next monitor.
            let _ = UndoLog::take(self.domain);
        }
    }
}

/// The traps of a Xen domain.
pub struct Breakpoints {
    events: Box<dyn Events>,
    /// It comes after `events`, which must have let go of the ring when this is dropped.
    ring: Reservation,
    ram: Ram,
    set: BreakpointSet,
    words: Vec<TaskWord>,
    inserted: Vec<Patch>,
    halted: bool,
}

impl XenDomain {
    /// Fails if traps cannot be had. True if a dead monitor has left some behind.
    pub fn check_traps(&self) -> Result<bool, Error> {
        let (vcpus, version) = (self.vcpu_count()?, self.ring_version());
        // Past that, vCPUs queue inside Xen, and a ring with a queue cannot be closed.
        if vcpus > SLOTS {
            let why = format!("the domain has {vcpus} vCPUs, and Xen's event ring holds {SLOTS}");
            return Err(Error::NoTraps(why));
        } else if version != VERSION as i32 {
            let why = format!("this Xen has version {version} of vm_event, and not {VERSION}");
            return Err(Error::NoTraps(why));
        }
        UndoLog::check(*self)
    }
}

impl Breakpoints {
    /// Reserves the event ring, and has `listen` open it.
    pub fn open(
        controls: &mut XenControl,
        ram: Ram,
        sites: &[Site],
        listen: impl FnOnce() -> Result<Box<dyn Events>, Error>,
    ) -> Result<Self, Error> {
        controls.domain.check_traps()?;
        controls.start_watchdog()?;
        controls.watchdog.request(WatchdogRequest::BeginTraps)?;
        let ring = Reservation { watchdog: controls.watchdog.clone(), domain: controls.domain };
        let (events, set) = (listen()?, BreakpointSet::new(sites));
        // LibVMI has switched the reports on, and none is wanted yet.
        ring.watchdog.request(WatchdogRequest::SetBreakpoints(Vec::new()))?;
        Ok(Self { events, ring, ram, set, words: Vec::new(), inserted: Vec::new(), halted: false })
    }

    fn listen(&mut self, deadline: Instant) -> Result<Hit, Error> {
        let Self { events, ring: Reservation { watchdog, .. }, ram, set, words, halted, .. } = self;
        let mut hit = Hit { addresses: Vec::new(), tasks: Some(Vec::new()) };
        let mut outcome = Ok(());
        let holds_one_vcpu = events.holds_one_vcpu();
        events.listen(deadline, &mut |Stop { ip, gs_base }| {
            let Some(Site { code, kind, .. }) = set.site_at(ip) else {
                // After a stall of ours, handing it on would raise it wherever the vCPU is by now.
                return watchdog
                    .request(WatchdogRequest::Confirm)
                    .map_or(Answer::Stale, |()| Answer::PassOn);
            };
            let word = words.iter().find(|word| word.gs_base == gs_base);
            let task = word.and_then(|word| ram.read_u64(word.physical).ok());
            let hold = task.is_some_and(|task| set.record_hit(kind, task, &mut hit));
            if hold && !holds_one_vcpu && !std::mem::replace(halted, true) {
                outcome = watchdog.request(WatchdogRequest::Halt);
            }
            Answer::Emulate { code, hold }
        })?;
        outcome.map(|()| hit)
    }

    fn update_breakpoints(&mut self) -> Result<(), Error> {
        if self.set.patches().eq(self.inserted.iter().copied()) {
            return Ok(());
        }
        self.inserted = self.set.patches().collect();
        self.ring.watchdog.request(WatchdogRequest::SetBreakpoints(self.inserted.clone()))
    }
}

impl Traps for Breakpoints {
    fn next_hit(&mut self, _: &mut dyn Control, wait: Duration) -> Result<Option<Hit>, Error> {
        let deadline = Instant::now() + wait;
        loop {
            self.ring.watchdog.pulse()?;
            let hit = self.listen(deadline.min(Instant::now() + CHECK))?;
            if !hit.addresses.is_empty() {
                return Ok(Some(hit));
            }
            self.update_breakpoints()?;
            if Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }

    fn halt(&mut self, _: &mut dyn Control) -> Result<Hit, Error> {
        if !std::mem::replace(&mut self.halted, true) {
            self.ring.watchdog.request(WatchdogRequest::Halt)?;
        }
        self.listen(Instant::now())
    }

    fn is_halted(&self) -> bool {
        self.halted
    }

    fn delay(&self) -> Duration {
        DELAYS[usize::from(!self.events.holds_one_vcpu())]
    }

    fn take_stray_delay(&mut self) -> Duration {
        DELAYS[0] * std::mem::take(&mut self.set.strays)
    }

    fn watch(&mut self, watch: Watchpoint) -> Result<bool, Error> {
        Ok(self.set.watch(watch))
    }

    fn unwatch(&mut self, watch: Watchpoint) -> Result<(), Error> {
        self.set.unwatch(watch);
        Ok(())
    }

    fn follow(&mut self, words: &[TaskWord]) {
        self.words = words.to_vec();
    }

    fn boundary(&self, task: u64) -> Option<CallBoundary> {
        self.set.boundaries.get(&task).copied()
    }

    fn await_exit(&mut self, task: u64) {
        self.set.await_exit(task);
    }

    /// Gives no registers. The frame is whole at every breakpoint, so none are needed.
    fn registers_on(&mut self, _: Range<u64>) -> Result<Option<Registers>, Error> {
        Ok(None)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.set.boundaries.clear();
        self.update_breakpoints()?;
        self.events.release()?;
        match std::mem::take(&mut self.halted) {
            true => self.ring.watchdog.request(WatchdogRequest::Release { stay_paused: false }),
            false => Ok(()),
        }
    }

    fn pause(&mut self, _: &mut dyn Control) -> Result<(), Error> {
        self.ring.watchdog.request(WatchdogRequest::Release { stay_paused: true })
    }

    fn close(mut self: Box<Self>, driver: &mut dyn Control) -> Result<(), Error> {
        let lifted = self.ring.watchdog.request(WatchdogRequest::SetBreakpoints(Vec::new()));
        // No other monitor can have a domain that has ended, and our mapping would keep it.
        if lifted.is_ok() || !matches!(driver.run_state(), Ok(RunState::Running | RunState::Paused))
        {
            self.events.close();
        }
        lifted
    }
}
