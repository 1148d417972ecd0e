//! Watchpoints on stock QEMU. Each hit, and each change, stops the whole guest.

use std::ffi::OsString;
use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::json;

use super::Qemu;
use super::lease::Lease;
use super::machine::CHARDEV;
use super::packets::Stop;
use super::stopped::Vcpus;
use super::stub::Stub;
use super::unreported::Watched;
use super::warden::{self, Warden};
use crate::{Driver, Error, Hit, Registers, RunState, Traps, Watch};

/// From QEMU 8.1, the stub keeps a hit to itself if the guest was last resumed over QMP.
const ASK_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    None,
    Ours,
    /// Someone else stopped the guest, so it is not ours to resume.
    Theirs,
    /// It is migrating or has failed, and must not run a single step.
    Frozen,
}

/// Dropping this without [`close`](Traps::close) leaves the work to the warden, which also ends the
/// QMP connection.
#[derive(Debug)]
pub struct StubTraps {
    stub: Stub,
    lease: Arc<Lease>,
    warden: Warden,
    vcpus: Vcpus,
    emulated: bool,
    hold: Hold,
    asked: Instant,
}

impl StubTraps {
    /// `warden` is a command that runs [`stand_by`](crate::stand_by).
    pub fn open(qemu: &mut Qemu, warden: &[OsString]) -> Result<Self, Error> {
        let left_behind = qemu.check_stub()?;
        let (ours, theirs) = UnixStream::pair()?;
        let (mut stub, lease) = (Stub::new(ours), Arc::new(Lease::new()?));
        let (vcpus, emulated) = (Vcpus::new(qemu.vcpu_indexes()?), !qemu.uses_kvm()?);
        let handed = [qemu.qmp.wire.as_fd(), stub.wire.as_fd(), lease.as_fd()];
        let warden = Warden::start(warden, handed)?;
        (qemu.qmp.wire.lease, stub.wire.lease) = (Some(lease.clone()), Some(lease.clone()));
        let mut traps =
            Self { stub, lease, warden, vcpus, hold: Hold::None, emulated, asked: Instant::now() };
        match traps.connect(qemu, &theirs, left_behind) {
            Ok(()) => Ok(traps),
            Err(error) => Box::new(traps).close(qemu).and(Err(error)),
        }
    }

    /// The stub gets one end of a socket pair, so no one else can reach it and QEMU opens no file.
    fn connect(&mut self, qemu: &mut Qemu, end: &UnixStream, stale: bool) -> Result<(), Error> {
        self.halt(qemu)?;
        if stale {
            qemu.qmp.human("gdbserver none")?;
        }
        qemu.qmp.execute_passing("getfd", json!({"fdname": CHARDEV}), &[end.as_fd()])?;
        let data = json!({"addr": {"type": "fd", "data": {"str": CHARDEV}}, "server": false});
        let chardev = json!({"id": CHARDEV, "backend": {"type": "socket", "data": data}});
        qemu.qmp.execute("chardev-add", chardev)?;
        let answer = qemu.qmp.human(&format!("gdbserver chardev:{CHARDEV}"))?;
        if !answer.contains("Waiting for gdb connection") {
            qemu.qmp.execute("chardev-remove", json!({"id": CHARDEV}))?;
            return Err(Error::NoStub(answer.trim().into()));
        }
        self.stub.unwatch_all(&self.vcpus.indexes)?;
        self.resume()
    }

    fn stopped(&mut self, hold: Hold, mut stop: Option<Stop>) -> Result<Hit, Error> {
        self.hold = hold;
        self.lease.owes_resume.store(hold == Hold::Ours, SeqCst);
        if stop.is_none() {
            while let Some(later) = self.stub.next_stop(Instant::now())? {
                stop = Some(later);
            }
        }
        Ok(Hit { addresses: self.vcpus.stopped(&mut self.stub, stop)?, tasks: None })
    }

    fn clear(&mut self) -> Result<(), Error> {
        if !self.emulated || self.hold == Hold::Frozen {
            self.vcpus.unreported.clear();
            return Ok(());
        }
        self.vcpus.clear(&mut self.stub)?;
        if std::mem::take(&mut self.stub.overruled) {
            self.hold = Hold::Theirs;
            self.lease.owes_resume.store(false, SeqCst);
        }
        if self.hold == Hold::Theirs && !self.vcpus.stepped.is_empty() {
            self.vcpus.drain(&mut self.stub)?;
            self.stub.overruled = false;
            self.stub.resume_and_pause()?;
        }
        Ok(())
    }

    fn let_go(&mut self) {
        (self.hold, self.stub.interrupted) = (Hold::None, false);
        self.lease.owes_resume.store(false, SeqCst);
        self.lease.at_risk.store(!self.vcpus.watched.is_empty(), SeqCst);
    }
}

impl Traps for StubTraps {
    fn next_hit(&mut self, driver: &mut dyn Driver, wait: Duration) -> Result<Option<Hit>, Error> {
        self.warden.check()?;
        let now = Instant::now();
        let stop = self.stub.next_stop(now + wait)?;
        if stop.is_some_and(|stop| stop.by_trap) {
            self.asked = now;
            return self.stopped(Hold::Ours, stop).map(Some);
        }
        if self.vcpus.watched.is_empty() || (stop.is_none() && now < self.asked + ASK_AFTER) {
            return Ok(None);
        }
        self.asked = now;
        match driver.run_state()? {
            RunState::Trapped => self.stopped(Hold::Ours, None).map(Some),
            // An operator's pause can hide a hit.
            RunState::Paused if stop.is_some() => self.stopped(Hold::Theirs, None).map(Some),
            _ => Ok(None),
        }
    }

    fn halt(&mut self, driver: &mut dyn Driver) -> Result<Hit, Error> {
        if self.hold != Hold::None {
            return Ok(Hit::default());
        }
        self.lease.at_risk.store(true, SeqCst);
        let hold = match driver.run_state()? {
            RunState::Running => {
                self.lease.owes_resume.store(true, SeqCst);
                driver.pause()?;
                Hold::Ours
            }
            RunState::Trapped => Hold::Ours,
            RunState::Paused => Hold::Theirs,
            RunState::Other => Hold::Frozen,
        };
        self.stopped(hold, None)
    }

    fn delay(&self) -> Duration {
        Duration::from_micros(200)
    }

    fn is_halted(&self) -> bool {
        self.hold != Hold::None
    }

    fn watch(&mut self, Watch { address, access, value, .. }: Watch) -> Result<bool, Error> {
        let set = self.stub.watch(address, access)?;
        self.vcpus.watched.extend(set.then_some(Watched { address, access, value }));
        Ok(set)
    }

    fn unwatch(&mut self, Watch { address, access, .. }: Watch) -> Result<(), Error> {
        // A hit that is held back points to its watchpoint.
        self.clear()?;
        if let Some(index) = self.vcpus.watched.iter().position(|word| word.address == address) {
            self.vcpus.watched.swap_remove(index);
        }
        self.stub.unwatch(address, access)
    }

    fn registers_on(&mut self, stack: Range<u64>) -> Result<Option<Registers>, Error> {
        self.vcpus.on(&mut self.stub, stack)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.clear()?;
        if self.hold == Hold::Ours || self.stub.interrupted {
            self.stub.resume()?;
        }
        self.let_go();
        Ok(())
    }

    fn pause(&mut self, driver: &mut dyn Driver) -> Result<(), Error> {
        if self.hold == Hold::Ours {
            self.hold = Hold::Theirs;
        }
        self.clear()?;
        self.lease.owes_resume.store(false, SeqCst);
        if driver.run_state()? == RunState::Trapped {
            self.stub.resume_and_pause()?;
        }
        (self.hold, self.stub.interrupted) = (Hold::Theirs, false);
        Ok(())
    }

    fn close(mut self: Box<Self>, driver: &mut dyn Driver) -> Result<(), Error> {
        let qemu = driver.qemu()?;
        warden::free(qemu, &mut self.stub, &self.lease)?;
        self.warden.dismiss();
        qemu.qmp.wire.lease = None;
        Ok(())
    }
}
