//! The vm_event ring, on which Xen reports each `int3` and waits for the answer.

use std::os::fd::BorrowedFd;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::time::Instant;

use super::api::{Handle, SILENCE, check};
use super::breakpoints::{Answer, Events, Judge, Stop};
use super::memory::Window;
use super::{Domain, Error};
use crate::qemu::readable;

/// `VM_EVENT_INTERFACE_VERSION`
pub const VERSION: u32 = 7;
pub const SLOTS: u32 = 8;
const HEADER: usize = 64;
// The header's counters.
const REQUESTS: usize = 0;
const RESPONSES: usize = 8;
// An entry's flags.
const VCPU_PAUSED: u32 = 1 << 0;
const EMULATE: u32 = 1 << 2;
const SET_EMUL_INSN_DATA: u32 = 1 << 9;
const SOFTWARE_BREAKPOINT: u32 = 6;
const BREAKPOINT_VECTOR: u8 = 3;
const NO_ERROR_CODE: u32 = !0;

/// `vm_event_request_t`, which is also the response.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
struct Entry {
    version: u32,
    flags: u32,
    reason: u32,
    vcpu: u32,
    _view_and_frame: [u64; 3],
    length: u32,
    kind: u8,
    _pad: [u8; 11],
    /// In a request, the first registers.
    instruction: [u8; 16],
    _general: [u64; 17],
    ip: u64,
    _system: [u64; 16],
    gs_base: u64,
    _segments: [u64; 6],
}

/// Dropping it leaves the ring enabled: [`Domain::close_ring`] ends that.
#[derive(Debug)]
struct Ring {
    page: Window,
    port: u32,
    taken: u32,
}

impl Ring {
    fn enable(domain: Domain) -> Result<Self, Error> {
        let (host, mut port) = (domain.host, 0);
        // SAFETY: the result is a new mapping of one page.
        let page = unsafe {
            Window::adopt((host.api.xc_monitor_enable)(host.control, domain.id, &mut port), 1)
        };
        let page = page.ok_or_else(|| Error::last("open the domain's event ring"))?;
        let ring = Self { page, port, taken: 0 };
        // Xen leaves the page as it found it.
        [REQUESTS, RESPONSES].iter().for_each(|&at| ring.counter(at).store(0, SeqCst));
        Ok(ring)
    }

    fn counter(&self, at: usize) -> &AtomicU32 {
        // SAFETY: the word is aligned and in the page, which lives as long as `self`.
        unsafe { AtomicU32::from_ptr(self.page.at(at).cast()) }
    }

    fn slot(&self, index: u32) -> *mut Entry {
        self.page.at(HEADER + (index % SLOTS) as usize * size_of::<Entry>()).cast()
    }

    fn is_empty(&self) -> bool {
        self.counter(REQUESTS).load(SeqCst) == self.taken
    }

    fn take(&mut self) -> Option<Entry> {
        // SAFETY: the slot is aligned and in the page, and any bytes make an entry.
        let entry = (!self.is_empty()).then(|| unsafe { self.slot(self.taken).read_volatile() })?;
        self.taken = self.taken.wrapping_add(1);
        Some(entry)
    }

    /// Responses may come in any order: each names its vCPU.
    fn put(&self, response: Entry) {
        let index = self.counter(RESPONSES).load(SeqCst);
        // SAFETY: the slot is aligned and in the page.
        unsafe { self.slot(index).write_volatile(response) };
        self.counter(RESPONSES).store(index.wrapping_add(1), SeqCst);
    }
}

impl Domain {
    /// Fails with `EBUSY` if another program has the ring.
    pub(super) fn try_ring(&self) -> Result<(), Error> {
        Ring::enable(*self)?;
        self.call(self.host.api.xc_monitor_disable, "close the domain's event ring")
    }

    /// Closes whatever ring is open. Xen leaves a vCPU that waited on it paused for good, and no one
    /// can map that ring again, so a new one takes the answers that it was owed.
    pub(super) fn close_ring(&self) -> Result<(), crate::Error> {
        let (api, closing) = (&self.host.api, "close the domain's event ring");
        // It fails if none is open.
        let _ = self.call(api.xc_monitor_disable, closing);
        let (vcpus, ring) = (self.vcpu_count()?, Ring::enable(*self)?);
        for vcpu in 0..vcpus.min(SLOTS) {
            ring.put(Entry { version: VERSION, flags: VCPU_PAUSED, vcpu, ..Default::default() });
        }
        let resumed = self.call(api.xc_monitor_resume, "resume the domain's vCPUs");
        Ok(self.call(api.xc_monitor_disable, closing).and(resumed)?)
    }

    /// While this is off, an `int3` goes straight to the guest.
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

#[derive(Debug)]
pub struct Listener {
    domain: Domain,
    ring: Ring,
    channels: Handle,
    port: u32,
    held: Vec<Entry>,
}

impl Listener {
    pub fn open(domain: Domain) -> Result<Self, Error> {
        let (api, ring) = (&domain.host.api, Ring::enable(domain)?);
        // SAFETY: the logger is static, and no flags are given.
        let channels = unsafe { (api.xenevtchn_open)(&SILENCE, 0) };
        if channels.is_null() {
            return Err(Error::Denied(std::io::Error::last_os_error()));
        }
        let mut listener = Self { domain, ring, channels, port: 0, held: Vec::new() };
        // SAFETY: the handle is open.
        let port =
            unsafe { (api.xenevtchn_bind_interdomain)(channels, domain.id, listener.ring.port) };
        listener.port = check(port, "bind the ring's event channel")?;
        Ok(listener)
    }

    fn wait(&self, deadline: Instant) -> Result<(), crate::Error> {
        let api = &self.domain.host.api;
        // SAFETY: the handle is open for as long as `self`, and so is its descriptor.
        unsafe {
            if readable(BorrowedFd::borrow_raw((api.xenevtchn_fd)(self.channels)), deadline)? {
                let port = check((api.xenevtchn_pending)(self.channels), "read an event")?;
                check((api.xenevtchn_unmask)(self.channels, port), "wait for events")?;
            }
        }
        Ok(())
    }

    fn notify(&self) -> Result<(), crate::Error> {
        // SAFETY: the handle is open.
        let status = unsafe { (self.domain.host.api.xenevtchn_notify)(self.channels, self.port) };
        Ok(check(status, "answer an event").map(drop)?)
    }

    fn pass_on(&self, Entry { vcpu, kind, length, .. }: Entry) -> Result<u32, Error> {
        let Domain { host, id } = self.domain;
        let (inject, id, vcpu) = (host.api.xendevicemodel_inject_event, id as u16, vcpu as i32);
        // SAFETY: the handle is open, and Xen checks the rest.
        let status = unsafe {
            inject(host.devices, id, vcpu, BREAKPOINT_VECTOR, kind, NO_ERROR_CODE, length as u8, 0)
        };
        check(status, "hand the guest its own int3")
    }
}

impl Events for Listener {
    fn holds_one_vcpu(&self) -> bool {
        true
    }

    fn listen(&mut self, deadline: Instant, judge: Judge<'_>) -> Result<(), crate::Error> {
        if self.ring.is_empty() {
            self.wait(deadline)?;
        }
        let mut answered = false;
        // No vCPU runs on before the notification, so this ends.
        while let Some(request) = self.ring.take() {
            let mut response = Entry { flags: request.flags & VCPU_PAUSED, ..request };
            if request.reason == SOFTWARE_BREAKPOINT {
                match judge(Stop { ip: request.ip, gs_base: request.gs_base }) {
                    Answer::Stale => {}
                    Answer::PassOn => drop(self.pass_on(request)?),
                    Answer::Emulate { code, hold } => {
                        response.flags |= EMULATE | SET_EMUL_INSN_DATA;
                        response.instruction = code;
                        if hold {
                            self.held.push(response);
                            continue;
                        }
                    }
                }
            }
            self.ring.put(response);
            answered = true;
        }
        if answered { self.notify() } else { Ok(()) }
    }

    fn release(&mut self) -> Result<(), crate::Error> {
        if self.held.is_empty() {
            return Ok(());
        }
        self.held.drain(..).for_each(|response| self.ring.put(response));
        self.notify()
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.domain.host.api.xenevtchn_close)(self.channels) };
    }
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::Entry;

    #[test]
    fn an_entry_is_laid_out_as_in_xens_header() {
        let event = [offset_of!(Entry, length), offset_of!(Entry, kind)];
        let data =
            [offset_of!(Entry, instruction), offset_of!(Entry, ip), offset_of!(Entry, gs_base)];
        assert_eq!((event, data, size_of::<Entry>()), ([40, 44], [56, 208, 344], 400));
    }
}
