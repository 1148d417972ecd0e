//! Stopping and resuming a guest, and sending commands to its QEMU.

use std::os::fd::BorrowedFd;

use serde_json::Value;

use crate::Error;

/// Whether a guest runs, and if not, why.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RunState {
    Running,
    /// Stopped by a trap.
    Trapped,
    Paused,
    /// Shut down, migrating, or stopped by an error.
    Other,
}

/// The means to stop and resume a guest.
pub trait Control: Send {
    /// Asks the hypervisor whether the guest runs.
    fn run_state(&mut self) -> Result<RunState, Error>;

    /// Starts the watchdog now, so that the first [`halt`](Self::halt) need not wait for it.
    fn start_watchdog(&mut self) -> Result<(), Error>;

    /// Stops the guest for a moment. The watchdog resumes it if we die or stall for a second.
    fn halt(&mut self) -> Result<(), Error>;

    /// Gives a halt, or the hold of a trap, another second. It fails if the watchdog has ended it.
    fn renew_halt(&mut self) -> Result<(), Error> {
        Ok(())
    }

    /// Stops the guest until someone resumes it. It turns a halt into a pause.
    fn pause(&mut self) -> Result<(), Error>;

    /// Ends a halt or a pause.
    fn resume(&mut self) -> Result<(), Error>;

    /// Ends a halt. If the watchdog has done so, the guest may be in someone else's pause by now.
    fn end_halt(&mut self) -> Result<(), Error> {
        self.resume()
    }

    /// Whether the guest was reset since the last time. Call it often: it also drains events, and
    /// tells the watchdog that we are alive.
    fn was_reset(&mut self) -> Result<bool, Error>;

    /// The host's threads that run the vCPUs, where there are any.
    fn vcpu_threads(&mut self) -> Vec<u32> {
        Vec::new()
    }

    /// The guest's QMP monitor, if it runs on QEMU.
    fn monitor(&mut self) -> Result<&mut dyn Monitor, Error> {
        Err(Error::NotQemu)
    }
}

/// QEMU's QMP monitor, reached through a socket or through libvirt.
pub trait Monitor: Send {
    /// Runs a command, passing a descriptor with it if there is one, and gives its result.
    fn execute_with(
        &mut self,
        command: &str,
        arguments: Value,
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Value, Error>;

    /// Runs a command and gives its result.
    fn execute(&mut self, command: &str, arguments: Value) -> Result<Value, Error> {
        self.execute_with(command, arguments, None)
    }

    /// Whether the guest was reset since the last time. It fails once QEMU has exited.
    fn was_reset(&mut self) -> Result<bool, Error>;

    /// The process that is most likely QEMU's.
    fn process_id(&self) -> Option<i32>;

    /// Says whether the GDB stub is ours, which stops and resumes the guest behind libvirt's back.
    fn set_stub_in_use(&mut self, _in_use: bool) {}

    /// Whether each stop gives up the guest's disk leases, as it does under libvirt.
    fn drops_leases(&self) -> bool {
        false
    }

    /// Resumes the guest without reading from the connection, where a stalled client may still be
    /// waiting for an answer.
    fn resume_without_reply(&mut self) -> Result<(), Error>;
}
