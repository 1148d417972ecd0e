//! The kernel's structures, one file for each.

mod block_device;
mod cgroup;
mod code;
mod core_dump;
mod dentry_cache;
mod descriptor;
mod dirty_list;
mod file;
mod inode;
mod io;
pub(crate) mod list;
mod mm;
mod mount;
mod page_cache;
mod path;
mod signals;
mod task;
mod uring;
mod vma;
mod vma_tree;
mod writeback;

pub use block_device::BlockDevice;
pub use code::{Area, AreaBacking, FileId};
pub use dentry_cache::CachedEntry;
pub use descriptor::WritableFile;
pub use dirty_list::{DirtyWalk, FileStamp, ScannedFile};
pub use inode::{CachedFile, FileHandle, Inode};
pub use io::IoCounters;
pub use mount::{Mount, MountTable};
pub(crate) use path::PathBuffer;
pub use task::{Identity, Task};
pub use writeback::{DirtyFile, DirtyFiles};
