//! Why a guest cannot be read or watched.

use std::io;
use std::path::PathBuf;

use uw_guest::{DiscoveryError, DumpError, ProfileError, ReadError};

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Driver(#[from] uw_driver::Error),
    #[error(transparent)]
    Discovery(#[from] DiscoveryError),
    #[error("in the dump {0:?}, {1}")]
    DumpContent(PathBuf, DiscoveryError),
    #[error(transparent)]
    Dump(#[from] DumpError),
    #[error(transparent)]
    Profile(#[from] ProfileError),
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error(transparent)]
    Trace(#[from] uw_tracefile::ReadError),
    #[error("cannot write the trace {0:?}: {1}")]
    Record(PathBuf, io::Error),
    #[error("the guest has no process {0}; `underwatch ps` lists those that it has")]
    NoProcess(u32),
    #[error("{0} is a kernel thread, and kernel threads make no calls; choose a user process")]
    KernelThread(u32),
    #[error("a dump makes no calls; give a running guest with --qmp, --xen or --libvmi")]
    NotRunning,
    #[error("LibVMI can neither pause nor kill through a file; use --on-alarm log, or --qmp")]
    OnlyReads,
    #[error("--baseline sets a breakpoint, which only Xen offers; leave it out, or use --xen")]
    NoBaseline,
    #[error("the guest was lost: QEMU has exited")]
    Lost,
    #[error("the guest is not being watched just now; try again once coverage is restored")]
    Unattended,
    #[error("the family cannot be killed: {0}")]
    Unkillable(String),
    #[error("the watch ended on an internal error; please report it")]
    Crashed,
}

impl Error {
    /// Whether the fault is in an argument or a file, rather than in reaching the guest.
    pub fn is_input(&self) -> bool {
        use Error::{Crashed, Discovery, Driver, Lost, Unattended};
        !matches!(self, Driver(_) | Discovery(_) | Lost | Unattended | Crashed)
            || matches!(self, Self::Discovery(DiscoveryError::OtherBuild { .. }))
    }
}
