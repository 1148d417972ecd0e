//! Pausing a domain, and halting it for a moment under the eye of a warden.

use std::ffi::OsString;

use super::Domain;
use super::warden::{Order, Warden};
use crate::{Control, Error, RunState};

#[derive(Debug)]
pub struct Controls {
    pub domain: Domain,
    warden: Option<Warden>,
    halted: bool,
}

impl Controls {
    pub fn new(domain: Domain) -> Self {
        Self { domain, warden: None, halted: false }
    }

    /// The warden, if it holds a halt, which the caller must end.
    fn halter(&mut self) -> Option<&mut Warden> {
        self.warden.as_mut().filter(|_| std::mem::take(&mut self.halted))
    }
}

impl Control for Controls {
    fn run_state(&mut self) -> Result<RunState, Error> {
        self.domain.run_state()
    }

    fn guard_halts(&mut self, warden: &[OsString]) -> Result<(), Error> {
        self.warden = Some(Warden::start(warden, self.domain, false)?);
        Ok(())
    }

    fn halt(&mut self) -> Result<(), Error> {
        let Some(warden) = &mut self.warden else { return self.pause() };
        self.halted = true;
        warden.order(Order::Halt)
    }

    /// Adds no pause to another's, so that one `xl unpause` ends it.
    fn pause(&mut self) -> Result<(), Error> {
        match (self.run_state()?, self.halter()) {
            (_, Some(warden)) => warden.order(Order::Release { stay_paused: true }),
            (RunState::Running, None) => Ok(self.domain.hold()?),
            _ => Ok(()),
        }
    }

    fn resume(&mut self) -> Result<(), Error> {
        match (self.run_state()?, self.halter()) {
            (_, Some(warden)) => warden.order(Order::Release { stay_paused: false }),
            (RunState::Paused, None) => Ok(self.domain.let_go()?),
            _ => Ok(()),
        }
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.warden.iter_mut().try_for_each(Warden::pulse)?;
        self.domain.is_rebooting()
    }
}
