//! Chooses how a guest is watched, from what the job wants and what the hypervisor offers.

use std::ffi::OsString;

use uw_driver::qemu::{Channel, Error, Qemu, StubTraps, Traps};

use crate::{Escalation, Guest, Job, Mode};

pub struct Equipment {
    pub driver: &'static str,
    pub mode: Mode,
    pub traps: Option<Box<dyn Traps>>,
    /// Why the job gets less than it would like.
    pub notice: Option<String>,
}

pub fn equip(
    job: &Job,
    qemu: &mut Qemu,
    guest: &Guest,
    warden: &[OsString],
) -> Result<Equipment, Error> {
    let channel = guest.has_channel();
    let (mode, optional) = match job {
        Job::Trace { mode, .. } => (*mode, false),
        Job::Protect { escalation: Escalation::Poll, .. } => (Mode::Poll, false),
        Job::Protect { escalation: Escalation::Trap, .. } => (Mode::Hybrid, false),
        // Each hit on stock QEMU stops every vCPU, which a host that uses KVM cannot afford.
        Job::Protect { .. } if guest.uses_kvm() && !channel => (Mode::Poll, false),
        Job::Protect { .. } => (Mode::Hybrid, true),
    };
    let driver = if channel { "qemu-channel" } else { "qemu" };
    let polling = Equipment { driver, mode: Mode::Poll, traps: None, notice: None };
    if mode == Mode::Poll {
        // Opening the stub lifts the traps that a dead monitor left, which freeze the guest.
        if matches!(qemu.check_stub(), Ok(true)) {
            Box::new(StubTraps::open(qemu, warden)?).close(qemu)?;
        }
        return Ok(polling);
    }
    let traps = match channel {
        true => Channel::open(qemu).map(|traps| Box::new(traps) as Box<dyn Traps>),
        false => StubTraps::open(qemu, warden).map(|traps| Box::new(traps) as _),
    };
    match traps {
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
