//! What other threads set and read of one guest's polling, for as long as it is watched.

use std::collections::VecDeque;
use std::sync::atomic::Ordering::Relaxed;
use std::sync::atomic::{AtomicBool, AtomicU64};
use std::sync::{Mutex, OnceLock, mpsc};
use std::time::Duration;

use uw_guest::VirtAddr;

use super::SeenWriter;

const WAITING_CHANGES: usize = 1 << 14;
const MOST_WRITERS: usize = 256;

/// The settings and the CPU time of one guest's adaptive polling.
#[derive(Debug, Default)]
pub struct PollControl {
    /// In thousandths of a core; 0 for no limit but the pool's.
    pub(super) budget: AtomicU64,
    pub(super) constant: AtomicBool,
    /// Nanoseconds of a poller, and of the thread that reads its ring.
    pub(super) polled: AtomicU64,
    pub(super) reader_time: AtomicU64,
    /// Nanoseconds in which a poller without its priority wanted to poll, and had no core.
    pub(super) starved: AtomicU64,
    pub(super) suspect_files: AtomicU64,
    pub(super) counts_suspect_files: AtomicBool,
    pub(super) is_held: AtomicBool,
    writers: Mutex<VecDeque<SeenWriter>>,
    has_changes: AtomicBool,
    /// Changes that the subscriber had no room for.
    dropped: AtomicU64,
    subscriber: OnceLock<mpsc::SyncSender<Option<VirtAddr>>>,
}

impl PollControl {
    /// The inodes of the files that change from now on, and `None` after the last. Only the first
    /// caller gets any.
    pub fn subscribe(&self) -> mpsc::Receiver<Option<VirtAddr>> {
        let (sender, receiver) = mpsc::sync_channel(WAITING_CHANGES);
        let _ = self.subscriber.set(sender);
        receiver
    }

    /// Tells the subscriber that no more changes will come.
    pub fn end_changes(&self) {
        let _ = self.subscriber.get().map(|it| it.try_send(None));
    }

    /// How many scans have found a new file that may be damage.
    pub fn suspect_files(&self) -> u64 {
        self.suspect_files.load(Relaxed)
    }

    /// Has the scanner go on looking for such files when it needs no more of them to poll.
    pub fn set_counts_suspect_files(&self, is_wanted: bool) {
        self.counts_suspect_files.store(is_wanted, Relaxed);
    }

    /// Says whether the guest is held still, so that polling it would only take a core.
    pub fn set_held(&self, is_held: bool) {
        self.is_held.store(is_held, Relaxed);
    }

    /// The last processes that the scanner saw leave a suspect file, the latest first.
    pub fn seen_writers(&self) -> Vec<SeenWriter> {
        self.writers.lock().map(|it| it.iter().cloned().collect()).unwrap_or_default()
    }

    /// The poller waits for nobody.
    pub(super) fn note_writer(&self, writer: SeenWriter) {
        if let Ok(mut writers) = self.writers.try_lock() {
            writers.truncate(MOST_WRITERS - 1);
            writers.push_front(writer);
        }
    }

    /// Whether a file has changed since the last call.
    pub fn take_changes(&self) -> bool {
        self.has_changes.swap(false, Relaxed)
    }

    /// How many changes the subscriber has missed since the last call.
    pub fn take_dropped(&self) -> u64 {
        self.dropped.swap(0, Relaxed)
    }

    pub(super) fn note_change(&self, inode: VirtAddr) {
        self.has_changes.store(true, Relaxed);
        if self.subscriber.get().is_some_and(|it| it.try_send(Some(inode)).is_err()) {
            self.dropped.fetch_add(1, Relaxed);
        }
    }

    /// Limits this guest's polling, in percent of one core.
    pub fn set_budget(&self, percent: Option<f64>) {
        self.budget.store(percent.map_or(0, thousandths), Relaxed);
    }

    /// Polls whatever the guest does, within the budgets.
    pub fn set_constant(&self, constant: bool) {
        self.constant.store(constant, Relaxed);
    }

    /// Says how much CPU time the reading thread has had in all, which counts against the budgets.
    pub fn set_reader_time(&self, time: Duration) {
        self.reader_time.store(time.as_nanos() as u64, Relaxed);
    }

    /// How long a poller without its priority has wanted a core and had none.
    pub fn time_starved(&self) -> Duration {
        Duration::from_nanos(self.starved.load(Relaxed))
    }

    /// The CPU time of polling and of reading its samples.
    pub fn cpu_time(&self) -> Duration {
        Duration::from_nanos(self.polled.load(Relaxed) + self.reader_time.load(Relaxed))
    }
}

pub(super) fn thousandths(percent: f64) -> u64 {
    ((percent * 10.0) as u64).max(1)
}
