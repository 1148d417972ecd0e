//! Turns a watch's queue, or a trace file, into lines. This runs on the reader's thread.

mod feed;
mod json;
mod origin;
mod printer;
mod recorder;
mod text;

pub use feed::{Chunk, Feed};
pub use printer::{Format, Printer};
pub use recorder::Recorder;
pub use text::{Clock, Layout};
