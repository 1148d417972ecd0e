//! The few packets of GDB's remote protocol that traps need.
//!
//! QEMU's stub takes any byte that reaches a running guest as an order to stop it, and drops the
//! packet. So a packet counts as delivered only once it has been acknowledged.

use std::fmt::Write;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::packets::{StopReply, Token, parse_registers, parse_token};
use super::stream::Stream;
use crate::socket::TIMEOUT;
use crate::watchdog::Lease;
use crate::{Access, Error, Registers};

const INTERRUPT: &str = "\x03";
/// How long to wait for what normally comes at once: the acknowledgement after a stop, or the stop
/// of a vCPU that runs alone.
const SHORT_TIMEOUT: Duration = Duration::from_millis(500);

/// A client of QEMU's GDB stub.
#[derive(Debug)]
pub struct Stub {
    pub stream: Stream,
    /// The vCPU whose registers `g` gives.
    selected: Option<u32>,
    /// Set when a packet of ours stopped a guest that someone had resumed.
    pub interrupted: bool,
    /// Set when someone paused the guest while we ran one vCPU alone.
    pub paused_by_other: bool,
}

impl Stub {
    /// Wraps a socket whose other end the stub has, or will have.
    pub fn new(socket: UnixStream, lease: Option<Arc<Lease>>) -> Self {
        Self {
            stream: Stream::new(socket, lease),
            selected: None,
            interrupted: false,
            paused_by_other: false,
        }
    }

    /// Waits until the deadline for the guest to stop.
    pub fn next_stop(&mut self, deadline: Instant) -> Result<Option<StopReply>, Error> {
        while let Some(token) = self.token(deadline)? {
            if let Token::Stop(stop) = token {
                return Ok(Some(stop));
            }
        }
        Ok(None)
    }

    /// Watches the word at `address`. False if the hypervisor has no watchpoint left.
    pub fn watch(&mut self, address: u64, access: Access) -> Result<bool, Error> {
        Ok(self.ask(&format!("Z{},{address:x},8", access as u8))? == "OK")
    }

    /// Removes one watchpoint.
    pub fn unwatch(&mut self, address: u64, access: Access) -> Result<(), Error> {
        self.ask(&format!("z{},{address:x},8", access as u8)).map(drop)
    }

    /// Removes every watchpoint, whoever set it. Unlike `D`, this does not resume the guest.
    pub fn unwatch_all(&mut self, vcpus: &[u32]) -> Result<(), Error> {
        for vcpu in vcpus {
            self.ask(&format!("Hc{:x}", vcpu + 1))?;
            // QEMU takes `?` for a new debugger, and clears the chosen vCPU for it.
            self.deliver("?", "")?;
            self.next_stop(Instant::now() + TIMEOUT)?.ok_or(Error::Timeout)?;
        }
        Ok(())
    }

    /// Reads the registers of a vCPU.
    pub fn registers(&mut self, vcpu: u32) -> Result<Registers, Error> {
        if self.selected != Some(vcpu) {
            self.ask(&format!("Hg{:x}", vcpu + 1))?;
            self.selected = Some(vcpu);
        }
        parse_registers(&self.ask("g")?).ok_or(Error::Answer("a request for registers"))
    }

    /// Reads a word of virtual memory, if it is mapped.
    pub fn word(&mut self, address: u64) -> Result<Option<u64>, Error> {
        let answer = self.ask(&format!("m{address:x},8"))?;
        Ok(u64::from_str_radix(&answer, 16)
            .ok()
            .filter(|_| answer.len() == 16)
            .map(u64::swap_bytes))
    }

    /// Runs one instruction of one vCPU, with interrupts held off.
    pub fn step(&mut self, vcpu: u32) -> Result<(), Error> {
        self.alone(vcpu, 's')
    }

    /// Runs one vCPU up to its next hit.
    pub fn run_alone(&mut self, vcpu: u32) -> Result<(), Error> {
        self.alone(vcpu, 'c')
    }

    fn alone(&mut self, vcpu: u32, mut action: char) -> Result<(), Error> {
        loop {
            // The stop that follows ends the stepping of the vCPU that is selected.
            self.ask(&format!("Hc{:x}", vcpu + 1))?;
            self.deliver(&format!("vCont;{action}:{:x}", vcpu + 1), "")?;
            match self.next_stop(Instant::now() + SHORT_TIMEOUT)? {
                Some(stop) if stop.by_trap => return Ok(()),
                // The vCPU may or may not have run, and its hit is still held back.
                Some(_) => (self.paused_by_other, action) = (true, 's'),
                None => break,
            }
        }
        // It has halted, or there was no hit to come.
        self.stream.send(INTERRUPT.as_bytes(), None)?;
        self.next_stop(Instant::now() + TIMEOUT)?.ok_or(Error::Timeout).map(drop)
    }

    /// Whether a vCPU is asleep in `hlt`.
    pub fn is_halted(&mut self, vcpu: u32) -> Result<bool, Error> {
        const HALTED_IN_HEX: &str = "68616c746564";
        Ok(self.ask(&format!("qThreadExtraInfo,{:x}", vcpu + 1))?.contains(HALTED_IN_HEX))
    }

    /// Lets every vCPU run.
    pub fn resume(&mut self) -> Result<(), Error> {
        self.deliver("c", "")
    }

    /// Turns a stop by a trap into a pause. QEMU handles both parts before any vCPU runs.
    pub fn resume_and_pause(&mut self) -> Result<(), Error> {
        self.deliver("c", INTERRUPT)?;
        self.next_stop(Instant::now() + TIMEOUT)?.ok_or(Error::Timeout).map(drop)
    }

    fn ask(&mut self, packet: &str) -> Result<String, Error> {
        self.deliver(packet, "")?;
        loop {
            if let Token::Answer(answer) =
                self.token(Instant::now() + TIMEOUT)?.ok_or(Error::Timeout)?
            {
                return Ok(answer);
            }
        }
    }

    fn deliver(&mut self, packet: &str, after: &str) -> Result<(), Error> {
        let mut framed = String::with_capacity(packet.len() + 5);
        let sum = packet.bytes().fold(0, u8::wrapping_add);
        let _ = write!(framed, "${packet}#{sum:02x}{after}");
        self.stream.send(framed.as_bytes(), None)?;
        let mut deadline = Instant::now() + TIMEOUT;
        loop {
            match self.token(deadline)? {
                Some(Token::Acknowledged) => return Ok(()),
                Some(Token::Answer(_)) => {}
                // Either this packet stopped the guest, or the news of an earlier stop crossed it.
                Some(Token::Stop(_)) => deadline = Instant::now() + SHORT_TIMEOUT,
                None if std::mem::replace(&mut self.interrupted, true) => {
                    return Err(Error::Timeout);
                }
                None => {
                    self.stream.send(framed.as_bytes(), None)?;
                    deadline = Instant::now() + TIMEOUT;
                }
            }
        }
    }

    fn token(&mut self, deadline: Instant) -> Result<Option<Token>, Error> {
        loop {
            let (length, token) = parse_token(self.stream.unread());
            self.stream.take(length);
            if let Some(Token::Stop(stop)) = token {
                self.selected = stop.vcpu;
            }
            if token.is_some() || !self.stream.fill(deadline)? {
                return Ok(token);
            }
        }
    }
}
