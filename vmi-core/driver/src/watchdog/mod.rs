//! The watchdog as its monitor sees it: a process that frees the guest if we die or stall.
//!
//! The monitor is the process that watches the guest. A machine starts its watchdog when `protect`
//! attaches, or else at its first halt or trap. The two share a [`Lease`], in which the monitor
//! counts up while it runs and while it waits for the hypervisor. The watchdog acts at once if the
//! monitor dies, and after a second if the count stands still while the guest is halted or trapped:
//!
//! - A halted QEMU is resumed, through a copy of the QMP connection or through libvirt. A monitor
//!   that wakes up goes on.
//! - Traps in the GDB stub are removed, and the watchdog resumes the guest and hangs up. A monitor
//!   that wakes up attaches again.
//! - Traps in the channel are left to QEMU, which removes them itself.
//! - On Xen the watchdog makes every change itself, and so can undo them all.

mod handle;
mod lease;
pub mod protocol;

pub use handle::{CHECK, Guard, Watchdog};
pub use lease::Lease;
