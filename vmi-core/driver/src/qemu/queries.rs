//! The questions that the driver, its traps and the watchdog all ask of QEMU.

use serde_json::{Value, json};

use crate::{Error, Monitor, RunState};

/// The name of the socket that we give the GDB stub.
pub const STUB_CHARDEV: &str = "underwatch-gdb";

impl dyn Monitor + '_ {
    /// Runs a command that takes no arguments.
    pub(super) fn ask(&mut self, command: &str) -> Result<Value, Error> {
        self.execute(command, json!({}))
    }

    /// Runs a command of the human monitor.
    pub(super) fn human(&mut self, line: &str) -> Result<String, Error> {
        let answer = self.execute("human-monitor-command", json!({"command-line": line}))?;
        Ok(answer.as_str().unwrap_or_default().into())
    }

    pub(super) fn run_state(&mut self) -> Result<RunState, Error> {
        Ok(match self.ask("query-status")?["status"].as_str() {
            Some("running") => RunState::Running,
            Some("debug") => RunState::Trapped,
            Some("paused" | "prelaunch") => RunState::Paused,
            _ => RunState::Other,
        })
    }

    /// Whether the guest runs under KVM.
    ///
    /// `query-kvm` is deprecated from QEMU 11.1, and libvirt taints a domain for such a command. So
    /// it goes only to a QEMU that lacks its successor, which came with 10.2.
    pub(super) fn uses_kvm(&mut self) -> Result<bool, Error> {
        match self.ask("query-accelerators") {
            Err(Error::Refused { .. }) => Ok(self.ask("query-kvm")?["enabled"] == true),
            answer => Ok(answer?["enabled"] == "kvm"),
        }
    }

    /// One number of each vCPU, such as its `cpu-index` or its `thread-id`.
    pub(super) fn vcpu_numbers(&mut self, field: &str) -> Result<Vec<u32>, Error> {
        let vcpus = self.ask("query-cpus-fast")?;
        let vcpus = vcpus.as_array().into_iter().flatten();
        Ok(vcpus.filter_map(|vcpu| vcpu[field].as_u64()?.try_into().ok()).collect())
    }

    /// Fails if someone else has the GDB stub. True if a dead underwatch has left it behind.
    pub(super) fn check_stub(&mut self) -> Result<bool, Error> {
        let ours = self.chardev(STUB_CHARDEV)?;
        let connected = ours.clone().filter(|name| !name.starts_with("disconnected"));
        match self.chardev("gdb")?.or(connected) {
            Some(name) => Err(Error::StubInUse(name)),
            None => Ok(ours.is_some()),
        }
    }

    /// What the character device with this label is connected to, if there is one.
    pub(super) fn chardev(&mut self, label: &str) -> Result<Option<String>, Error> {
        let chardevs = self.ask("query-chardev")?;
        let found = chardevs.as_array().into_iter().flatten().find(|dev| dev["label"] == label);
        Ok(found.map(|dev| dev["filename"].as_str().unwrap_or_default().into()))
    }
}

#[cfg(test)]
mod tests {
    use std::io::Write;
    use std::os::unix::net::UnixStream;

    use super::*;
    use crate::qemu::SocketMonitor;

    /// What is made of these answers, and the commands that were sent for them.
    fn ask_for_kvm(answers: &[Value]) -> (bool, Vec<Value>) {
        let (ours, mut theirs) = UnixStream::pair().unwrap();
        let answers = answers.to_vec();
        let qemu = std::thread::spawn(move || {
            let requests = serde_json::Deserializer::from_reader(theirs.try_clone().unwrap());
            let answer = |(request, mut answer): (serde_json::Result<Value>, Value)| {
                let request = request.unwrap();
                answer["id"] = request["id"].clone();
                writeln!(theirs, "{answer}").unwrap();
                request["execute"].clone()
            };
            requests.into_iter().zip(answers).map(answer).collect()
        });
        let uses_kvm = <dyn Monitor>::uses_kvm(&mut SocketMonitor::adopt(ours, None)).unwrap();
        (uses_kvm, qemu.join().unwrap())
    }

    #[test]
    fn only_a_qemu_without_its_successor_is_sent_query_kvm() {
        for (name, is_kvm) in [("kvm", true), ("tcg", false)] {
            let new = json!({"return": {"enabled": name, "present": ["kvm", "tcg"]}});
            assert_eq!(ask_for_kvm(&[new]), (is_kvm, vec![json!("query-accelerators")]));
            let unknown = json!({"error": {"class": "CommandNotFound", "desc": "not found"}});
            let old = json!({"return": {"enabled": is_kvm, "present": true}});
            let both = vec![json!("query-accelerators"), json!("query-kvm")];
            assert_eq!(ask_for_kvm(&[unknown, old]), (is_kvm, both));
        }
    }
}
