//! Xen: RAM through foreign mappings, traps as `int3` through vm_event.

mod api;
mod breakpoint_set;
pub mod breakpoints;
mod control;
mod domain;
mod driver;
mod guard;
mod listener;
mod memory;
mod ring;
mod store;
mod undo_log;

pub use control::XenControl;
pub use domain::XenDomain;
pub use driver::Xen;
pub use guard::XenGuard;
