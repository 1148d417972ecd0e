//! One run of a libvirt domain, which can still be reached after libvirt has restarted.

use std::ffi::{CStr, CString};
use std::os::fd::OwnedFd;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender, SyncSender};
use std::sync::{Mutex, OnceLock, PoisonError};
use std::time::{Duration, Instant};

use super::connection::{Connection, DomainHandle, Listed};
use crate::Error;
use crate::socket::{TIMEOUT, readable};
use crate::watchdog::{CHECK, Lease};

/// How often an idle connection is looked at, and made anew so that resets are heard.
const RECONNECT: Duration = Duration::from_secs(10);

type QueuedCall = Box<dyn FnOnce(Result<&DomainHandle, Error>) + Send>;

/// A running domain, on a connection and a thread of its own.
///
/// libvirt serves five calls at a time on a connection, so a domain that hangs would hold up any
/// that shared one. Its calls have no time limit, so the caller does not make them itself.
pub struct Domain {
    pub uri: CString,
    pub listed: Listed,
    /// QEMU's process, and a descriptor that becomes readable when that exits.
    pub(super) process: OnceLock<(i32, OwnedFd)>,
    calls: Sender<QueuedCall>,
    resets: Mutex<Receiver<()>>,
}

struct Worker {
    uri: CString,
    listed: Listed,
    resets: SyncSender<()>,
    connected: Option<(DomainHandle, Connection)>,
}

impl Domain {
    /// Finds a running domain by its name or UUID. It sends no command, and so taints nothing.
    pub fn open(uri: CString, name: &CStr) -> Result<Self, Error> {
        let ((signal, resets), (calls, queue)) = (mpsc::sync_channel(1), mpsc::channel());
        let (listed, connected) = connect(&uri, name, signal.clone())?;
        let connected = Some(connected);
        let worker = Worker { uri: uri.clone(), listed: listed.clone(), resets: signal, connected };
        std::thread::Builder::new().name("libvirt".into()).spawn(move || worker.serve(queue))?;
        Ok(Self { uri, listed, process: OnceLock::new(), calls, resets: resets.into() })
    }

    /// The domain's live definition.
    pub fn xml(&self) -> Result<String, Error> {
        self.call(None, DomainHandle::xml)
    }

    /// Whether a command would have to wait for a job of libvirt's.
    pub fn is_busy(&self) -> Result<bool, Error> {
        self.call(None, DomainHandle::is_busy)
    }

    /// The names of the snapshots that libvirt knows of.
    pub fn snapshots(&self) -> Result<Vec<String>, Error> {
        self.call(None, DomainHandle::snapshots)
    }

    /// Makes a call on the domain's thread. Waiting for it is a sign of life, which renews `lease`.
    pub(super) fn call<T: Send + 'static>(
        &self,
        lease: Option<&Lease>,
        call: impl FnOnce(&DomainHandle) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let renew = || lease.map_or(Ok(()), Lease::renew);
        self.check_running().and_then(|()| renew())?;
        let ((give, result), deadline) = (mpsc::sync_channel(1), Instant::now() + TIMEOUT);
        let _ = self.calls.send(Box::new(move |handle| _ = give.send(handle.and_then(call))));
        loop {
            match result.recv_timeout(CHECK) {
                // A call that waited through `snapshot-revert` was answered by the next QEMU.
                Ok(result) => return self.check_running().and(result),
                Err(RecvTimeoutError::Timeout) if Instant::now() < deadline => renew()?,
                Err(_) => return Err(Error::Timeout),
            }
        }
    }

    /// Fails once QEMU has exited, which shows even while libvirt is down.
    pub(super) fn check_running(&self) -> Result<(), Error> {
        match self.process.get() {
            Some((_, exit)) if readable(exit, Instant::now())? => Err(stopped(&self.listed)),
            _ => Ok(()),
        }
    }

    pub(super) fn was_reset(&self) -> bool {
        self.resets.lock().unwrap_or_else(PoisonError::into_inner).try_recv().is_ok()
    }
}

impl Worker {
    fn serve(mut self, calls: Receiver<QueuedCall>) {
        loop {
            match calls.recv_timeout(RECONNECT) {
                Ok(call) => call(self.handle()),
                Err(RecvTimeoutError::Timeout) => _ = self.handle(),
                Err(RecvTimeoutError::Disconnected) => return,
            }
        }
    }

    fn handle(&mut self) -> Result<&DomainHandle, Error> {
        let alive = self.connected.take().filter(|(_, connection)| connection.is_alive());
        let (listed, connected) = match alive {
            Some(connected) => return Ok(&self.connected.insert(connected).0),
            None => connect(&self.uri, &self.listed.uuid, self.resets.clone())?,
        };
        let is_same_run = listed.run == self.listed.run;
        if is_same_run { Ok(&self.connected.insert(connected).0) } else { Err(stopped(&listed)) }
    }
}

fn connect(
    uri: &CStr,
    name: &CStr,
    resets: SyncSender<()>,
) -> Result<(Listed, (DomainHandle, Connection)), Error> {
    let mut connection = Connection::open(uri)?;
    let handle = connection.find(name)?.ok_or_else(|| Error::UnknownDomain(shown(name)))?;
    let listed = handle.listed()?;
    listed.run.ok_or_else(|| Error::DomainShutOff(shown(&listed.name)))?;
    connection.on_reset(&handle, resets)?;
    Ok((listed, (handle, connection)))
}

fn stopped(domain: &Listed) -> Error {
    Error::DomainStopped(shown(&domain.name))
}

fn shown(name: &CStr) -> String {
    name.to_string_lossy().escape_debug().to_string()
}
