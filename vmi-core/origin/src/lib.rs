//! Where in its process a call came from, and whether ordinary code calls from there.
//!
//! A [`Copier`] takes what would be gone a moment later, and may run on the polling thread. An
//! [`Inspector`] judges that copy afterwards, against a table of stubs that it reads from the
//! guest's page cache, where a process that patches its own code changes nothing.

mod caller;
mod copier;
mod findings;
mod inspector;
mod site;
mod stub;
mod table;

pub use copier::{Copier, Entry};
pub use findings::{Findings, reason};
pub use inspector::Inspector;

/// How far a call is checked. Each method includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// The call returns to a file's code, which the process cannot write to.
    Address,
    /// That code is as the file has it, and issues this number.
    Number,
    /// It was called from a file's code too.
    Caller,
}
