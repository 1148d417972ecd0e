//! The vm_event ring, on which Xen reports each `int3` and waits for the answer.

use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use super::api::check;
use super::domain::XenDomain;
use super::memory::PAGE;
use crate::error::xen::Error;
use crate::mmap::Mmap;

/// `VM_EVENT_INTERFACE_VERSION`
pub const VERSION: u32 = 7;
/// How many entries the ring holds.
pub const SLOTS: u32 = 8;
const HEADER: usize = 64;
// The header's counters.
const REQUESTS: usize = 0;
const RESPONSES: usize = 8;
/// The flag of an entry whose vCPU waits for the response.
pub const VCPU_PAUSED: u32 = 1 << 0;
/// The flag that has Xen emulate the trapped instruction.
pub const EMULATE: u32 = 1 << 2;
/// The flag that has Xen take that instruction's bytes from the response.
pub const SET_EMUL_INSN_DATA: u32 = 1 << 9;
/// The reason of a request that reports an `int3`.
pub const SOFTWARE_BREAKPOINT: u32 = 6;

/// A request on the ring, or the response to it. `vm_event_request_t`, which is also the response.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct RingEntry {
    version: u32,
    pub flags: u32,
    pub reason: u32,
    pub vcpu: u32,
    _view_and_frame: [u64; 3],
    pub length: u32,
    pub kind: u8,
    _pad: [u8; 11],
    /// In a request, the first registers.
    pub instruction: [u8; 16],
    _general: [u64; 17],
    pub ip: u64,
    _system: [u64; 16],
    pub gs_base: u64,
    _segments: [u64; 6],
}

/// The ring of one domain. Dropping it leaves the ring enabled: [`XenDomain::close_ring`] ends
/// that.
#[derive(Debug)]
pub struct Ring {
    page: Mmap,
    pub port: u32,
    taken: u32,
}

impl Ring {
    /// Has Xen set the ring up, and maps it.
    pub fn enable(domain: XenDomain) -> Result<Self, Error> {
        let (host, mut port) = (domain.host, 0);
        // SAFETY: the result is a new mapping of one page.
        let page = unsafe {
            let base = (host.api.xc_monitor_enable)(host.control, domain.id, &mut port);
            Mmap::adopt(base, PAGE as usize)
        };
        let page = page.ok_or_else(|| Error::last("open the domain's event ring"))?;
        let ring = Self { page, port, taken: 0 };
        // Xen leaves the page as it found it.
        [REQUESTS, RESPONSES].iter().for_each(|&at| ring.counter(at).store(0, SeqCst));
        Ok(ring)
    }

    fn counter(&self, at: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and in the page, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.page.base().add(at).cast()) }
    }

    fn slot(&self, index: u32) -> *mut RingEntry {
        const { assert!(HEADER + SLOTS as usize * size_of::<RingEntry>() <= PAGE as usize) };
        self.page
            .base()
            .wrapping_add(HEADER + (index % SLOTS) as usize * size_of::<RingEntry>())
            .cast()
    }

    /// Whether no request waits.
    pub fn is_empty(&self) -> bool {
        self.counter(REQUESTS).load(SeqCst) == self.taken
    }

    /// The next request.
    pub fn take(&mut self) -> Option<RingEntry> {
        // SAFETY: the slot is aligned and in the page, and any bytes make an entry.
        let entry = (!self.is_empty()).then(|| unsafe { self.slot(self.taken).read_volatile() })?;
        self.taken = self.taken.wrapping_add(1);
        Some(entry)
    }

    /// Queues a response. Responses may come in any order: each names its vCPU.
    pub fn put(&self, response: RingEntry) {
        let index = self.counter(RESPONSES).load(SeqCst);
        // SAFETY: the slot is aligned and in the page.
        unsafe { self.slot(index).write_volatile(response) };
        self.counter(RESPONSES).store(index.wrapping_add(1), SeqCst);
    }
}

impl XenDomain {
    /// Opens the ring and closes it. It fails with `EBUSY` if another program has the ring.
    pub(super) fn try_ring(&self) -> Result<(), Error> {
        Ring::enable(*self)?;
        self.call(self.host.api.xc_monitor_disable, "close the domain's event ring")
    }

    /// Closes whatever ring is open. Xen leaves a vCPU that waited on it paused for good, and no
    /// one can map that ring again, so a new one takes the answers that it was owed.
    pub(super) fn close_ring(&self) -> Result<(), crate::Error> {
        let (api, closing) = (&self.host.api, "close the domain's event ring");
        // It fails if none is open.
        let _ = self.call(api.xc_monitor_disable, closing);
        let (vcpus, ring) = (self.vcpu_count()?, Ring::enable(*self)?);
        for vcpu in 0..vcpus.min(SLOTS) {
            ring.put(RingEntry {
                version: VERSION,
                flags: VCPU_PAUSED,
                vcpu,
                ..Default::default()
            });
        }
        let resumed = self.call(api.xc_monitor_resume, "resume the domain's vCPUs");
        Ok(self.call(api.xc_monitor_disable, closing).and(resumed)?)
    }

    /// Switches the reports of `int3`. While they are off, an `int3` goes straight to the guest.
    pub(super) fn report_breakpoints(&self, on: bool) -> Result<(), Error> {
        let switch = self.host.api.xc_monitor_software_breakpoint;
        // SAFETY: the handle is open, and Xen checks the id.
        match check(unsafe { switch(self.host.control, self.id, on) }, "intercept int3") {
            Err(error) if !error.is(libc::EEXIST) => Err(error),
            _ => Ok(()),
        }
    }

    pub(super) fn ring_version(&self) -> i32 {
        // SAFETY: the handle is open.
        unsafe { (self.host.api.xc_vm_event_get_version)(self.host.control) }
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::RingEntry;

    #[test]
    fn an_entry_is_laid_out_as_in_xens_header() {
        let event = [offset_of!(RingEntry, length), offset_of!(RingEntry, kind)];
        let data = [
            offset_of!(RingEntry, instruction),
            offset_of!(RingEntry, ip),
            offset_of!(RingEntry, gs_base),
        ];
        assert_eq!((event, data, size_of::<RingEntry>()), ([40, 44], [56, 208, 344], 400));
    }
}
