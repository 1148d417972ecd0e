//! One running QEMU, as QMP shows it.

use std::ffi::OsString;
use std::os::fd::{AsFd, BorrowedFd};
use std::path::Path;

use serde_json::{Value, json};

use super::channel::Channel;
use super::qmp::Qmp;
use super::stub_traps::StubTraps;
use super::{layout, memory};
use crate::{
    Control, Description, Driver, Error, Memory, Ram, RunState, Site, Trapping, Traps, VcpuState,
};

/// The name of the socket that we give the GDB stub.
pub(super) const CHARDEV: &str = "underwatch-gdb";

#[derive(Debug)]
pub struct Qemu {
    pub(super) qmp: Qmp,
    pub(super) version: String,
}

impl Qemu {
    pub fn connect(socket: &Path) -> Result<Self, Error> {
        let (mut qmp, version) = Qmp::connect(socket)?;
        let target = qmp.execute("query-target", json!({}))?;
        if target["arch"] != "x86_64" {
            return Err(Error::Architecture(target["arch"].as_str().unwrap_or_default().into()));
        }
        let link = json!({"path": "/machine", "property": "confidential-guest-support"});
        let confidential = qmp.execute("qom-get", link).is_ok_and(|object| object != "");
        let sev = qmp.execute("query-sev", json!({})).is_ok_and(|sev| sev["enabled"] == true);
        if confidential || sev {
            return Err(Error::Encrypted);
        }
        Ok(Self { qmp, version })
    }

    pub(super) fn uses_kvm(&mut self) -> Result<bool, Error> {
        Ok(self.qmp.execute("query-kvm", json!({}))?["enabled"] == true)
    }

    pub(super) fn vcpu_indexes(&mut self) -> Result<Vec<u32>, Error> {
        let vcpus = self.qmp.execute("query-cpus-fast", json!({}))?;
        let vcpus = vcpus.as_array().into_iter().flatten();
        Ok(vcpus.filter_map(|vcpu| vcpu["cpu-index"].as_u64()).map(|index| index as u32).collect())
    }

    /// Runs any QMP command, passing at most one descriptor with it.
    pub fn execute(
        &mut self,
        command: &str,
        arguments: Value,
        fds: &[BorrowedFd<'_>],
    ) -> Result<Value, Error> {
        self.qmp.execute_passing(command, arguments, fds)
    }

    /// Fails if someone else has the GDB stub. True if a dead underwatch has left it behind.
    pub(super) fn check_stub(&mut self) -> Result<bool, Error> {
        let ours = self.chardev(CHARDEV)?;
        let connected = ours.clone().filter(|name| !name.starts_with("disconnected"));
        match self.chardev("gdb")?.or(connected) {
            Some(name) => Err(Error::StubInUse(name)),
            None => Ok(ours.is_some()),
        }
    }

    /// What the character device with this label is connected to, if there is one.
    pub(super) fn chardev(&mut self, label: &str) -> Result<Option<String>, Error> {
        let chardevs = self.qmp.execute("query-chardev", json!({}))?;
        let found = chardevs.as_array().into_iter().flatten().find(|dev| dev["label"] == label);
        Ok(found.map(|dev| dev["filename"].as_str().unwrap_or_default().into()))
    }
}

impl Memory for Qemu {
    fn ram(&mut self) -> Result<Ram, Error> {
        memory::find(&mut self.qmp)
    }

    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let states = layout::vcpu_states(&self.qmp.human("info registers -a")?);
        if states.is_empty() { Err(Error::Answer("info registers")) } else { Ok(states) }
    }
}

impl Control for Qemu {
    fn run_state(&mut self) -> Result<RunState, Error> {
        Ok(match self.qmp.execute("query-status", json!({}))?["status"].as_str() {
            Some("running") => RunState::Running,
            Some("debug") => RunState::Trapped,
            Some("paused" | "prelaunch") => RunState::Paused,
            _ => RunState::Other,
        })
    }

    /// QEMU ignores this while a trap holds the guest.
    fn pause(&mut self) -> Result<(), Error> {
        self.qmp.execute("stop", json!({})).map(drop)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.qmp.execute("cont", json!({})).map(drop)
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.qmp.was_reset()
    }

    fn vcpu_threads(&mut self) -> Vec<u32> {
        let vcpus = self.qmp.execute("query-cpus-fast", json!({})).unwrap_or_default();
        let ids = vcpus.as_array().into_iter().flatten().filter_map(|it| it["thread-id"].as_u64());
        ids.filter_map(|id| id.try_into().ok()).collect()
    }
}

impl Trapping for Qemu {
    fn check_traps(&mut self) -> Result<bool, Error> {
        if self.has_channel()? { self.check_channel().map(|()| false) } else { self.check_stub() }
    }

    fn open_traps(&mut self, warden: &[OsString], _: &[Site]) -> Result<Box<dyn Traps>, Error> {
        Ok(match self.has_channel()? {
            true => Box::new(Channel::open(self)?),
            false => Box::new(StubTraps::open(self, warden)?),
        })
    }
}

impl Driver for Qemu {
    fn describe(&mut self) -> Result<Description, Error> {
        let channel = self.has_channel()?;
        Ok(Description {
            name: if channel { "qemu-channel" } else { "qemu" },
            version: self.version.clone(),
            kvm: self.uses_kvm()?,
            holds_one_vcpu: channel,
            ..Default::default()
        })
    }

    fn qemu(&mut self) -> Result<&mut Qemu, Error> {
        Ok(self)
    }
}

/// The QMP connection.
impl AsFd for Qemu {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.qmp.wire.as_fd()
    }
}
