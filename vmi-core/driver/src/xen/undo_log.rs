//! Every change that traps make to a domain. Xen undoes none of them by itself.
//!
//! Each is noted in a file before it is made, so that whoever locks the file next can undo it.
//!
//! If the watchdog is killed, or takes too long over a request, the monitor undoes them and starts
//! another. If both are killed, the next `trace` or `protect` does.

use std::fs::{DirBuilder, File};
use std::io::{self, Read};
use std::os::unix::fs::{DirBuilderExt, FileExt};
use std::path::{Path, PathBuf};

use rustix::fs::{FlockOperation, MemfdFlags, flock, memfd_create};
use serde::{Deserialize, Serialize};

use super::domain::XenDomain;
use crate::error::xen::Error as Xen;
use crate::watchdog::protocol::Patch;
use crate::{Error, PhysAddr, RunState};

const FOLDER: &str = "/run/underwatch-xen";
const INT3: u8 = 0xcc;

#[derive(Debug, Default, Deserialize, Serialize)]
struct Record {
    /// Whether the domain's event ring is ours.
    ring: bool,
    halted: bool,
    #[serde(rename = "planted")]
    inserted: Vec<Patch>,
}

/// The changes that have been made to a domain, and the means to make and undo them.
#[derive(Debug)]
pub struct UndoLog {
    domain: XenDomain,
    file: File,
    record: Record,
    /// Whether someone else had paused the domain before the halt.
    was_paused: bool,
}

fn path(domain: XenDomain) -> PathBuf {
    Path::new(FOLDER).join(format!("{}.v1", domain.id))
}

fn unrecorded(cause: io::Error) -> Error {
    Error::NoTraps(format!("their record cannot be kept in {FOLDER} ({cause})"))
}

fn lock(file: &File, how: FlockOperation) -> Result<(), Error> {
    flock(file, how).map_err(|_| Error::NoTraps("another underwatch traps this domain".into()))
}

impl UndoLog {
    /// Says whether a dead monitor has left something to undo. It fails if a living one holds the
    /// log.
    pub fn check(domain: XenDomain) -> Result<bool, Error> {
        let Ok(file) = File::open(path(domain)) else { return Ok(false) };
        lock(&file, FlockOperation::NonBlockingLockShared)?;
        Ok(file.metadata().map_err(unrecorded)?.len() > 0)
    }

    /// A log in memory, for a monitor that only polls and so keeps no other from trapping.
    pub fn of_halts(domain: XenDomain) -> Result<Self, Error> {
        let file =
            memfd_create("record", MemfdFlags::CLOEXEC).map_err(|it| unrecorded(it.into()))?;
        Ok(Self { domain, file: file.into(), record: Record::default(), was_paused: false })
    }

    /// Locks the domain's log, and undoes whatever was left behind.
    pub fn take(domain: XenDomain) -> Result<Self, Error> {
        DirBuilder::new().recursive(true).mode(0o700).create(FOLDER).map_err(unrecorded)?;
        let mut options = File::options();
        let opened = options.read(true).write(true).create(true).open(path(domain));
        let (mut file, mut text) = (opened.map_err(unrecorded)?, Vec::new());
        lock(&file, FlockOperation::NonBlockingLockExclusive)?;
        file.read_to_end(&mut text).map_err(unrecorded)?;
        let mut log = Self { domain, file, record: Record::default(), was_paused: false };
        // A shorter record leaves the end of a longer one behind it.
        if let Some(Ok(record)) = serde_json::Deserializer::from_slice(&text).into_iter().next() {
            log.record = record;
            log.undo()?;
        }
        Ok(log)
    }

    /// Reserves the event ring for the monitor, which opens it next.
    pub fn begin(&mut self) -> Result<(), Error> {
        match self.domain.try_ring() {
            Err(error) if error.is(libc::EBUSY) => {
                Err(Error::NoTraps("another program has the domain's event ring".into()))
            }
            Err(error) => Err(Error::NoTraps(error.to_string())),
            Ok(()) => {
                self.record.ring = true;
                self.save()
            }
        }
    }

    fn save(&self) -> Result<(), Error> {
        let text = serde_json::to_vec(&self.record).map_err(io::Error::other)?;
        self.file.write_all_at(&text, 0).map_err(unrecorded)
    }

    /// Whether the guest depends on the monitor.
    pub fn is_at_risk(&self) -> bool {
        self.record.halted || !self.record.inserted.is_empty()
    }

    /// Pauses the domain for a moment.
    pub fn halt(&mut self) -> Result<(), Error> {
        if self.record.halted {
            return Ok(());
        }
        self.was_paused = self.domain.run_state()? == RunState::Paused;
        self.record.halted = true;
        let held = self.save().and_then(|()| Ok(self.domain.pause()?));
        self.record.halted = held.is_ok();
        held
    }

    /// Ends the halt. With `stay_paused`, it becomes a pause that one `xl unpause` ends.
    pub fn release(&mut self, stay_paused: bool) -> Result<(), Error> {
        if std::mem::take(&mut self.record.halted) && (self.was_paused || !stay_paused) {
            // It fails if an operator's `xl unpause` has done it for us.
            let _ = self.domain.unpause();
        }
        self.save()
    }

    /// Leaves an `int3` at these patches, and at no others.
    pub fn set_breakpoints(&mut self, wanted: Vec<Patch>) -> Result<(), Error> {
        let (kept, stale): (Vec<_>, Vec<_>) =
            self.record.inserted.iter().partition(|patch| wanted.contains(patch));
        if !stale.is_empty() {
            // On AMD, Xen may decode an `int3` that has just been hit, and faults if it is gone.
            let was_halted = self.record.halted;
            self.halt()?;
            stale.iter().try_for_each(|&patch| restore(self.domain, patch))?;
            if !was_halted {
                self.release(false)?;
            }
        }
        self.record.inserted = wanted;
        self.save()?;
        self.domain.report_breakpoints(!self.record.inserted.is_empty())?;
        for (address, original) in
            self.record.inserted.clone().into_iter().filter(|it| !kept.contains(it))
        {
            if swap(self.domain, address, original, INT3)? != original {
                // Whatever is there now is the guest's, and must not be put back as ours.
                self.record.inserted.retain(|patch| patch.0 != address);
                return Err(Xen::Patched.into());
            }
        }
        Ok(())
    }

    /// Undoes every change. A domain that someone else has paused stays paused.
    pub fn undo(&mut self) -> Result<(), Error> {
        let undone = self.halt().and_then(|()| {
            let domain = self.domain;
            // While one is left, closing the ring would let it crash the guest.
            self.record.inserted.iter().try_for_each(|&patch| restore(domain, patch))?;
            if self.record.ring { domain.close_ring() } else { Ok(()) }
        });
        self.release(false)?;
        if undone.is_err() && self.domain.info().is_ok() {
            return undone;
        }
        self.record = Record::default();
        self.file.set_len(0).map_err(unrecorded)
    }
}

fn restore(domain: XenDomain, (address, original): Patch) -> Result<(), Xen> {
    swap(domain, address, INT3, original).map(drop)
}

/// Replaces the byte `from` with `to`, and returns the byte that was there. Any other byte is the
/// guest's own change, and is left alone.
fn swap(domain: XenDomain, address: u64, from: u8, to: u8) -> Result<u8, Xen> {
    let mut found = 0;
    domain.change(PhysAddr(address), 1, |byte| {
        found = byte[0];
        if found == from {
            byte[0] = to;
        }
    })?;
    Ok(found)
}
