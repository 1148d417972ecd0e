//! The kernel's structures, one file for each.

mod descriptor;
mod file;
mod io;
mod list;
mod mm;
mod path;
mod task;
mod uring;
mod vma;
mod vma_tree;

pub use io::IoCounters;
pub(crate) use path::PathBuffer;
pub use task::{Identity, Task};
pub use vma::SharedMapping;
