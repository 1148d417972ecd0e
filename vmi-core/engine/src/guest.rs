//! Reading a guest without watching it.

use std::sync::Arc;

use serde::Serialize;
use uw_driver::Driver;
use uw_guest::{Dump, Kernel, Profile, Task, VirtAddr};
use uw_record::Escaped;

use crate::{Error, Target};

/// One boot of a guest.
#[derive(Clone)]
pub struct Guest {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) vcpus: usize,
    hypervisor: Option<Hypervisor>,
}

#[derive(Clone, Debug, Serialize)]
struct Hypervisor {
    driver: &'static str,
    version: String,
    only_reads: bool,
    /// Why it is experimental.
    untried: Option<String>,
    kvm: bool,
    channel: bool,
    /// A monitor and its warden both died, and their traps are still set.
    abandoned: bool,
    /// Why traps cannot be had.
    no_traps: Option<String>,
}

/// What `doctor` reports.
#[derive(Debug, Serialize)]
pub struct Facts<'a> {
    kernel: &'a str,
    build_id: Option<&'a str>,
    origin: String,
    paging_levels: u8,
    counts_io: bool,
    vcpus: usize,
    memory: u64,
    shared: bool,
    qemu: Option<&'a Hypervisor>,
    /// Xen or LibVMI.
    other: Option<&'a Hypervisor>,
}

#[derive(Debug, Serialize)]
pub struct Listed {
    pid: u32,
    ppid: u32,
    /// `None` when it could not be read.
    uid: Option<u32>,
    comm: String,
    threads: usize,
    kernel_thread: bool,
    argv: Vec<String>,
}

impl Guest {
    /// Gives the QMP socket back before it returns.
    pub fn open(target: &Target, profile: Option<&Profile>) -> Result<Self, Error> {
        match target {
            Target::Dump(path) => {
                let Dump { ram, vcpus } = Dump::open(path)?;
                let kernel = Kernel::discover(ram, &vcpus, profile)
                    .map_err(|cause| Error::DumpContent(path.clone(), cause))?;
                let vcpus = if vcpus.is_empty() { kernel.cpus().len() } else { vcpus.len() };
                Ok(Self { kernel: Arc::new(kernel), vcpus, hypervisor: None })
            }
            _ => Self::of(&mut *target.connect()?, profile),
        }
    }

    pub(crate) fn of(driver: &mut dyn Driver, profile: Option<&Profile>) -> Result<Self, Error> {
        let ram = match driver.file() {
            Some((backing, size)) => uw_guest::arrange(&backing, size),
            None => driver.ram()?,
        };
        let vcpus = driver.vcpus()?;
        let kernel = Arc::new(Kernel::discover(ram, &vcpus, profile)?);
        let (description, traps) = (driver.describe()?, driver.check_traps());
        let hypervisor = Hypervisor {
            driver: description.name,
            version: description.version,
            only_reads: description.only_reads,
            untried: description.untried,
            kvm: description.kvm,
            channel: description.holds_one_vcpu,
            abandoned: matches!(traps, Ok(true)),
            no_traps: traps.err().map(|error| error.to_string()),
        };
        let vcpus = if vcpus.is_empty() { kernel.cpus().len() } else { vcpus.len() };
        Ok(Self { kernel, vcpus, hypervisor: Some(hypervisor) })
    }

    /// False once the guest has rebooted.
    pub fn is_current(&self) -> bool {
        self.hypervisor.is_none() || self.kernel.is_intact()
    }

    pub fn shed(&self) {
        self.kernel.ram().shed();
    }

    pub fn facts(&self) -> Facts<'_> {
        let is_qemu = |it: &&Hypervisor| it.driver.starts_with("qemu");
        Facts {
            kernel: self.kernel.release(),
            build_id: self.kernel.build_id(),
            origin: self.kernel.origin(),
            paging_levels: self.kernel.paging_levels(),
            counts_io: self.kernel.counts_io(),
            vcpus: self.vcpus,
            memory: self.kernel.ram().size(),
            shared: self.kernel.ram().is_mapped(),
            qemu: self.hypervisor.as_ref().filter(is_qemu),
            other: self.hypervisor.as_ref().filter(|it| !is_qemu(it)),
        }
    }

    pub fn processes(&self) -> Result<Vec<Listed>, Error> {
        let processes = self.kernel.processes().map_err(uw_guest::DiscoveryError::from)?;
        let mut listed: Vec<_> = processes.into_iter().filter_map(list).collect();
        listed.sort_by_key(|process| process.pid);
        Ok(listed)
    }

    /// Fills `buffer` from a process's address space, or from the kernel's.
    pub fn read(&self, pid: Option<u32>, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let space = match pid {
            Some(pid) => self.thread(pid)?.user_space()?,
            None => self.kernel.space(),
        };
        Ok(space.read(VirtAddr(address), buffer)?)
    }

    pub fn export(&self, format: uw_guest::ProfileFormat) -> Result<String, uw_guest::ExportError> {
        self.kernel.export(format)
    }

    /// For benchmarks: reads a thread's `pt_regs` this often, and counts the times that it changed.
    pub fn reread_registers(&self, tid: u32, times: u32) -> Result<u32, Error> {
        let (ram, (_, at)) = (self.kernel.ram(), self.thread(tid)?.registers()?);
        let (mut last, mut changes) = ([0; 21], 0);
        for _ in 0..times {
            let words = ram.read_words(at).map_err(uw_guest::ReadError::from)?;
            changes += u32::from(std::mem::replace(&mut last, words) != words);
        }
        Ok(changes)
    }

    pub fn symbol(&self, name: &str) -> Option<u64> {
        self.kernel.symbol(name).map(|address| address.0)
    }

    /// The process that has a thread with this id.
    pub(crate) fn pid_of(&self, tid: u32) -> Result<u32, Error> {
        let identity = self.thread(tid)?.identity()?;
        if identity.kernel_thread { Err(Error::KernelThread(tid)) } else { Ok(identity.pid) }
    }

    fn thread(&self, tid: u32) -> Result<Task<'_>, Error> {
        let processes = self.kernel.processes().map_err(uw_guest::DiscoveryError::from)?;
        let mut threads = processes.iter().flat_map(|it| it.threads().unwrap_or_default());
        let wanted = |task: &Task<'_>| task.identity().is_ok_and(|identity| identity.tid == tid);
        threads.find(wanted).ok_or(Error::NoProcess(tid))
    }
}

fn list(task: Task<'_>) -> Option<Listed> {
    let identity = task.identity().ok()?;
    let argv = task.command_line().unwrap_or_default();
    Some(Listed {
        pid: identity.pid,
        ppid: task.parent().and_then(|parent| parent.identity()).ok()?.pid,
        uid: task.uid().ok(),
        comm: identity.comm.to_string(),
        threads: task.threads().map_or(1, |threads| threads.len()),
        kernel_thread: identity.kernel_thread,
        argv: argv.iter().map(|word| Escaped(word).to_string()).collect(),
    })
}
