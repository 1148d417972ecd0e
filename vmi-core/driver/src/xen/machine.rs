//! One running guest of Xen.

use std::ffi::OsString;

use super::breakpoints::Breakpoints;
use super::custody::Custody;
use super::listener::Listener;
use super::ring::{SLOTS, VERSION};
use super::{Controls, Domain};
use crate::{Control, Description, Driver, Error, Memory, Ram, Site, Trapping, Traps, VcpuState};

const TESTED_VERSION: &str = "4.17";

#[derive(Debug)]
pub struct Xen {
    domain: Domain,
    controls: Controls,
    ram: Ram,
}

impl Xen {
    pub fn connect(name: &str) -> Result<Self, Error> {
        let domain = Domain::find(name)?;
        Ok(Self { domain, controls: Controls::new(domain), ram: domain.map()? })
    }
}

impl Domain {
    /// As [`Trapping::check_traps`].
    pub fn check_traps(&self) -> Result<bool, Error> {
        let (vcpus, version) = (self.vcpu_count()?, self.ring_version());
        // Past that, vCPUs queue inside Xen, and a ring with a queue cannot be closed.
        if vcpus > SLOTS {
            let why = format!("the domain has {vcpus} vCPUs, and Xen's event ring holds {SLOTS}");
            return Err(Error::NoTraps(why));
        } else if version != VERSION as i32 {
            let why = format!("this Xen has version {version} of vm_event, and not {VERSION}");
            return Err(Error::NoTraps(why));
        }
        Custody::check(*self)
    }

    /// Only one version has been run, and that only under emulation.
    pub fn untried(&self) -> String {
        match self.version() {
            TESTED_VERSION => "Xen on real hardware".into(),
            version => format!("Xen {version}"),
        }
    }
}

impl Memory for Xen {
    fn ram(&mut self) -> Result<Ram, Error> {
        Ok(self.ram.clone())
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let vcpus = 0..self.domain.vcpu_count()? as u16;
        Ok(vcpus.map(|vcpu| self.domain.vcpu_state(vcpu).unwrap_or_default()).collect())
    }
}

impl Control for Xen {
    fn run_state(&mut self) -> Result<crate::RunState, Error> {
        self.controls.run_state()
    }

    fn guard_halts(&mut self, warden: &[OsString]) -> Result<(), Error> {
        self.controls.guard_halts(warden)
    }

    fn halt(&mut self) -> Result<(), Error> {
        self.controls.halt()
    }

    fn pause(&mut self) -> Result<(), Error> {
        self.controls.pause()
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.controls.resume()
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.controls.was_reset()
    }
}

impl Trapping for Xen {
    fn check_traps(&mut self) -> Result<bool, Error> {
        self.domain.check_traps()
    }

    fn open_traps(&mut self, warden: &[OsString], sites: &[Site]) -> Result<Box<dyn Traps>, Error> {
        let listen = || Ok(Box::new(Listener::open(self.domain)?) as _);
        Ok(Box::new(Breakpoints::open(self.domain, self.ram.clone(), warden, sites, listen)?))
    }
}

impl Driver for Xen {
    fn describe(&mut self) -> Result<Description, Error> {
        Ok(Description {
            name: "xen",
            version: format!("Xen {}", self.domain.version()),
            holds_one_vcpu: true,
            breakpoints: true,
            untried: Some(self.domain.untried()),
            ..Default::default()
        })
    }
}
