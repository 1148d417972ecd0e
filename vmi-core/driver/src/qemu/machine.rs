//! One running QEMU, as QMP shows it.

use std::os::fd::BorrowedFd;
use std::path::Path;

use serde_json::{Value, json};

use super::qmp::Qmp;
use super::{Error, layout, memory};
use crate::{Ram, VcpuState};

/// The name of the socket that we give the GDB stub.
pub(super) const CHARDEV: &str = "underwatch-gdb";

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// Stopped by a trap.
    Trapped,
    Paused,
    /// Shut down, migrating, or stopped by an error.
    Other,
}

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

    pub fn version(&self) -> &str {
        &self.version
    }

    pub fn uses_kvm(&mut self) -> Result<bool, Error> {
        Ok(self.qmp.execute("query-kvm", json!({}))?["enabled"] == true)
    }

    pub fn ram(&mut self) -> Result<Ram, Error> {
        memory::find(&mut self.qmp)
    }

    pub fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error> {
        let states = layout::vcpu_states(&self.qmp.human("info registers -a")?);
        if states.is_empty() { Err(Error::Answer("info registers")) } else { Ok(states) }
    }

    pub(super) fn vcpu_indexes(&mut self) -> Result<Vec<u32>, Error> {
        let vcpus = self.qmp.execute("query-cpus-fast", json!({}))?;
        let vcpus = vcpus.as_array().into_iter().flatten();
        Ok(vcpus.filter_map(|vcpu| vcpu["cpu-index"].as_u64()).map(|index| index as u32).collect())
    }

    pub fn run_state(&mut self) -> Result<RunState, Error> {
        Ok(match self.qmp.execute("query-status", json!({}))?["status"].as_str() {
            Some("running") => RunState::Running,
            Some("debug") => RunState::Trapped,
            Some("paused" | "prelaunch") => RunState::Paused,
            _ => RunState::Other,
        })
    }

    /// QEMU ignores this while a trap holds the guest.
    pub fn pause(&mut self) -> Result<(), Error> {
        self.qmp.execute("stop", json!({})).map(drop)
    }

    pub fn resume(&mut self) -> Result<(), Error> {
        self.qmp.execute("cont", json!({})).map(drop)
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

    /// Whether the guest was reset since the last time. Call it often: it drains QMP's events.
    pub fn was_reset(&mut self) -> Result<bool, Error> {
        self.qmp.was_reset()
    }

    /// Fails if someone else has the GDB stub. True if a dead underwatch has left it behind.
    pub fn check_stub(&mut self) -> Result<bool, Error> {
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
