//! Seeing every call of chosen threads, with a watchpoint on each one's saved `ax`.
//!
//! A write watchpoint there fires at a call's entry and exit, and only for that thread. A
//! breakpoint would fire for every process, make the emulator drop its translated code at each hit,
//! and crash the guest if it outlived us. Interrupts and page faults write the word too, and the
//! vCPU's stack pointer tells them from calls.
//!
//! While a trapped thread is in `clone`, a watchpoint on `total_forks` stops the guest before the
//! child can run. For `--comm`, one on the list of binary formats stops each exec.
//!
//! [`Traps`](uw_driver::Traps) covers the GDB stub, the channel and Xen's breakpoints, so all of
//! this is the same for each.

mod budget;
mod current_task;
mod forks;
mod sites;
mod transition;
mod trapper;
mod watchpoint;

pub use budget::TrapBudget;
pub use sites::sites;
pub use trapper::Trapper;
