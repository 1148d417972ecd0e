//! LibVMI, for whatever the installed library reaches: Xen, KVMi or a file.
//!
//! LibVMI can emulate a replaced instruction only on Xen, so KVMi has no traps. Its file driver
//! takes an offset for an address, so the PCI hole is found from the guest's kernel.

mod api;
mod driver;
mod events;
mod instance;

pub use driver::Libvmi;
