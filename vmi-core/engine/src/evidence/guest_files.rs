//! What a guest's memory shows now of the files that a search for blame is about.

use std::collections::{HashMap, HashSet};
use std::time::{Duration, Instant};

use uw_guest::{Identity, Kernel, Mount, MountTable, WritableFile};
use uw_observe::SeenWriter;
use uw_record::Comm;

use crate::listing::retried;

const MAX_TIME: Duration = Duration::from_secs(10);
const MAX_HOLDER_BYTES: usize = 16 << 20;

/// A process that has a file open for writing.
#[derive(Clone, Debug)]
pub struct Holder {
    pub pid: u32,
    pub comm: Comm,
    pub file: WritableFile,
}

/// The questions that a search asks of the guest.
pub trait GuestFiles {
    /// Whether a file is known to have these bytes at this offset.
    fn has_bytes(&self, path: &[u8], offset: u64, bytes: &[u8]) -> bool;

    /// The suspect files that are still as a process was seen to leave them, each with its PID.
    fn last_writers(&self) -> Vec<(u32, Vec<u8>)>;

    /// Who has these paths open for writing. It is `None` if not every process was looked at. One
    /// whose descriptors cannot be read is taken to hold them all, which spares it the blame.
    fn holders(&self, paths: &HashSet<&[u8]>) -> Option<Vec<Holder>>;
}

/// The files of a running guest's first process. After ten seconds nothing more is known of them.
pub struct LiveFiles<'a> {
    kernel: &'a Kernel,
    mounts: Vec<Mount>,
    writers: Vec<SeenWriter>,
    deadline: Instant,
}

impl<'a> LiveFiles<'a> {
    /// Reads the mounts.
    pub fn new(kernel: &'a Kernel, writers: Vec<SeenWriter>) -> Self {
        let mounts = kernel.first_process().and_then(|it| it.mounts()).unwrap_or_default();
        Self { kernel, mounts, writers, deadline: Instant::now() + MAX_TIME }
    }

    fn is_late(&self) -> bool {
        Instant::now() > self.deadline
    }
}

impl GuestFiles for LiveFiles<'_> {
    fn has_bytes(&self, path: &[u8], offset: u64, bytes: &[u8]) -> bool {
        let file = (!self.is_late()).then(|| self.kernel.find_file(&self.mounts, path)).flatten();
        let range = offset..offset.saturating_add(bytes.len() as u64);
        let runs = file.and_then(|file| self.kernel.read_cached(file, range));
        runs.is_some_and(|runs| runs == [(offset, bytes.to_vec())])
    }

    fn last_writers(&self) -> Vec<(u32, Vec<u8>)> {
        let mounts = MountTable::new(&self.mounts);
        let named = |it: &SeenWriter| {
            Some((it.pid, self.kernel.named_file(&mounts, it.unchanged_file(self.kernel)?)?.path))
        };
        let Ok(tasks) = self.kernel.processes() else { return Vec::new() };
        let living = tasks.into_iter().filter_map(|it| it.identity().ok());
        let started: HashMap<_, _> = living.map(|it| (it.pid, it.start_time)).collect();
        let has_its_pid =
            |it: &&SeenWriter| started.get(&it.pid).is_none_or(|at| *at == it.start_time);
        self.writers.iter().filter(has_its_pid).filter_map(named).collect()
    }

    fn holders(&self, paths: &HashSet<&[u8]>) -> Option<Vec<Holder>> {
        let (mut holders, mut bytes) = (Vec::new(), 0);
        for task in self.kernel.processes().ok()? {
            let Ok(identity @ Identity { kernel_thread: false, .. }) = task.identity() else {
                continue;
            };
            let task = task.live_thread();
            let found = retried(|| task.writable_files());
            let is_living = |now: Identity| now.pid == identity.pid && !now.exiting;
            let is_unknown = found.is_err() && task.identity().is_ok_and(is_living);
            let assumed = paths.iter().take_while(|_| is_unknown).map(|path| WritableFile {
                path: path.to_vec(),
                created: false,
                appends: false,
            });
            for file in found.into_iter().flatten().chain(assumed) {
                if self.is_late() || bytes > MAX_HOLDER_BYTES {
                    return None;
                } else if paths.contains(&file.path[..]) {
                    bytes += size_of::<Holder>() + file.path.len();
                    holders.push(Holder { pid: identity.pid, comm: identity.comm, file });
                }
            }
            if self.is_late() {
                return None;
            }
        }
        Some(holders)
    }
}
