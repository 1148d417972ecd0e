//! Page walks and a model of the guest's Linux kernel.
//!
//! [`Kernel::discover`] finds the running kernel and learns its symbols and structure layouts from
//! the guest's own memory. Everything read afterwards is untrusted and may change at any moment, so
//! every walk is bounded. Functions marked *hot* neither allocate nor lock.
//!
//! Only the kernel's symbols, types and direct map are kept, until [`Kernel::is_intact`] shows a
//! reboot or a loaded snapshot. Nothing of a process's page tables, descriptors or paths is kept
//! from one call to the next.

mod address;
mod budget;
mod bytes;
mod discovery;
mod dump;
mod error;
mod export;
mod fetcher;
mod hidden;
mod kernel;
mod layout;
mod memory;
mod objects;
mod paging;
mod profile;
mod saving;

pub use address::VirtAddr;
pub use budget::Budget;
pub use dump::{Dump, arrange};
pub use error::{DiscoveryError, DumpError, ExportError, ProfileError, ReadError, WriteError};
pub use export::ProfileFormat;
pub use fetcher::{Fetcher, Scratch};
pub use hidden::{Concealment, HiddenObject, HiddenObjects};
pub use kernel::{Cpu, Kernel};
pub use objects::{
    Area, AreaBacking, BlockDevice, CachedEntry, CachedFile, DirtyFile, DirtyFiles, DirtyWalk,
    Endpoint, FileHandle, FileId, FileStamp, Identity, Inode, IoCounters, MappedFiles, MemoryArea,
    Module, ModuleState, Mount, MountTable, OpenDescriptor, PidNamespace, ScannedFile, Socket,
    Task, TaskViews, WritableFile,
};
pub use paging::AddressSpace;
pub use profile::{Profile, Types};
pub use saving::{Extraction, Runs};
