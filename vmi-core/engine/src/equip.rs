//! Chooses how a guest is watched, from what the job wants and what the hypervisor offers.

use std::ffi::OsString;

use uw_driver::{Description, Driver, Error, Traps};

use crate::{Escalation, Job, Mode};

pub struct Equipment {
    pub name: &'static str,
    pub mode: Mode,
    pub traps: Option<Box<dyn Traps>>,
    /// Why the job gets less than it would like.
    pub notice: Option<String>,
}

pub fn equip(job: &Job, driver: &mut dyn Driver, warden: &[OsString]) -> Result<Equipment, Error> {
    let Description { name, kvm, holds_one_vcpu, .. } = driver.describe()?;
    let (mode, optional) = match job {
        Job::Trace { mode, .. } => (*mode, false),
        Job::Protect { escalation: Escalation::Poll, .. } => (Mode::Poll, false),
        Job::Protect { escalation: Escalation::Trap, .. } => (Mode::Hybrid, false),
        // Each hit on stock QEMU stops every vCPU, which a host that uses KVM cannot afford.
        Job::Protect { .. } if kvm && !holds_one_vcpu => (Mode::Poll, false),
        Job::Protect { .. } => (Mode::Hybrid, true),
    };
    let polling = Equipment { name, mode: Mode::Poll, traps: None, notice: None };
    if mode == Mode::Poll {
        // Opening traps lifts those that a dead monitor left, which freeze the guest.
        if matches!(driver.check_traps(), Ok(true)) {
            driver.open_traps(warden)?.close(driver)?;
        }
        return Ok(polling);
    }
    match driver.open_traps(warden) {
        Ok(traps) => Ok(Equipment { mode, traps: Some(traps), ..polling }),
        Err(
            cause @ (Error::StubInUse(_)
            | Error::NoStub(_)
            | Error::ChannelInUse
            | Error::NoChannel(_)),
        ) if optional => {
            let notice = format!("suspicious processes will be polled, because {cause}");
            Ok(Equipment { notice: Some(notice), ..polling })
        }
        Err(cause) => Err(cause),
    }
}
