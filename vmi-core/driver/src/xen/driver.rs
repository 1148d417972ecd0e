//! The driver of a running guest of Xen.

use std::sync::Arc;

use super::breakpoints::Breakpoints;
use super::control::XenControl;
use super::domain::XenDomain;
use super::listener::RingListener;
use crate::watchdog::Watchdog;
use crate::{Control, Description, Driver, Error, Ram, Site, Traps, VcpuState};

/// One running domain, with its RAM mapped.
#[derive(Debug)]
pub struct Xen {
    domain: XenDomain,
    controls: XenControl,
    ram: Ram,
}

impl Xen {
    /// Finds a domain and maps its RAM.
    pub fn connect(name: &str, watchdog: Arc<Watchdog>) -> Result<Self, Error> {
        let domain = XenDomain::find(name)?;
        Ok(Self { domain, controls: XenControl::new(domain, watchdog), ram: domain.map()? })
    }
}

impl Driver for Xen {
    fn control(&mut self) -> &mut dyn Control {
        &mut self.controls
    }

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

    fn ram(&mut self) -> Result<Ram, Error> {
        Ok(self.ram.clone())
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let vcpus = 0..self.domain.vcpu_count()? as u16;
        Ok(vcpus.map(|vcpu| self.domain.vcpu_state(vcpu).unwrap_or_default()).collect())
    }

    fn check_traps(&mut self) -> Result<bool, Error> {
        self.domain.check_traps()
    }

    fn open_traps(&mut self, sites: &[Site]) -> Result<Box<dyn Traps>, Error> {
        let listen = || Ok(Box::new(RingListener::open(self.domain)?) as _);
        Ok(Box::new(Breakpoints::open(&mut self.controls, self.ram.clone(), sites, listen)?))
    }
}
