//! The warden's duty on stock QEMU.
//!
//! A trap stops the guest until its client answers. The warden holds copies of the monitor's
//! connections and uses them only when the monitor has died or stalled.

use std::ffi::OsString;
use std::io::{self, Read, Write};
use std::os::fd::{BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use super::Qemu;
use super::lease::Lease;
use super::machine::CHARDEV;
use super::qmp::Qmp;
use super::stub::Stub;
use super::wire::{PATIENCE, Wire};
use crate::socket::{readable, receive};
use crate::warden::{CHECK, CHECKS, Duty, spawn};
use crate::{Control, Error, RunState};

/// Dropping this makes the warden free the guest, unless it has been dismissed.
#[derive(Debug)]
pub struct Warden {
    process: Child,
    line: Wire,
    checked: Instant,
}

impl Warden {
    /// `command` must run [`stand_by`](crate::stand_by).
    pub fn start(command: &[OsString], handed: [BorrowedFd<'_>; 3]) -> Result<Self, Error> {
        let (process, ours) = spawn(command, Duty::Qemu)?;
        let mut warden = Self { process, line: Wire::new(ours), checked: Instant::now() };
        let ready = handed.into_iter().try_for_each(|fd| warden.line.send(b"f", &[fd]));
        match ready.and_then(|()| warden.line.fill(Instant::now() + PATIENCE)) {
            Ok(true) => Ok(warden),
            _ => Err(Error::Warden(io::Error::other("it ended before it was ready"))),
        }
    }

    /// Fails once the warden has ended: traps must not stay without one.
    pub fn check(&mut self) -> Result<(), Error> {
        if self.checked.elapsed() < CHECK {
            return Ok(());
        }
        self.checked = Instant::now();
        match self.process.try_wait() {
            Ok(Some(status)) if status.code().is_none() => Err(Error::Unguarded),
            _ => Ok(()),
        }
    }

    pub fn dismiss(&self) {
        let _ = self.line.send(b"d", &[]);
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        self.line.hang_up();
        let _ = self.process.wait();
    }
}

pub fn stand_by(mut line: UnixStream) -> Result<(), Error> {
    let mut qemu = Qemu { qmp: Qmp::adopt(handed(&line)?.into()), version: String::new() };
    let mut stub = Stub::new(handed(&line)?.into());
    let lease = Lease::open(handed(&line)?.into())?;
    line.write_all(b"r")?;
    let (mut pulse, mut still) = (0, 0);
    while still < CHECKS {
        if readable(&line, Instant::now() + CHECK)? {
            if line.read(&mut [0]).is_ok_and(|length| length > 0) {
                return Ok(());
            }
            break;
        }
        let stalled = std::mem::replace(&mut pulse, lease.pulse.load(SeqCst)) == pulse;
        still = if stalled && lease.at_risk.load(SeqCst) { still + 1 } else { 0 };
    }
    lease.revoked.store(true, SeqCst);
    let freed = free(&mut qemu, &mut stub, &lease);
    // QMP takes one client, and a monitor that is only stopped would keep the next one out.
    qemu.qmp.wire.hang_up();
    stub.wire.hang_up();
    freed
}

fn handed(line: &UnixStream) -> io::Result<OwnedFd> {
    receive(line, &mut [0])?.1.ok_or_else(|| io::ErrorKind::UnexpectedEof.into())
}

/// Removes every trap and closes the stub. A guest that someone else paused stays paused.
pub fn free(qemu: &mut Qemu, stub: &mut Stub, lease: &Lease) -> Result<(), Error> {
    let vcpus = qemu.vcpu_indexes()?;
    let state = qemu.run_state()?;
    if matches!(state, RunState::Running | RunState::Trapped) {
        lease.owes_resume.store(true, SeqCst);
        qemu.pause()?;
    }
    if qemu.chardev(CHARDEV)?.is_some() {
        while stub.next_stop(Instant::now())?.is_some() {}
        // Whatever fails here, the guest must not be left stopped.
        let _ = stub.unwatch_all(&vcpus);
        if lease.owes_resume.load(SeqCst) && lease.at_risk.load(SeqCst) && !qemu.uses_kvm()? {
            // A hit that QEMU holds back would outlive us, and make it abort under the next traps.
            let _ = vcpus.iter().try_for_each(|&vcpu| match stub.is_halted(vcpu)? {
                true => Ok(()),
                false => stub.step(vcpu),
            });
        }
        if stub.overruled {
            lease.owes_resume.store(false, SeqCst);
            let _ = stub.resume_and_pause();
        }
        qemu.qmp.human("gdbserver none")?;
    }
    if (lease.owes_resume.load(SeqCst) || stub.interrupted) && state != RunState::Other {
        qemu.resume()?;
        // A vCPU can still report a hit from before its watchpoint went.
        while qemu.run_state()? == RunState::Trapped {
            qemu.resume()?;
        }
    }
    lease.owes_resume.store(false, SeqCst);
    Ok(())
}
