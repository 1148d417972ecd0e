//! A polling thread, which checks its guests in turn and polls those that are awake.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use super::guest::GuestPoller;
use super::placement::PollerPlacement;
use super::shares::{self, CpuShare};
use super::tuning::{BUSY_CHECK, IDLE_CHECK};
use crate::time::{MS, clock};

/// A poller that took this long from one check to the next had lost its core.
const AWAY: u64 = 3 * BUSY_CHECK;
const SAMPLES_A_TICK: usize = 256;
/// Nanoseconds from one sample to the next. Private: the experiment on accuracy sets it.
const PERIOD: &str = "_UNDERWATCH_POLL_PERIOD";

struct Assignment {
    guest: GuestPoller,
    cpu: CpuShare,
    /// The reader's CPU time, as last charged.
    reader_time: Option<u64>,
    /// What it has taken of this millisecond.
    busy: u64,
}

/// Where a worker gets its guests and its budget from.
pub trait WorkSource {
    /// Adds the new ones. False if the worker, which is `idle`, is to end.
    fn fetch(&self, idle: bool, add: &mut dyn FnMut(GuestPoller)) -> bool;

    /// In thousandths of a core.
    fn budget(&self) -> u64;
}

/// Polls the guests of `source` until it has none left.
pub fn run(source: &impl WorkSource) {
    let (mut assignments, mut placement, mut last) =
        (Vec::<Assignment>::new(), PollerPlacement::start(), clock());
    let period = std::env::var(PERIOD).ok().and_then(|it| it.parse().ok());
    loop {
        let idle = assignments.is_empty();
        let mut add = |guest| {
            assignments.push(Assignment { guest, cpu: CpuShare::NEW, reader_time: None, busy: 0 })
        };
        if !source.fetch(idle, &mut add) {
            return;
        }
        let now = clock();
        let elapsed = now - std::mem::replace(&mut last, now);
        if elapsed >= AWAY && !placement.has_priority {
            let controls = assignments
                .iter()
                .filter(|assignment| assignment.guest.awake)
                .filter_map(|it| it.guest.control());
            controls.for_each(|control| _ = control.starved.fetch_add(elapsed, Relaxed));
        }
        charge(&mut assignments, elapsed, source.budget());
        check(&mut assignments, now);
        let awake = assignments.iter().filter(|assignment| assignment.guest.awake).count();
        if assignments.iter_mut().any(|assignment| assignment.guest.blocks_a_vcpu()) {
            PollerPlacement::change_core();
        }
        placement.announce(awake > 0);
        let until = now + BUSY_CHECK;
        match assignments.iter_mut().find(|assignment| assignment.guest.awake) {
            None => {
                placement.yield_if_asked(now);
                let is_busy = assignments.iter().any(|it| it.guest.is_busy());
                std::thread::sleep(Duration::from_nanos(if is_busy {
                    BUSY_CHECK
                } else {
                    IDLE_CHECK
                }))
            }
            Some(assignment) if awake == 1 => match period {
                None => poll_one(&mut assignment.guest, &mut placement, until),
                Some(period) => poll_slowly(&mut assignment.guest, &mut placement, until, period),
            },
            Some(_) => poll_all(&mut assignments, &mut placement, until, BUSY_CHECK / awake as u64),
        }
    }
}

/// The guests that were awake pay for the last stretch in equal parts.
fn charge(assignments: &mut [Assignment], elapsed: u64, budget: u64) {
    let part = elapsed
        / assignments.iter().filter(|assignment| assignment.guest.awake).count().max(1) as u64;
    for Assignment { guest, cpu, reader_time, .. } in assignments.iter_mut() {
        let Some(control) = guest.control() else { continue };
        let polled = if guest.awake { part } else { 0 };
        let total = control.reader_time.load(Relaxed);
        control.polled.fetch_add(polled, Relaxed);
        cpu.limit = control.budget.load(Relaxed);
        // What the reader does during a sleep is little, and must not cost a guest its slices.
        let read = total.saturating_sub(reader_time.replace(total).unwrap_or(total));
        cpu.spend(if guest.awake { polled + read } else { 0 });
    }
    shares::refill(assignments, |assignment| &mut assignment.cpu, elapsed, budget);
}

/// A fault of ours over one guest loses its guest poller alone, which its reader notices.
fn check(assignments: &mut Vec<Assignment>, now: u64) {
    for at in (0..assignments.len()).rev() {
        let Assignment { guest, cpu, .. } = &mut assignments[at];
        let may = cpu.may_poll(guest.awake);
        if guest.is_stopped() {
            assignments.swap_remove(at).guest.close();
        } else if catch_unwind(AssertUnwindSafe(|| guest.check(now, may))).is_err() {
            assignments.swap_remove(at);
        }
    }
}

fn poll_one(guest: &mut GuestPoller, placement: &mut PollerPlacement, until: u64) {
    let rounds = SAMPLES_A_TICK.div_ceil(guest.vcpus().max(1));
    loop {
        for _ in 0..rounds {
            guest.poll();
        }
        guest.check_preemption();
        let now = clock();
        placement.yield_if_asked(now);
        if now >= until {
            return;
        }
    }
}

fn poll_slowly(guest: &mut GuestPoller, placement: &mut PollerPlacement, until: u64, period: u64) {
    let mut now = clock();
    while now < until {
        let next = now + period.min(MS);
        guest.poll();
        guest.check_preemption();
        placement.yield_if_asked(now);
        now = clock();
        while now < next {
            now = clock();
        }
    }
}

/// A guest that has taken its `share` of the time sits out the rest of it.
fn poll_all(
    assignments: &mut [Assignment],
    placement: &mut PollerPlacement,
    until: u64,
    share: u64,
) {
    assignments
        .iter_mut()
        .for_each(|assignment| assignment.busy = if assignment.guest.awake { 0 } else { share });
    let mut now = clock();
    while now < until {
        for assignment in assignments.iter_mut().filter(|assignment| assignment.busy < share) {
            assignment.guest.poll();
            let before = std::mem::replace(&mut now, clock());
            assignment.busy += now - before;
            assignment.guest.check_preemption();
        }
        now = clock();
        placement.yield_if_asked(now);
    }
}
