//! What the monitor and its watchdog share: a sign of life, and whose pause the guest is in.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::Error;
use crate::mmap::Mmap;

/// The shared words.
#[repr(C)]
#[derive(Debug)]
pub struct LeaseWords {
    /// Rises while the monitor is alive and not stalled.
    pub pulse: AtomicU64,
    /// Whether the GDB stub has traps, or is being given some.
    pub has_traps: AtomicBool,
    /// The number of the halt that is to be ended, or 0.
    halt: AtomicU64,
    halts: AtomicU64,
    /// Set by the watchdog before it takes the connections over.
    pub revoked: AtomicBool,
}

/// The mapping of the shared words, in either process.
#[derive(Debug)]
pub struct Lease {
    terms: Mmap,
    pub file: File,
}

impl Lease {
    /// Makes a new lease.
    pub fn new() -> io::Result<Self> {
        Self::open(rustix::fs::memfd_create("lease", rustix::fs::MemfdFlags::CLOEXEC)?.into())
    }

    /// Tells the watchdog that the monitor is alive, unless it has already taken over.
    pub fn renew(&self) -> Result<(), Error> {
        self.pulse.fetch_add(1, SeqCst);
        if self.revoked.load(SeqCst) { Err(Error::Stalled) } else { Ok(()) }
    }

    /// Whether the guest is stopped on the monitor's account.
    pub fn owes_resume(&self) -> bool {
        self.halt.load(SeqCst) != 0
    }

    /// Says whether the watchdog is to resume the guest if the monitor does not.
    pub fn set_owes_resume(&self, owes: bool) {
        self.halt.store(if owes { self.halts.fetch_add(1, SeqCst) + 1 } else { 0 }, SeqCst);
    }

    /// Has `resume` end the present halt, if there is one. A later halt stays owed.
    pub fn settle(&self, resume: impl FnOnce() -> Result<(), Error>) -> Result<(), Error> {
        let halt = self.halt.load(SeqCst);
        if halt != 0 {
            resume()?;
            let _ = self.halt.compare_exchange(halt, 0, SeqCst, SeqCst);
        }
        Ok(())
    }

    /// Maps the lease that a file holds.
    pub fn open(file: File) -> io::Result<Self> {
        let length = size_of::<LeaseWords>();
        file.set_len(length as u64)?;
        Ok(Self { terms: Mmap::writable(&file, length)?, file })
    }
}

impl std::ops::Deref for Lease {
    type Target = LeaseWords;

    fn deref(&self) -> &LeaseWords {
        // SAFETY: the mapping is aligned, starts as zeros, and both processes use only its atomics.
        unsafe { &*self.terms.base().cast() }
    }
}
