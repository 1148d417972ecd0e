//! Copies each changed file out of the page cache once it has settled.
//!
//! The guest chooses how much it writes, so the copies are rationed. A version that gets none is
//! still told of, so that recovery knows that an older one is out of date.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::mpsc::Receiver;
use std::time::{Duration, Instant};

use uw_guest::{CachedFile, FileHandle, FileStamp, Kernel, MountTable, ScannedFile, VirtAddr};
use uw_observe::{PollControl, TokenBucket};
use uw_proto::vault::{FreshVersion, fresh_version::Run};

use crate::evidence::message::{self, signed};
use crate::guest::Guest;
use crate::watch::Watch;

/// A scan notices a change within 50 ms. With these two, the copy is taken within 0.2 s.
const TICK: Duration = Duration::from_millis(20);
const SETTLED: Duration = Duration::from_millis(40);
/// However many files and mounts a guest has, reading them takes this small a part of the time.
const RESTS: u32 = 20;
/// A file that keeps changing is told of this often.
const RESTLESS: Duration = Duration::from_secs(5);
/// A change or the end of the watch cuts this short.
const LONGEST_WAIT: Duration = Duration::from_secs(5);

const MAX_FILE_BYTES: u64 = 32 << 20;
const BATCH_BYTES: usize = 2 << 20;
const MAX_WAITING: usize = 1 << 15;
/// For all of a guest's files: the bytes at once, and then in each second.
const BURST: u64 = 256 << 20;
const RATE: u64 = 2 << 20;
/// What a version costs besides its content.
const STATUS_BYTES: u64 = 8 << 10;
/// For one file: this many copies and bytes at once, and then the bytes in each second. Otherwise
/// one log that grows by a line at a time would keep the vault's disk busy.
const FILE_BURST: (u64, u64) = (4, 1 << 20);
const FILE_RATE: u64 = 32 << 10;

/// A version, with the bytes of its runs.
pub struct FreshFile {
    pub version: FreshVersion,
    pub data: Vec<u8>,
    pub handle: FileHandle,
}

struct Waiting {
    stamp: FileStamp,
    unchanged_since: Instant,
    since: Instant,
}

/// Takes the copies for one watch, through all boots of its guest.
pub struct FreshCopier {
    control: Arc<PollControl>,
    changes: Receiver<Option<VirtAddr>>,
    has_watch_ended: bool,
    waiting: HashMap<VirtAddr, Waiting>,
    budget: TokenBucket,
    /// By inode, the bytes that its copies have taken beyond `FILE_RATE`.
    debts: HashMap<(VirtAddr, u64), u64>,
    refilled: Instant,
    has_backlog: bool,
    /// What the last collection took before its first copy.
    overhead: Duration,
    lost: u64,
}

impl FreshCopier {
    /// Follows the files that are dirty now, and those that the watch's scanner finds later.
    pub fn new(watch: &Watch) -> Self {
        let control = watch.poll_control().clone();
        let (changes, budget) = (control.subscribe(), TokenBucket::of(BURST));
        let (waiting, debts, has_backlog, overhead, lost) = Default::default();
        let refilled = Instant::now();
        let mut copier = Self {
            control,
            changes,
            has_watch_ended: false,
            waiting,
            budget,
            debts,
            refilled,
            has_backlog,
            overhead,
            lost,
        };
        let dirty = watch.guest().map(|it| it.dirty_files(false).files).unwrap_or_default();
        dirty.into_iter().for_each(|it| copier.add(it.handle.address));
        copier
    }

    /// Waits until `collect` may have something to do, or until the watch ends. Once it has ended,
    /// this waits for `timeout`.
    pub fn wait(&mut self, timeout: Duration) {
        if self.waiting.is_empty() {
            let timeout = if self.has_watch_ended { timeout } else { LONGEST_WAIT };
            self.changes.recv_timeout(timeout).into_iter().for_each(|it| self.receive(it));
        } else if !self.has_backlog {
            std::thread::sleep(TICK.max(self.overhead * RESTS).min(RESTLESS));
        }
        while let Ok(change) = self.changes.try_recv() {
            self.receive(change);
        }
    }

    fn receive(&mut self, change: Option<VirtAddr>) {
        match change {
            Some(inode) => self.add(inode),
            None => self.has_watch_ended = true,
        }
    }

    fn add(&mut self, inode: VirtAddr) {
        let (stamp, now) = (FileStamp::default(), Instant::now());
        if self.waiting.len() < MAX_WAITING {
            self.waiting.entry(inode).or_insert(Waiting {
                stamp,
                unchanged_since: now,
                since: now,
            });
        } else {
            self.lost += 1;
        }
    }

    /// How many versions got no copy since the last call, because the guest changed too many.
    pub fn take_lost(&mut self) -> u64 {
        std::mem::take(&mut self.lost) + self.control.take_dropped()
    }

    /// The next few versions that have settled, of files on block devices. Small ones come first.
    pub fn collect(&mut self, guest: Option<&Guest>) -> Vec<FreshFile> {
        self.has_backlog = false;
        let Some(guest) = guest.filter(|it| it.is_current()) else {
            self.waiting.clear();
            return Vec::new();
        };
        let began = uw_observe::thread_time();
        let mut due = self.due(&guest.kernel);
        let mounts = if due.is_empty() { Ok(Vec::new()) } else { guest.first_mounts() };
        self.overhead = Duration::from_nanos(uw_observe::thread_time() - began);
        // The guest may be changing its mounts just now. The files wait for the next collection.
        let Ok(mounts) = mounts else { return Vec::new() };
        self.refill();
        due.sort_unstable_by_key(|(file, _)| file.stamp.size);
        let (mounts, mut found, mut bytes) = (MountTable::new(&mounts), Vec::new(), 0);
        for (file, is_settled) in due {
            if bytes > BATCH_BYTES {
                self.has_backlog = true;
                break;
            }
            let waited = self.waiting.remove(&file.address);
            let fresh = self.version(&guest.kernel, &mounts, &file, is_settled);
            bytes += fresh.as_ref().map_or(0, |it| it.data.len() + it.version.path.len());
            found.extend(fresh);
            let restless = waited.filter(|_| !is_settled);
            self.waiting
                .extend(restless.map(|it| (file.address, Waiting { since: Instant::now(), ..it })));
        }
        found
    }

    /// The files whose turn has come, each with whether it has settled.
    fn due(&mut self, kernel: &Kernel) -> Vec<(ScannedFile, bool)> {
        let (now, mut due) = (Instant::now(), Vec::new());
        self.waiting.retain(|&inode, waiting| {
            let Some(file) = kernel.scan_file(inode) else { return false };
            if std::mem::replace(&mut waiting.stamp, file.stamp) != file.stamp {
                waiting.unchanged_since = now;
            }
            let is_settled = now - waiting.unchanged_since >= SETTLED;
            due.extend(
                (is_settled || now - waiting.since > RESTLESS).then_some((file, is_settled)),
            );
            true
        });
        due
    }

    fn refill(&mut self) {
        let seconds = self.refilled.elapsed().as_secs();
        self.refilled += Duration::from_secs(seconds);
        if seconds > 0 {
            self.budget.refill(seconds * 1000, RATE);
            self.debts.retain(|_, debt| {
                *debt = debt.saturating_sub(seconds * FILE_RATE);
                *debt > 0
            });
        }
    }

    fn version(
        &mut self,
        kernel: &Kernel,
        mounts: &MountTable<'_>,
        file: &ScannedFile,
        is_settled: bool,
    ) -> Option<FreshFile> {
        if self.budget.left() < STATUS_BYTES {
            self.lost += 1;
            return None;
        }
        let (inode, named) = (kernel.inode(file.address), kernel.named_file(mounts, file.address)?);
        let mount = mounts.containing(&named.path).filter(|it| it.device.is_some())?;
        if inode.is_encrypted() {
            return None;
        }
        self.budget.spend(STATUS_BYTES);
        let is_suspect = uw_observe::may_be_damage(kernel, file);
        let is_copied = is_settled && self.pay(file, is_suspect);
        let copy = if is_copied { inode.copy(MAX_FILE_BYTES) } else { inode.status() };
        // One that has changed again is reported again.
        let copy = copy.ok().filter(|it| {
            !is_settled
                || FileStamp { number: it.inode, size: it.size, ctime: it.ctime } == file.stamp
        })?;
        let (path, mount) = (named.path, Some(message::mount(mount.clone())));
        let version = FreshVersion { path, mount, is_suspect, is_copied, ..status(&copy) };
        let data = copy.runs.into_iter().map(|(_, bytes)| bytes).reduce(|mut all, bytes| {
            all.extend(bytes);
            all
        });
        Some(FreshFile { version, data: data.unwrap_or_default(), handle: named.handle })
    }

    /// No copy takes over a quarter of what is left, and ciphertext leaves half of the bucket.
    fn pay(&mut self, file: &ScannedFile, is_suspect: bool) -> bool {
        let FileStamp { number, size, .. } = file.stamp;
        let debt = self.debts.entry((file.address, number)).or_default();
        if size > MAX_FILE_BYTES || *debt + size > FILE_BURST.0 * size + FILE_BURST.1 {
            return false;
        }
        if size > self.budget.left() / 4 || (is_suspect && !self.budget.is_half_full()) {
            self.lost += u64::from(!is_suspect);
            return false;
        }
        *debt += size;
        self.budget.spend(size);
        true
    }
}

fn status(file: &CachedFile) -> FreshVersion {
    let run = |(offset, data): &(u64, Vec<u8>)| Run {
        offset: signed(*offset),
        length: signed(data.len() as u64),
    };
    FreshVersion {
        inode: signed(file.inode),
        mode: file.mode.into(),
        uid: file.uid.into(),
        gid: file.gid.into(),
        size: signed(file.size),
        mtime: signed(file.mtime),
        atime: signed(file.atime),
        ctime: signed(file.ctime),
        time: signed(uw_observe::now()),
        runs: file.runs.iter().map(run).collect(),
        ..FreshVersion::default()
    }
}
