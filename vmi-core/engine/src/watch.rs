//! Keeps a job running on a guest, through its reboots, until it is stopped or the guest ends.
//!
//! Each watch has one thread, which turns samples into calls, serves traps and runs the detector.
//! It waits only for the hypervisor, and for the poller while that sleeps.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, mpsc};
use std::thread::{JoinHandle, Thread};
use std::time::{Duration, Instant};

use uw_driver::{Borrowed, Machine};
use uw_guest::Profile;
use uw_observe::PollControl;
use uw_proto::events::{Counters, Ready, coverage};
use uw_record::CallCounts;

use crate::counters::LiveCounters;
use crate::error::Error;
use crate::event::{self, Event};
use crate::guest::Guest;
use crate::job::Job;
use crate::lock::lock;
use crate::queue::Queue;
use crate::session::{Ending, Session};

const RETRY: Duration = Duration::from_millis(200);
/// After a failed attempt to attach, the wait is this many times as long as the attempt. A search
/// for a kernel can take long, and a guest may stay in its firmware for good.
const BACKOFF_FACTOR: u32 = 10;
const MAX_BACKOFF: Duration = Duration::from_secs(5);

/// When a guest reboots, Xen has no domain of its name until the toolstack has built the next.
const REBUILD: Duration = Duration::from_secs(10);

type WatchResult = Result<(), Error>;

/// A job that is running on a thread of its own. Dropping it detaches from the guest.
pub struct Watch {
    pub ready: Ready,
    shared: Arc<Shared>,
    thread: Thread,
    outcome: Mutex<Option<JoinHandle<WatchResult>>>,
}

#[derive(Default)]
struct Shared {
    queue: Arc<Queue>,
    counters: LiveCounters,
    stop: AtomicBool,
    guest: Mutex<Option<Guest>>,
}

struct Runner {
    profile: Option<Profile>,
    job: Job,
    shared: Arc<Shared>,
    /// Taken when watching first begins.
    first: Option<mpsc::Sender<Ready>>,
}

impl Watch {
    /// Starts a job, and returns once watching has begun.
    pub fn start(machine: Arc<Machine>, profile: Option<Profile>, job: Job) -> Result<Self, Error> {
        let (shared, (first, begun)) = (Arc::<Shared>::default(), mpsc::channel());
        let runner = Runner { profile, job, shared: shared.clone(), first: Some(first) };
        let handle = std::thread::spawn(move || runner.run(&machine));
        let Ok(ready) = begun.recv() else {
            return Err(join(handle).err().unwrap_or(Error::Crashed));
        };
        Ok(Self { ready, shared, thread: handle.thread().clone(), outcome: Some(handle).into() })
    }

    /// The boot that is being watched. Between two, it is the last one on QEMU and none on Xen.
    pub fn guest(&self) -> Option<Guest> {
        lock(&self.shared.guest).clone()
    }

    /// The output, which can still be read after the watch has ended.
    pub fn queue(&self) -> &Arc<Queue> {
        &self.shared.queue
    }

    /// The CPU budget of a watch that protects, and whether its polling sleeps.
    pub fn poll_control(&self) -> &Arc<PollControl> {
        &self.shared.counters.poll_control
    }

    /// What has been counted so far.
    pub fn counters(&self) -> Counters {
        Counters {
            calls: Some(event::summary(self.calls())),
            cpu_seconds: self.poll_control().cpu_time().as_secs_f64(),
            suspects: lock(&self.shared.counters.suspects).clone(),
        }
    }

    fn calls(&self) -> CallCounts {
        let counts = self.shared.counters.calls();
        CallCounts { dropped: counts.dropped + self.shared.queue.dropped(), ..counts }
    }

    /// Wakes the watch's thread, so that it sees a request at once.
    pub fn wake(&self) {
        self.thread.unpark();
    }

    /// Starts to detach.
    pub fn stop(&self) {
        self.shared.stop.store(true, Ordering::Relaxed);
        self.wake();
    }

    /// Detaches, and returns the counts together with the error that ended the watch, if one did.
    pub fn finish(&self) -> (CallCounts, WatchResult) {
        self.stop();
        let outcome = lock(&self.outcome).take().map_or(Ok(()), join);
        self.poll_control().end_changes();
        (self.calls(), outcome)
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.finish();
    }
}

fn join(thread: JoinHandle<WatchResult>) -> WatchResult {
    thread.join().unwrap_or(Err(Error::Crashed))
}

impl Runner {
    fn run(mut self, machine: &Machine) -> WatchResult {
        let (mut last_notice, mut last_seen) = (None, Instant::now());
        while !self.shared.stop.load(Ordering::Relaxed) {
            let (began, mut connection) = (Instant::now(), machine.borrow());
            let outcome = self.session(machine, &mut connection);
            // Xen cannot give a domain's RAM to the next while we have it mapped.
            if !machine.is_qemu() {
                *lock(&self.shared.guest) = None;
            }
            if !(machine.is_qemu() && matches!(outcome, Err(Error::Discovery(_)))) {
                connection.disconnect();
            }
            drop(connection);
            self.job.refuse_requests();
            if !matches!(outcome, Err(Error::Driver(uw_driver::Error::NoDomain(_)))) {
                last_seen = Instant::now();
            }
            match outcome {
                Ok(ending) => {
                    if !self.go_on_after(ending) {
                        break;
                    }
                }
                Err(error) if self.first.is_some() || last_seen.elapsed() > REBUILD => {
                    return Err(error);
                }
                Err(Error::Driver(error)) if error.is_not_running() => return Err(Error::Lost),
                Err(error) => {
                    let notice = event::notice(format!("coverage is still lost: {error}"));
                    if !is_transient(&error) && last_notice.as_ref() != Some(&notice) {
                        self.shared.queue.publish(last_notice.insert(notice).clone());
                    }
                    let backoff = began.elapsed() * BACKOFF_FACTOR;
                    // Waiting for libvirt parks too, and may have used up the wake-up of `stop`.
                    if !self.shared.stop.load(Ordering::Relaxed) {
                        std::thread::park_timeout(backoff.clamp(RETRY, MAX_BACKOFF));
                    }
                }
            }
        }
        Ok(())
    }

    fn session(&mut self, machine: &Machine, connection: &mut Borrowed) -> Result<Ending, Error> {
        let driver = connection.driver()?;
        // A reset from before the search for the kernel is no news.
        driver.control().was_reset()?;
        let guest = Guest::of_driver(driver, self.profile.as_ref())?;
        if self.first.is_some() {
            for pid in self.job.pids() {
                *pid = guest.pid_of(*pid)?;
            }
        }
        let Shared { queue, counters, stop, guest: current } = &*self.shared;
        *lock(current) = Some(guest.clone());
        let session = Session { job: &self.job, machine, queue, counters, stop };
        session.run(driver, &guest, |ready| match self.first.take() {
            Some(first) => {
                queue.publish(Event::Ready(ready.clone()));
                let _ = first.send(ready);
            }
            None => {
                let reason = format!("watching Linux {} again", ready.kernel);
                queue.publish(event::coverage(coverage::State::Restored, reason));
            }
        })
    }

    fn go_on_after(&mut self, ending: Ending) -> bool {
        if matches!(ending, Ending::Reset | Ending::ShutDown) {
            // After a reboot the same numbers name other processes, and none has number 0.
            self.job.pids().fill(0);
        }
        let reason = match ending {
            Ending::Done => return false,
            Ending::Reset => "the guest was reset".into(),
            Ending::ShutDown => "the guest's kernel is shutting down, or has been replaced".into(),
            Ending::Rewound => "the guest was restored from a snapshot".into(),
            Ending::Failed(cause) => cause.to_string(),
        };
        self.shared.queue.publish(event::coverage(coverage::State::Lost, reason));
        true
    }
}

/// Closes the queue on a panic too, so that the reader does not wait for ever.
impl Drop for Runner {
    fn drop(&mut self) {
        self.shared.queue.close();
    }
}

/// Whether an error is one to expect while a guest boots or QEMU exits.
fn is_transient(error: &Error) -> bool {
    use uw_driver::Error::{Closed, Ended, NoDomain, NotQmp};
    error.is_no_kernel() || matches!(error, Error::Driver(Closed | NotQmp(_) | NoDomain(_) | Ended))
}
