//! Guest RAM, run state and traps, as a hypervisor offers them.
//!
//! A [`Machine`] owns one guest's connection and its watchdog. Everything else borrows it.

mod control;
mod driver;
mod error;
mod library;
pub mod libvirt;
mod libvmi;
mod machine;
mod mapping;
mod mmap;
mod qemu;
mod ram;
mod socket;
mod traps;
mod vcpu;
mod watchdog;
mod watchdog_process;
mod xen;

pub use control::{Control, Monitor, RunState};
pub use driver::{Description, Driver};
pub use error::Error;
pub use machine::{Borrowed, Command, Machine, Target};
pub use ram::{Backing, PhysAddr, Ram, Region, Unreadable};
pub use traps::{Access, CallBoundary, Hit, Site, SiteKind, TaskWord, Traps, Watchpoint};
pub use vcpu::{Registers, VcpuState};
pub use watchdog_process::run_watchdog;
