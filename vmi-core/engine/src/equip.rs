//! Chooses how a guest is watched, from what the job wants and what the hypervisor offers.

use std::ffi::OsString;

use uw_driver::Error::{ChannelInUse, NoChannel, NoStub, NoTraps, StubInUse};
use uw_driver::{Description, Driver, Meaning, Traps};
use uw_guest::Kernel;

use crate::{Action, Error, Escalation, Job, Mode};

const NO_EXITS: &str = "this kernel has no syscall_exit_to_user_mode to set a breakpoint on, so \
    trapped calls are shown without their results";

const NO_COPIES: &str = "do not save or migrate this domain while a process is trapped: the copy \
    would keep a breakpoint, and crash; polling sets none";

pub struct Equipment {
    pub name: &'static str,
    pub mode: Mode,
    pub traps: Option<Box<dyn Traps>>,
    /// Why the job gets less than it would like.
    pub notices: Vec<String>,
}

pub fn equip(
    job: &Job,
    driver: &mut dyn Driver,
    kernel: &Kernel,
    warden: &[OsString],
) -> Result<Equipment, Error> {
    let description = driver.describe()?;
    let (mode, optional) = wanted(job, &description)?;
    let Description { name, breakpoints, untried, .. } = description;
    let experimental =
        |what| format!("{what} is experimental: underwatch has never been run on it");
    let mut notices = Vec::from_iter(untried.map(experimental));
    // Opening traps lifts those that a dead monitor left, which freeze the guest.
    if (mode == Mode::Poll || breakpoints) && matches!(driver.check_traps(), Ok(true)) {
        driver.open_traps(warden, &[])?.close(driver)?;
    }
    let traps = match mode {
        Mode::Poll => Ok(None),
        _ if breakpoints => open_breakpoints(job, driver, kernel, warden, &mut notices).map(Some),
        _ => driver.open_traps(warden, &[]).map(Some),
    };
    let (mode, traps) = match traps {
        Err(cause @ (StubInUse(_) | NoStub(_) | ChannelInUse | NoChannel(_) | NoTraps(_)))
            if optional =>
        {
            notices.push(format!("suspicious processes will be polled, because {cause}"));
            (Mode::Poll, None)
        }
        traps => (mode, traps?),
    };
    if traps.is_none() && matches!(job, Job::Protect { .. }) {
        driver.guard_halts(warden)?;
    }
    Ok(Equipment { name, mode, traps, notices })
}

/// The mode, and whether polling will do in its place.
fn wanted(job: &Job, driver: &Description) -> Result<(Mode, bool), Error> {
    Ok(match job {
        Job::Trace { baseline: true, .. } if !driver.breakpoints => return Err(Error::NoBaseline),
        Job::Trace { mode, .. } => (*mode, false),
        Job::Protect { orders, .. } if driver.only_reads && orders.action() != Action::Log => {
            return Err(Error::OnlyReads);
        }
        Job::Protect { escalation: Escalation::Poll, .. } => (Mode::Poll, false),
        Job::Protect { escalation: Escalation::Trap, .. } => (Mode::Hybrid, false),
        // Each hit on stock QEMU stops every vCPU, which a host that uses KVM cannot afford.
        Job::Protect { .. } if driver.kvm && !driver.holds_one_vcpu => (Mode::Poll, false),
        Job::Protect { .. } => (Mode::Hybrid, true),
    })
}

fn open_breakpoints(
    job: &Job,
    driver: &mut dyn Driver,
    kernel: &Kernel,
    warden: &[OsString],
    notices: &mut Vec<String>,
) -> Result<Box<dyn Traps>, uw_driver::Error> {
    // Another monitor's breakpoints would pass for a kernel that has no place for ours.
    driver.check_traps()?;
    let baseline = matches!(job, Job::Trace { baseline: true, .. });
    let sites = uw_observe::sites(kernel, &job.plan(), baseline);
    let has = |meaning| sites.iter().any(|site| site.meaning == meaning);
    if !has(Meaning::Entry) {
        return Err(NoTraps("do_syscall_64 has no place for a breakpoint".into()));
    } else if !has(Meaning::Exit) && !baseline {
        notices.push(NO_EXITS.into());
    }
    driver.open_traps(warden, &sites).inspect(|_| notices.push(NO_COPIES.into()))
}
