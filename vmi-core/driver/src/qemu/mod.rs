//! Stock QEMU: RAM and run state over QMP, traps through the GDB stub.

mod error;
mod layout;
mod lease;
mod machine;
mod memory;
mod qmp;
mod stopped;
mod stub;
mod traps;
mod unreported;
mod warden;
mod wire;

pub use error::Error;
pub use machine::{Qemu, RunState};
pub use stub::Access;
pub use traps::{Hit, Traps};
pub use warden::stand_by;
