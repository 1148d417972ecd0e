//! Guest RAM, run state and traps, as a hypervisor offers them.

mod mapping;
pub mod qemu;
mod ram;
mod vcpu;

pub use ram::{Backing, PhysAddr, Ram, Region, Unreadable};
pub use vcpu::{Registers, VcpuState};
