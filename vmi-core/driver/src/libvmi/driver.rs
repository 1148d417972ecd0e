//! The driver of a guest that LibVMI reaches.

use std::sync::Arc;

use super::api::SUCCESS;
use super::events::{VERSION, VmiListener};
use super::instance::{Instance, Mode};
use crate::watchdog::Watchdog;
use crate::xen::breakpoints::Breakpoints;
use crate::xen::{XenControl, XenDomain};
use crate::{
    Backing, Control, Description, Driver, Error, PhysAddr, Ram, Region, RunState, Site, Traps,
    VcpuState,
};

const PAGE: u64 = 4096;

/// One guest, as LibVMI shows it.
#[derive(Debug)]
pub struct Libvmi {
    target: String,
    instance: Arc<Instance>,
    /// LibVMI does not tell whether a guest runs, and puts no byte back, so on Xen we ask Xen.
    xen: Option<XenControl>,
    pauses: VmiControl,
}

/// LibVMI's own pause and resume, which no watchdog guards.
#[derive(Debug)]
struct VmiControl {
    instance: Arc<Instance>,
    state: RunState,
}

impl Libvmi {
    /// Opens a guest. `target` is a file, a domain's name, or `NAME,kvmi=SOCKET`.
    pub fn connect(target: &str, watchdog: Arc<Watchdog>) -> Result<Self, Error> {
        let instance = Arc::new(Instance::open(target, 0)?);
        let id = || instance.call(instance.api.vmi_get_vmid).to_string();
        let domain = (instance.mode == Mode::Xen).then(|| XenDomain::find(&id())).transpose()?;
        let xen = domain.map(|domain| XenControl::new(domain, watchdog));
        let pauses = VmiControl { instance: instance.clone(), state: RunState::Running };
        Ok(Self { target: target.into(), instance, xen, pauses })
    }

    fn domain(&self) -> Option<XenDomain> {
        self.xen.as_ref().map(|xen| xen.domain)
    }

    fn size(&self) -> u64 {
        self.instance.call(self.instance.api.vmi_get_max_physical_address)
    }

    fn trappable(&mut self) -> Result<&mut XenControl, Error> {
        // SAFETY: it takes nothing.
        let version = unsafe { (self.instance.api.vmi_events_version)() };
        Err(Error::NoTraps(match (&mut self.xen, self.instance.mode) {
            (Some(xen), _) if version == VERSION => return Ok(xen),
            (Some(_), _) => format!("this LibVMI has version {version} of events, not {VERSION}"),
            (None, Mode::File) => "a file has no events".into(),
            (None, _) => "only on Xen can LibVMI emulate the instruction under an int3".into(),
        }))
    }
}

impl VmiControl {
    fn enter(&mut self, state: RunState) -> Result<(), Error> {
        let Instance { api, mode, .. } = *self.instance;
        let change = if state == RunState::Paused { api.vmi_pause_vm } else { api.vmi_resume_vm };
        // On a file both succeed, and do nothing.
        if mode == Mode::File || (state != self.state && self.instance.call(change) != SUCCESS) {
            return Err(crate::error::libvmi::Error::Failed("pause or resume this guest").into());
        }
        self.state = state;
        Ok(())
    }
}

impl Control for VmiControl {
    fn run_state(&mut self) -> Result<RunState, Error> {
        Ok(self.state)
    }

    fn start_watchdog(&mut self) -> Result<(), Error> {
        Ok(())
    }

    fn halt(&mut self) -> Result<(), Error> {
        self.pause()
    }

    fn pause(&mut self) -> Result<(), Error> {
        self.enter(RunState::Paused)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.enter(RunState::Running)
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        Ok(false)
    }
}

impl Driver for Libvmi {
    fn control(&mut self) -> &mut dyn Control {
        match &mut self.xen {
            Some(xen) => xen,
            None => &mut self.pauses,
        }
    }

    fn describe(&mut self) -> Result<Description, Error> {
        let mode = self.instance.mode;
        let version = match (self.domain(), mode) {
            (Some(domain), _) => format!("LibVMI on Xen {}", domain.version()),
            (None, Mode::File) => "LibVMI on a file".into(),
            (None, Mode::Kvm) => "LibVMI on KVMi".into(),
            (None, _) => format!("LibVMI on {mode:?}"),
        };
        let untried = match self.domain() {
            Some(domain) => Some(domain.untried()),
            None => (mode != Mode::File).then(|| version.clone()),
        };
        Ok(Description {
            name: "libvmi",
            version,
            breakpoints: self.domain().is_some(),
            only_reads: mode == Mode::File,
            untried,
            ..Default::default()
        })
    }

    fn ram(&mut self) -> Result<Ram, Error> {
        let frames = match self.domain() {
            Some(domain) => domain.frames()?,
            None => std::iter::once(0..self.size() / PAGE).collect(),
        };
        let regions = frames.into_iter().map(|frames| Region {
            start: PhysAddr(frames.start * PAGE),
            length: (frames.end - frames.start) * PAGE,
            backing: Backing::external(self.instance.clone()),
            offset: frames.start * PAGE,
        });
        Ok(Ram::new(regions.collect()))
    }

    fn file(&mut self) -> Option<(Backing, u64)> {
        let backing = Backing::external(self.instance.clone());
        (self.instance.mode == Mode::File).then(|| (backing, self.size()))
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let vcpus = 0..self.instance.call(self.instance.api.vmi_get_num_vcpus);
        let states: Vec<_> = vcpus.map(|vcpu| self.instance.vcpu_state(vcpu)).collect();
        // With no registers at all, the kernel is found by a scan.
        Ok(match states.iter().any(Option::is_some) {
            true => states.into_iter().map(Option::unwrap_or_default).collect(),
            false => Vec::new(),
        })
    }

    fn check_traps(&mut self) -> Result<bool, Error> {
        self.trappable()?.domain.check_traps()
    }

    fn open_traps(&mut self, sites: &[Site]) -> Result<Box<dyn Traps>, Error> {
        let (target, ram) = (self.target.clone(), self.ram()?);
        let listen = || Ok(Box::new(VmiListener::open(&target)?) as _);
        Ok(Box::new(Breakpoints::open(self.trappable()?, ram, sites, listen)?))
    }
}
