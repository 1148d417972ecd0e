//! One unbroken stretch of watching: one connection, and one boot of the guest.

use std::ffi::OsString;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use uw_driver::qemu::{self, Qemu};
use uw_guest::Kernel;
use uw_observe::{Counts, Demand, Observer};

use crate::equip::{Equipment, equip};
use crate::policy::{Hands, Policy};
use crate::queue::Queue;
use crate::{Error, Guest, Job, Mode, Ready, Report};

const CHECK: Duration = Duration::from_millis(5);
const SHORT_OF_TRAPS: &str = "the hypervisor has no more watchpoints (KVM has four debug \
    registers), so the threads that found none are polled, and their calls can be missed";

#[derive(Debug)]
pub enum Ending {
    Done,
    Reset,
    ShutDown,
    Rewound,
    Failed(qemu::Error),
}

pub struct Shift<'a> {
    pub job: &'a Job,
    pub warden: &'a [OsString],
    pub queue: &'a Queue,
    pub stop: &'a AtomicBool,
}

impl Shift<'_> {
    /// Calls `begun` once the traps are set and the poller runs. An error comes before that.
    pub fn run(
        &self,
        qemu: &mut Qemu,
        guest: &Guest,
        begun: impl FnOnce(Ready),
    ) -> Result<(Ending, Counts), Error> {
        let Equipment { driver, mode, traps, notice } = equip(self.job, qemu, guest, self.warden)?;
        let mut observer =
            Observer::new(&guest.kernel, self.job.plan(), self.job.selection(), traps);
        match mode {
            Mode::Trap => observer.demand(Demand::Selected, true),
            Mode::Poll | Mode::Hybrid => observer.poll(),
        }
        observer.proceed(qemu)?;
        begun(Ready {
            kernel: guest.kernel.release().into(),
            vcpus: guest.vcpus,
            driver,
            mode,
            shared_ram: guest.kernel.ram().is_mapped(),
        });
        notice.into_iter().for_each(|notice| self.queue.report(Report::notice(notice)));
        let mut policy = Policy::new(self.job, mode);
        let mut hands = Hands { observer: &mut observer, qemu, queue: self.queue };
        let ending =
            self.watch(&guest.kernel, &mut policy, &mut hands).unwrap_or_else(Ending::Failed);
        let mut events = Vec::new();
        let counts = observer.close(qemu, matches!(ending, Ending::Done), &mut events);
        policy.publish(&mut events, self.queue);
        Ok((ending, counts))
    }

    fn watch(
        &self,
        kernel: &Kernel,
        policy: &mut Policy,
        hands: &mut Hands<'_, '_>,
    ) -> Result<Ending, qemu::Error> {
        let mut events = Vec::new();
        let (mut checked, mut clocks, mut was_short) = (Instant::now(), [0; 2], false);
        while !self.stop.load(Ordering::Relaxed) {
            hands.observer.step(hands.qemu, &mut events)?;
            policy.react(&events, hands)?;
            hands.observer.proceed(hands.qemu)?;
            policy.publish(&mut events, self.queue);
            if checked.elapsed() < CHECK {
                continue;
            }
            checked = Instant::now();
            if hands.qemu.was_reset()? {
                return Ok(Ending::Reset);
            } else if !kernel.is_intact() {
                return Ok(Ending::ShutDown);
            } else if went_back(kernel, &mut clocks) {
                return Ok(Ending::Rewound);
            } else if hands.observer.is_spent() {
                break;
            } else if !was_short && hands.observer.ran_short_of_traps() {
                was_short = true;
                self.queue.report(Report::notice(SHORT_OF_TRAPS));
            }
        }
        Ok(Ending::Done)
    }
}

/// QEMU sends no event when it loads a snapshot, but the guest's counters fall.
fn went_back(kernel: &Kernel, clocks: &mut [u64; 2]) -> bool {
    let (Ok(jiffies), Ok(forks)) = (kernel.jiffies(), kernel.total_forks()) else { return false };
    let before = std::mem::replace(clocks, [jiffies, forks]);
    jiffies < before[0] || forks < before[1]
}
