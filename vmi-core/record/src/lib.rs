//! What is observed in a guest: calls, file operations and processes.
//!
//! These types are the same in a live run, in a trace file and in training.

mod call;
mod call_data;
mod event;
mod fetch;
mod file_op;
mod origin;
mod process;
mod text;

pub use call::{Abi, Call, Invocation, Source};
pub use call_data::{CWD, CallData, Detail, FileKind, Item, Mapping, OpenFile, Phase, ROOT};
pub use event::{BlindSpot, CallCounts, Event, Gap, seconds};
pub use fetch::Fetch;
pub use file_op::{FileOp, OpKind};
pub use origin::{Origin, OriginClass, OriginFlaw};
pub use process::{Exit, Process, ProcessKey};
pub use text::{Comm, Escaped};
pub use uw_content::Content;
