//! The channel of a patched QEMU, whose protocol `qemu-patches/README.md` specifies.

mod slots;
mod socket;
mod traps;

pub use traps::Channel;
