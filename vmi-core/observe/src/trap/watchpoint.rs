//! A watchpoint on a word of the kernel's, for whichever task touches it.

use uw_driver::{Access, Error, Traps, Watchpoint};
use uw_guest::{Kernel, VirtAddr};

/// A watchpoint that is set only while it is wanted.
#[derive(Debug)]
pub struct KernelWatchpoint {
    watch: Option<Watchpoint>,
    pub set: bool,
}

impl KernelWatchpoint {
    /// Makes one that is not set. `address` is `None` if this kernel has no such word.
    pub fn new(kernel: &Kernel, address: Option<u64>, access: Access) -> Self {
        let watch = address.map(|address| {
            let value = kernel.space().read_u64(VirtAddr(address)).unwrap_or_default();
            Watchpoint { address, access, task: None, value }
        });
        Self { watch, set: false }
    }

    /// Sets or lifts it. False if it is wanted and cannot be had.
    pub fn set_wanted(&mut self, traps: &mut dyn Traps, wanted: bool) -> Result<bool, Error> {
        match self.watch {
            Some(watch) if wanted && !self.set => self.set = traps.watch(watch)?,
            Some(watch) if !wanted && self.set => {
                traps.unwatch(watch)?;
                self.set = false;
            }
            _ => {}
        }
        Ok(self.set == wanted)
    }
}
