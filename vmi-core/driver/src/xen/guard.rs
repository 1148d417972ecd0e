//! What the watchdog does for a guest of Xen: it makes every change, at the monitor's request.
//!
//! So it knows exactly what to undo, and a monitor that wakes after a stall can change nothing.

use std::os::fd::OwnedFd;

use super::domain::XenDomain;
use super::undo_log::UndoLog;
use crate::Error;
use crate::watchdog::Guard;
use crate::watchdog::protocol::WatchdogRequest;

/// The watchdog's hold on one domain.
pub struct XenGuard {
    domain: XenDomain,
    log: UndoLog,
}

impl XenGuard {
    /// Guards the domain with this id, at first only its halts.
    pub fn new(id: u32) -> Result<Self, Error> {
        let domain = XenDomain::with_id(id)?;
        Ok(Self { domain, log: UndoLog::of_halts(domain)? })
    }
}

impl Guard for XenGuard {
    fn handle(&mut self, request: WatchdogRequest, _: Option<OwnedFd>) -> Result<(), Error> {
        match request {
            WatchdogRequest::BeginTraps => {
                let mut log = UndoLog::take(self.domain)?;
                log.begin().map(|()| self.log = log)
            }
            WatchdogRequest::EndTraps => {
                self.log.undo()?;
                UndoLog::of_halts(self.domain).map(|log| self.log = log)
            }
            WatchdogRequest::SetBreakpoints(patches) => self.log.set_breakpoints(patches),
            WatchdogRequest::Halt => self.log.halt(),
            WatchdogRequest::Release { stay_paused } => self.log.release(stay_paused),
            WatchdogRequest::Begin | WatchdogRequest::Guard(_) | WatchdogRequest::Confirm => Ok(()),
        }
    }

    fn is_at_risk(&self) -> bool {
        self.log.is_at_risk()
    }

    fn free(&mut self) -> Result<(), Error> {
        self.log.undo()
    }
}
