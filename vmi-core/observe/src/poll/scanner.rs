//! Follows the files that change in a guest's page cache, and tells which of them may be damage.
//!
//! A file is found at the head of a list of dirty files, or as one that a running thread is at
//! work on, which covers tmpfs. One that is written again keeps its place in its list, so all are
//! also read in turn until they have been written back. That includes a file with no name, since
//! it keeps its place when it gets one, as each that overlayfs copies up does.

use std::collections::VecDeque;
use std::collections::hash_map::Entry;

use rustc_hash::FxHashMap;
use uw_guest::{DirtyWalk, FileStamp, Kernel, ScannedFile, Task, VirtAddr};

use super::scheduler::Evidence;
use super::tuning::{BUSY_FOR, DUTY_SHARE, IDLE_CHECK, LONGEST_SCAN, LONGEST_WAKE, SCAN_SHARE};
use super::{PollControl, SeenWriter};
use crate::frame::Frame;
use crate::time::{SECOND, clock, thread_time};
use crate::token_bucket::TokenBucket;

// Bounds on memory. Past the first, the file that was read longest ago is forgotten.
const MAX_FILES: usize = 1 << 15;
const MAX_WALKS: usize = 1 << 12;
const MAX_HEADER: u64 = 64;
/// So many count for one suspect file, or a long backup would make evidence of every deletion.
const MAX_DELETIONS: u32 = 16;

/// Whether what the page cache has of a file may be damage.
pub fn may_be_damage(kernel: &Kernel, file: &ScannedFile) -> bool {
    let mut read = |offset, length| Some(kernel.peek(file, offset, length));
    uw_content::may_be_damage(file.stamp.size, &mut read)
}

#[derive(Default)]
struct FollowedFile {
    stamp: FileStamp,
    is_changing: bool,
}

/// The suspect file that grew last. It may be an archive, whose members are deleted once it is
/// whole.
struct GrownFile {
    address: VirtAddr,
    until: u64,
    /// As it was at the last deletion.
    stamp: Option<FileStamp>,
    deletions: u32,
}

impl GrownFile {
    /// Takes a deletion. A database's journal is deleted itself, and so outlasts none.
    fn stands_for_many(&mut self, scan: &Scan<'_>) -> bool {
        if scan.now > self.until || self.deletions == MAX_DELETIONS {
            return false;
        }
        let stamp = scan.kernel.scan_file(self.address).map(|it| it.stamp);
        let has_outlasted = std::mem::replace(&mut self.stamp, stamp) == stamp && stamp.is_some();
        self.deletions += u32::from(has_outlasted);
        has_outlasted
    }
}

/// The scanner of one guest.
pub struct Scanner {
    files: FxHashMap<VirtAddr, FollowedFile>,
    /// Each of `files` once, the one that was read longest ago first.
    turns: VecDeque<VirtAddr>,
    /// When to read each file again that has just changed. Its stamp moves before its data does.
    changing: VecDeque<(u64, VirtAddr)>,
    /// Those that the running threads were at work on during the last scan.
    in_use: Vec<SeenWriter>,
    /// Those that the last scans had no time to finish.
    walks: VecDeque<DirtyWalk>,
    /// By the hash of its name, each file that may be damage: when it was last found, and its
    /// greatest size. A database's journal is one file by this, however often it is made anew.
    suspects: FxHashMap<u32, (u64, u64)>,
    tick: Option<u64>,
    idle_count: Option<u64>,
    /// The time for the running threads' files, which no backlog of the lists can take.
    for_threads: TokenBucket,
    for_lists: TokenBucket,
    last: u64,
    busy_until: u64,
    /// Until then a scan is part of the polling that a suspect file has brought about.
    alert_until: u64,
    grown: Option<GrownFile>,
    /// How many of `turns` have not been read since the guest last ran.
    unread: usize,
}

/// What one scan works with.
struct Scan<'a> {
    kernel: &'a Kernel,
    control: &'a PollControl,
    now: u64,
    reads_content: bool,
    evidence: Evidence,
    /// Whether a running thread was deleting a file.
    has_deletion: bool,
}

impl Scanner {
    /// Its first scan finds the files that are dirty already.
    pub fn new(now: u64) -> Self {
        Self {
            files: FxHashMap::default(),
            turns: VecDeque::new(),
            changing: VecDeque::new(),
            in_use: Vec::new(),
            walks: VecDeque::new(),
            suspects: FxHashMap::default(),
            tick: None,
            idle_count: None,
            for_threads: TokenBucket::of(SECOND / 1000 * DUTY_SHARE),
            for_lists: TokenBucket::of(SECOND / 1000 * SCAN_SHARE),
            last: now,
            busy_until: 0,
            alert_until: 0,
            grown: None,
            unread: 0,
        }
    }

    /// Whether the guest has run a process or changed a file lately.
    pub fn is_busy(&self) -> bool {
        self.last < self.busy_until || !self.walks.is_empty()
    }

    /// Tells `control` of the files that have changed. It judges them only if it `reads_content`.
    pub fn scan(
        &mut self,
        kernel: &Kernel,
        control: &PollControl,
        now: u64,
        reads_content: bool,
        is_polled: bool,
    ) -> Evidence {
        let elapsed = now.saturating_sub(std::mem::replace(&mut self.last, now));
        self.for_threads.refill(elapsed, DUTY_SHARE);
        self.for_lists.refill(elapsed, SCAN_SHARE);
        let is_paid = is_polled && reads_content && now < self.alert_until;
        let [reads_threads, reads_lists] =
            [self.for_threads, self.for_lists].map(|it| is_paid || it.left() >= LONGEST_SCAN);
        if !(reads_threads || reads_lists) {
            return Evidence::None;
        }
        let idle_count = kernel.idle_count();
        let before = std::mem::replace(&mut self.idle_count, idle_count);
        if idle_count.is_none() || idle_count != before {
            self.unread = self.turns.len().max(1);
        } else if self.unread == 0 && self.changing.is_empty() && self.walks.is_empty() {
            return Evidence::None;
        }
        let mut scan = Scan {
            kernel,
            control,
            now,
            reads_content,
            evidence: Evidence::None,
            has_deletion: false,
        };
        let (began, mut worked) = (clock(), thread_time());
        let mut cost = || {
            let before = std::mem::replace(&mut worked, thread_time());
            if is_paid { 0 } else { worked - before }
        };
        if reads_threads && (idle_count.is_none() || !self.in_use.is_empty()) {
            self.scan_threads(&mut scan, || clock() < began + LONGEST_SCAN / 2);
            self.for_threads.spend(cost());
        }
        if reads_lists {
            self.scan_lists(&mut scan, began, elapsed);
            self.for_lists.spend(cost());
        }
        if scan.has_deletion && self.grown.as_mut().is_some_and(|it| it.stands_for_many(&scan)) {
            scan.evidence = Evidence::NewFile;
        }
        if scan.evidence == Evidence::NewFile {
            self.alert_until = now + BUSY_FOR;
        }
        scan.evidence
    }

    fn scan_threads(&mut self, scan: &mut Scan<'_>, has_time: impl Fn() -> bool) {
        for earlier in std::mem::take(&mut self.in_use).into_iter().take_while(|_| has_time()) {
            self.read_again(&earlier, scan);
        }
        for task in scan.kernel.running().take_while(|_| has_time()) {
            self.follow_thread(task, scan);
        }
    }

    /// Each part has its share of the time, so that a flood of one kind starves no other.
    fn scan_lists(&mut self, scan: &mut Scan<'_>, began: u64, elapsed: u64) {
        let has_time = |quarters: u64| clock() < began + LONGEST_SCAN / 4 * quarters;
        let tick = std::mem::replace(&mut self.tick, scan.kernel.jiffies().ok());
        scan.kernel.dirty_walks(tick).for_each(|walk| self.walks.push_front(walk));
        self.walks.truncate(MAX_WALKS);
        self.walk(scan, || has_time(2));
        self.read_changing(scan, || has_time(3));
        // However many files are dirty, half of the budget stays for those that turn so next.
        let for_turns = (elapsed / 2000 * SCAN_SHARE).min(LONGEST_SCAN / 4);
        let until = clock() + for_turns * u64::from(self.for_lists.is_half_full());
        self.unread = self.unread.min(self.turns.len());
        for _ in (0..self.turns.len()).take_while(|turn| turn % 4 > 0 || clock() < until) {
            self.take_turn(scan);
            self.unread = self.unread.saturating_sub(1);
        }
    }

    fn follow_thread(&mut self, task: Task<'_>, scan: &mut Scan<'_>) {
        // io_uring's workers never leave the kernel, but work for a process.
        if !task.identity().is_ok_and(|it| !it.kernel_thread || it.pid != it.tid) {
            return;
        }
        self.busy_until = scan.now + BUSY_FOR;
        let frame = Frame::of(scan.kernel, task.address());
        let call = frame.map(|it| it.invocation(None));
        scan.has_deletion |= frame.is_some_and(|it| it.in_progress())
            && call.is_some_and(|it| uw_fileops::is_deletion(&it));
        let written = call.and_then(|it| uw_fileops::written_descriptor(&it));
        let descriptor = written.or_else(|| task.last_opened_for_writing());
        let inode = descriptor.and_then(|it| task.open_inode(it).ok());
        if let Some(file) = inode.and_then(|it| scan.kernel.scan_file(it.address())) {
            self.in_use.extend(SeenWriter::new(scan.kernel, task, file));
            self.note(&file, scan);
        }
    }

    /// A thread that was about to write a file during the last scan may have done so by now. That
    /// scan may have found the new stamp already, with the old data.
    fn read_again(&mut self, earlier: &SeenWriter, scan: &mut Scan<'_>) {
        let Some(file) = scan.kernel.scan_file(earlier.file.address) else { return };
        let has_changed = self.follow(&file, scan) || earlier.has_new_start(scan.kernel, &file);
        if has_changed && self.judge(&file, scan) {
            let writer = earlier.after_rewrite(scan.kernel, &file);
            writer.into_iter().for_each(|it| scan.control.note_writer(it));
        }
    }

    fn walk(&mut self, scan: &mut Scan<'_>, has_time: impl Fn() -> bool) {
        while let Some(walk) = self.walks.front_mut() {
            match walk.step(scan.kernel) {
                None => _ = self.walks.pop_front(),
                Some(Some(file)) => self.note(&file, scan),
                Some(None) => {}
            }
            if !has_time() {
                break;
            }
        }
    }

    fn read_changing(&mut self, scan: &mut Scan<'_>, has_time: impl Fn() -> bool) {
        while let Some(&(_, address)) = self.changing.front().filter(|it| it.0 <= scan.now) {
            self.changing.pop_front();
            let Some(followed) = self.files.get_mut(&address) else { continue };
            followed.is_changing = false;
            // It may have changed again since it was reported.
            scan.control.note_change(address);
            match scan.kernel.scan_file(address) {
                Some(file) if file.stamp == followed.stamp => _ = self.judge(&file, scan),
                Some(file) => self.note(&file, scan),
                None => {}
            }
            if !has_time() {
                break;
            }
        }
    }

    fn take_turn(&mut self, scan: &mut Scan<'_>) {
        let Some(address) = self.turns.pop_front() else { return };
        let file = scan.kernel.scan_inode(address);
        file.iter().for_each(|file| self.note(file, scan));
        let is_changing = self.files.get(&address).is_some_and(|it| it.is_changing);
        if file.is_some_and(|it| it.is_listed || is_changing) {
            self.turns.push_back(address);
        } else {
            self.files.remove(&address);
        }
    }

    fn note(&mut self, file: &ScannedFile, scan: &mut Scan<'_>) {
        if self.follow(file, scan) {
            self.judge(file, scan);
        }
    }

    /// Takes one reading of a file, and says whether the file has begun to change.
    fn follow(&mut self, file: &ScannedFile, scan: &mut Scan<'_>) -> bool {
        if self.turns.len() >= MAX_FILES {
            self.turns.pop_front().map(|oldest| self.files.remove(&oldest));
        }
        let followed = match self.files.entry(file.address) {
            Entry::Occupied(known) if known.get().stamp == file.stamp || !file.has_name => {
                return false;
            }
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(room) => {
                self.turns.push_back(file.address);
                let followed = room.insert(FollowedFile::default());
                if !file.has_name {
                    return false;
                } else if scan.kernel.was_only_read(file) {
                    followed.stamp = file.stamp;
                    return false;
                }
                followed
            }
        };
        followed.stamp = file.stamp;
        self.busy_until = scan.now + BUSY_FOR;
        if followed.is_changing {
            return false;
        }
        followed.is_changing = self.changing.len() < MAX_FILES;
        let again = (scan.now + IDLE_CHECK, file.address);
        self.changing.extend(followed.is_changing.then_some(again));
        scan.control.note_change(file.address);
        true
    }

    /// Whether it was found suspect. One that was so a moment ago is evidence only if it has grown.
    fn judge(&mut self, file: &ScannedFile, scan: &mut Scan<'_>) -> bool {
        // With one such file found, the time is better spent on polling.
        let is_wanted = scan.reads_content && scan.evidence < Evidence::NewFile;
        if !(is_wanted && may_be_damage(scan.kernel, file)) {
            let head = || scan.kernel.peek(file, 0, file.stamp.size as usize);
            if file.stamp.size <= MAX_HEADER && uw_content::is_begun_archive(&head()) {
                scan.evidence = scan.evidence.max(Evidence::BegunArchive);
            }
            return false;
        }
        if self.suspects.len() >= MAX_FILES {
            self.suspects.clear();
        }
        let (name, size) = (scan.kernel.name_hash(file).unwrap_or(0), file.stamp.size);
        let known = self.suspects.get(&name).filter(|it| scan.now < it.0 + LONGEST_WAKE);
        let (evidence, greatest) = match known {
            None => (Evidence::NewFile, size),
            Some(&(_, before)) if size > before => (Evidence::Growth, size),
            Some(&(_, before)) => (Evidence::None, before),
        };
        if evidence == Evidence::Growth {
            let same = self.grown.take().filter(|it| it.address == file.address);
            let (address, until) = (file.address, scan.now + LONGEST_WAKE);
            let deletions = same.map_or(0, |it| it.deletions);
            self.grown = Some(GrownFile { address, until, stamp: None, deletions });
        }
        self.suspects.insert(name, (scan.now, greatest));
        scan.evidence = scan.evidence.max(evidence);
        true
    }
}
