//! Chooses how a guest is watched, from what the job wants and what the hypervisor offers.

use std::ffi::OsString;

use uw_driver::qemu::{Error, Qemu, Traps};

use crate::{Escalation, Guest, Job, Mode};

pub struct Equipment {
    pub driver: &'static str,
    pub mode: Mode,
    pub traps: Option<Traps>,
    /// Why the job gets less than it would like.
    pub notice: Option<String>,
}

pub fn equip(
    job: &Job,
    qemu: &mut Qemu,
    guest: &Guest,
    warden: &[OsString],
) -> Result<Equipment, Error> {
    let (mode, optional) = match job {
        Job::Trace { mode, .. } => (*mode, false),
        Job::Protect { escalation: Escalation::Poll, .. } => (Mode::Poll, false),
        Job::Protect { escalation: Escalation::Trap, .. } => (Mode::Hybrid, false),
        // Each hit on stock QEMU stops every vCPU, which a host that uses KVM cannot afford.
        Job::Protect { .. } if guest.uses_kvm() => (Mode::Poll, false),
        Job::Protect { .. } => (Mode::Hybrid, true),
    };
    let polling = Equipment { driver: "qemu", mode: Mode::Poll, traps: None, notice: None };
    if mode == Mode::Poll {
        return Ok(polling);
    }
    match Traps::open(qemu, warden) {
        Ok(traps) => Ok(Equipment { mode, traps: Some(traps), ..polling }),
        Err(cause @ (Error::StubInUse(_) | Error::NoStub(_))) if optional => {
            let notice = format!("suspicious processes will be polled, because {cause}");
            Ok(Equipment { notice: Some(notice), ..polling })
        }
        Err(cause) => Err(cause),
    }
}
