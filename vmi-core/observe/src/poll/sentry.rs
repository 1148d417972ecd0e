//! Tells which processes have changed files, from counters that the guest keeps anyway.

use rustc_hash::{FxHashMap, FxHashSet};
use uw_driver::PhysAddr;
use uw_guest::{Identity, IoCounters, Kernel, Task, VirtAddr};
use uw_record::Comm;

use super::glimpse::Glimpse;
use super::stir::{Change, Stir};
use crate::frame::Frame;
use crate::time::{MS, clock};

const CENSUS: u64 = 500 * MS;
/// Only so many new processes are taken from the end of the list. A census finds the rest.
const NEWCOMERS: usize = 64;
const MOST_TALLIES: usize = 1 << 16;
/// A guest whose timer stands still for this long is paused, and its frames are no news.
const STILL: u64 = 25 * MS;
const NEWS_EVERY: u64 = 20 * MS;
const GENERATIONS: usize = 8;

/// One thread, whose task's address the kernel may give to another.
#[derive(Clone, Copy, Debug)]
struct Who {
    task: VirtAddr,
    start_time: u64,
}

impl Who {
    /// `None` once another thread has the address.
    fn identity(self, kernel: &Kernel) -> Option<Identity> {
        kernel.task(self.task).identity().ok().filter(|it| it.start_time == self.start_time)
    }

    fn is_alive(self, kernel: &Kernel) -> bool {
        self.identity(kernel).is_some_and(|it| !it.exiting)
    }
}

/// The counters of a thread or, if `of_ended`, those of a process's ended threads and children.
#[derive(Clone, Copy, Debug)]
struct Tally {
    at: PhysAddr,
    counters: IoCounters,
    owner: Who,
    comm: Comm,
    pid: u32,
    of_ended: bool,
    /// A descendant that polling has seen enough of.
    vouched: Option<Who>,
    told: u64,
}

#[derive(Default)]
pub struct Sentry {
    tallies: Vec<Tally>,
    /// Where each thread's tally is. An entry is checked against the task when its counters move.
    threads: FxHashMap<VirtAddr, usize>,
    /// Running tasks that are the kernel's. Emptied at every fork, which may use an address again.
    kernel_threads: FxHashSet<VirtAddr>,
    glimpse: Glimpse,
    cursor: usize,
    forks: u64,
    /// The count of forks at the last census, and the earliest time for the next.
    census: (u64, u64),
    /// The guest's timer, and when it last moved.
    timer: (u64, u64),
    pub stirs: Vec<Stir>,
    /// Processes that have another name than at their last change, as after an exec.
    pub renamed: Vec<u32>,
    /// Threads that have written, each at most once in [`NEWS_EVERY`].
    pub news: Vec<(VirtAddr, IoCounters)>,
}

impl Sentry {
    /// What was done before now is no news.
    pub fn new(kernel: &Kernel) -> Self {
        let mut sentry = Self { forks: kernel.total_forks().unwrap_or(0), ..Self::default() };
        sentry.take_census(kernel);
        for tally in &mut sentry.tallies {
            tally.counters = IoCounters::at(kernel, tally.at).unwrap_or_default();
        }
        sentry
    }

    /// Looks at the running threads, and at the next `quota` of all. Fills the public lists.
    pub fn glance(&mut self, kernel: &Kernel, now: u64, quota: usize) {
        self.stirs.clear();
        self.news.clear();
        self.renamed.clear();
        let forks = kernel.total_forks().unwrap_or(self.forks);
        if std::mem::replace(&mut self.forks, forks) != forks {
            self.kernel_threads.clear();
            for task in kernel.newest_processes().take(NEWCOMERS) {
                if !self.enrol(task) {
                    break;
                }
            }
        }
        let jiffies = kernel.jiffies().unwrap_or(0);
        if jiffies != self.timer.0 {
            self.timer = (jiffies, now);
        }
        kernel.running().for_each(|task| self.look_at_running(kernel, task, now));
        for _ in 0..quota.min(self.tallies.len()) {
            self.cursor = if self.cursor + 1 < self.tallies.len() { self.cursor + 1 } else { 0 };
            self.compare(kernel, self.cursor, now);
        }
    }

    /// Polling has seen enough of this process, so its end is no news of its ancestors.
    pub fn vouch_for(&mut self, kernel: &Kernel, pid: u32) {
        let Some(&own) = self.tallies.iter().rfind(|tally| tally.pid == pid) else { return };
        let line =
            std::iter::successors(Some(kernel.task(own.owner.task)), |task| task.parent().ok());
        for ancestor in line.skip(1).take(GENERATIONS) {
            // A leader's tally is followed by that of its ended children.
            let at = self.threads.get(&ancestor.address());
            let ended = at.and_then(|at| self.tallies.get_mut(at + 1)).filter(|it| it.of_ended);
            ended.into_iter().for_each(|tally| tally.vouched = Some(own.owner));
        }
    }

    /// Whether there are more threads than it can keep up with.
    pub fn is_overrun(&self) -> bool {
        self.tallies.len() >= MOST_TALLIES
    }

    /// If one is due, takes a census and returns the processes that it found.
    pub fn live_processes(&mut self, kernel: &Kernel, now: u64) -> Option<FxHashSet<u32>> {
        (self.census.0 != self.forks && now >= self.census.1).then(|| {
            self.take_census(kernel);
            self.tallies.iter().map(|tally| tally.pid).collect()
        })
    }

    /// Finds the threads that have not been seen running, and drops those that have ended.
    fn take_census(&mut self, kernel: &Kernel) {
        let began = clock();
        self.tallies.retain(|tally| tally.owner.is_alive(kernel));
        let threads = self.tallies.iter().enumerate().filter(|(_, tally)| !tally.of_ended);
        self.threads = threads.map(|(at, tally)| (tally.owner.task, at)).collect();
        for process in kernel.processes().unwrap_or_default() {
            if process.identity().is_ok_and(|it| !it.kernel_thread) {
                for thread in process.threads().unwrap_or_default() {
                    if thread.identity().is_ok_and(|it| !it.exiting) {
                        self.enrol(thread);
                    }
                }
            }
        }
        // However many threads a guest makes, counting them takes a two-hundredth of the time.
        let ended = clock();
        self.census = (self.forks, ended + CENSUS.max((ended - began) * 200));
    }

    /// False if it was known. io_uring's workers never leave the kernel, but work for a process.
    fn enrol(&mut self, task: Task<'_>) -> bool {
        let Ok(Identity { pid, tid, start_time, comm, kernel_thread, .. }) = task.identity() else {
            return false;
        };
        let known = self.threads.get(&task.address());
        if known.is_some_and(|at| self.tallies[*at].owner.start_time == start_time) {
            return false;
        }
        self.threads.remove(&task.address());
        let wanted = (!kernel_thread || pid != tid) && !self.is_overrun();
        let Some(at) = task.io_address().ok().filter(|_| wanted) else { return true };
        let owner = Who { task: task.address(), start_time };
        let (counters, of_ended, vouched, told) = Default::default();
        let tally = Tally { at, counters, owner, comm, pid, of_ended, vouched, told };
        self.threads.insert(owner.task, self.tallies.len());
        self.tallies.push(tally);
        if let Some(at) = task.ended_io_address().ok().filter(|_| pid == tid) {
            self.tallies.push(Tally { at, of_ended: true, ..tally });
        }
        true
    }

    fn look_at_running(&mut self, kernel: &Kernel, task: Task<'_>, now: u64) {
        let address = task.address();
        if self.kernel_threads.contains(&address) {
            return;
        }
        self.enrol(task);
        let Some(&at) = self.threads.get(&address) else {
            if self.kernel_threads.len() < MOST_TALLIES {
                self.kernel_threads.insert(address);
            }
            return;
        };
        // No counter moves when a file is deleted, but the call stays in the thread's frame.
        let frame = Frame::of(kernel, address).filter(|_| now - self.timer.1 < STILL);
        let removes = frame.is_some_and(|it| uw_fileops::removes(it.abi(), it.number()));
        let pid = self.tallies[at].pid;
        let change = removes.then_some(Change::Removed);
        self.stirs.push(Stir { pid, change, is_over: false, has_read: false });
        self.compare(kernel, at, now);
        let changed = self.stirs.last().copied().filter(|stir| stir.change.is_some());
        let Some((stir, frame)) = changed.zip(frame) else { return };
        if kernel.ram().is_mapped() && self.glimpse.finds_dense_data(task, &frame) {
            self.stirs.push(Stir { change: Some(Change::Dense), ..stir });
        }
    }

    #[inline]
    fn compare(&mut self, kernel: &Kernel, at: usize, now: u64) {
        let tally = &mut self.tallies[at];
        let Ok(counters) = IoCounters::at(kernel, tally.at) else { return };
        let before = std::mem::replace(&mut tally.counters, counters);
        let owner = (before != counters).then(|| tally.owner.identity(kernel)).flatten();
        let Some(owner) = owner.filter(|it| !(it.exiting && tally.of_ended)) else { return };
        if std::mem::replace(&mut tally.comm, owner.comm) != owner.comm && owner.tid == owner.pid {
            self.renamed.push(tally.pid);
        }
        let change = match counters {
            IoCounters { dirtied, .. } if dirtied != before.dirtied => Some(Change::Dirtied),
            IoCounters { writes, .. } if writes != before.writes => Some(Change::Wrote),
            _ => None,
        };
        let has_ended = |who: &mut Who| !who.is_alive(kernel);
        if change == Some(Change::Dirtied) && tally.vouched.take_if(has_ended).is_some() {
            return;
        }
        let has_read = counters.reads != before.reads && !tally.of_ended;
        self.stirs.push(Stir { pid: tally.pid, change, is_over: tally.of_ended, has_read });
        if change.is_some() && !tally.of_ended && (tally.told == 0 || now > tally.told + NEWS_EVERY)
        {
            tally.told = now;
            self.news.push((tally.owner.task, counters));
        }
    }
}
