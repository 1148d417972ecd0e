//! One unbroken stretch of watching: one connection, and one boot of the guest.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{self, RecvTimeoutError};
use std::time::{Duration, Instant};

use uw_driver::{Command, Driver, Machine};
use uw_guest::Kernel;
use uw_observe::{Observer, ProcessSet, YieldReason};
use uw_proto::events::{Mode, Ready, hint};
use uw_record::Event as Record;

use crate::counters::LiveCounters;
use crate::error::Error;
use crate::event;
use crate::guest::Guest;
use crate::job::Job;
use crate::lock::lock;
use crate::mode::{self, Selected};
use crate::policy::{Context, Policy};
use crate::queue::Queue;

/// How often the guest is checked for a reset, and how often the suspects are listed.
const CHECK: Duration = Duration::from_millis(5);
const LISTING: Duration = Duration::from_millis(500);
const DRAIN: Duration = Duration::from_millis(1);
const SHORT_OF_TRAPS: &str = "the hypervisor has no more watchpoints (KVM has four debug \
    registers), so the threads that found none are polled, and their calls can be missed";

const STARVING: Duration = Duration::from_millis(100);
const STARVED: &str = "the host is busy and polling keeps losing its core, so an attack can go \
    unseen: leave a core free for it, and run underwatch as root or with CAP_SYS_NICE";

const UNKNOWN_CACHES: &str = "this kernel's lists of dirty files could not be found, so it is \
    polled constantly, and files that never reach the disk are not kept; please report its version";

/// Why a session ended.
#[derive(Debug)]
pub enum Ending {
    Done,
    Reset,
    ShutDown,
    Rewound,
    Failed(uw_driver::Error),
}

/// What a session shares with its watch.
pub struct Session<'a> {
    pub job: &'a Job,
    pub machine: &'a Machine,
    pub queue: &'a Queue,
    pub counters: &'a LiveCounters,
    pub stop: &'a AtomicBool,
}

impl Session<'_> {
    /// Watches one boot. It calls `begun` once the traps are set and the poller runs, and an error
    /// comes before that.
    pub fn run(
        &self,
        driver: &mut dyn Driver,
        guest: &Guest,
        begun: impl FnOnce(Ready),
    ) -> Result<Ending, Error> {
        let kernel = &guest.kernel;
        let Selected { driver: name, mode, traps, notices } =
            mode::select(self.job, driver, kernel)?;
        let driver = driver.control();
        let ready = Ready {
            kernel: kernel.release().into(),
            vcpus: guest.vcpus as u32,
            driver: name.into(),
            mode: mode.into(),
            shared_ram: kernel.ram().is_mapped(),
        };
        let (mut policy, (plan, selection)) = (self.job.policy(&ready, kernel), self.job.capture());
        let mut observer = Observer::new(kernel, plan, selection, traps, driver.vcpu_threads());
        if matches!(self.job, Job::Protect(_)) {
            observer.enable_adaptive(self.counters.poll_control.clone());
        }
        match mode {
            Mode::Trap => observer.set_trapped(ProcessSet::Selected, true),
            Mode::Poll | Mode::Hybrid => observer.poll(),
            Mode::Disk => {}
        }
        observer.proceed(driver)?;
        begun(ready);
        notices.into_iter().for_each(|notice| self.queue.publish(event::notice(notice)));
        if matches!(self.job, Job::Protect(_)) && !kernel.can_scan_files() {
            self.queue.publish(event::notice(UNKNOWN_CACHES));
        }
        let (machine, queue) = (self.machine, self.queue);
        let mut context = Context { observer: &mut observer, driver, machine, queue };
        policy.open(&mut context);
        let mut records = Vec::new();
        let ending = self.watch(kernel, &mut *policy, &mut context, &mut records);
        let ending = ending.unwrap_or_else(Ending::Failed);
        let is_detaching = matches!(ending, Ending::Done);
        policy.close(&mut context, is_detaching);
        let counts = observer.close(driver, is_detaching, &mut records);
        policy.publish(&mut records, self.queue);
        self.counters.end_session(counts);
        Ok(ending)
    }

    fn watch(
        &self,
        kernel: &Kernel,
        policy: &mut dyn Policy,
        context: &mut Context<'_, '_>,
        records: &mut Vec<Record>,
    ) -> Result<Ending, uw_driver::Error> {
        let (mut checked, mut clocks, mut was_short) = (Instant::now(), [0; 2], false);
        let (mut listed, mut was_starved) = (checked, false);
        while !self.stop.load(Ordering::Relaxed) {
            context.observer.step(context.driver, records)?;
            policy.react(records, context)?;
            context.observer.proceed(context.driver)?;
            if !records.is_empty() {
                policy.publish(records, self.queue);
            }
            if !policy.is_urgent()
                && let Some(command) = self.machine.next_command()
            {
                run_command(command, context, records);
                // Another may be waiting, whose wake-up this one has used.
                std::thread::current().unpark();
            }
            if checked.elapsed() < CHECK {
                continue;
            }
            checked = Instant::now();
            self.counters.update(context.observer.counts());
            if listed.elapsed() > LISTING {
                listed = checked;
                *lock(&self.counters.suspects) = policy.suspects();
                if self.counters.poll_control.take_changes() {
                    self.queue.publish(event::hint(hint::Kind::FilesChanged));
                }
                if !was_starved && self.counters.poll_control.time_starved() > STARVING {
                    was_starved = true;
                    self.queue.publish(event::notice(STARVED));
                }
            }
            if context.driver.was_reset()? {
                return Ok(Ending::Reset);
            } else if !kernel.is_intact() {
                return Ok(Ending::ShutDown);
            } else if went_back(kernel, &mut clocks) {
                return Ok(Ending::Rewound);
            } else if context.observer.selection_has_ended() {
                break;
            } else if !was_short && context.observer.ran_short_of_traps() {
                was_short = true;
                self.queue.publish(event::notice(SHORT_OF_TRAPS));
            }
        }
        Ok(Ending::Done)
    }
}

/// Runs another thread's command. No trap of ours holds the guest before it, nor after.
fn run_command(
    command: Command,
    Context { observer, driver, .. }: &mut Context<'_, '_>,
    records: &mut Vec<Record>,
) {
    // A command can take as long as a disk does, and the poller's ring fills much sooner.
    std::thread::scope(|scope| {
        let (give, outcome) = mpsc::channel();
        scope.spawn(move || {
            command.run(*driver);
            give.send(())
        });
        while outcome.recv_timeout(DRAIN) == Err(RecvTimeoutError::Timeout) {
            // A verdict waits for this answer, and a poller outweighs QEMU's main thread by so
            // much that it can keep it off a shared core for 80 ms.
            uw_observe::request_yield(YieldReason::Command);
            observer.drain(records);
        }
    })
}

/// QEMU sends no event when it loads a snapshot, but the guest's counters fall.
fn went_back(kernel: &Kernel, clocks: &mut [u64; 2]) -> bool {
    let (Ok(jiffies), Ok(forks)) = (kernel.jiffies(), kernel.total_forks()) else { return false };
    let before = std::mem::replace(clocks, [jiffies, forks]);
    jiffies < before[0] || forks < before[1]
}
