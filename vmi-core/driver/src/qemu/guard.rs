//! What the watchdog does for a guest of QEMU.
//!
//! It holds copies of the monitor's connections, and uses them only when the monitor has died or
//! stalled. Until then it learns from the lease whether the guest is stopped on our account.

use std::ffi::CString;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use super::socket_monitor::SocketMonitor;
use super::stub::Stub;
use super::stub_traps::remove_traps;
use crate::libvirt::{Domain, DomainMonitor};
use crate::watchdog::protocol::WatchdogRequest;
use crate::watchdog::{Guard, Lease};
use crate::{Error, Monitor};

/// How long and how often libvirt is tried, since it may be down just when it is needed.
const LIBVIRT_TIMEOUT: Duration = Duration::from_secs(600);
const RETRY: Duration = Duration::from_secs(1);

/// How the watchdog reaches QEMU's monitor.
pub enum Route {
    Socket(SocketMonitor),
    /// By URI and UUID. libvirt's library is large, so it is loaded only to free the guest.
    Libvirt(CString, CString),
}

/// The watchdog's hold on one QEMU.
pub struct QemuGuard {
    route: Route,
    stub: Option<Stub>,
    lease: Arc<Lease>,
}

impl QemuGuard {
    /// Guards a QEMU that has no traps yet.
    pub fn new(route: Route, lease: Arc<Lease>) -> Self {
        Self { route, stub: None, lease }
    }
}

impl Route {
    fn with_monitor(
        &mut self,
        mut work: impl FnMut(&mut dyn Monitor) -> Result<(), Error>,
    ) -> Result<(), Error> {
        let deadline = Instant::now() + LIBVIRT_TIMEOUT;
        loop {
            let (uri, uuid) = match self {
                Self::Socket(monitor) => return work(monitor),
                Self::Libvirt(uri, uuid) => (uri.clone(), uuid),
            };
            let monitor =
                Domain::open(uri, uuid).and_then(|it| DomainMonitor::open(it.into(), None));
            match monitor.and_then(|mut monitor| work(&mut monitor)) {
                Err(Error::Libvirt(_) | Error::LibvirtUnreachable(_) | Error::Timeout)
                    if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            std::thread::sleep(RETRY);
        }
    }
}

impl Guard for QemuGuard {
    fn handle(&mut self, request: WatchdogRequest, fd: Option<OwnedFd>) -> Result<(), Error> {
        if matches!(request, WatchdogRequest::BeginTraps | WatchdogRequest::EndTraps) {
            self.stub = fd.map(|socket| Stub::new(socket.into(), None));
        }
        Ok(())
    }

    fn is_at_risk(&self) -> bool {
        self.lease.has_traps.load(SeqCst) || self.lease.owes_resume()
    }

    /// Ends a halt during a stall if no traps are set. The connection is not taken over, so the
    /// monitor can go on when it wakes.
    fn resume_during_stall(&mut self) -> bool {
        if self.stub.is_none() && self.lease.owes_resume() {
            let pulse = self.lease.pulse.load(SeqCst);
            // Reaching libvirt takes time, in which the monitor may wake and rely on its halt.
            let _ = self.route.with_monitor(|monitor| {
                let is_stalled = self.lease.pulse.load(SeqCst) == pulse;
                if is_stalled {
                    self.lease.settle(|| monitor.resume_without_reply())
                } else {
                    Ok(())
                }
            });
        }
        self.stub.is_none()
    }

    fn free(&mut self) -> Result<(), Error> {
        let Self { route, stub, lease } = self;
        match stub {
            Some(stub) => {
                let freed = route.with_monitor(|monitor| remove_traps(monitor, stub, lease));
                // QMP takes one client, and a monitor that is only stopped would keep the next out.
                if let Route::Socket(monitor) = route {
                    monitor.stream.hang_up();
                }
                stub.stream.hang_up();
                freed
            }
            None if lease.owes_resume() => route.with_monitor(|it| it.ask("cont").map(drop)),
            None => Ok(()),
        }
    }
}
