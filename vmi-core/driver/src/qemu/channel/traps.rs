//! Watchpoints through the channel of a patched QEMU. A hit holds one vCPU and stops nothing.

use std::collections::HashSet;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde_json::json;

use super::slots::{Posted, Slots};
use super::socket::ChannelSocket;
use crate::socket::packet_pair;
use crate::{Control, Error, Hit, Monitor, Registers, TaskWord, Traps, Watchpoint};

const TYPE: &str = "x-vmi-channel";
const ID: &str = "underwatch-channel";
/// The most watches that name no task.
const UNKEYED: usize = 2;

/// The traps of the channel. QEMU removes them when this is dropped, or when its process dies.
#[derive(Debug)]
pub struct Channel {
    socket: ChannelSocket,
    slots: Slots,
    capacity: usize,
    watches: HashSet<Watchpoint>,
    words: Vec<TaskWord>,
    held: Vec<Posted>,
    halted: bool,
}

impl Channel {
    /// Whether this QEMU has the channel.
    pub fn is_offered(qmp: &mut dyn Monitor) -> Result<bool, Error> {
        let types = qmp.execute("qom-list-types", json!({"implements": TYPE}))?;
        Ok(types.as_array().is_some_and(|types| !types.is_empty()))
    }

    /// Fails if another monitor has the channel.
    pub fn check_free(qmp: &mut dyn Monitor) -> Result<(), Error> {
        let objects = qmp.execute("qom-list", json!({"path": "/objects"}))?;
        let kind = format!("child<{TYPE}>");
        let taken = objects.as_array().into_iter().flatten().any(|it| it["type"] == *kind);
        if taken { Err(Error::ChannelInUse) } else { Ok(()) }
    }

    /// Creates the channel. QEMU gets one end of a socket pair, so there is no address that anyone
    /// else could reach.
    pub fn open(qmp: &mut dyn Monitor) -> Result<Self, Error> {
        Self::check_free(qmp)?;
        let (ours, theirs) = packet_pair()?;
        qmp.execute_with("getfd", json!({"fdname": ID}), Some(theirs.as_fd()))?;
        drop(theirs);
        match qmp.execute("object-add", json!({"qom-type": TYPE, "id": ID, "fd": ID})) {
            Err(Error::Refused { reason, .. }) => return Err(Error::NoChannel(reason)),
            answer => answer?,
        };
        let socket = ChannelSocket(ours);
        let (slots, capacity) = socket.hello()?;
        Ok(Self {
            slots,
            socket,
            capacity,
            watches: HashSet::new(),
            words: Vec::new(),
            held: Vec::new(),
            halted: false,
        })
    }

    /// Takes on the vCPUs that have posted a hit, beginning with `first`.
    fn hold(&mut self, first: Option<Posted>) -> Hit {
        let known = self.held.len();
        self.held.extend(first.into_iter().chain(std::iter::from_fn(|| self.slots.take())));
        let (addresses, tasks) =
            self.held[known..].iter().map(|it| (it.address, it.context)).unzip();
        Hit { addresses, tasks: Some(tasks) }
    }

    /// Replaces a result with [`Error::Dropped`] if QEMU has removed the traps. On the socket
    /// alone, that looks the same as QEMU's exit.
    fn explain<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if self.slots.were_dropped() { Err(Error::Dropped) } else { result }
    }
}

impl Traps for Channel {
    fn next_hit(&mut self, _: &mut dyn Control, wait: Duration) -> Result<Option<Hit>, Error> {
        let posted = self.slots.next(wait);
        self.explain(if posted.is_some() { Ok(()) } else { self.socket.check() })?;
        Ok(posted.map(|posted| self.hold(Some(posted))))
    }

    fn halt(&mut self, _: &mut dyn Control) -> Result<Hit, Error> {
        if !self.halted {
            self.explain(self.socket.hold())?;
            self.halted = true;
        }
        Ok(self.hold(None))
    }

    fn is_halted(&self) -> bool {
        self.halted
    }

    /// Adds a watchpoint if it fits. Room is kept for those that name no task, which find new
    /// threads.
    fn watch(&mut self, watch: Watchpoint) -> Result<bool, Error> {
        let fits = match watch.task {
            Some(_) => self.watches.len() + UNKEYED < self.capacity,
            None => self.watches.iter().filter(|it| it.task.is_none()).count() < UNKEYED,
        };
        if fits {
            self.watches.insert(watch);
        }
        Ok(fits)
    }

    fn unwatch(&mut self, watch: Watchpoint) -> Result<(), Error> {
        self.watches.remove(&watch);
        Ok(())
    }

    fn follow(&mut self, words: &[TaskWord]) {
        self.words = words.to_vec();
    }

    fn registers_on(&mut self, stack: Range<u64>) -> Result<Option<Registers>, Error> {
        Ok(self.held.iter().map(|posted| posted.registers).find(|live| stack.contains(&live.sp)))
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.held.drain(..).for_each(|posted| self.slots.answer(&posted));
        if std::mem::take(&mut self.halted) {
            self.explain(self.socket.release(&self.watches, &self.words))?;
        }
        Ok(())
    }

    /// Pauses the guest. A held vCPU obeys `stop` where it stands, so its thread gets no further.
    fn pause(&mut self, driver: &mut dyn Control) -> Result<(), Error> {
        // `stop` also flushes the disks, which can outlast the time that QEMU gives a held vCPU. But a
        // stopped vCPU is not waiting, and finds its answer when it is resumed.
        driver.pause()
    }

    fn close(self: Box<Self>, _: &mut dyn Control) -> Result<(), Error> {
        self.socket.close(Instant::now() + Duration::from_secs(2))
    }
}
