//! The polling thread.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread::JoinHandle;

use uw_guest::Kernel;

use super::placement::{Distance, Whereabouts};
use super::presence::Presence;
use super::ring::{self, Receiver};
use super::slot::{Outlet, Slot};
use crate::plan::{Gatherer, Plan};

const SAMPLES_A_TICK: usize = 256;
const REFRESH_NS: u64 = 1_000_000;

pub struct Poller {
    pub(super) receiver: Receiver,
    pub(super) distance: Distance,
    stop: Arc<AtomicBool>,
    thread: Option<JoinHandle<u64>>,
}

impl Poller {
    /// Returns once every vCPU has been sampled.
    pub fn start(kernel: Arc<Kernel>, plan: Plan) -> Self {
        let (sender, receiver) = ring::ring();
        let stop = Arc::new(AtomicBool::new(false));
        let (started, has_started) = std::sync::mpsc::channel::<()>();
        let presence = Presence::new(if kernel.ram().is_mapped() { 20_000 } else { 1_000_000 });
        let outlet = Outlet { gatherer: Gatherer::new(plan), sender, presence, dropped: 0 };
        let told_to_stop = stop.clone();
        let (distance, place) = Distance::new();
        let thread =
            std::thread::spawn(move || run(&kernel, outlet, &told_to_stop, &place, started));
        let _ = has_started.recv();
        Self { receiver, distance, stop, thread: Some(thread) }
    }

    /// Lets QEMU have the poller's core for the next moments, should it need it.
    pub fn make_way(&self) {
        self.distance.ask_for_way();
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

fn run(
    kernel: &Kernel,
    mut outlet: Outlet,
    stop: &AtomicBool,
    place: &Whereabouts,
    started: impl Sized,
) -> u64 {
    place.settle_in();
    let mut slots: Vec<_> =
        kernel.cpus().iter().map(|cpu| Slot::new(kernel, cpu.current_task)).collect();
    let rounds = SAMPLES_A_TICK.div_ceil(slots.len().max(1));
    let mut refreshed = 0;
    slots.iter_mut().for_each(|slot| slot.poll(&mut outlet));
    drop(started);
    while !stop.load(Ordering::Relaxed) {
        for _ in 0..rounds {
            slots.iter_mut().for_each(|slot| slot.poll(&mut outlet));
        }
        let now = outlet.presence.tick();
        place.make_way_if_asked(now);
        if now.abs_diff(refreshed) > REFRESH_NS {
            refreshed = now;
            place.announce();
            slots.iter_mut().for_each(|slot| slot.refresh(&mut outlet));
        }
    }
    slots.iter_mut().for_each(|slot| slot.leave(&mut outlet));
    outlet.dropped
}
