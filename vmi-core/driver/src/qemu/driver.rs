//! The driver of a running QEMU.

use std::os::fd::{AsFd, OwnedFd};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use serde_json::json;

use super::channel::Channel;
use super::socket_monitor::SocketMonitor;
use super::stub_traps::StubTraps;
use super::{layout, memory};
use crate::libvirt::{Domain, DomainMonitor};
use crate::watchdog::Watchdog;
use crate::watchdog::protocol::Address;
use crate::{Control, Description, Driver, Error, Monitor, Ram, RunState, Site, Traps, VcpuState};

/// One running QEMU, as its monitor shows it.
pub struct Qemu {
    monitor: Box<dyn Monitor>,
    watchdog: Arc<Watchdog>,
    /// How the watchdog reaches QEMU, and the connection that it shares with us if there is one.
    address: (Address, Option<OwnedFd>),
}

impl Qemu {
    /// Connects to a QMP socket.
    pub fn at(
        socket: &Path,
        timeout: Option<Duration>,
        watchdog: Arc<Watchdog>,
    ) -> Result<Self, Error> {
        let monitor = SocketMonitor::connect(socket, timeout, watchdog.lease.clone())?;
        let address = (Address::Socket, Some(monitor.stream.socket.try_clone()?.into()));
        Ok(Self { monitor: Box::new(monitor), watchdog, address })
    }

    /// Connects through libvirt.
    pub fn of_domain(domain: Arc<Domain>, watchdog: Arc<Watchdog>) -> Result<Self, Error> {
        let address = Address::Libvirt(domain.uri.clone(), domain.listed.uuid.clone());
        let monitor = DomainMonitor::open(domain, Some(watchdog.lease.clone()))?;
        Ok(Self { monitor: Box::new(monitor), watchdog, address: (address, None) })
    }
}

impl Control for Qemu {
    fn run_state(&mut self) -> Result<RunState, Error> {
        self.monitor.run_state()
    }

    fn start_watchdog(&mut self) -> Result<(), Error> {
        self.watchdog.start(&self.address.0, self.address.1.as_ref().map(AsFd::as_fd))
    }

    /// Stops the guest under the watchdog's guard. QEMU ignores `stop` while a trap holds the
    /// guest.
    fn halt(&mut self) -> Result<(), Error> {
        self.start_watchdog()?;
        self.watchdog.lease.set_owes_resume(true);
        // If we stall before `stop` is sent, the watchdog takes the halt for ended.
        self.monitor.ask("stop").map(|_| self.watchdog.lease.set_owes_resume(true))
    }

    fn renew_halt(&mut self) -> Result<(), Error> {
        self.watchdog.lease.renew()
    }

    fn pause(&mut self) -> Result<(), Error> {
        self.watchdog.lease.set_owes_resume(false);
        self.monitor.ask("stop").map(drop)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.monitor.ask("cont").map(|_| self.watchdog.lease.set_owes_resume(false))
    }

    fn end_halt(&mut self) -> Result<(), Error> {
        self.watchdog.lease.settle(|| self.monitor.ask("cont").map(drop))
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.watchdog.pulse().and_then(|()| self.monitor.was_reset())
    }

    fn vcpu_threads(&mut self) -> Vec<u32> {
        self.monitor.vcpu_numbers("thread-id").unwrap_or_default()
    }

    fn monitor(&mut self) -> Result<&mut dyn Monitor, Error> {
        Ok(&mut *self.monitor)
    }
}

impl Driver for Qemu {
    fn control(&mut self) -> &mut dyn Control {
        self
    }

    fn describe(&mut self) -> Result<Description, Error> {
        let channel = Channel::is_offered(&mut *self.monitor)?;
        let version = &self.monitor.ask("query-version")?["qemu"];
        Ok(Description {
            name: if channel { "qemu-channel" } else { "qemu" },
            version: format!("{}.{}.{}", version["major"], version["minor"], version["micro"]),
            kvm: self.monitor.uses_kvm()?,
            holds_one_vcpu: channel,
            drops_leases: !channel && self.monitor.drops_leases(),
            ..Default::default()
        })
    }

    fn ram(&mut self) -> Result<Ram, Error> {
        let target = self.monitor.ask("query-target")?;
        if target["arch"] != "x86_64" {
            return Err(Error::Architecture(target["arch"].as_str().unwrap_or_default().into()));
        }
        let link = json!({"path": "/machine", "property": "confidential-guest-support"});
        let confidential = self.monitor.execute("qom-get", link).is_ok_and(|object| object != "");
        let sev = self.monitor.ask("query-sev").is_ok_and(|sev| sev["enabled"] == true);
        if confidential || sev { Err(Error::Encrypted) } else { memory::find(&mut *self.monitor) }
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let states = layout::vcpu_states(&self.monitor.human("info registers -a")?);
        if states.is_empty() { Err(Error::Answer("info registers")) } else { Ok(states) }
    }

    fn check_traps(&mut self) -> Result<bool, Error> {
        match Channel::is_offered(&mut *self.monitor)? {
            true => Channel::check_free(&mut *self.monitor).map(|()| false),
            false => self.monitor.check_stub(),
        }
    }

    fn open_traps(&mut self, _: &[Site]) -> Result<Box<dyn Traps>, Error> {
        let watchdog = self.watchdog.clone();
        Ok(match Channel::is_offered(&mut *self.monitor)? {
            true => Box::new(Channel::open(&mut *self.monitor)?),
            false => Box::new(StubTraps::open(self, watchdog)?),
        })
    }
}
