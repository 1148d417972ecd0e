//! Page walks and a model of the guest's Linux kernel.
//!
//! [`Kernel::discover`] finds the running kernel and learns its symbols and structure layouts from
//! the guest's own memory. Everything read afterwards is untrusted and may change at any moment, so
//! every walk is bounded. Functions marked *hot* neither allocate nor lock.

mod address;
mod bytes;
mod discovery;
mod dump;
mod error;
mod export;
mod fetcher;
mod kernel;
mod layout;
mod memory;
mod objects;
mod paging;
mod profile;

pub use address::VirtAddr;
pub use dump::{Dump, arrange};
pub use error::{DiscoveryError, DumpError, ExportError, ProfileError, ReadError, WriteError};
pub use export::ProfileFormat;
pub use fetcher::{Fetcher, Scratch};
pub use kernel::{Cpu, Kernel};
pub use objects::{
    Area, AreaBacking, BlockDevice, CachedEntry, CachedFile, DirtyFile, DirtyFiles, DirtyWalk,
    FileHandle, FileId, FileStamp, Identity, Inode, IoCounters, Mount, MountTable, ScannedFile,
    Task, WritableFile,
};
pub use paging::AddressSpace;
pub use profile::{Profile, Types};
