//! What a driver can do, one trait for each capability.

use std::ffi::OsString;

use crate::qemu::Qemu;
use crate::{Backing, Error, Ram, Site, Traps, VcpuState};

pub trait Memory {
    fn ram(&mut self) -> Result<Ram, Error>;

    /// RAM and its size, if it is a file that leaves out the PCI hole and does not say where.
    fn file(&mut self) -> Option<(Backing, u64)> {
        None
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error>;
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// Stopped by a trap.
    Trapped,
    Paused,
    /// Shut down, migrating, or stopped by an error.
    Other,
}

pub trait Control {
    fn run_state(&mut self) -> Result<RunState, Error>;

    /// Has `warden` end a [`halt`](Self::halt) that the monitor does not live to end.
    fn guard_halts(&mut self, _warden: &[OsString]) -> Result<(), Error> {
        Ok(())
    }

    /// A pause that is meant to last a moment. [`pause`](Self::pause) makes it last.
    fn halt(&mut self) -> Result<(), Error> {
        self.pause()
    }

    fn pause(&mut self) -> Result<(), Error>;

    fn resume(&mut self) -> Result<(), Error>;

    /// Whether the guest was reset since the last time. Call it often: it drains events.
    fn was_reset(&mut self) -> Result<bool, Error>;

    /// The host's threads that run the vCPUs, where there are any.
    fn vcpu_threads(&mut self) -> Vec<u32> {
        Vec::new()
    }
}

/// `warden` is a command that runs [`stand_by`](crate::stand_by).
pub trait Trapping {
    /// Fails if traps cannot be had. True if a dead monitor has left some behind.
    fn check_traps(&mut self) -> Result<bool, Error>;

    /// `sites` are for a driver whose traps are [breakpoints](Description::breakpoints).
    fn open_traps(&mut self, warden: &[OsString], sites: &[Site]) -> Result<Box<dyn Traps>, Error>;
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The driver, as events and traces name it.
    pub name: &'static str,
    /// The hypervisor's version.
    pub version: String,
    pub kvm: bool,
    /// Whether a hit holds one vCPU, and not the whole guest.
    pub holds_one_vcpu: bool,
    /// Whether traps are breakpoints in the kernel's code, and not watchpoints.
    pub breakpoints: bool,
    /// Whether the guest can be neither paused nor written to.
    pub only_reads: bool,
    /// What is in use and has never been run.
    pub untried: Option<String>,
}

/// One running guest.
pub trait Driver: Memory + Control + Trapping + Send {
    fn describe(&mut self) -> Result<Description, Error>;

    /// For what takes QMP commands, as restore points do.
    fn qemu(&mut self) -> Result<&mut Qemu, Error> {
        Err(Error::NotQemu)
    }
}
