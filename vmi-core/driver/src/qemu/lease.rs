//! What the monitor and its warden share: a sign of life, and whose pause the guest is in.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, BorrowedFd};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use crate::Error;
use crate::mmap::Mmap;

#[repr(C)]
#[derive(Debug)]
pub struct Terms {
    /// Rises while the monitor serves traps.
    pub pulse: AtomicU64,
    /// Whether a stall of the monitor could hold the guest up.
    pub at_risk: AtomicBool,
    /// Whether the guest is stopped on the monitor's account.
    pub owes_resume: AtomicBool,
    /// Set by the warden before it takes the connections over.
    pub revoked: AtomicBool,
}

#[derive(Debug)]
pub struct Lease {
    terms: Mmap,
    file: File,
}

impl Lease {
    pub fn new() -> io::Result<Self> {
        Self::open(rustix::fs::memfd_create("lease", rustix::fs::MemfdFlags::CLOEXEC)?.into())
    }

    /// Tells the warden that the monitor is alive, unless it has already taken over.
    pub fn renew(&self) -> Result<(), Error> {
        self.pulse.fetch_add(1, SeqCst);
        if self.revoked.load(SeqCst) { Err(Error::Stalled) } else { Ok(()) }
    }

    pub fn open(file: File) -> io::Result<Self> {
        let length = size_of::<Terms>();
        file.set_len(length as u64)?;
        Ok(Self { terms: Mmap::writable(&file, length)?, file })
    }
}

impl std::ops::Deref for Lease {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        // SAFETY: the mapping is aligned, starts as zeros, and both processes use only its atomics.
        unsafe { &*self.terms.base().cast() }
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}
