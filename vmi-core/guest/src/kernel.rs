//! One boot of one kernel.

use std::ops::Range;

use uw_driver::{PhysAddr, Ram};

use crate::layout::Layout;
use crate::memory::Memory;
use crate::profile::{Symbols, Types};
use crate::{AddressSpace, ReadError, VirtAddr};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Cpu {
    pub index: u32,
    /// The per-CPU word that holds the address of the running task.
    pub current_task: PhysAddr,
}

/// Holds only what stays the same until the guest reboots, and caches nothing else.
pub struct Kernel {
    pub(crate) memory: Memory,
    pub(crate) layout: Layout,
    pub(crate) boot: Boot,
    pub(crate) description: Description,
}

pub(crate) struct Description {
    pub release: String,
    pub build_id: Option<String>,
    pub origin: String,
    pub symbols: Symbols,
    pub types: Types,
}

pub(crate) struct Boot {
    pub init_task: u64,
    /// From the bottom of a kernel stack to the user registers.
    pub registers: u64,
    pub cpus: Vec<Cpu>,
    /// Words that keep their value for as long as this boot lasts.
    pub witnesses: Vec<(PhysAddr, u64)>,
    pub system_state: u64,
    pub live_states: [Option<u32>; 2],
    pub jiffies: PhysAddr,
    pub total_forks: PhysAddr,
}

impl Kernel {
    pub fn ram(&self) -> &Ram {
        &self.memory.ram
    }

    /// What `uname -r` prints, escaped.
    pub fn release(&self) -> &str {
        &self.description.release
    }

    pub fn build_id(&self) -> Option<&str> {
        self.description.build_id.as_deref()
    }

    /// Where the symbols and types came from, in words.
    pub fn origin(&self) -> String {
        self.description.origin.clone()
    }

    pub fn paging_levels(&self) -> u8 {
        self.memory.levels
    }

    /// Searches the whole table, so keep the result. Modules' symbols are not known.
    pub fn symbol(&self, name: &str) -> Option<VirtAddr> {
        self.description.symbols.get(name).map(VirtAddr)
    }

    /// From a symbol up to the next one at a higher address.
    pub fn symbol_range(&self, name: &str) -> Option<Range<u64>> {
        self.description.symbols.range(name)
    }

    /// The offset of a member written as in C, such as `task_struct.pending.signal`.
    pub fn offset_of(&self, member: &str) -> Option<u64> {
        self.description.types.offset(member)
    }

    /// The size of a structure or a union.
    pub fn size_of(&self, name: &str) -> Option<u64> {
        self.description.types.size(name)
    }

    /// The low 32 bits of an enumerator.
    pub fn constant(&self, name: &str) -> Option<u32> {
        self.description.types.constant(name)
    }

    /// The kernel's own page tables.
    pub fn space(&self) -> AddressSpace<'_> {
        self.memory.space()
    }

    /// *Hot.* Whether RAM still holds this boot of this kernel, and it has not begun to shut down.
    ///
    /// A reset leaves RAM as it was, so it shows only once the next kernel starts.
    pub fn is_intact(&self) -> bool {
        let Boot { witnesses, system_state, live_states, .. } = &self.boot;
        let state = self.memory.field(*system_state, 0);
        state.is_ok_and(|state| live_states.contains(&Some(state as u32)))
            && witnesses.iter().all(|&(at, value)| self.ram().read_u64(at) == Ok(value))
    }

    /// *Hot.* Timer ticks. They may stand still while every CPU is idle.
    pub fn jiffies(&self) -> Result<u64, ReadError> {
        Ok(self.ram().read_u64(self.boot.jiffies)?)
    }

    /// *Hot.* Rises with every new thread.
    pub fn total_forks(&self) -> Result<u64, ReadError> {
        Ok(self.ram().read_u64(self.boot.total_forks)?)
    }

    /// Whether the kernel counts each thread's reads and writes.
    pub fn counts_io(&self) -> bool {
        self.layout.io.is_some()
    }

    /// Every possible CPU, whether or not it is online.
    pub fn cpus(&self) -> &[Cpu] {
        &self.boot.cpus
    }
}

impl std::fmt::Debug for Kernel {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_struct("Kernel").field("release", &self.release()).finish_non_exhaustive()
    }
}
