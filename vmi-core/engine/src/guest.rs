//! Reading a guest without watching it.

use std::collections::HashMap;
use std::ops::Range;
use std::path::Path;
use std::sync::Arc;

use uw_driver::Driver;
use uw_guest::{
    CachedEntry, DirtyFile, DirtyFiles, DirtyWalk, Dump, Extraction, FileHandle, Kernel, Mount,
    MountTable, Profile, ReadError, Runs, Task, Types, VirtAddr,
};
use uw_proto::guest::{Facts, Hypervisor, Listing, Processes};
use uw_proto::vault::Mounts;

use crate::error::Error;
use crate::evidence::message;
use crate::listing::{self, ListingKind};

/// How many dirty files are checked for damage at a time. The guest is held still meanwhile.
const MOST_JUDGED: usize = 128;

/// What can be saved of a guest.
#[derive(Clone, Copy, Debug)]
pub enum Extracted {
    /// The file that the process with this PID runs.
    Program(u32),
    Core(u32),
    Ram,
}

/// One boot of a guest.
#[derive(Clone)]
pub struct Guest {
    pub(crate) kernel: Arc<Kernel>,
    pub(crate) vcpus: usize,
    hypervisor: Option<Hypervisor>,
}

impl Guest {
    /// Finds the kernel in a dump.
    pub fn of_dump(path: &Path, profile: Option<&Profile>) -> Result<Self, Error> {
        let Dump { ram, vcpus } = Dump::open(path)?;
        let kernel = Kernel::discover(ram, &vcpus, profile);
        Ok(Self::new(kernel.map_err(|it| Error::DumpContent(path.into(), it))?, vcpus.len(), None))
    }

    /// Finds the kernel of a running guest. Reading it afterwards needs no connection.
    pub fn of_driver(driver: &mut dyn Driver, profile: Option<&Profile>) -> Result<Self, Error> {
        let ram = match driver.file() {
            Some((backing, size)) => uw_guest::arrange(&backing, size),
            None => driver.ram()?,
        };
        let vcpus = driver.vcpus()?;
        let kernel = Kernel::discover(ram, &vcpus, profile)?;
        let (description, traps) = (driver.describe()?, driver.check_traps());
        let hypervisor = Hypervisor {
            is_qemu: driver.control().monitor().is_ok(),
            version: description.version,
            only_reads: description.only_reads,
            untried: description.untried.unwrap_or_default(),
            kvm: description.kvm,
            holds_one_vcpu: description.holds_one_vcpu,
            has_abandoned_traps: matches!(traps, Ok(true)),
            no_traps: traps.err().map(|error| error.to_string()).unwrap_or_default(),
        };
        Ok(Self::new(kernel, vcpus.len(), Some(hypervisor)))
    }

    fn new(kernel: Kernel, vcpus: usize, hypervisor: Option<Hypervisor>) -> Self {
        let vcpus = if vcpus == 0 { kernel.cpus().len() } else { vcpus };
        Self { kernel: Arc::new(kernel), vcpus, hypervisor }
    }

    /// Whether this boot still runs.
    pub fn is_current(&self) -> bool {
        self.hypervisor.is_none() || self.kernel.is_intact()
    }

    /// Drops the guest's pages that have been read from our resident memory.
    pub fn shed(&self) {
        self.kernel.ram().shed();
    }

    /// What `doctor` reports.
    pub fn facts(&self) -> Facts {
        Facts {
            kernel: self.kernel.release().into(),
            origin: self.kernel.origin(),
            paging_levels: self.kernel.paging_levels().into(),
            counts_io: self.kernel.counts_io(),
            vcpus: self.vcpus as u32,
            memory: self.kernel.ram().size(),
            shared: self.kernel.ram().is_mapped(),
            hypervisor: self.hypervisor.clone(),
        }
    }

    /// The names of every process and kernel thread. It fails rather than leave one out.
    pub fn processes(&self) -> Result<Processes, Error> {
        Ok(Processes { processes: listing::summaries(&self.kernel)? })
    }

    /// The rows of a subject: of the processes with these `pids`, or with none of the whole guest.
    pub fn list(&self, subject: ListingKind, pids: &[u32]) -> Result<Listing, Error> {
        listing::list(&self.kernel, subject, pids)
    }

    /// Begins to read a file out of the guest.
    pub fn extract(&self, what: Extracted) -> Result<Extraction, Error> {
        let (Extracted::Program(pid) | Extracted::Core(pid)) = what else {
            return Ok(self.kernel.extract_ram());
        };
        let task = listing::process(&self.kernel, pid)?.live_thread();
        let file = listing::retried(|| match what {
            Extracted::Core(_) => task.extract_core(&mut listing::budget()),
            _ => task.extract_program(),
        });
        file.map_err(|error| match error {
            ReadError::Absent(_) => Error::NoMemory(pid),
            _ => error.into(),
        })
    }

    /// The next offsets and bytes of such a file. `None` at its end.
    pub fn continue_extraction(&self, file: &mut Extraction) -> Result<Option<Runs>, Error> {
        file.step(&self.kernel).ok().filter(|_| self.is_current()).ok_or(Error::Vanished)
    }

    /// The kernel's types, from the `profile` that it was found with or else from its memory.
    pub fn types(&self, profile: Option<&Profile>) -> Result<Types, Error> {
        Ok(self.kernel.types(profile)?)
    }

    /// The mounts of the first process, and the overlayfs mounts of containers.
    pub fn mounts(&self) -> Result<Mounts, Error> {
        let outer = self.first_mounts()?;
        let (mut mounts, contained) = (outer.clone(), self.kernel.contained_overlays(&outer));
        self.kernel.add_layers(&mut mounts, &outer);
        let marked = |it| uw_proto::vault::Mount { is_contained: true, ..message::mount(it) };
        let own = mounts.into_iter().map(message::mount);
        Ok(Mounts { mounts: own.chain(contained.into_iter().map(marked)).collect() })
    }

    pub(crate) fn first_mounts(&self) -> Result<Vec<Mount>, ReadError> {
        self.kernel.first_process()?.mounts()
    }

    /// The files of those mounts whose latest content is not on the disk yet.
    pub fn dirty_files(&self, with_flushed: bool) -> DirtyFiles {
        let found = self.first_mounts().and_then(|it| self.kernel.dirty_files(&it, with_flushed));
        found.ok().filter(|_| self.is_current()).unwrap_or_default()
    }

    /// Of the dirty files that were changed last, those that may be damage.
    pub fn suspect_files(&self) -> Vec<DirtyFile> {
        let (kernel, mounts) = (&*self.kernel, self.first_mounts().unwrap_or_default());
        let files = kernel.last_changed_files(&mounts).into_iter().take(MOST_JUDGED);
        let (suspects, mounts) =
            (files.filter(|it| uw_observe::may_be_damage(kernel, it)), MountTable::new(&mounts));
        suspects.filter_map(|it| kernel.named_file(&mounts, it.address)).collect()
    }

    /// What the page cache has of a range of such a file, unless the file is gone.
    pub fn cached_runs(&self, file: FileHandle, range: Range<u64>) -> Option<Runs> {
        self.kernel.read_cached(file, range).filter(|_| self.is_current())
    }

    /// The cached children of a folder of those mounts, unless the folder is not cached.
    pub fn cached_names(&self, folder: &[u8]) -> Option<HashMap<Vec<u8>, CachedEntry>> {
        self.kernel.cached_names(&self.first_mounts().ok()?, folder).filter(|_| self.is_current())
    }

    /// Fills `buffer` from a process's address space, or from the kernel's.
    pub fn read(&self, pid: Option<u32>, address: u64, buffer: &mut [u8]) -> Result<(), Error> {
        let space = match pid {
            Some(pid) => {
                let task = self.thread(pid).or_else(|_| listing::process(&self.kernel, pid))?;
                task.live_thread().user_space()?
            }
            None => self.kernel.space(),
        };
        Ok(space.read(VirtAddr(address), buffer)?)
    }

    /// The kernel's symbols and types, as a profile.
    pub fn export(&self, format: uw_guest::ProfileFormat) -> Result<String, uw_guest::ExportError> {
        self.kernel.export(format)
    }

    /// For benchmarks: reads a thread's `pt_regs` this often, and counts the times that it changed.
    pub fn reread_registers(&self, tid: u32, times: u32) -> Result<u32, Error> {
        let (ram, (_, at)) = (self.kernel.ram(), self.thread(tid)?.registers()?);
        let (mut last, mut changes) = ([0; 21], 0);
        for _ in 0..times {
            let words = ram.read_words(at).map_err(ReadError::from)?;
            changes += u32::from(std::mem::replace(&mut last, words) != words);
        }
        Ok(changes)
    }

    /// For tests and benchmarks: the inode of each file that a scan finds dirty, and whether it
    /// may be damage.
    pub fn scan_dirty_files(&self) -> Vec<(u64, bool)> {
        let kernel = &*self.kernel;
        let files = |mut walk: DirtyWalk| std::iter::from_fn(move || walk.step(kernel)).flatten();
        let files = kernel.dirty_walks(None).flat_map(files);
        let files = files.filter(|it| it.has_name && !kernel.was_only_read(it));
        files.map(|it| (it.stamp.number, uw_observe::may_be_damage(kernel, &it))).collect()
    }

    /// The address of a kernel symbol.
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
