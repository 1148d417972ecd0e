//! What a monitor and its watchdog say to each other: one JSON packet each way for a request.

use std::ffi::CString;
use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::socket;

const LONGEST_PACKET: usize = 16 << 10;

/// A physical address where a breakpoint goes, and the byte that belongs there.
pub type Patch = (u64, u8);

/// How the watchdog reaches a guest without its monitor.
#[derive(Clone, Debug, Deserialize, Serialize)]
pub enum Address {
    /// By a copy of the monitor's connection, since a QMP socket takes one client.
    Socket,
    /// By a URI and a domain's UUID.
    Libvirt(CString, CString),
    /// By a domain's id.
    Xen(u32),
}

/// What a monitor asks of its watchdog.
#[derive(Debug, Deserialize, Serialize)]
pub enum WatchdogRequest {
    /// The first request. The lease comes with it.
    Begin,
    /// The second. The connection comes with it, if the address needs one.
    Guard(Address),
    /// Traps are about to be set. On QEMU, the GDB stub's socket comes with it.
    BeginTraps,
    /// The monitor is done with traps.
    EndTraps,
    /// On Xen: leave an `int3` at these places, and at no others.
    SetBreakpoints(Vec<Patch>),
    /// On Xen: stop the guest for a moment.
    Halt,
    /// On Xen: end that halt.
    Release { stay_paused: bool },
    /// Asks only whether the watchdog is still there.
    Confirm,
}

/// The watchdog's answer to a request.
#[derive(Debug, Deserialize, Serialize)]
pub enum Reply {
    Done,
    NoTraps(String),
    Failed(String),
}

/// Sends one packet.
pub fn send(to: impl AsFd, message: &impl Serialize, fd: Option<BorrowedFd<'_>>) -> io::Result<()> {
    socket::send(to, &serde_json::to_vec(message)?, fd)
}

/// Receives one packet. It fails if the other side has gone.
pub fn receive<T: DeserializeOwned>(from: impl AsFd) -> io::Result<(T, Option<OwnedFd>)> {
    let mut packet = [0; LONGEST_PACKET];
    let (length, fd) = socket::receive(from, &mut packet)?;
    Ok((serde_json::from_slice(&packet[..length])?, fd))
}
