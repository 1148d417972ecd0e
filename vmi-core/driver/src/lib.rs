//! Guest RAM, run state and traps, as a hypervisor offers them.

mod capabilities;
mod error;
mod library;
pub mod libvmi;
mod mapping;
mod mmap;
pub mod qemu;
mod ram;
mod socket;
mod traps;
mod vcpu;
mod warden;
pub mod xen;

pub use capabilities::{Control, Description, Driver, Memory, RunState, Trapping};
pub use error::Error;
pub use ram::{Backing, PhysAddr, Ram, Region, Unreadable};
pub use traps::{Access, Crossing, Hit, Meaning, Site, TaskWord, Traps, Watch};
pub use vcpu::{Registers, VcpuState};
pub use warden::stand_by;
