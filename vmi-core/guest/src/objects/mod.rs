//! The kernel's structures, one file for each.

mod code;
mod descriptor;
mod file;
mod io;
mod list;
mod mm;
mod page_cache;
mod path;
mod task;
mod uring;
mod vma;
mod vma_tree;

pub use code::{Area, Backing, FileId};
pub use io::IoCounters;
pub use page_cache::PageCache;
pub(crate) use path::PathBuffer;
pub use task::{Identity, Task};
