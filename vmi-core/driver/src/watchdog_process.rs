//! The watchdog's own process. It outlives its monitor, and frees the guest on any hypervisor.

use std::io::{self, Stdin};
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Instant;

use rustix::net::{Shutdown, shutdown};

use crate::Error;
use crate::qemu::{QemuGuard, Route, SocketMonitor};
use crate::socket::readable;
use crate::watchdog::protocol::{self, Address, Reply, WatchdogRequest};
use crate::watchdog::{CHECK, Guard, Lease};
use crate::xen::XenGuard;

/// The monitor has stalled after this many checks without a pulse.
const CHECKS: u32 = 10;
const NICE: i32 = -20;

/// Guards one guest until its monitor has gone. Standard input is the socket to the monitor.
pub fn run_watchdog() -> Result<(), Error> {
    // A terminal signals the monitor's process group, and a service manager all that it started.
    for signal in [libc::SIGHUP, libc::SIGINT, libc::SIGTERM] {
        // SAFETY: ignoring a signal installs no handler.
        unsafe { libc::signal(signal, libc::SIG_IGN) };
    }
    rustix::process::setsid()?;
    // The guest waits for us, and a poller may have the only free core.
    let _ = rustix::process::setpriority_process(None, NICE);
    let monitor = io::stdin();
    let (WatchdogRequest::Begin, Some(lease)) = protocol::receive(&monitor)? else { return Ok(()) };
    let lease = Arc::new(Lease::open(lease.into())?);
    reply(&monitor, Ok(()));
    let (WatchdogRequest::Guard(address), fd) = protocol::receive(&monitor)? else { return Ok(()) };
    let guard = open_guard(address, fd, lease.clone());
    reply(&monitor, guard.as_ref().map(drop));
    let mut guard = guard?;
    // However serving ends, the guest must not be left to a monitor that nobody watches.
    let _ = serve(&monitor, &mut *guard, &lease);
    lease.revoked.store(true, SeqCst);
    let _ = shutdown(&monitor, Shutdown::Both);
    guard.free()
}

fn open_guard(
    address: Address,
    fd: Option<OwnedFd>,
    lease: Arc<Lease>,
) -> Result<Box<dyn Guard>, Error> {
    let route = match address {
        Address::Xen(id) => return Ok(Box::new(XenGuard::new(id)?)),
        Address::Libvirt(uri, uuid) => Route::Libvirt(uri, uuid),
        Address::Socket => {
            Route::Socket(SocketMonitor::adopt(fd.ok_or(Error::Closed)?.into(), None))
        }
    };
    Ok(Box::new(QemuGuard::new(route, lease)))
}

/// Carries out requests until the monitor has died, or has stalled with the guest in its hands.
fn serve(monitor: &Stdin, guard: &mut dyn Guard, lease: &Lease) -> io::Result<()> {
    let (mut pulse, mut silent_checks, mut at_risk) = (0, 0, false);
    while silent_checks != CHECKS || guard.resume_during_stall() {
        if readable(monitor, Instant::now() + CHECK)? {
            let (request, fd) = protocol::receive(monitor)?;
            let outcome = guard.handle(request, fd);
            (pulse, silent_checks) = (lease.pulse.load(SeqCst), 0);
            at_risk |= guard.is_at_risk();
            reply(monitor, outcome.as_ref().map(drop));
        } else {
            let is_silent = std::mem::replace(&mut pulse, lease.pulse.load(SeqCst)) == pulse;
            // A hit from before the last trap went has had its answer only by the next pulse.
            at_risk = guard.is_at_risk() || (at_risk && is_silent);
            silent_checks = if is_silent && at_risk { silent_checks.saturating_add(1) } else { 0 };
        }
    }
    Ok(())
}

fn reply(monitor: &Stdin, outcome: Result<(), &Error>) {
    let reply = match outcome {
        Ok(()) => Reply::Done,
        Err(Error::NoTraps(why)) => Reply::NoTraps(why.clone()),
        Err(cause) => Reply::Failed(cause.to_string()),
    };
    // A monitor that has died shows at the next read.
    let _ = protocol::send(monitor, &reply, None);
}
