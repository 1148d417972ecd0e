//! The one owner of a guest's hypervisor connection and its watchdog.
//!
//! Whoever has borrowed the connection runs every command. A watch borrows it for as long as it
//! runs, and so chooses a moment at which no trap holds the guest. With no watch, the caller of a
//! command borrows it for that command alone.

use std::collections::VecDeque;
use std::path::PathBuf;
use std::sync::mpsc::{SyncSender, sync_channel};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::thread::Thread;
use std::time::Duration;

use crate::libvirt::Domain;
use crate::libvmi::Libvmi;
use crate::qemu::Qemu;
use crate::watchdog::Watchdog;
use crate::xen::Xen;
use crate::{Control, Driver, Error};

/// Where a running guest is.
#[derive(Clone)]
pub enum Target {
    /// A QMP socket. `timeout` replaces the usual limits on QEMU's greeting and answers.
    Qmp { socket: PathBuf, timeout: Option<Duration> },
    /// A domain of libvirt's QEMU driver.
    Libvirt(Arc<Domain>),
    /// The name of a Xen domain.
    Xen(String),
    /// The name of a guest that LibVMI can open.
    Libvmi(String),
}

/// One guest's hypervisor. It needs no guest kernel, and any thread may use it.
pub struct Machine {
    target: Target,
    watchdog_program: PathBuf,
    state: Mutex<ConnectionState>,
    returned: Condvar,
}

#[derive(Default)]
struct ConnectionState {
    /// The connection, unless it is borrowed or has to be made anew.
    driver: Option<Box<dyn Driver>>,
    borrower: Option<Thread>,
    commands: VecDeque<Command>,
    is_closed: bool,
}

type Work = Box<dyn FnOnce(&mut dyn Control) -> Result<(), Error> + Send>;

/// Something to be done with the connection, whose caller waits for it.
pub struct Command {
    work: Work,
    done: SyncSender<Result<(), Error>>,
}

/// The sole use of a machine's connection. Dropping it runs the commands that still wait.
pub struct Borrowed<'a> {
    machine: &'a Machine,
    driver: Option<Box<dyn Driver>>,
}

impl Machine {
    /// A machine that connects when it is first used. `watchdog_program` must call
    /// [`run_watchdog`](crate::run_watchdog).
    pub fn new(target: Target, watchdog_program: PathBuf) -> Self {
        Self { target, watchdog_program, state: Mutex::default(), returned: Condvar::new() }
    }

    fn state(&self) -> MutexGuard<'_, ConnectionState> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn connect(&self) -> Result<Box<dyn Driver>, Error> {
        if self.state().is_closed {
            return Err(Error::Closed);
        }
        let watchdog = Arc::new(Watchdog::new(self.watchdog_program.clone())?);
        Ok(match &self.target {
            Target::Qmp { socket, timeout } => Box::new(Qemu::at(socket, *timeout, watchdog)?),
            Target::Libvirt(domain) => Box::new(Qemu::of_domain(domain.clone(), watchdog)?),
            Target::Xen(name) => Box::new(Xen::connect(name, watchdog)?),
            Target::Libvmi(name) => Box::new(Libvmi::connect(name, watchdog)?),
        })
    }

    /// Whether the guest runs on QEMU, and so takes QMP commands.
    pub fn is_qemu(&self) -> bool {
        matches!(self.target, Target::Qmp { .. } | Target::Libvirt(_))
    }

    /// Waits for the connection to be free, and takes it. A command unparks the calling thread.
    pub fn borrow(&self) -> Borrowed<'_> {
        let state = self.returned.wait_while(self.state(), |state| state.borrower.is_some());
        self.lend(state.unwrap_or_else(PoisonError::into_inner))
    }

    fn lend(&self, mut state: MutexGuard<'_, ConnectionState>) -> Borrowed<'_> {
        state.borrower = Some(std::thread::current());
        Borrowed { machine: self, driver: state.driver.take() }
    }

    /// The oldest command that waits, for the borrower to run.
    pub fn next_command(&self) -> Option<Command> {
        self.state().commands.pop_front()
    }

    /// Has `work` done with the connection, and waits for its result.
    pub fn run<T: Send + 'static>(
        &self,
        work: impl FnOnce(&mut dyn Control) -> Result<T, Error> + Send + 'static,
    ) -> Result<T, Error> {
        let ((give, result), (done, outcome)) = (sync_channel(1), sync_channel(1));
        let work: Work = Box::new(move |driver| work(driver).map(|value| _ = give.send(value)));
        let mut state = self.state();
        state.commands.push_back(Command { work, done });
        match &state.borrower {
            Some(borrower) => {
                borrower.unpark();
                drop(state);
            }
            // Returning the connection runs the command.
            None => drop(self.lend(state)),
        }
        outcome.recv().unwrap_or(Err(Error::Closed))?;
        result.recv().map_err(|_| Error::Closed)
    }

    /// Ends the connection and the watchdog for good, once the borrower has returned them.
    pub fn close(&self) {
        let mut borrowed = self.borrow();
        self.state().is_closed = true;
        borrowed.disconnect();
    }
}

impl Command {
    /// Runs the command and answers its caller.
    pub fn run(self, driver: &mut dyn Control) {
        let _ = self.done.send((self.work)(driver));
    }
}

impl Borrowed<'_> {
    /// The connection, which is made anew after a [`disconnect`](Self::disconnect).
    pub fn driver(&mut self) -> Result<&mut dyn Driver, Error> {
        let driver = self.driver.take().map_or_else(|| self.machine.connect(), Ok)?;
        Ok(&mut **self.driver.insert(driver))
    }

    /// Ends the connection. Its watchdog frees the guest if that is needed, and ends too.
    pub fn disconnect(&mut self) {
        self.driver = None;
    }

    fn run(&mut self, command: Command) {
        // Nobody has looked at an idle connection, whose QEMU or watchdog may have gone.
        if self.driver.as_mut().is_some_and(|driver| driver.control().was_reset().is_err()) {
            self.disconnect();
        }
        match self.driver() {
            Ok(driver) => command.run(driver.control()),
            Err(error) => _ = command.done.send(Err(error)),
        }
    }
}

impl Drop for Borrowed<'_> {
    fn drop(&mut self) {
        if std::thread::panicking() {
            self.disconnect();
        }
        let mut state = self.machine.state();
        while let Some(command) = state.commands.pop_front() {
            drop(state);
            self.run(command);
            state = self.machine.state();
        }
        (state.driver, state.borrower) = (self.driver.take(), None);
        self.machine.returned.notify_all();
    }
}
