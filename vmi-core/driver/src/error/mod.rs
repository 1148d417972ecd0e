//! What can go wrong between us and a hypervisor. Each message names the cause and the fix.

pub mod libvmi;
pub mod xen;

use std::io;
use std::path::PathBuf;

use serde_json::Value;

const ADD_SOCKET: &str = "-qmp unix:PATH,server=on,wait=off";

/// A failure to reach or to control a guest.
#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error("there is no socket at {0:?}; check the path, or start QEMU with {ADD_SOCKET}")]
    NoSocket(PathBuf),
    #[error("nothing listens on {0:?}; it is not a socket, or its QEMU has exited")]
    NotListening(PathBuf),
    #[error("no permission to connect to {0:?}; run as root, or as the user that runs QEMU")]
    SocketDenied(PathBuf),
    #[error("cannot connect to {0:?}: {1}")]
    Connect(PathBuf, io::Error),
    #[error(
        "{0:?} sent no QMP greeting: it is not a QMP socket, or another client holds it; \
         give underwatch a socket of its own with {ADD_SOCKET}"
    )]
    Silent(PathBuf),
    #[error("{0:?} is not a QMP socket; use the one that QEMU was given with {ADD_SOCKET}")]
    NotQmp(PathBuf),
    #[error("QEMU closed the connection")]
    Closed,
    #[error("QEMU did not answer in time")]
    Timeout,
    #[error("QEMU refused {command}: {reason:?}")]
    Refused { command: String, reason: String },
    #[error("QEMU's answer to {0} is not understood; please report it with QEMU's version")]
    Answer(&'static str),
    #[error("the guest's architecture is {0:?}; only the memory of x86-64 guests is understood")]
    Architecture(String),
    #[error(
        "the guest's memory is encrypted, so the host cannot read it; \
         start it without confidential-guest-support to watch it"
    )]
    Encrypted,
    #[error(
        "QEMU's process is not visible from here; run underwatch on QEMU's host, \
         in its PID namespace or a parent of it"
    )]
    NoProcess,
    #[error(
        "no permission to read the memory of QEMU (process {0}); run as root, or as QEMU's user \
         with the guest's RAM shared: -object memory-backend-memfd,id=ram,size=SIZE,share=on \
         -machine memory-backend=ram"
    )]
    MemoryDenied(i32),
    #[error(
        "QEMU's GDB stub is in use ({0:?}), and traps need it; close it with the monitor command \
         `gdbserver none`, or poll instead"
    )]
    StubInUse(String),
    #[error("QEMU cannot start its GDB stub ({0:?}), and traps need it; poll instead")]
    NoStub(String),
    #[error(
        "another monitor has QEMU's channel, and traps need it; stop that one, or poll instead"
    )]
    ChannelInUse,
    #[error("QEMU's channel cannot be used ({0:?}), and traps need it; poll instead")]
    NoChannel(String),
    #[error(
        "QEMU removed the traps to let the guest run, as it does when underwatch stalled; \
         its log has the reason"
    )]
    Dropped,
    #[error("cannot start the process that frees the guest if underwatch dies: {0}")]
    Watchdog(io::Error),
    #[error("underwatch stalled with traps armed, so they were removed to let the guest run")]
    Stalled,
    #[error("the process that frees the guest if underwatch dies was killed")]
    Unguarded,
    /// Another of these errors, as the watchdog has met it.
    #[error("{0}")]
    FromWatchdog(String),
    #[error("traps cannot be had: {0}; poll instead")]
    NoTraps(String),
    #[error("no domain named {0:?} is running; `xl list` or `virsh list` shows those that are")]
    NoDomain(String),
    #[error("the guest's domain has ended, or is suspended")]
    Ended,
    #[error("libvirt is not installed here: install it, or name the guest's QMP socket")]
    NoLibvirt,
    #[error("this libvirt cannot pass descriptors to QEMU: upgrade it to 8.2 or later")]
    OldLibvirt,
    #[error("cannot reach libvirt ({0}): start libvirtd, run as root, or set LIBVIRT_DEFAULT_URI")]
    LibvirtUnreachable(String),
    /// libvirt has refused a call.
    #[error("{0}")]
    Libvirt(String),
    #[error("libvirt has no domain '{0}': `virsh list` shows those that it has")]
    UnknownDomain(String),
    #[error("the domain '{0}' is shut off: start it first")]
    DomainShutOff(String),
    #[error("the domain '{0}' has stopped")]
    DomainStopped(String),
    #[error(transparent)]
    Xen(#[from] xen::Error),
    #[error(transparent)]
    Libvmi(#[from] libvmi::Error),
    #[error("only a guest of QEMU takes QMP commands")]
    NotQemu,
    #[error("cannot talk to QEMU: {0}")]
    Io(io::Error),
}

impl Error {
    /// Whether the guest's QEMU has exited, or never ran.
    pub fn is_not_running(&self) -> bool {
        use Error::{DomainShutOff, DomainStopped, NoSocket, NotListening, UnknownDomain};
        matches!(
            self,
            NoSocket(_) | NotListening(_) | UnknownDomain(_) | DomainShutOff(_) | DomainStopped(_)
        )
    }

    /// The result in QEMU's answer to a command, or its refusal.
    pub(crate) fn check_answer(command: &str, mut answer: Value) -> Result<Value, Self> {
        match answer["error"]["desc"].as_str() {
            Some(reason) => Err(Self::Refused { command: command.into(), reason: reason.into() }),
            None => Ok(answer["return"].take()),
        }
    }
}

impl From<io::Error> for Error {
    fn from(error: io::Error) -> Self {
        use io::ErrorKind::*;
        match error.kind() {
            BrokenPipe | ConnectionReset | UnexpectedEof => Self::Closed,
            TimedOut | WouldBlock => Self::Timeout,
            _ => Self::Io(error),
        }
    }
}

impl From<rustix::io::Errno> for Error {
    fn from(errno: rustix::io::Errno) -> Self {
        io::Error::from(errno).into()
    }
}
