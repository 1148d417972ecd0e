//! QEMU: RAM and run state over QMP, traps through the channel or else the GDB stub.

mod channel;
mod error;
mod layout;
mod lease;
mod machine;
mod memory;
mod qmp;
mod stopped;
mod stub;
mod stub_traps;
mod traps;
mod unreported;
mod warden;
mod wire;

pub use channel::Channel;
pub use error::Error;
pub use machine::{Qemu, RunState};
pub use stub::Access;
pub use stub_traps::StubTraps;
pub use traps::{Hit, TaskWord, Traps, Watch};
pub use warden::stand_by;
