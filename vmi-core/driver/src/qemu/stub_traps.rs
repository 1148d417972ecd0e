//! Watchpoints on stock QEMU. Each hit, and each change, stops the whole guest.
//!
//! That stops the guest's clock too, flushes every disk, and sends two events on every QMP socket.
//! An operator's `stop` is ignored during a hit.

use std::ops::Range;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::sync::atomic::Ordering::SeqCst;
use std::time::{Duration, Instant};

use serde_json::json;

use super::packets::StopReply;
use super::queries::STUB_CHARDEV as CHARDEV;
use super::stopped::Vcpus;
use super::stub::Stub;
use super::unreported::Watched;
use crate::watchdog::protocol::WatchdogRequest;
use crate::watchdog::{Lease, Watchdog};
use crate::{Control, Error, Hit, Monitor, Registers, RunState, Traps, Watchpoint};

/// How long without a hit before QMP is asked whether the guest has stopped. From QEMU 8.1, the
/// stub does not report a hit if the guest was last resumed over QMP.
const ASK_AFTER: Duration = Duration::from_millis(50);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum StopOwner {
    None,
    Ours,
    /// Someone else stopped the guest, so it is not ours to resume.
    Theirs,
    /// It is migrating or has failed, and must not run a single step.
    Frozen,
}

/// Watchpoints through the GDB stub. Dropping this without [`close`](Traps::close) leaves their
/// removal to the watchdog, which also ends the QMP connection.
#[derive(Debug)]
pub struct StubTraps {
    stub: Stub,
    lease: Arc<Lease>,
    /// `None` once the traps have been removed.
    watchdog: Option<Arc<Watchdog>>,
    vcpus: Vcpus,
    emulated: bool,
    hold: StopOwner,
    asked: Instant,
}

impl StubTraps {
    /// Starts the stub, and gives the watchdog a copy of its socket.
    pub fn open(qemu: &mut dyn Control, watchdog: Arc<Watchdog>) -> Result<Self, Error> {
        let qmp = qemu.monitor()?;
        let left_behind = qmp.check_stub()?;
        let (vcpus, emulated) = (Vcpus::new(qmp.vcpu_numbers("cpu-index")?), !qmp.uses_kvm()?);
        let ((ours, theirs), lease) = (UnixStream::pair()?, watchdog.lease.clone());
        qemu.start_watchdog()?;
        watchdog.request_with(WatchdogRequest::BeginTraps, Some(ours.as_fd()))?;
        let (stub, watchdog) = (Stub::new(ours, Some(lease.clone())), Some(watchdog));
        let mut traps = Self {
            stub,
            lease,
            watchdog,
            vcpus,
            hold: StopOwner::None,
            emulated,
            asked: Instant::now(),
        };
        match traps.connect(qemu, &theirs, left_behind) {
            Ok(()) => Ok(traps),
            Err(error) => Box::new(traps).close(qemu).and(Err(error)),
        }
    }

    /// Starts the stub on one end of a socket pair, so that no one else can reach it and QEMU opens
    /// no file.
    fn connect(
        &mut self,
        qemu: &mut dyn Control,
        end: &UnixStream,
        stale: bool,
    ) -> Result<(), Error> {
        qemu.monitor()?.set_stub_in_use(true);
        self.halt(qemu)?;
        let qmp = qemu.monitor()?;
        if stale {
            qmp.human("gdbserver none")?;
        }
        qmp.execute_with("getfd", json!({"fdname": CHARDEV}), Some(end.as_fd()))?;
        let data = json!({"addr": {"type": "fd", "data": {"str": CHARDEV}}, "server": false});
        let chardev = json!({"id": CHARDEV, "backend": {"type": "socket", "data": data}});
        qmp.execute("chardev-add", chardev)?;
        let answer = qmp.human(&format!("gdbserver chardev:{CHARDEV}"))?;
        if !answer.contains("Waiting for gdb connection") {
            qmp.execute("chardev-remove", json!({"id": CHARDEV}))?;
            return Err(Error::NoStub(answer.trim().into()));
        }
        self.stub.unwatch_all(&self.vcpus.indexes)?;
        self.resume()
    }

    fn stopped(&mut self, hold: StopOwner, mut stop: Option<StopReply>) -> Result<Hit, Error> {
        self.hold = hold;
        self.lease.set_owes_resume(hold == StopOwner::Ours);
        if stop.is_none() {
            while let Some(later) = self.stub.next_stop(Instant::now())? {
                stop = Some(later);
            }
        }
        Ok(Hit { addresses: self.vcpus.stopped(&mut self.stub, stop)?, tasks: None })
    }

    fn clear(&mut self) -> Result<(), Error> {
        if !self.emulated || self.hold == StopOwner::Frozen {
            self.vcpus.unreported.clear();
            return Ok(());
        }
        self.vcpus.clear(&mut self.stub)?;
        if std::mem::take(&mut self.stub.paused_by_other) {
            self.hold = StopOwner::Theirs;
            self.lease.set_owes_resume(false);
        }
        if self.hold == StopOwner::Theirs && !self.vcpus.stepped.is_empty() {
            self.vcpus.drain(&mut self.stub)?;
            self.stub.paused_by_other = false;
            self.stub.resume_and_pause()?;
        }
        Ok(())
    }

    fn clear_hold(&mut self) {
        (self.hold, self.stub.interrupted) = (StopOwner::None, false);
        self.lease.set_owes_resume(false);
        self.lease.has_traps.store(!self.vcpus.watched.is_empty(), SeqCst);
    }
}

impl Traps for StubTraps {
    fn next_hit(&mut self, driver: &mut dyn Control, wait: Duration) -> Result<Option<Hit>, Error> {
        let now = Instant::now();
        let stop = self.stub.next_stop(now + wait)?;
        if stop.is_some_and(|stop| stop.by_trap) {
            self.asked = now;
            return self.stopped(StopOwner::Ours, stop).map(Some);
        }
        if self.vcpus.watched.is_empty() || (stop.is_none() && now < self.asked + ASK_AFTER) {
            return Ok(None);
        }
        self.asked = now;
        match driver.run_state()? {
            RunState::Trapped => self.stopped(StopOwner::Ours, None).map(Some),
            // An operator's pause can hide a hit.
            RunState::Paused if stop.is_some() => self.stopped(StopOwner::Theirs, None).map(Some),
            _ => Ok(None),
        }
    }

    fn halt(&mut self, driver: &mut dyn Control) -> Result<Hit, Error> {
        if self.hold != StopOwner::None {
            return Ok(Hit::default());
        }
        self.lease.has_traps.store(true, SeqCst);
        let hold = match driver.run_state()? {
            RunState::Running => {
                driver.halt()?;
                StopOwner::Ours
            }
            RunState::Trapped => StopOwner::Ours,
            RunState::Paused => StopOwner::Theirs,
            RunState::Other => StopOwner::Frozen,
        };
        self.stopped(hold, None)
    }

    fn delay(&self) -> Duration {
        Duration::from_micros(200)
    }

    fn is_halted(&self) -> bool {
        self.hold != StopOwner::None
    }

    fn watch(
        &mut self,
        Watchpoint { address, access, value, .. }: Watchpoint,
    ) -> Result<bool, Error> {
        let set = self.stub.watch(address, access)?;
        self.vcpus.watched.extend(set.then_some(Watched { address, access, value }));
        Ok(set)
    }

    fn unwatch(&mut self, Watchpoint { address, access, .. }: Watchpoint) -> Result<(), Error> {
        // A hit that is held back points to its watchpoint.
        self.clear()?;
        if let Some(index) = self.vcpus.watched.iter().position(|word| word.address == address) {
            self.vcpus.watched.swap_remove(index);
        }
        self.stub.unwatch(address, access)
    }

    fn registers_on(&mut self, stack: Range<u64>) -> Result<Option<Registers>, Error> {
        self.vcpus.registers_on(&mut self.stub, stack)
    }

    fn resume(&mut self) -> Result<(), Error> {
        self.clear()?;
        if self.hold == StopOwner::Ours || self.stub.interrupted {
            self.stub.resume()?;
        }
        self.clear_hold();
        Ok(())
    }

    fn pause(&mut self, driver: &mut dyn Control) -> Result<(), Error> {
        if self.hold == StopOwner::Ours {
            self.hold = StopOwner::Theirs;
        }
        self.clear()?;
        self.lease.set_owes_resume(false);
        if driver.run_state()? == RunState::Trapped {
            self.stub.resume_and_pause()?;
        }
        (self.hold, self.stub.interrupted) = (StopOwner::Theirs, false);
        Ok(())
    }

    fn close(mut self: Box<Self>, driver: &mut dyn Control) -> Result<(), Error> {
        remove_traps(driver.monitor()?, &mut self.stub, &self.lease)?;
        self.watchdog.take().map_or(Ok(()), |watchdog| watchdog.request(WatchdogRequest::EndTraps))
    }
}

impl Drop for StubTraps {
    fn drop(&mut self) {
        self.watchdog.iter().for_each(|watchdog| watchdog.end());
    }
}

/// Removes every trap and closes the stub. A guest that someone else paused stays paused.
pub fn remove_traps(qmp: &mut dyn Monitor, stub: &mut Stub, lease: &Lease) -> Result<(), Error> {
    qmp.set_stub_in_use(true);
    let (vcpus, state) = (qmp.vcpu_numbers("cpu-index")?, qmp.run_state()?);
    if matches!(state, RunState::Running | RunState::Trapped) {
        lease.set_owes_resume(true);
        qmp.ask("stop")?;
    }
    if is_stub_started(qmp)? {
        while stub.next_stop(Instant::now())?.is_some() {}
        // Whatever fails here, the guest must not be left stopped.
        let _ = stub.unwatch_all(&vcpus);
        if lease.owes_resume() && lease.has_traps.load(SeqCst) && !qmp.uses_kvm()? {
            // A hit that QEMU holds back would outlive us, and make it abort under the next traps.
            let _ = vcpus.iter().try_for_each(|&vcpu| match stub.is_halted(vcpu)? {
                true => Ok(()),
                false => stub.step(vcpu),
            });
        }
        if stub.paused_by_other {
            lease.set_owes_resume(false);
            let _ = stub.resume_and_pause();
        }
        qmp.human("gdbserver none")?;
    }
    if (lease.owes_resume() || stub.interrupted) && state != RunState::Other {
        qmp.ask("cont")?;
        // A vCPU can still report a hit from before its watchpoint went.
        while qmp.run_state()? == RunState::Trapped {
            qmp.ask("cont")?;
        }
    }
    lease.set_owes_resume(false);
    lease.has_traps.store(false, SeqCst);
    qmp.set_stub_in_use(false);
    // libvirt takes the leases again when it resumes a domain, as it will one that is paused now.
    if qmp.drops_leases() && qmp.run_state()? == RunState::Running {
        lease.set_owes_resume(true);
        qmp.ask("stop")?;
        qmp.ask("cont")?;
        lease.set_owes_resume(false);
    }
    Ok(())
}

/// Whether the stub has our socket. One that it never got would answer no packet, and is removed.
fn is_stub_started(qmp: &mut dyn Monitor) -> Result<bool, Error> {
    if qmp.chardev(CHARDEV)?.is_none() {
        return Ok(false);
    }
    // QEMU refuses to remove a device that is in use.
    match qmp.execute("chardev-remove", json!({"id": CHARDEV})) {
        Err(Error::Refused { .. }) => Ok(true),
        removed => removed.map(|_| false),
    }
}

#[cfg(test)]
mod tests {
    use std::os::fd::BorrowedFd;

    use serde_json::Value;

    use super::*;

    /// A domain whose libvirt fails one command, which it counts down to.
    #[derive(Default)]
    struct FlakyDomain {
        fails_in: i32,
        is_paused: bool,
        has_leases: bool,
        stub_in_use: bool,
    }

    impl Monitor for FlakyDomain {
        fn execute_with(
            &mut self,
            command: &str,
            _: Value,
            _: Option<BorrowedFd>,
        ) -> Result<Value, Error> {
            self.fails_in -= 1;
            match command {
                _ if self.fails_in == 0 => return Err(Error::Timeout),
                "stop" => (self.is_paused, self.has_leases) = (true, false),
                "cont" => (self.is_paused, self.has_leases) = (false, !self.stub_in_use),
                _ => {}
            }
            Ok(json!({"status": if self.is_paused { "paused" } else { "running" }}))
        }

        fn was_reset(&mut self) -> Result<bool, Error> {
            Ok(false)
        }

        fn process_id(&self) -> Option<i32> {
            None
        }

        fn set_stub_in_use(&mut self, in_use: bool) {
            self.stub_in_use = in_use;
        }

        fn drops_leases(&self) -> bool {
            true
        }

        fn resume_without_reply(&mut self) -> Result<(), Error> {
            unreachable!()
        }
    }

    #[test]
    fn a_second_try_leaves_a_domain_as_it_was_wherever_libvirt_failed_in_the_first() {
        for (fails_in, is_paused) in (1..20).flat_map(|at| [(at, false), (at, true)]) {
            let mut domain = FlakyDomain { fails_in, is_paused, ..Default::default() };
            let mut stub = Stub::new(UnixStream::pair().unwrap().0, None);
            let lease = Lease::new().unwrap();
            let mut remove = || remove_traps(&mut domain, &mut stub, &lease);
            remove().or_else(|_| remove()).unwrap();
            assert_eq!(
                (domain.is_paused, domain.has_leases),
                (is_paused, !is_paused),
                "{fails_in}"
            );
        }
    }
}
