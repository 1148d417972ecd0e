//! The process that outlives the monitor and frees the guest. Each hypervisor gives it its duty.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, Stdio};
use std::time::Duration;

use crate::Error;

pub const CHECK: Duration = Duration::from_millis(100);
/// The monitor has stalled after this many checks without a pulse.
pub const CHECKS: u32 = 10;

#[derive(Clone, Copy, Debug)]
pub enum Duty {
    Qemu,
    Xen,
}

/// Returns the warden and the line to it. `command` must run [`stand_by`].
pub fn spawn(command: &[OsString], duty: Duty) -> Result<(Child, UnixStream), Error> {
    let (mut ours, theirs) = UnixStream::pair()?;
    ours.write_all(&[duty as u8])?;
    let (program, arguments) =
        command.split_first().ok_or_else(|| Error::Warden(io::ErrorKind::NotFound.into()))?;
    let mut command = Command::new(program);
    command.args(arguments).stdin(OwnedFd::from(theirs));
    command.stdout(Stdio::null()).stderr(Stdio::null());
    // A terminal signals our process group, and a service manager everything that we started.
    // SAFETY: both calls are async-signal-safe.
    unsafe {
        command.pre_exec(|| {
            for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
                libc::signal(signal, libc::SIG_IGN);
            }
            Ok(rustix::process::setsid().map(drop)?)
        })
    };
    Ok((command.spawn().map_err(Error::Warden)?, ours))
}

/// The warden's whole life. Standard input is its line to the monitor.
pub fn stand_by() -> Result<(), Error> {
    let mut line = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
    let mut duty = [0];
    line.read_exact(&mut duty)?;
    match duty[0] == Duty::Xen as u8 {
        true => crate::xen::stand_by(line),
        false => crate::qemu::stand_by(line),
    }
}
