//! Why a guest cannot be read or watched.

use std::io;
use std::path::PathBuf;

use uw_guest::{DiscoveryError, DumpError, ProfileError, ReadError, WriteError};

/// Why a family cannot be killed.
#[derive(Debug, thiserror::Error)]
pub enum KillError {
    #[error("it has ended, or the guest has rebooted since")]
    Ended,
    #[error("this kernel's signals are not understood")]
    Unsupported,
    #[error("it is PID 1, whose end would be the guest's")]
    Init,
    #[error("it keeps coming back")]
    Survives,
    #[error("the guest's memory cannot be written ({0})")]
    Write(WriteError),
}

/// A failure to read or to watch a guest.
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
    Trace(#[from] uw_tracefile::FileError),
    #[error("cannot write the trace {0:?}: {1}")]
    Record(PathBuf, io::Error),
    #[error("the guest has no process {0}; `underwatch ps` lists those that it has")]
    NoProcess(u32),
    #[error("{0} is a kernel thread, and kernel threads make no calls; choose a user process")]
    KernelThread(u32),
    #[error("process {0} has no program and no memory: it is a kernel thread, or has ended")]
    NoMemory(u32),
    #[error("the process ended, or the guest rebooted, while it was being saved; try again")]
    Vanished,
    #[error("LibVMI can neither pause nor kill through a file; use --on-alarm log, or --qmp")]
    OnlyReads,
    #[error("--baseline sets a breakpoint, which only Xen offers; leave it out, or use --xen")]
    NoBaseline,
    #[error("the guest was lost: QEMU has exited")]
    Lost,
    #[error("the guest is not being watched just now; try again once coverage is restored")]
    NotWatched,
    #[error("the family cannot be killed: {0}")]
    Unkillable(#[from] KillError),
    #[error("the watch ended on an internal error; please report it")]
    Crashed,
}

impl Error {
    /// Whether no kernel was found, as is so while a guest boots.
    pub fn is_no_kernel(&self) -> bool {
        use DiscoveryError::{NoKernel, NotBooted, Unreadable};
        matches!(self, Self::Discovery(NotBooted(_) | NoKernel | Unreadable(_)))
    }

    /// Whether the fault is in an argument or a file, rather than in reaching the guest.
    pub fn is_input(&self) -> bool {
        use Error::{Crashed, Discovery, Driver, Lost, NotWatched, Vanished};
        !matches!(self, Driver(_) | Discovery(_) | Lost | NotWatched | Vanished | Crashed)
            || matches!(self, Self::Discovery(DiscoveryError::OtherBuild { .. }))
    }
}
