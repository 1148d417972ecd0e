//! Starting a watchdog, making requests of it, and ending it.

use std::io;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::process::CommandExt;
use std::path::PathBuf;
use std::process::{Child, Command, Stdio};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use rustix::net::{Shutdown, shutdown};
use rustix::process::{Pid, Signal, kill_process};

use super::lease::Lease;
use super::protocol::{self, Address, Reply, WatchdogRequest};
use crate::Error;
use crate::socket::{packet_pair, readable};

/// How often each side looks whether the other is alive.
pub const CHECK: Duration = Duration::from_millis(100);
/// How long the watchdog may take to start, and then over a request.
const START_TIMEOUT: Duration = Duration::from_secs(60);
const TIMEOUT: Duration = Duration::from_secs(5);

/// What the watchdog's process does for a guest of one hypervisor.
pub trait Guard {
    /// Carries out a request of the monitor.
    fn handle(&mut self, request: WatchdogRequest, fd: Option<OwnedFd>) -> Result<(), Error>;

    /// Whether a stall of the monitor would hold the guest up.
    fn is_at_risk(&self) -> bool;

    /// Lets the guest run while the monitor is stalled. False if only [`free`](Self::free) can.
    fn resume_during_stall(&mut self) -> bool {
        false
    }

    /// Undoes all that the monitor has done to the guest. One that someone else paused stays
    /// paused.
    fn free(&mut self) -> Result<(), Error>;
}

/// The watchdog of one connection. Its process starts when it is first needed.
#[derive(Debug)]
pub struct Watchdog {
    pub lease: Arc<Lease>,
    program: PathBuf,
    process: Mutex<Option<WatchdogProcess>>,
}

#[derive(Debug)]
struct WatchdogProcess {
    child: Child,
    socket: OwnedFd,
    checked: Instant,
}

impl Watchdog {
    /// Prepares a watchdog. `program` must call [`run_watchdog`](crate::run_watchdog).
    pub fn new(program: PathBuf) -> io::Result<Self> {
        Ok(Self { lease: Arc::new(Lease::new()?), program, process: Mutex::default() })
    }

    fn process(&self) -> MutexGuard<'_, Option<WatchdogProcess>> {
        self.process.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Starts the process unless it has been started, and returns once it guards the guest.
    pub fn start(&self, address: &Address, connection: Option<BorrowedFd>) -> Result<(), Error> {
        let mut slot = self.process();
        if slot.is_some() {
            return Ok(());
        }
        let (socket, theirs) = packet_pair()?;
        let child = Command::new(&self.program)
            .arg0("underwatch-watchdog")
            .stdin(theirs)
            .stdout(Stdio::null())
            .stderr(Stdio::null())
            .spawn()
            .map_err(Error::Watchdog)?;
        let mut process = WatchdogProcess { child, socket, checked: Instant::now() };
        let guard = WatchdogRequest::Guard(address.clone());
        let begun =
            process.request(&WatchdogRequest::Begin, Some(self.lease.file.as_fd()), START_TIMEOUT);
        match begun.and_then(|()| process.request(&guard, connection, START_TIMEOUT)) {
            Err(Error::Stalled | Error::Unguarded) => {
                Err(Error::Watchdog(io::Error::other("it ended before it was ready")))
            }
            outcome => outcome.map(|()| *slot = Some(process)),
        }
    }

    /// Makes a request of the started process, and waits until it has been carried out.
    pub fn request(&self, request: WatchdogRequest) -> Result<(), Error> {
        self.request_with(request, None)
    }

    /// Makes a request that a descriptor goes with.
    pub fn request_with(
        &self,
        request: WatchdogRequest,
        fd: Option<BorrowedFd>,
    ) -> Result<(), Error> {
        self.process().as_mut().ok_or(Error::Unguarded)?.request(&request, fd, TIMEOUT)
    }

    /// Tells the watchdog that we are alive. It fails once the watchdog has ended or taken over.
    pub fn pulse(&self) -> Result<(), Error> {
        self.lease.renew()?;
        let mut slot = self.process();
        let Some(process) = slot.as_mut().filter(|it| it.checked.elapsed() >= CHECK) else {
            return Ok(());
        };
        process.checked = Instant::now();
        if matches!(process.child.try_wait(), Ok(None)) { Ok(()) } else { Err(process.end()) }
    }

    /// Has the watchdog free the guest and end, and waits for that.
    pub fn end(&self) {
        self.process().iter_mut().for_each(|process| _ = process.end());
    }
}

impl WatchdogProcess {
    fn request(
        &mut self,
        request: &WatchdogRequest,
        fd: Option<BorrowedFd>,
        timeout: Duration,
    ) -> Result<(), Error> {
        // A watchdog that has gone shows when its answer is read.
        let _ = protocol::send(&self.socket, request, fd);
        if !readable(&self.socket, Instant::now() + timeout)? {
            let _ = self.child.kill();
        }
        match protocol::receive(&self.socket) {
            Ok((Reply::Done, _)) => Ok(()),
            Ok((Reply::NoTraps(why), _)) => Err(Error::NoTraps(why)),
            Ok((Reply::Failed(why), _)) => Err(Error::FromWatchdog(why)),
            Err(_) => Err(self.end()),
        }
    }

    /// Waits for the end, and says why it came. The process succeeds only if it has undone all.
    fn end(&mut self) -> Error {
        let _ = shutdown(&self.socket, Shutdown::Write);
        if matches!(self.child.try_wait(), Ok(None)) {
            // Someone may have stopped it.
            let _ = kill_process(Pid::from_child(&self.child), Signal::CONT);
        }
        match self.child.wait() {
            Ok(status) if status.success() => Error::Stalled,
            _ => Error::Unguarded,
        }
    }
}

impl Drop for WatchdogProcess {
    fn drop(&mut self) {
        self.end();
    }
}
