//! Traps as `int3` in the kernel's code. Xen emulates the instruction that each one replaces, so
//! none is ever lifted to let a vCPU pass, and neither single-stepping nor altp2m is needed.

use std::ffi::OsString;
use std::ops::Range;
use std::time::{Duration, Instant};

use super::Domain;
use super::aim::Aim;
use super::custody::Spot;
use super::warden::{Order, Warden};
use crate::warden::CHECK;
use crate::{Crossing, Driver, Error, Hit, Ram, Registers, RunState, Site, TaskWord, Traps, Watch};

/// A guess at what a hit costs on real hardware, with one vCPU held and with the guest halted.
const DELAYS: [Duration; 2] = [Duration::from_micros(30), Duration::from_micros(150)];

/// A vCPU at an `int3`.
#[derive(Clone, Copy, Debug)]
pub struct Stop {
    pub ip: u64,
    pub gs_base: u64,
}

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

pub type Judge<'a> = &'a mut dyn FnMut(Stop) -> Answer;

/// A source of `int3` events: the ring itself, or LibVMI.
pub trait Events {
    /// If not, every answer is given at once, and a hit halts the whole guest.
    fn holds_one_vcpu(&self) -> bool;

    /// Answers the events that have come, waiting for the first until `deadline` at most.
    fn listen(&mut self, deadline: Instant, judge: Judge<'_>) -> Result<(), Error>;

    /// Gives the answers that were held back.
    fn release(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Called only while the domain's ring is still ours.
    fn close(&mut self) {}
}

pub struct Breakpoints {
    events: Box<dyn Events>,
    warden: Warden,
    ram: Ram,
    aim: Aim,
    words: Vec<TaskWord>,
    planted: Vec<Spot>,
    halted: bool,
}

impl Breakpoints {
    pub fn open(
        domain: Domain,
        ram: Ram,
        warden: &[OsString],
        sites: &[Site],
        listen: impl FnOnce() -> Result<Box<dyn Events>, Error>,
    ) -> Result<Self, Error> {
        domain.check_traps()?;
        let mut warden = Warden::start(warden, domain, true)?;
        let (events, aim) = (listen()?, Aim::new(sites));
        // LibVMI has switched the reports on, and none is wanted yet.
        warden.order(Order::Plant(Vec::new()))?;
        Ok(Self { events, warden, ram, aim, words: Vec::new(), planted: Vec::new(), halted: false })
    }

    fn listen(&mut self, deadline: Instant) -> Result<Hit, Error> {
        let Self { events, warden, ram, aim, words, halted, .. } = self;
        let (mut hit, mut outcome) =
            (Hit { addresses: Vec::new(), tasks: Some(Vec::new()) }, Ok(()));
        let holds_one_vcpu = events.holds_one_vcpu();
        events.listen(deadline, &mut |Stop { ip, gs_base }| {
            let Some(Site { code, meaning, .. }) = aim.site_at(ip) else {
                // After a stall of ours, handing it on would raise it wherever the vCPU is by now.
                return warden.order(Order::Confirm).map_or(Answer::Stale, |()| Answer::PassOn);
            };
            let word = words.iter().find(|word| word.gs_base == gs_base);
            let task = word.and_then(|word| ram.read_u64(word.physical).ok());
            let hold = task.is_some_and(|task| aim.judge(meaning, task, &mut hit));
            if hold && !holds_one_vcpu && !std::mem::replace(halted, true) {
                outcome = warden.order(Order::Halt);
            }
            Answer::Emulate { code, hold }
        })?;
        outcome.map(|()| hit)
    }

    fn replant(&mut self) -> Result<(), Error> {
        if self.aim.spots().eq(self.planted.iter().copied()) {
            return Ok(());
        }
        self.planted = self.aim.spots().collect();
        self.warden.order(Order::Plant(self.planted.clone()))
    }
}

impl Traps for Breakpoints {
    fn next_hit(&mut self, _: &mut dyn Driver, wait: Duration) -> Result<Option<Hit>, Error> {
        let deadline = Instant::now() + wait;
        loop {
            self.warden.pulse()?;
            let hit = self.listen(deadline.min(Instant::now() + CHECK))?;
            if !hit.addresses.is_empty() {
                return Ok(Some(hit));
            }
            self.replant()?;
            if Instant::now() >= deadline {
                return Ok(None);
            }
        }
    }

    fn halt(&mut self, _: &mut dyn Driver) -> Result<Hit, Error> {
        if !std::mem::replace(&mut self.halted, true) {
            self.warden.order(Order::Halt)?;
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
        DELAYS[0] * std::mem::take(&mut self.aim.strays)
    }

    fn watch(&mut self, watch: Watch) -> Result<bool, Error> {
        Ok(self.aim.watch(watch))
    }

    fn unwatch(&mut self, watch: Watch) -> Result<(), Error> {
        self.aim.unwatch(watch);
        Ok(())
    }

    fn follow(&mut self, words: &[TaskWord]) {
        self.words = words.to_vec();
    }

    fn crossing(&self, task: u64) -> Option<Crossing> {
        self.aim.crossings.get(&task).copied()
    }

    fn await_exit(&mut self, task: u64) {
        self.aim.await_exit(task);
    }

    /// The frame is whole at every site, so nothing has to be taken from a vCPU.
    fn registers_on(&mut self, _: Range<u64>) -> Result<Option<Registers>, Error> {
        Ok(None)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.aim.crossings.clear();
        self.replant()?;
        self.events.release()?;
        match std::mem::take(&mut self.halted) {
            true => self.warden.order(Order::Release { stay_paused: false }),
            false => Ok(()),
        }
    }

    fn pause(&mut self, _: &mut dyn Driver) -> Result<(), Error> {
        self.warden.order(Order::Release { stay_paused: true })
    }

    fn close(mut self: Box<Self>, driver: &mut dyn Driver) -> Result<(), Error> {
        let lifted = self.warden.order(Order::Plant(Vec::new()));
        // No other monitor can have a domain that has ended, and our mapping would keep it.
        if lifted.is_ok() || !matches!(driver.run_state(), Ok(RunState::Running | RunState::Paused))
        {
            self.events.close();
        }
        lifted
    }
}
