//! Watchpoints on stock QEMU. Each hit, and each change, stops the whole guest.

use std::ffi::OsString;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::json;

use super::lease::Lease;
use super::machine::CHARDEV;
use super::stub::{Access, Stop, Stub};
use super::warden::{self, Warden};
use super::{Error, Qemu, RunState};
use crate::Registers;

/// From QEMU 8.1, the stub keeps a hit to itself if the guest was last resumed over QMP.
const ASK_AFTER: Duration = Duration::from_millis(50);

/// The guest is stopped. vCPUs other than the one named may have hit a trap at the same moment.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Hit {
    pub vcpu: Option<u32>,
    pub address: Option<u64>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Hold {
    None,
    Ours,
    /// Someone else stopped the guest, so it is not ours to resume.
    Theirs,
}

/// Dropping this without [`close`](Self::close) leaves the work to the warden, which also ends the
/// QMP connection.
#[derive(Debug)]
pub struct Traps {
    stub: Stub,
    lease: Arc<Lease>,
    warden: Warden,
    vcpus: Vec<u32>,
    hold: Hold,
    watched: usize,
    asked: Instant,
}

impl Traps {
    /// `warden` is a command that runs [`stand_by`](super::stand_by).
    pub fn open(qemu: &mut Qemu, warden: &[OsString]) -> Result<Self, Error> {
        let left_behind = qemu.check_stub()?;
        let (ours, theirs) = UnixStream::pair()?;
        let (mut stub, lease) = (Stub::new(ours), Arc::new(Lease::new()?));
        let vcpus = qemu.vcpu_indexes()?;
        let handed = [qemu.qmp.wire.as_fd(), stub.wire.as_fd(), lease.as_fd()];
        let warden = Warden::start(warden, handed)?;
        (qemu.qmp.wire.lease, stub.wire.lease) = (Some(lease.clone()), Some(lease.clone()));
        let mut traps = Self {
            stub,
            lease,
            warden,
            vcpus,
            hold: Hold::None,
            watched: 0,
            asked: Instant::now(),
        };
        match traps.connect(qemu, &theirs, left_behind) {
            Ok(()) => Ok(traps),
            Err(error) => traps.close(qemu).and(Err(error)),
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
        self.stub.unwatch_all(&self.vcpus)?;
        self.resume()
    }

    /// Waits for a hit. The guest then stays stopped until [`resume`](Self::resume). The warden
    /// takes over if this is not called for a second while traps are set.
    pub fn next_hit(&mut self, qemu: &mut Qemu, wait: Duration) -> Result<Option<Hit>, Error> {
        let now = Instant::now();
        let hit = match self.stub.next_stop(now + wait)? {
            Some(stop) => hit(stop),
            None if self.watched == 0 || now < self.asked + ASK_AFTER => return Ok(None),
            None if qemu.run_state()? == RunState::Trapped => Some(self.reported_hit()?),
            None => None,
        };
        self.asked = now;
        if hit.is_some() {
            self.lease.owes_resume.store(true, SeqCst);
            self.hold = Hold::Ours;
        }
        Ok(hit)
    }

    /// Stops the guest, so that traps can be changed. A vCPU may have hit one meanwhile.
    pub fn halt(&mut self, qemu: &mut Qemu) -> Result<Hit, Error> {
        if self.hold != Hold::None {
            return Ok(Hit::default());
        }
        self.lease.at_risk.store(true, SeqCst);
        self.hold = match qemu.run_state()? {
            RunState::Running => {
                self.lease.owes_resume.store(true, SeqCst);
                qemu.pause()?;
                Hold::Ours
            }
            RunState::Trapped => Hold::Ours,
            RunState::Paused | RunState::Other => Hold::Theirs,
        };
        self.reported_hit()
    }

    fn reported_hit(&mut self) -> Result<Hit, Error> {
        let mut last = None;
        while let Some(stop) = self.stub.next_stop(Instant::now())? {
            last = hit(stop);
        }
        Ok(last.unwrap_or_default())
    }

    pub fn is_holding(&self) -> bool {
        self.hold != Hold::None
    }

    /// Watches a word of the stopped guest. False if the hypervisor has no watchpoint left.
    pub fn watch(&mut self, address: u64, access: Access) -> Result<bool, Error> {
        let set = self.stub.watch(address, access)?;
        self.watched += usize::from(set);
        Ok(set)
    }

    pub fn unwatch(&mut self, address: u64, access: Access) -> Result<(), Error> {
        self.watched -= 1;
        self.stub.unwatch(address, access)
    }

    /// The registers of the stopped vCPU whose stack pointer is in `stack`. Tries `hit`'s first.
    pub fn registers_on(
        &mut self,
        stack: std::ops::Range<u64>,
        hit: Hit,
    ) -> Result<Option<Registers>, Error> {
        let others = self.vcpus.iter().copied().filter(|vcpu| Some(*vcpu) != hit.vcpu);
        for vcpu in hit.vcpu.into_iter().chain(others) {
            let registers = self.stub.registers(vcpu)?;
            if stack.contains(&registers.sp) {
                return Ok(Some(registers));
            }
        }
        Ok(None)
    }

    /// Lets the guest run on, unless someone else had stopped it.
    pub fn resume(&mut self) -> Result<(), Error> {
        if self.hold == Hold::Ours || self.stub.interrupted {
            self.stub.resume()?;
        }
        self.let_go();
        Ok(())
    }

    /// Leaves the guest paused, for a person to resume. Returns a hit that came meanwhile.
    pub fn pause(&mut self, qemu: &mut Qemu) -> Result<Hit, Error> {
        let hit = self.halt(qemu)?;
        self.lease.owes_resume.store(false, SeqCst);
        if qemu.run_state()? == RunState::Trapped {
            self.stub.resume_and_pause()?;
        }
        (self.hold, self.stub.interrupted) = (Hold::Theirs, false);
        Ok(hit)
    }

    fn let_go(&mut self) {
        (self.hold, self.stub.interrupted) = (Hold::None, false);
        self.lease.owes_resume.store(false, SeqCst);
        self.lease.at_risk.store(self.watched > 0, SeqCst);
    }

    /// Removes every trap and closes the stub.
    pub fn close(mut self, qemu: &mut Qemu) -> Result<(), Error> {
        warden::free(qemu, &mut self.stub, &self.lease)?;
        self.warden.dismiss();
        qemu.qmp.wire.lease = None;
        Ok(())
    }
}

fn hit(stop: Stop) -> Option<Hit> {
    stop.by_trap.then_some(Hit { vcpu: stop.vcpu, address: stop.address })
}
