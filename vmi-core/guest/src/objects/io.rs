//! `task_io_accounting`: the reads and writes that the guest counts for us.

use uw_driver::PhysAddr;

use crate::{Kernel, ReadError, Task};

/// A thread's counts of reads and writes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct IoCounters {
    /// Calls of the read family, on any descriptor.
    pub reads: u64,
    pub writes: u64,
    /// Bytes of clean file pages made dirty, by any route.
    pub dirtied: u64,
}

impl IoCounters {
    /// Reads the counters at an address from [`Task::io_address`], in one read. *Hot.*
    #[inline]
    pub fn at(kernel: &Kernel, address: PhysAddr) -> Result<Self, ReadError> {
        Self::read(kernel, kernel.memory.direct.start.wrapping_add(address.0))
    }

    #[inline]
    fn read(kernel: &Kernel, address: u64) -> Result<Self, ReadError> {
        let at = kernel.layout.io?;
        let [reads, writes, dirtied] =
            kernel.memory.fields(address, [at.reads, at.writes, at.dirtied])?;
        Ok(Self { reads, writes, dirtied })
    }
}

impl Task<'_> {
    /// This thread's own counters. *Hot.*
    pub fn io(&self) -> Result<IoCounters, ReadError> {
        IoCounters::read(self.kernel, self.address.wrapping_add(self.kernel.layout.io?.of_task))
    }

    /// Where this thread's own counters are, for [`IoCounters::at`]. *Hot.*
    pub fn io_address(&self) -> Result<PhysAddr, ReadError> {
        self.kernel.memory.locate(self.address.wrapping_add(self.kernel.layout.io?.of_task))
    }
}
