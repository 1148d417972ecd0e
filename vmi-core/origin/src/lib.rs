//! Where in its process a call came from, and whether ordinary code calls from there.
//!
//! A [`Copier`] takes what would be gone a moment later, and may run on the polling thread. An
//! [`Inspector`] judges that copy afterwards, against a table of stubs that it reads from the
//! guest's page cache, where a process that patches its own code changes nothing.
//!
//! The three methods are those of Jacob Williams's "Measuring the Performance Cost of Manual System
//! Call Detections via Process Instrumentation Callback (PIC)", carried from Windows to Linux.
//! Unlike the paper's second method, which rebuilds its table at each call, all share one table. A
//! stub stays in it until its file changes, which each call's copy of the code shows.
//!
//! These are normal too: stubs that take their number as an argument, `restart_syscall`, a
//! debugger's breakpoints, and returns to libc's trampolines. A 32-bit call goes through the vDSO,
//! and counts as coming from the stub that went there.

mod caller;
mod copier;
mod findings;
mod inspector;
mod site;
mod stub;
mod table;

pub use copier::{CallEntry, Copier, Method};
pub use findings::{Findings, reason};
pub use inspector::Inspector;
