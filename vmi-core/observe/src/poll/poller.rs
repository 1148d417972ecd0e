//! The polling thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use uw_guest::Kernel;

use super::ring::{self, Receiver};
use super::slot::{Outlet, Slot};
use crate::plan::{Gatherer, Plan};

/// Calls are missed when the poller loses its core. Only a privileged user gets this priority.
const NICE: i32 = -20;

pub struct Poller {
    pub(super) receiver: Receiver,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<u64>>,
}

impl Poller {
    /// Returns once every vCPU has been sampled.
    pub fn start(kernel: Arc<Kernel>, plan: Plan) -> Self {
        let (sender, receiver) = ring::ring();
        let stop = Arc::new(AtomicBool::new(false));
        let (started, has_started) = std::sync::mpsc::channel::<()>();
        let outlet = Outlet { gatherer: Gatherer::new(plan), sender, dropped: 0 };
        let told_to_stop = stop.clone();
        let thread = std::thread::spawn(move || {
            let _ = rustix::thread::set_name(c"poller");
            let _ = rustix::process::setpriority_process(Some(rustix::thread::gettid()), NICE);
            run(&kernel, outlet, &told_to_stop, started)
        });
        let _ = has_started.recv();
        Self { receiver, stop, thread: Some(thread) }
    }

    /// Ends the thread, and says how many calls it dropped. Its samples can still be received.
    pub fn stop(&mut self) -> u64 {
        self.stop.store(true, Ordering::Relaxed);
        self.thread.take().and_then(|thread| thread.join().ok()).unwrap_or(0)
    }
}

impl Drop for Poller {
    fn drop(&mut self) {
        self.stop();
    }
}

fn run(kernel: &Kernel, mut outlet: Outlet, stop: &AtomicBool, started: impl Sized) -> u64 {
    let mut slots: Vec<_> =
        kernel.cpus().iter().map(|cpu| Slot::new(kernel, cpu.current_task)).collect();
    // About a millisecond of samples.
    let rounds = if kernel.ram().is_mapped() { 100_000 } else { 1000 } / slots.len().max(1) + 1;
    slots.iter_mut().for_each(|slot| slot.poll(&mut outlet));
    drop(started);
    while !stop.load(Ordering::Relaxed) {
        for _ in 0..rounds {
            slots.iter_mut().for_each(|slot| slot.poll(&mut outlet));
        }
        slots.iter_mut().for_each(|slot| slot.refresh(&mut outlet));
    }
    outlet.dropped
}
