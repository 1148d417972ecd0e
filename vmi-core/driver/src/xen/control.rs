//! Pausing a domain, and halting it for a moment through the watchdog.

use std::sync::Arc;

use super::domain::XenDomain;
use crate::watchdog::Watchdog;
use crate::watchdog::protocol::{Address, WatchdogRequest};
use crate::{Control, Error, RunState};

/// The run state of a Xen domain, for the Xen driver and for LibVMI's.
#[derive(Debug)]
pub struct XenControl {
    pub domain: XenDomain,
    pub watchdog: Arc<Watchdog>,
    halted: bool,
}

impl XenControl {
    /// Takes control of a domain that we have not halted.
    pub fn new(domain: XenDomain, watchdog: Arc<Watchdog>) -> Self {
        Self { domain, watchdog, halted: false }
    }

    fn release(&mut self, stay_paused: bool) -> Result<(), Error> {
        self.halted = false;
        let released = self.watchdog.request(WatchdogRequest::Release { stay_paused });
        if matches!(released, Err(Error::Unguarded)) && !stay_paused {
            let _ = self.domain.unpause();
        }
        released
    }
}

impl Control for XenControl {
    fn run_state(&mut self) -> Result<RunState, Error> {
        self.domain.run_state()
    }

    fn start_watchdog(&mut self) -> Result<(), Error> {
        self.watchdog.start(&Address::Xen(self.domain.id), None)
    }

    fn halt(&mut self) -> Result<(), Error> {
        self.start_watchdog()?;
        self.watchdog.request(WatchdogRequest::Halt).map(|()| self.halted = true)
    }

    fn renew_halt(&mut self) -> Result<(), Error> {
        self.watchdog.lease.renew()
    }

    /// Pauses the domain unless it is paused already. Xen counts pauses, and one `xl unpause` must
    /// end this one.
    fn pause(&mut self) -> Result<(), Error> {
        match self.run_state()? {
            _ if self.halted => self.release(true),
            RunState::Running => Ok(self.domain.pause()?),
            _ => Ok(()),
        }
    }

    fn resume(&mut self) -> Result<(), Error> {
        match self.run_state()? {
            _ if self.halted => self.release(false),
            RunState::Paused => Ok(self.domain.unpause()?),
            _ => Ok(()),
        }
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.watchdog.pulse().and_then(|()| self.domain.is_rebooting())
    }
}
