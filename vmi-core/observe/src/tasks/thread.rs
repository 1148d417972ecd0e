//! What is remembered of a thread.

use std::sync::Arc;

use uw_guest::{Identity, IoCounters, Task, VirtAddr};
use uw_record::{CallData, Item, Origin, Phase, ProcessKey, Source};

use super::balance::IoBalance;
use crate::frame::{Frame, Role};
use crate::time::{SECOND, clock};

/// The address of a thread's task. The kernel uses it again, so it names a thread only for now.
pub type ThreadKey = VirtAddr;

/// A thread as it was at one moment. A short-lived one may be gone when this is looked at.
#[derive(Clone, Copy, Debug)]
pub struct ThreadSnapshot {
    pub task: VirtAddr,
    pub parent: Option<VirtAddr>,
    pub identity: Identity,
}

impl ThreadSnapshot {
    /// Reads a task. `None` for a kernel thread, which makes no calls.
    pub fn of(task: Task<'_>) -> Option<Self> {
        let identity = task.identity().ok().filter(|identity| !identity.kernel_thread)?;
        let parent = task.parent().ok().map(|parent| parent.address());
        Some(Self { task: task.address(), parent, identity })
    }
}

/// When a call was first seen.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum FirstSeen {
    #[default]
    AtEntry,
    /// Nobody knows when it began, and a file may have grown by what it writes.
    Halfway,
    /// It was over by then.
    Late,
}

/// A call that has begun and not ended.
#[derive(Debug, Default)]
pub struct PendingCall {
    pub frame: Frame,
    pub time: u64,
    pub source: Source,
    pub data: CallData,
    pub origin: Option<Arc<Origin>>,
    /// Something was unreadable at the entry.
    pub lacking: bool,
    pub first_seen: FirstSeen,
    /// It began under a trap that has since been lifted, so the poller may report it again.
    pub adopted: bool,
}

impl PendingCall {
    /// A call that has begun, with its encoded call data.
    pub fn new(frame: Frame, time: u64, source: Source, encoded: &[u8]) -> Self {
        let data = CallData::from_encoded(encoded);
        Self { frame, time, source, data, ..Self::default() }
    }

    /// Whether memory that was copied at the entry has other bytes in a later copy.
    pub fn differs(&self, encoded: &[u8]) -> bool {
        CallData::from_encoded(encoded).of(Phase::Entry).any(|item| match item {
            Item::Memory { address, bytes } => {
                let known = self.data.memory(Phase::Entry, address).unwrap_or_default();
                known.iter().zip(bytes).any(|(before, now)| before != now)
            }
            _ => false,
        })
    }

    /// Adds what was gathered at the exit. What that has of the entry only fills holes.
    pub fn add_exit_data(&mut self, encoded: &[u8]) {
        for (phase, item) in CallData::from_encoded(encoded).items() {
            let fills_hole = |address, length| {
                self.data.memory(phase, address).is_none_or(|known| known.len() < length)
            };
            let wanted = match item {
                _ if phase == Phase::Exit => true,
                Item::Memory { address, bytes } => fills_hole(address, bytes.len()),
                _ => false,
            };
            if wanted {
                self.data.push(phase, item);
            }
        }
    }
}

/// A thread, with the call that it is in and its counters.
#[derive(Debug, Default)]
pub struct ThreadEntry {
    pub identity: Identity,
    pub process: ProcessKey,
    pub pending: Option<PendingCall>,
    /// The frame of the last call that ended.
    pub last: Frame,
    pub balance: IoBalance,
    /// The role of a call whose end was not seen, and which so may explain the next counters.
    pub unfinished: Option<Role>,
    /// The counters at the last sweep.
    pub swept: Option<IoCounters>,
    /// The poller's count of sleeps when the counters were last looked at.
    pub sleep_epoch: u32,
    /// Samples from before this time are void, because a trap saw those calls.
    pub polled_from: u64,
    pub ended_at: Option<u64>,
}

impl ThreadEntry {
    /// A thread with no call pending.
    pub fn new(identity: Identity, process: ProcessKey, sleep_epoch: u32) -> Self {
        Self { identity, process, sleep_epoch, ..Self::default() }
    }

    /// Whether its end has been seen.
    pub fn has_ended(&self) -> bool {
        self.ended_at.is_some()
    }

    /// Whether it ended so long ago that no sample can still come and pass for a new thread's.
    pub fn is_long_gone(&self) -> bool {
        self.ended_at.is_some_and(|at| clock() - at > SECOND)
    }

    /// Whether traps report its calls in place of polling.
    pub fn is_trapped(&self) -> bool {
        self.polled_from == u64::MAX
    }

    /// Whether this is the thread. One that executes a program takes its leader's id and start
    /// time.
    pub fn is(&self, identity: &Identity) -> bool {
        let executing = || self.pending.as_ref().is_some_and(|p| p.frame.role() == Role::Exec);
        self.identity.pid == identity.pid
            && (self.identity.start_time == identity.start_time || executing())
    }
}
