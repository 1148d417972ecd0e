//! The trace format: a signature, a version, and frames of compressed protobuf.

mod bare_call;
mod block;
mod columns;
mod frame;
mod read;
mod records;
mod span;
mod write;

pub(crate) use read::Trace;
pub use write::Writer;

#[allow(clippy::all)]
mod proto {
    include!(concat!(env!("OUT_DIR"), "/underwatch.trace.rs"));
}

pub(crate) const MAGIC: &[u8; 8] = b"\x89UWTRACE";
const VERSION: u32 = 1;

/// The most that a frame may hold, packed or unpacked.
const MAX_FRAME: usize = 4 << 20;
const MAX_RECORD: usize = 1 << 20;
const MAX_PATH: usize = 64 << 10;
/// The most that the tables of paths and contents may weigh. A writer resets them at half of it.
const MAX_TABLES: usize = 32 << 20;
/// What an entry in either table weighs, beyond a path's bytes.
const ENTRY_WEIGHT: usize = 64;
