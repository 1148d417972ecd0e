//! Watchpoints, or the breakpoints that stand in for them where a hypervisor has none.

use std::ops::Range;
use std::time::Duration;

use crate::{Control, Error, PhysAddr, Registers};

/// The accesses that a watchpoint fires on. The numbers are those of GDB's remote protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Access {
    Write = 2,
    ReadOrWrite = 4,
}

/// A word of the guest's kernel, whose accesses are to be trapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Watchpoint {
    pub address: u64,
    pub access: Access,
    /// The one task whose accesses matter. Under KVM such watches can share a debug register.
    pub task: Option<u64>,
    /// What it holds, if it is watched for reads. That helps to find a hit that QEMU keeps quiet.
    pub value: u64,
}

/// Where the guest keeps the address of the task that one vCPU runs.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct TaskWord {
    pub apic_id: u32,
    pub address: u64,
    pub physical: PhysAddr,
    /// What the vCPU has there while it runs the kernel.
    pub gs_base: u64,
}

/// A place in the kernel's code for a breakpoint.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Site {
    pub address: u64,
    pub physical: PhysAddr,
    /// The bytes from there on.
    pub code: [u8; 16],
    pub kind: SiteKind,
}

/// What a hit at a breakpoint's site stands for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SiteKind {
    /// A call begins, and its frame is whole.
    Entry,
    /// A call's result is in its frame.
    Exit,
    /// Stands in for a watch on this word that names no task.
    Word(u64),
}

/// What a breakpoint has seen a watched task do.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CallBoundary {
    Entry { before_exit: bool },
    Exit,
}

/// One stop of the guest, or of some of its vCPUs, by traps.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    /// The watched words that have just been touched, each by another vCPU.
    pub addresses: Vec<u64>,
    /// The tasks that those vCPUs run. `None` if the whole guest is stopped, and any may have hit.
    pub tasks: Option<Vec<u64>>,
}

/// The traps of one guest. What is held up by a hit or a halt stays so until
/// [`resume`](Self::resume). If that, or the next call of [`next_hit`](Self::next_hit), is a second
/// late, the traps are removed.
pub trait Traps {
    /// Waits at most `wait` for a trap to fire.
    fn next_hit(&mut self, driver: &mut dyn Control, wait: Duration) -> Result<Option<Hit>, Error>;

    /// Holds every vCPU, so that traps can be changed. Returns the hits that came meanwhile.
    fn halt(&mut self, driver: &mut dyn Control) -> Result<Hit, Error>;

    /// Whether every vCPU is held.
    fn is_halted(&self) -> bool;

    /// About how long a hit holds its thread up.
    fn delay(&self) -> Duration {
        Duration::from_micros(10)
    }

    /// How long threads that are not watched have been held up since the last call.
    fn take_stray_delay(&mut self) -> Duration {
        Duration::ZERO
    }

    /// Sets a watchpoint in a halted guest. False if the hypervisor has none left.
    fn watch(&mut self, watch: Watchpoint) -> Result<bool, Error>;

    /// Removes a watchpoint from a halted guest.
    fn unwatch(&mut self, watch: Watchpoint) -> Result<(), Error>;

    /// Says how to tell which task runs. Needs a halted guest.
    fn follow(&mut self, _words: &[TaskWord]) {}

    /// What a held task is doing. A breakpoint knows; a watchpoint does not.
    fn boundary(&self, _task: u64) -> Option<CallBoundary> {
        None
    }

    /// Asks for a hit at the end of the call that a held task is in. A watchpoint gives one
    /// unasked.
    fn await_exit(&mut self, _task: u64) {}

    /// The registers of the held vCPU whose stack pointer is in `stack`.
    fn registers_on(&mut self, stack: Range<u64>) -> Result<Option<Registers>, Error>;

    /// Lets the guest run on, unless someone else had stopped it.
    fn resume(&mut self) -> Result<(), Error>;

    /// Leaves the halted guest paused, for a person to resume.
    fn pause(&mut self, driver: &mut dyn Control) -> Result<(), Error>;

    /// Removes every trap.
    fn close(self: Box<Self>, driver: &mut dyn Control) -> Result<(), Error>;
}
