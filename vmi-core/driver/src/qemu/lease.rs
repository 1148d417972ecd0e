//! What the monitor and its warden share: a sign of life, and whose pause the guest is in.

use std::fs::File;
use std::io;
use std::os::fd::{AsFd, AsRawFd, BorrowedFd};
use std::ptr::NonNull;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};

use super::Error;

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
    terms: NonNull<Terms>,
    file: File,
}

// SAFETY: the pointer is to atomics in a mapping that this value owns.
unsafe impl Send for Lease {}
// SAFETY: as above.
unsafe impl Sync for Lease {}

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
        let access = libc::PROT_READ | libc::PROT_WRITE;
        // SAFETY: a new mapping at an address of the kernel's choice aliases nothing.
        let base = unsafe {
            libc::mmap(std::ptr::null_mut(), length, access, libc::MAP_SHARED, file.as_raw_fd(), 0)
        };
        let terms = NonNull::new(base.cast()).filter(|_| base != libc::MAP_FAILED);
        Ok(Self { terms: terms.ok_or_else(io::Error::last_os_error)?, file })
    }
}

impl std::ops::Deref for Lease {
    type Target = Terms;

    fn deref(&self) -> &Terms {
        // SAFETY: the mapping is aligned, starts as zeros, and both processes use only its atomics.
        unsafe { self.terms.as_ref() }
    }
}

impl AsFd for Lease {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.file.as_fd()
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        // SAFETY: this is the range that `open` mapped, and no reference into it outlives `self`.
        unsafe { libc::munmap(self.terms.as_ptr().cast(), size_of::<Terms>()) };
    }
}
