//! On Xen the warden makes every change to the domain, on the monitor's orders.
//!
//! So it knows exactly what to undo, and a monitor that wakes after a stall can plant nothing.

use std::ffi::OsString;
use std::io::{self, BufRead, BufReader, ErrorKind};
use std::net::Shutdown;
use std::os::unix::net::UnixStream;
use std::process::Child;
use std::time::{Duration, Instant};

use rustix::net::{SendFlags, send};
use serde::{Deserialize, Serialize};

use super::Domain;
use super::custody::{Custody, Spot};
use crate::Error;
use crate::warden::{CHECK, CHECKS, Duty, spawn};

/// How long the warden may take to start, and then over an order.
const START: Duration = Duration::from_secs(60);
const PATIENCE: Duration = Duration::from_secs(5);
const NICE: i32 = -20;

#[derive(Debug, Deserialize, Serialize)]
pub enum Order {
    Guard {
        id: u32,
        traps: bool,
    },
    Plant(Vec<Spot>),
    Halt,
    Release {
        stay_paused: bool,
    },
    /// Asks only whether the warden is still there.
    Confirm,
    /// A sign of life, and the only order that gets no reply.
    Pulse,
}

#[derive(Debug, Deserialize, Serialize)]
enum Reply {
    Done,
    NoTraps(String),
    Failed(String),
}

/// Dropping this frees the guest.
#[derive(Debug)]
pub struct Warden {
    domain: Domain,
    traps: bool,
    process: Child,
    line: BufReader<UnixStream>,
    pulsed: Instant,
    halted: bool,
}

impl Warden {
    /// Without `traps` it guards only halts.
    pub fn start(command: &[OsString], domain: Domain, traps: bool) -> Result<Self, Error> {
        let (process, line) = spawn(command, Duty::Xen)?;
        line.set_read_timeout(Some(START))?;
        line.set_write_timeout(Some(PATIENCE))?;
        let line = BufReader::new(line);
        let mut warden =
            Self { domain, traps, process, line, pulsed: Instant::now(), halted: false };
        match warden.order(Order::Guard { id: domain.id, traps }) {
            Err(Error::Stalled | Error::Unguarded) => {
                Err(Error::Warden(io::Error::other("it ended before it was ready")))
            }
            outcome => {
                warden.line.get_ref().set_read_timeout(Some(PATIENCE))?;
                outcome.map(|()| warden)
            }
        }
    }

    pub fn order(&mut self, order: Order) -> Result<(), Error> {
        let mut reply = String::new();
        let heard = say(self.line.get_ref(), &order).and_then(|()| self.line.read_line(&mut reply));
        match heard.ok().and_then(|_| serde_json::from_str(&reply).ok()) {
            Some(Reply::Done) => {
                self.halted = matches!(order, Order::Halt)
                    || (self.halted && !matches!(order, Order::Release { .. }));
                Ok(())
            }
            Some(Reply::NoTraps(why)) => Err(Error::NoTraps(why)),
            Some(Reply::Failed(why)) => Err(super::Error::Relayed(why).into()),
            None => Err(self.why_gone()),
        }
    }

    /// Fails once the warden has ended: traps must not stay without one.
    pub fn pulse(&mut self) -> Result<(), Error> {
        if self.pulsed.elapsed() < CHECK {
            return Ok(());
        }
        self.pulsed = Instant::now();
        say(self.line.get_ref(), &Order::Pulse).map_err(|_| self.why_gone())
    }

    /// Lets the warden end, and kills one that does not. It succeeds only if it has undone all.
    fn why_gone(&mut self) -> Error {
        let _ = self.line.get_ref().shutdown(Shutdown::Write);
        if io::copy(&mut self.line, &mut io::sink())
            .is_err_and(|it| it.kind() == ErrorKind::WouldBlock)
        {
            let _ = self.process.kill();
        }
        match self.process.wait() {
            Ok(status) if status.success() => Error::Stalled,
            _ => Error::Unguarded,
        }
    }
}

impl Drop for Warden {
    fn drop(&mut self) {
        match self.why_gone() {
            // If this fails too, the record stays for `doctor` and for the next monitor.
            Error::Unguarded if self.traps => drop(Custody::take(self.domain)),
            Error::Unguarded if self.halted => drop(self.domain.let_go()),
            _ => {}
        }
    }
}

/// A line that its other end has left must not raise SIGPIPE.
fn say(line: &UnixStream, message: &impl Serialize) -> io::Result<()> {
    let mut text = serde_json::to_vec(message)?;
    text.push(b'\n');
    let mut rest = &text[..];
    while !rest.is_empty() {
        rest = &rest[rustix::io::retry_on_intr(|| send(line, rest, SendFlags::NOSIGNAL))?..];
    }
    Ok(())
}

/// `None` once the monitor has died, or has stalled while the guest depends on it.
fn next_order(line: &mut BufReader<UnixStream>, at_risk: bool) -> Option<Order> {
    let (mut text, mut still) = (Vec::new(), 0);
    while still < CHECKS {
        match line.read_until(b'\n', &mut text) {
            Err(cause) if cause.kind() == ErrorKind::WouldBlock => still += u32::from(at_risk),
            _ => return serde_json::from_slice(&text).ok(),
        }
    }
    None
}

fn reply(line: &BufReader<UnixStream>, outcome: Result<(), &Error>) {
    let reply = match outcome {
        Ok(()) => Reply::Done,
        Err(Error::NoTraps(why)) => Reply::NoTraps(why.clone()),
        Err(cause) => Reply::Failed(cause.to_string()),
    };
    // A monitor that has died shows at the next read.
    let _ = say(line.get_ref(), &reply);
}

pub fn stand_by(line: UnixStream) -> Result<(), Error> {
    // The guest waits while an order is carried out, and a poller may have the only free core.
    let _ = rustix::process::setpriority_process(None, NICE);
    line.set_read_timeout(Some(CHECK))?;
    let mut line = BufReader::new(line);
    let Some(Order::Guard { id, traps }) = next_order(&mut line, false) else { return Ok(()) };
    let begun = Domain::with_id(id).map_err(Error::from).and_then(|domain| match traps {
        true => Custody::take(domain).and_then(|mut custody| custody.begin().map(|()| custody)),
        false => Custody::of_halts(domain),
    });
    reply(&line, begun.as_ref().map(drop));
    let (mut custody, mut at_risk) = (begun?, false);
    while let Some(order) = next_order(&mut line, at_risk) {
        let outcome = match order {
            Order::Plant(spots) => custody.plant(spots),
            Order::Confirm => Ok(()),
            Order::Halt => custody.halt(),
            Order::Release { stay_paused } => custody.release(stay_paused),
            // A hit from before the last trap went has had its answer only by now.
            Order::Pulse | Order::Guard { .. } => {
                at_risk = custody.is_at_risk();
                continue;
            }
        };
        at_risk |= custody.is_at_risk();
        reply(&line, outcome.as_ref().map(drop));
    }
    custody.undo()
}
