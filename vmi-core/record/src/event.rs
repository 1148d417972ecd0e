//! The stream that flows from the observer to the detector and to trace files.

use crate::{Call, Comm, FileOp};

/// Names one process for the length of a stream. Unlike a PID it is never used again.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct ProcessKey(pub u64);

/// Sent before a process's first other event, after the same for its ancestors, and again whenever
/// it executes a program or its name changes.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Process {
    pub time: u64,
    pub key: ProcessKey,
    /// The parent when the process was first seen.
    pub parent: Option<ProcessKey>,
    pub pid: u32,
    pub ppid: u32,
    pub uid: u32,
    pub comm: Comm,
    /// Whether it leads a session, as daemons and login shells do.
    pub session_leader: bool,
}

/// The last thread of a process has ended.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Exit {
    pub time: u64,
    pub process: ProcessKey,
    pub pid: u32,
    /// As `wait` reports it, when it could be read.
    pub status: Option<i32>,
}

/// Reads and writes that the guest counted for a process and polling did not see.
///
/// The guest counts them on any descriptor, sockets and pipes too.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Gap {
    pub time: u64,
    pub process: ProcessKey,
    pub reads: u64,
    pub writes: u64,
    /// Bytes of clean file pages that the process dirtied over the same stretch, by any route.
    pub dirtied: u64,
    /// Polling was asleep by choice, so this says nothing of how well it keeps up.
    pub skipped: bool,
}

/// A process does file I/O by a route that cannot be followed.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct BlindSpot {
    pub time: u64,
    pub process: ProcessKey,
    pub pid: u32,
    pub comm: Comm,
    pub reason: String,
}

/// Times are the host's clock, in nanoseconds since 1970.
#[derive(Clone, Debug, PartialEq)]
pub enum Event {
    Process(Process),
    Exit(Exit),
    /// Sent when the call has ended, before the file operations that it amounts to.
    Call(Call),
    FileOp(FileOp),
    Gap(Gap),
    BlindSpot(BlindSpot),
}

/// An event's time as JSON gives it. A double holds no more than the microseconds of a date.
pub fn seconds(nanoseconds: u64) -> f64 {
    (nanoseconds / 1000) as f64 / 1e6
}
