//! Selects how a guest is watched, from what the job wants and what the hypervisor offers.

use uw_driver::Error::{ChannelInUse, NoChannel, NoStub, NoTraps, StubInUse};
use uw_driver::{Description, Driver, SiteKind, Traps};
use uw_guest::Kernel;
use uw_proto::events::{Action, Mode};

use crate::error::Error;
use crate::job::Job;
use crate::protect::Escalation;

const NO_EXITS: &str = "this kernel has no syscall_exit_to_user_mode to set a breakpoint on, so \
    trapped calls are shown without their results";
const NO_COPIES: &str = "do not save or migrate this domain while a process is trapped: the copy \
    would keep a breakpoint, and crash; polling sets none";
const DROPS_LEASES: &str = "warning: this QEMU has no channel, so each trap stops the whole domain: \
    libvirt sends two lifecycle events for it, and holds none of the domain's disk leases until we \
    detach";

/// The mode of a session, with the traps that it needs.
pub struct Selected {
    pub driver: &'static str,
    pub mode: Mode,
    pub traps: Option<Box<dyn Traps>>,
    /// Why the job gets less than it would like, and what it costs.
    pub notices: Vec<String>,
}

/// Selects the mode, and opens its traps.
pub fn select(job: &Job, driver: &mut dyn Driver, kernel: &Kernel) -> Result<Selected, Error> {
    let description = driver.describe()?;
    let (mode, may_poll) = wanted(job, &description)?;
    let Description { name, breakpoints, drops_leases, untried, .. } = description;
    let experimental =
        |what| format!("{what} is experimental: underwatch has never been run on it");
    let mut notices = Vec::from_iter(untried.map(experimental));
    notices.extend((drops_leases && mode != Mode::Poll).then(|| DROPS_LEASES.into()));
    if matches!(job, Job::Protect(_)) {
        driver.control().start_watchdog()?;
    }
    // Opening traps lifts those that a dead monitor left, which freeze the guest.
    if (mode == Mode::Poll || breakpoints) && matches!(driver.check_traps(), Ok(true)) {
        driver.open_traps(&[])?.close(driver.control())?;
    }
    let traps = match mode {
        Mode::Poll => Ok(None),
        _ if breakpoints => open_breakpoints(job, driver, kernel, &mut notices).map(Some),
        _ => driver.open_traps(&[]).map(Some),
    };
    let (mode, traps) = match traps {
        Err(cause @ (StubInUse(_) | NoStub(_) | ChannelInUse | NoChannel(_) | NoTraps(_)))
            if may_poll =>
        {
            notices.push(format!("suspicious processes will be polled, because {cause}"));
            (Mode::Poll, None)
        }
        traps => (mode, traps?),
    };
    Ok(Selected { driver: name, mode, traps, notices })
}

/// The mode, and whether polling will do in its place.
fn wanted(job: &Job, driver: &Description) -> Result<(Mode, bool), Error> {
    // Each hit on stock QEMU stops every vCPU, which a host with KVM or libvirt cannot afford.
    let are_traps_costly = driver.drops_leases || (driver.kvm && !driver.holds_one_vcpu);
    match job {
        Job::Trace(job) if job.baseline && !driver.breakpoints => Err(Error::NoBaseline),
        Job::Trace(job) => Ok((job.mode, false)),
        Job::Protect(job) if driver.only_reads && job.policy.action() != Action::Log => {
            Err(Error::OnlyReads)
        }
        Job::Protect(job) => Ok(match job.escalation {
            Escalation::Trap => (Mode::Hybrid, false),
            Escalation::Auto if !are_traps_costly => (Mode::Hybrid, true),
            Escalation::Auto | Escalation::Poll => (Mode::Poll, false),
        }),
    }
}

fn open_breakpoints(
    job: &Job,
    driver: &mut dyn Driver,
    kernel: &Kernel,
    notices: &mut Vec<String>,
) -> Result<Box<dyn Traps>, uw_driver::Error> {
    // Another monitor's breakpoints would pass for a kernel that has no place for ours.
    driver.check_traps()?;
    let baseline = matches!(job, Job::Trace(job) if job.baseline);
    let sites = uw_observe::sites(kernel, &job.capture().0, baseline);
    let has = |kind| sites.iter().any(|site| site.kind == kind);
    if !has(SiteKind::Entry) {
        return Err(NoTraps("do_syscall_64 has no place for a breakpoint".into()));
    } else if !has(SiteKind::Exit) && !baseline {
        notices.push(NO_EXITS.into());
    }
    driver.open_traps(&sites).inspect(|_| notices.push(NO_COPIES.into()))
}
