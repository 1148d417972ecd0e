//! One stream of events from a guest, by polling, by traps, or by both.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uw_driver::{Control, Error, Hit, RunState, Traps};
use uw_guest::{Kernel, VirtAddr};
use uw_record::{Call, CallCounts, Event, Process, ProcessKey};

use crate::adaptive::{AdaptiveState, PollRequest};
use crate::assembler::CallAssembler;
use crate::origins::OriginChecker;
use crate::plan::CapturePlan;
use crate::poll::{PollControl, Poller, YieldReason, receive, request_yield, while_halting};
use crate::tasks::{ProcessSet, Selection, TaskTable};
use crate::trap::Trapper;

/// The longest that a polled call waits in the ring.
const LATENCY: Duration = Duration::from_millis(1);
/// The longest step while the poller sleeps and no trap is set.
const SLEEP: Duration = Duration::from_millis(100);
/// The same in an idle guest, where waking up is most of what watching costs. The watchdog takes a
/// second without a step for a stall.
const IDLE_SLEEP: Duration = Duration::from_millis(500);
const SWEEP: Duration = Duration::from_millis(200);

/// The source of one guest's events. Call [`step`](Self::step), act on its events, then call
/// [`proceed`](Self::proceed). A trap holds its thread in between, so a verdict takes effect before
/// the thread's next call.
pub struct Observer<'k> {
    kernel: &'k Arc<Kernel>,
    plan: CapturePlan,
    /// The host's threads that run the guest, where the driver knows them.
    vcpu_threads: Vec<u32>,
    assembler: CallAssembler<'k>,
    poller: Option<Poller>,
    trapper: Option<Trapper>,
    adaptive: Option<AdaptiveState>,
    next_sweep: Instant,
    /// The poller's count of sleeps at the last sweep.
    swept_epoch: Option<u32>,
    /// The last step brought a hit.
    was_hit: bool,
    /// The guest was halted without traps.
    owes_resume: bool,
    /// When the guest was last halted. What that was for, such as a kill, is soon checked on.
    halted: Option<Instant>,
}

impl<'k> Observer<'k> {
    /// Observes nothing until it is told to poll or to trap.
    pub fn new(
        kernel: &'k Arc<Kernel>,
        plan: CapturePlan,
        selection: Selection,
        traps: Option<Box<dyn Traps>>,
        vcpu_threads: Vec<u32>,
    ) -> Self {
        let assembler = CallAssembler::new(TaskTable::new(kernel, selection), plan.clone());
        let trapper = traps.map(|traps| Trapper::new(traps, &assembler, plan.clone()));
        Self {
            kernel,
            plan,
            vcpu_threads,
            assembler,
            poller: None,
            trapper,
            adaptive: None,
            next_sweep: Instant::now() + SWEEP,
            swept_epoch: None,
            was_hit: false,
            owes_resume: false,
            halted: None,
        }
    }

    /// Makes polling adaptive, and puts traps on a budget. Call it before either has begun.
    pub fn enable_adaptive(&mut self, control: Arc<PollControl>) {
        self.adaptive = Some(AdaptiveState::new(control));
    }

    /// The control of adaptive polling, if that is in use.
    pub fn poll_control(&self) -> Option<Arc<PollControl>> {
        self.adaptive.as_ref().map(|adaptive| adaptive.control.clone())
    }

    /// Polls every thread that is not trapped, from now on.
    pub fn poll(&mut self) {
        let control = self.poll_control();
        self.poller.get_or_insert_with(|| {
            Poller::start(self.kernel.clone(), self.plan.clone(), control, &self.vcpu_threads)
        });
    }

    /// Keeps an adaptive poller awake, or lets it sleep again.
    pub fn request_polling(&mut self, request: PollRequest) {
        let Some(adaptive) = &mut self.adaptive else { return };
        let renewed = adaptive.request_polling(request, &self.assembler.tasks);
        self.poller.iter().for_each(|poller| poller.keep_awake(adaptive.deadlines));
        renewed.into_iter().for_each(|set| self.grant(set, true));
    }

    /// The processes that have used up their budget of traps since the last call.
    pub fn take_over_budget(&mut self) -> Vec<Process> {
        self.adaptive.iter_mut().flat_map(|adaptive| adaptive.over_budget.drain(..)).collect()
    }

    /// The calls that selected threads are waiting in now. Each becomes an event when it ends.
    pub fn blocked_calls(&self) -> Vec<Call> {
        self.assembler.blocked_calls()
    }

    /// The totals so far.
    pub fn counts(&self) -> CallCounts {
        self.assembler.counts
    }

    /// Sets or lifts a set's traps, if there are any, at the next [`proceed`](Self::proceed).
    pub fn set_trapped(&mut self, set: ProcessSet, wanted: bool) {
        let granted = self.adaptive.as_mut().map_or(wanted, |it| it.budget.set_wanted(set, wanted));
        self.grant(set, granted);
    }

    fn grant(&mut self, set: ProcessSet, wanted: bool) {
        if let Some(trapper) = &mut self.trapper {
            self.assembler.tasks.set_trapped(set, wanted);
            trapper.needs_scan |= wanted;
        }
    }

    /// The checker of where calls come from.
    pub fn origins(&mut self) -> &mut OriginChecker<'k> {
        &mut self.assembler.origins
    }

    fn charge_hits(&mut self) {
        let (Some(trapper), Some(adaptive)) = (&mut self.trapper, &mut self.adaptive) else {
            return;
        };
        let tasks = &self.assembler.tasks;
        // Every thread hits a breakpoint, and each suspect is a reason for it to be there.
        let mut spent = adaptive.charge(trapper.traps.take_stray_delay(), |_| true, tasks);
        for &held in trapper.held.iter().filter(|_| self.was_hit) {
            let caused = |set| tasks.covers(set, held);
            spent.extend(adaptive.charge(trapper.traps.delay(), caused, tasks));
        }
        spent.into_iter().for_each(|set| self.grant(set, false));
    }

    fn restore_traps(&mut self) {
        let restored =
            self.adaptive.as_mut().map(|adaptive| adaptive.recover(&self.assembler.tasks));
        restored.into_iter().flatten().for_each(|set| self.grant(set, true));
    }

    /// Waits a moment for a hit or for samples, and adds their events to `events`. While neither
    /// can come, it parks the thread, which anyone may unpark.
    pub fn step(&mut self, driver: &mut dyn Control, events: &mut Vec<Event>) -> Result<(), Error> {
        let sleeps = self.poller.as_ref().is_some_and(Poller::is_asleep)
            && self.trapper.as_ref().is_none_or(Trapper::is_idle);
        if sleeps {
            let is_idle = self.poller.as_ref().is_some_and(Poller::is_guest_idle);
            let has_halted = self.halted.is_some_and(|it| it.elapsed() < IDLE_SLEEP);
            std::thread::park_timeout(if is_idle && !has_halted { IDLE_SLEEP } else { SLEEP });
        }
        let wait = if sleeps { Duration::ZERO } else { LATENCY };
        let hit = match &mut self.trapper {
            Some(trapper) => trapper.traps.next_hit(driver, wait)?,
            None => {
                std::thread::sleep(wait);
                None
            }
        };
        self.was_hit = hit.is_some();
        self.catch_up(hit)?;
        self.charge_hits();
        if Instant::now() > self.next_sweep {
            self.receive();
            let began = Instant::now();
            // A poller that has slept since the last sweep has an idle guest.
            let epoch = self.poller.as_ref().map(Poller::sleep_epoch);
            if std::mem::replace(&mut self.swept_epoch, epoch) != epoch || !sleeps {
                self.assembler.sweep(false);
            }
            self.trapper.iter_mut().for_each(|trapper| trapper.notice_new_cpus(&self.assembler));
            self.restore_traps();
            if self.poller.take_if(|poller| poller.is_lost()).is_some() {
                self.poll();
            }
            // However many threads a guest makes, sweeping them takes a hundredth of the time.
            self.next_sweep = Instant::now() + (began.elapsed() * 100).clamp(SWEEP, 10 * SWEEP);
        }
        events.append(&mut self.assembler.events);
        Ok(())
    }

    /// Empties the poller's ring while QEMU is busy with something else.
    pub fn drain(&mut self, events: &mut Vec<Event>) {
        self.receive();
        events.append(&mut self.assembler.events);
    }

    fn receive(&mut self) {
        if let Some(poller) = &mut self.poller {
            receive(poller, &mut self.assembler);
        }
    }

    fn catch_up(&mut self, hit: Option<Hit>) -> Result<(), Error> {
        self.receive();
        match (&mut self.trapper, hit) {
            (Some(trapper), Some(hit)) => trapper.serve(&hit, &mut self.assembler),
            _ => Ok(()),
        }
    }

    /// Changes traps as asked, and lets a held guest run on.
    pub fn proceed(&mut self, driver: &mut dyn Control) -> Result<(), Error> {
        let Some(trapper) = &mut self.trapper else {
            return if std::mem::take(&mut self.owes_resume) { driver.end_halt() } else { Ok(()) };
        };
        let needs_scan = std::mem::take(&mut trapper.needs_scan);
        let changes = needs_scan
            || !self.assembler.tasks.trap_changes.is_empty()
            || (self.was_hit && trapper.has_watchpoints_to_move(&self.assembler));
        if !changes && !trapper.traps.is_halted() {
            return if self.was_hit { trapper.traps.resume() } else { Ok(()) };
        }
        self.halt(driver)?;
        if needs_scan {
            self.assembler.scan_tasks();
        }
        let Some(trapper) = &mut self.trapper else { return Ok(()) };
        trapper.apply_changes(&mut self.assembler)?;
        if trapper.ran_short {
            self.poll();
        }
        self.trapper.as_mut().map_or(Ok(()), |trapper| trapper.traps.resume())
    }

    /// Holds every vCPU until the next [`proceed`](Self::proceed), which must come within a second.
    pub fn halt(&mut self, driver: &mut dyn Control) -> Result<(), Error> {
        request_yield(YieldReason::Halt);
        self.halted = Some(Instant::now());
        match &mut self.trapper {
            Some(trapper) if trapper.traps.is_halted() => Ok(()),
            Some(trapper) => {
                let hit = while_halting(|| trapper.traps.halt(driver))?;
                self.catch_up(Some(hit))
            }
            None => self.halt_if_running(driver).map(drop),
        }
    }

    /// The same where there are no traps. False if the guest stood still already.
    pub fn halt_if_running(&mut self, driver: &mut dyn Control) -> Result<bool, Error> {
        request_yield(YieldReason::Halt);
        while_halting(|| {
            let is_running = driver.run_state()? == RunState::Running;
            self.owes_resume |= is_running;
            if is_running { driver.halt().map(|()| true) } else { Ok(false) }
        })
    }

    /// The task of every live thread of a process and, if asked, of its descendants.
    pub fn threads_of(&mut self, process: ProcessKey, descendants: bool) -> Vec<VirtAddr> {
        self.receive();
        self.assembler.sweep(false);
        self.assembler.tasks.threads_of(process, descendants)
    }

    /// Pauses the guest until someone else resumes it.
    pub fn pause(&mut self, driver: &mut dyn Control) -> Result<(), Error> {
        self.halt(driver)?;
        if std::mem::take(&mut self.owes_resume) {
            driver.pause()?;
        }
        self.trapper.as_mut().map_or(Ok(()), |trapper| trapper.traps.pause(driver))
    }

    /// Whether the hypervisor can trap.
    pub fn has_traps(&self) -> bool {
        self.trapper.is_some()
    }

    /// Whether some threads are polled because the hypervisor had no watchpoint for them.
    pub fn ran_short_of_traps(&self) -> bool {
        self.trapper.as_ref().is_some_and(|trapper| trapper.ran_short)
    }

    /// Whether the selection can yield nothing more: it names only PIDs, and they have all ended.
    pub fn selection_has_ended(&self) -> bool {
        let tasks = &self.assembler.tasks;
        let only_pids = !tasks.selection.pids.is_empty() && tasks.selection.comms.is_empty();
        only_pids && !tasks.processes.values().any(|entry| entry.is_selected())
    }

    /// Lifts every trap. With `intact` memory, also reports the calls still in progress.
    pub fn close(
        mut self,
        driver: &mut dyn Control,
        intact: bool,
        events: &mut Vec<Event>,
    ) -> CallCounts {
        let dropped = self.poller.as_mut().map_or(0, Poller::stop);
        // Should this fail, QEMU is gone or the traps have been removed for us.
        let _ = self.trapper.take().map(|trapper| trapper.traps.close(driver));
        self.receive();
        if intact {
            self.assembler.close();
        }
        events.append(&mut self.assembler.events);
        self.assembler.counts += CallCounts { seen: dropped, dropped, ..CallCounts::default() };
        self.assembler.counts
    }
}
