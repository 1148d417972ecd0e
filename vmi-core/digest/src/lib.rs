//! What a report says of a trace, gathered in one pass and in bounded memory.
//!
//! Times are seconds from the first call, and a guest's bytes are escaped.

mod activity;
mod category;
mod digest;
mod doubts;
mod emulator;
mod files;
mod notable;
mod origins;
mod processes;
mod scores;
mod text;

pub use digest::Digest;
pub use doubts::Doubts;
