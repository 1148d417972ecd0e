//! The trace format: a signature, a version, and frames of compressed protobuf.
//!
//! The signature is `\x89UWTRACE`, and the version four bytes, little-endian. Each frame is its
//! length in four bytes, the length's complement in four more, and one zstd frame with its size and
//! checksum. The first frame is a `Header` of `trace.proto`, each later one is a `Block`, and the
//! last block has the totals.
//!
//! Every release reads all earlier versions. A trace that is cut off or damaged gives the events of
//! every whole block before the fault, and then an error.

mod bare_call;
mod block;
mod columns;
mod format;
mod frame;
mod read;
mod records;
mod span;
mod write;

pub(crate) use format::MAGIC;
pub use format::proto::Header;
pub(crate) use read::{EventBuffers, Trace};
pub use write::Writer;
