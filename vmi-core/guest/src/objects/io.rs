//! `task_io_accounting`: the reads and writes that the guest counts for us.

use uw_driver::PhysAddr;

use crate::layout::Io;
use crate::{Kernel, ReadError, Task};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoCounters {
    /// Calls of the read family, on any descriptor.
    pub reads: u64,
    pub writes: u64,
    /// Bytes of clean file pages made dirty, by any route.
    pub dirtied: u64,
}

fn layout(kernel: &Kernel) -> Result<&Io, ReadError> {
    kernel.layout.io.as_ref().ok_or(ReadError::Unsupported("CONFIG_TASK_IO_ACCOUNTING"))
}

impl IoCounters {
    /// *Hot.* Reads at an address from [`Task::io_address`], in one read.
    #[inline]
    pub fn at(kernel: &Kernel, address: PhysAddr) -> Result<Self, ReadError> {
        Self::read(kernel, kernel.memory.direct.start.wrapping_add(address.0))
    }

    #[inline]
    fn read(kernel: &Kernel, address: u64) -> Result<Self, ReadError> {
        let at = layout(kernel)?;
        let [reads, writes, dirtied] =
            kernel.memory.fields(address, [at.reads, at.writes, at.dirtied])?;
        Ok(Self { reads, writes, dirtied })
    }

    fn plus(self, other: Self) -> Self {
        Self {
            reads: self.reads.saturating_add(other.reads),
            writes: self.writes.saturating_add(other.writes),
            dirtied: self.dirtied.saturating_add(other.dirtied),
        }
    }
}

impl Task<'_> {
    /// *Hot.* This thread's own counters.
    pub fn io(&self) -> Result<IoCounters, ReadError> {
        IoCounters::read(self.kernel, self.address.wrapping_add(layout(self.kernel)?.of_task))
    }

    /// *Hot.* For [`IoCounters::at`].
    pub fn io_address(&self) -> Result<PhysAddr, ReadError> {
        self.kernel.memory.locate(self.address.wrapping_add(layout(self.kernel)?.of_task))
    }

    /// For [`IoCounters::at`]: the total of the process's ended threads and reaped children.
    pub fn ended_io_address(&self) -> Result<PhysAddr, ReadError> {
        self.kernel.memory.locate(self.signal()?.wrapping_add(layout(self.kernel)?.of_ended))
    }

    /// The sum over the live and the ended threads of the process, never over its children.
    ///
    /// The kernel adds reaped children and ended threads to one total. Once a process has reaped a
    /// child, `reads` and `writes` therefore hold its live threads only, and may fall. `dirtied` is
    /// kept apart and stays whole.
    pub fn process_io(&self) -> Result<IoCounters, ReadError> {
        let (at, signal) = (layout(self.kernel)?, self.signal()?);
        // In this order, a child or a thread that ends meanwhile is never counted in excess.
        let mut total = IoCounters::read(self.kernel, signal.wrapping_add(at.of_ended))?;
        let offsets = [at.children_faults, at.children_switches, at.ended_threads_sectors];
        let [faults, switches, sectors] = self.kernel.memory.fields(signal, offsets)?;
        if faults | switches != 0 {
            total = IoCounters { reads: 0, writes: 0, dirtied: sectors.saturating_mul(512) };
        }
        self.threads()?.iter().try_fold(total, |total, thread| Ok(total.plus(thread.io()?)))
    }
}
