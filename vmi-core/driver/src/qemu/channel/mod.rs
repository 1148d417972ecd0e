//! Watchpoints through the channel of a patched QEMU. A hit holds one vCPU and stops nothing.
//!
//! `docs/channel.md` has the protocol.

mod line;
mod slots;

use std::collections::HashSet;
use std::ops::Range;
use std::os::fd::AsFd;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Qemu;
use crate::{Driver, Error, Hit, Registers, TaskWord, Traps, Watch};
use line::Line;
use slots::{Posted, Slots};

const TYPE: &str = "x-vmi-channel";
const ID: &str = "underwatch-channel";
/// The most watches that name no task.
const UNKEYED: usize = 2;

impl Qemu {
    pub(super) fn has_channel(&mut self) -> Result<bool, Error> {
        let types = self.qmp.execute("qom-list-types", json!({"implements": TYPE}))?;
        Ok(types.as_array().is_some_and(|types| !types.is_empty()))
    }

    /// Fails if another monitor has the channel.
    pub(super) fn check_channel(&mut self) -> Result<(), Error> {
        let objects = self.qmp.execute("qom-list", json!({"path": "/objects"}))?;
        let kind = format!("child<{TYPE}>");
        let taken = objects.as_array().into_iter().flatten().any(|it| it["type"] == *kind);
        if taken { Err(Error::ChannelInUse) } else { Ok(()) }
    }
}

/// QEMU removes the traps when this is dropped, or when its process dies.
#[derive(Debug)]
pub struct Channel {
    line: Line,
    slots: Slots,
    capacity: usize,
    watches: HashSet<Watch>,
    words: Vec<TaskWord>,
    held: Vec<Posted>,
    halted: bool,
}

impl Channel {
    /// QEMU gets one end of a socket pair, so there is no address that anyone else could reach.
    pub fn open(qemu: &mut Qemu) -> Result<Self, Error> {
        qemu.check_channel()?;
        let (line, theirs) = Line::pair()?;
        qemu.qmp.execute_passing("getfd", json!({"fdname": ID}), &[theirs.as_fd()])?;
        drop(theirs);
        match qemu.qmp.execute("object-add", json!({"qom-type": TYPE, "id": ID, "fd": ID})) {
            Err(Error::Refused { reason, .. }) => return Err(Error::NoChannel(reason)),
            answer => answer?,
        };
        let hello = line.hello()?;
        Ok(Self {
            slots: Slots::map(&hello.memory, hello.vcpus)?,
            line,
            capacity: hello.watches,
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

    /// The end of the stream looks the same whether QEMU has gone or has given up on us.
    fn explain<T>(&self, result: Result<T, Error>) -> Result<T, Error> {
        if self.slots.were_dropped() { Err(Error::Dropped) } else { result }
    }
}

impl Traps for Channel {
    fn next_hit(&mut self, _: &mut dyn Driver, wait: Duration) -> Result<Option<Hit>, Error> {
        let posted = self.slots.next(wait);
        self.explain(if posted.is_some() { Ok(()) } else { self.line.check() })?;
        Ok(posted.map(|posted| self.hold(Some(posted))))
    }

    fn halt(&mut self, _: &mut dyn Driver) -> Result<Hit, Error> {
        if !self.halted {
            self.explain(self.line.hold())?;
            self.halted = true;
        }
        Ok(self.hold(None))
    }

    fn is_halted(&self) -> bool {
        self.halted
    }

    /// Room is kept for the watches that name no task, which find new threads.
    fn watch(&mut self, watch: Watch) -> Result<bool, Error> {
        let fits = match watch.task {
            Some(_) => self.watches.len() + UNKEYED < self.capacity,
            None => self.watches.iter().filter(|it| it.task.is_none()).count() < UNKEYED,
        };
        if fits {
            self.watches.insert(watch);
        }
        Ok(fits)
    }

    fn unwatch(&mut self, watch: Watch) -> Result<(), Error> {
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
            self.explain(self.line.release(&self.watches, &self.words))?;
        }
        Ok(())
    }

    /// A held vCPU obeys `stop` where it stands, so its thread gets no further.
    fn pause(&mut self, driver: &mut dyn Driver) -> Result<(), Error> {
        // `stop` also flushes the disks, which can outlast QEMU's patience with a held vCPU. But a
        // stopped vCPU is not waiting, and finds its answer when it is resumed.
        driver.pause()
    }

    fn close(self: Box<Self>, _: &mut dyn Driver) -> Result<(), Error> {
        self.line.close(Instant::now() + Duration::from_secs(2))
    }
}
