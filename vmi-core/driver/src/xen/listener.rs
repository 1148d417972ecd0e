//! Waits for the `int3` events on a domain's ring, and answers them.

use std::os::fd::BorrowedFd;
use std::time::Instant;

use super::api::{NULL_LOGGER, XenHandle, check, opened};
use super::breakpoints::{Answer, Events, Handler, Stop};
use super::domain::XenDomain;
use super::ring::{EMULATE, Ring, RingEntry, SET_EMUL_INSN_DATA, SOFTWARE_BREAKPOINT, VCPU_PAUSED};
use crate::error::xen::Error;
use crate::socket::readable;

const BREAKPOINT_VECTOR: u8 = 3;
const NO_ERROR_CODE: u32 = !0;

/// The reader of a domain's event ring.
#[derive(Debug)]
pub struct RingListener {
    domain: XenDomain,
    ring: Ring,
    channels: XenHandle,
    port: u32,
    held: Vec<RingEntry>,
}

impl RingListener {
    /// Enables the ring.
    pub fn open(domain: XenDomain) -> Result<Self, Error> {
        let (api, ring) = (&domain.host.api, Ring::enable(domain)?);
        // SAFETY: the logger is static, and no flags are given.
        let channels = opened(unsafe { (api.xenevtchn_open)(&NULL_LOGGER, 0) })?;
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

    fn pass_on(&self, RingEntry { vcpu, kind, length, .. }: RingEntry) -> Result<u32, Error> {
        let XenDomain { host, id } = self.domain;
        let (inject, id, vcpu) = (host.api.xendevicemodel_inject_event, id as u16, vcpu as i32);
        // SAFETY: the handle is open, and Xen checks the rest.
        let status = unsafe {
            inject(host.devices, id, vcpu, BREAKPOINT_VECTOR, kind, NO_ERROR_CODE, length as u8, 0)
        };
        check(status, "hand the guest its own int3")
    }
}

impl Events for RingListener {
    fn holds_one_vcpu(&self) -> bool {
        true
    }

    fn listen(&mut self, deadline: Instant, handler: Handler<'_>) -> Result<(), crate::Error> {
        if self.ring.is_empty() {
            self.wait(deadline)?;
        }
        let mut answered = false;
        // No vCPU runs on before the notification, so this ends.
        while let Some(request) = self.ring.take() {
            let mut response = request;
            response.flags &= VCPU_PAUSED;
            if request.reason == SOFTWARE_BREAKPOINT {
                match handler(Stop { ip: request.ip, gs_base: request.gs_base }) {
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

impl Drop for RingListener {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.domain.host.api.xenevtchn_close)(self.channels) };
    }
}
