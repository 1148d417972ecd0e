//! QEMU: RAM and run state over QMP, traps through the channel or else the GDB stub.

mod channel;
mod layout;
mod lease;
mod machine;
mod memory;
mod packets;
mod qmp;
mod stopped;
mod stub;
mod stub_traps;
mod unreported;
mod warden;
mod wire;

pub use machine::Qemu;
pub(crate) use warden::stand_by;
