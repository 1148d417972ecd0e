//! Guest RAM, run state and traps, as a hypervisor offers them.

mod capabilities;
mod error;
mod mapping;
pub mod qemu;
mod ram;
mod traps;
mod vcpu;

pub use capabilities::{Control, Description, Driver, Memory, RunState, Trapping};
pub use error::Error;
pub use qemu::warden::stand_by;
pub use ram::{Backing, PhysAddr, Ram, Region, Unreadable};
pub use traps::{Access, Hit, TaskWord, Traps, Watch};
pub use vcpu::{Registers, VcpuState};
