//! What only a trace needs: its lines and its file, its hybrid mode, and the sandbox's artifacts.

mod call_text;
mod collector;
mod feed;
mod hybrid;
mod json;
mod origin;
mod printer;
mod text;
mod tracer;
mod writer;

pub use call_text::CallText;
pub use feed::{Chunk, Feed};
pub use printer::{EventPrinter, OutputFormat};
pub use text::{TextFormat, TimeFormat};
pub use tracer::TraceJob;
pub(crate) use tracer::Tracer;
pub use writer::TraceWriter;
