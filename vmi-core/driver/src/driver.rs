//! What every driver offers, whatever its hypervisor.

use crate::{Backing, Control, Error, Ram, Site, Traps, VcpuState};

/// What a driver and its hypervisor are, and what they offer.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Description {
    /// The driver, as events and traces name it.
    pub name: &'static str,
    /// The hypervisor's version.
    pub version: String,
    pub kvm: bool,
    /// Whether a hit holds one vCPU, and not the whole guest.
    pub holds_one_vcpu: bool,
    /// Whether each hit sends libvirt's lifecycle events, and drops the domain's disk leases.
    pub drops_leases: bool,
    /// Whether traps are breakpoints in the kernel's code, and not watchpoints.
    pub breakpoints: bool,
    /// Whether the guest can be neither paused nor written to.
    pub only_reads: bool,
    /// The hypervisor or version in use, if underwatch has never been tested on it.
    pub untried: Option<String>,
}

/// A connection to the hypervisor of one running guest.
pub trait Driver: Send {
    /// The means to stop and resume the guest.
    fn control(&mut self) -> &mut dyn Control;

    /// Asks the hypervisor what it is and offers.
    fn describe(&mut self) -> Result<Description, Error>;

    /// Finds the guest's RAM.
    fn ram(&mut self) -> Result<Ram, Error>;

    /// RAM and its size, if it is a file that leaves out the PCI hole and does not say where.
    fn file(&mut self) -> Option<(Backing, u64)> {
        None
    }

    /// The paging state of each vCPU.
    fn vcpus(&mut self) -> Result<Vec<VcpuState>, Error>;

    /// Says whether a dead monitor has left traps behind. It fails if traps cannot be had.
    fn check_traps(&mut self) -> Result<bool, Error>;

    /// Takes the guest's traps. `sites` are for a driver whose traps are breakpoints.
    fn open_traps(&mut self, sites: &[Site]) -> Result<Box<dyn Traps>, Error>;
}
