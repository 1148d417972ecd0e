//! QMP through libvirt.

use std::ffi::CString;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::process::{Pid, PidfdFlags, pidfd_open};
use serde_json::{Value, json};

use super::domain::Domain;
use crate::watchdog::Lease;
use crate::{Error, Monitor};

/// libvirt numbers its own sets from 0 without asking QEMU, and would add its files to one of ours.
const FIRST_FDSET: u64 = 1 << 20;
/// How long and how often resuming is tried: libvirt may restart just after we paused the domain.
const RESUMING: Duration = Duration::from_secs(20);
const RETRY: Duration = Duration::from_millis(250);

/// A domain's monitor.
///
/// libvirt gives up a domain's disk leases whenever QEMU stops, and takes them again only when it
/// resumes the domain itself. So `stop` and `cont` become its own calls, unless the stub is in use.
pub struct DomainMonitor {
    domain: Arc<Domain>,
    lease: Option<Arc<Lease>>,
    stub_in_use: bool,
}

impl DomainMonitor {
    /// Opens the monitor and finds QEMU's process. Waiting for an answer renews `lease`.
    pub fn open(domain: Arc<Domain>, lease: Option<Arc<Lease>>) -> Result<Self, Error> {
        let monitor = Self { domain, lease, stub_in_use: false };
        // libvirt gives QEMU no PID namespace, so its thread ids are ours.
        let thread = &monitor.send("query-cpus-fast", json!({}), None)?[0]["thread-id"];
        let status = std::fs::read(format!("/proc/{thread}/status")).unwrap_or_default();
        let status = String::from_utf8_lossy(&status);
        let pid = status.lines().find_map(|line| line.strip_prefix("Tgid:")?.trim().parse().ok());
        let pid = pid.and_then(Pid::from_raw).ok_or(Error::NoProcess)?;
        let exit = pidfd_open(pid, PidfdFlags::empty())?;
        monitor.domain.process.get_or_init(|| (pid.as_raw_nonzero().get(), exit));
        Ok(monitor)
    }

    fn send(
        &self,
        command: &str,
        arguments: Value,
        fd: Option<BorrowedFd>,
    ) -> Result<Value, Error> {
        let request = json!({"execute": command, "arguments": arguments}).to_string();
        let request = CString::new(request).map_err(std::io::Error::from)?;
        let fd = fd.map(|fd| fd.try_clone_to_owned()).transpose()?;
        let lease = self.lease.clone();
        let answer = self.domain.call(self.lease.as_deref(), move |handle| {
            // A `stop` that waited through a stall must not follow the watchdog's `cont`.
            lease.as_deref().map_or(Ok(()), Lease::renew)?;
            handle.command(&request, fd.as_ref().map(AsFd::as_fd))
        })?;
        let answer = serde_json::from_str(&answer).map_err(|_| Error::Answer("a command"))?;
        Error::check_answer(command, answer)
    }

    fn is_running(&self) -> Result<bool, Error> {
        Ok(self.send("query-status", json!({}), None)?["running"] == true)
    }

    fn set_running(&self, running: bool) -> Result<(), Error> {
        let lease = self.lease.clone();
        self.domain.call(self.lease.as_deref(), move |handle| {
            lease.as_deref().map_or(Ok(()), Lease::renew)?;
            handle.set_running(running)
        })
    }

    fn resume(&self) -> Result<(), Error> {
        let deadline = Instant::now() + RESUMING;
        loop {
            match self.set_running(true) {
                // Unlike QEMU, libvirt takes resuming a running domain for an error.
                Err(Error::Libvirt(_)) if matches!(self.is_running(), Ok(true)) => return Ok(()),
                Err(Error::Libvirt(_) | Error::LibvirtUnreachable(_))
                    if Instant::now() < deadline => {}
                outcome => return outcome,
            }
            std::thread::sleep(RETRY);
        }
    }

    fn free_fdset(&self) -> Result<u64, Error> {
        let sets = self.send("query-fdsets", json!({}), None)?;
        let used = sets.as_array().into_iter().flatten().filter_map(|set| set["fdset-id"].as_u64());
        Ok(used.map(|id| id + 1).fold(FIRST_FDSET, u64::max))
    }
}

impl Monitor for DomainMonitor {
    fn execute_with(
        &mut self,
        command: &str,
        mut arguments: Value,
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Value, Error> {
        match command {
            "stop" if !self.stub_in_use => return self.set_running(false).map(|()| json!({})),
            "cont" if !self.stub_in_use => return self.resume().map(|()| json!({})),
            "add-fd" if arguments.is_object() && arguments["fdset-id"].is_null() => {
                arguments["fdset-id"] = self.free_fdset()?.into();
            }
            _ => {}
        }
        self.send(command, arguments, fd)
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        self.domain.check_running().map(|()| self.domain.was_reset())
    }

    fn process_id(&self) -> Option<i32> {
        self.domain.process.get().map(|(pid, _)| *pid)
    }

    fn set_stub_in_use(&mut self, in_use: bool) {
        self.stub_in_use = in_use;
    }

    fn drops_leases(&self) -> bool {
        true
    }

    fn resume_without_reply(&mut self) -> Result<(), Error> {
        self.resume()
    }
}
