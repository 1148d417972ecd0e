//! What other threads ask of the watch's own, which alone may talk to the hypervisor.

use std::os::fd::{AsFd, OwnedFd};
use std::sync::mpsc::SyncSender;

use serde_json::{Value, json};
use uw_driver::{Driver, RunState};

use crate::Error;

pub(crate) enum Request {
    Qmp(Command),
    Kill { id: String, reply: SyncSender<Result<(), Error>> },
}

pub(crate) struct Command {
    pub(super) name: String,
    pub(super) arguments: Value,
    pub(super) fds: Vec<OwnedFd>,
    /// The machine must be stopped meanwhile, with no request on its way to a disk.
    pub stopped: bool,
    pub(super) reply: SyncSender<Result<Value, Error>>,
}

impl Command {
    pub(super) fn send(&self, driver: &mut dyn Driver) -> Result<Value, uw_driver::Error> {
        let fds: Vec<_> = self.fds.iter().map(AsFd::as_fd).collect();
        match driver.qemu() {
            Ok(qemu) => qemu.execute(&self.name, self.arguments.clone(), &fds),
            Err(_) => imitate(&self.name, driver),
        }
    }

    pub(super) fn answer(self, answer: Result<Value, uw_driver::Error>) {
        let _ = self.reply.send(match answer {
            Ok(value) => Ok(json!({"return": value})),
            Err(uw_driver::Error::Refused { reason, .. }) => Ok(json!({"error": {"desc": reason}})),
            Err(cause) => Err(cause.into()),
        });
    }
}

/// The commands by which a person's decision resumes a guest, on a hypervisor without QMP.
fn imitate(command: &str, driver: &mut dyn Driver) -> Result<Value, uw_driver::Error> {
    match command {
        "cont" => driver.resume().map(|()| json!({})),
        "query-status" => driver.run_state().map(|state| {
            let status = if state == RunState::Paused { "paused" } else { "running" };
            json!({"status": status, "running": state == RunState::Running})
        }),
        _ => Err(uw_driver::Error::NotQemu),
    }
}
