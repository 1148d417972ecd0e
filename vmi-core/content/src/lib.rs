//! What data is: its entropy, its class and its format.
//!
//! [`Content`] holds the statistics of a sample, and is all that a trace keeps of the data.
//! [`Analysis`] is what the detector concludes from them. [`judge`] tells what became of files, from
//! two versions of each.

mod analysis;
mod class;
mod file;
mod judge;
mod signature;
mod statistics;

pub use analysis::{Analysis, HeadClass};
pub use class::ContentClass;
pub use file::{entropy, format_name, is_text};
pub use judge::{
    Change, Description, FileId, Outcome, ReadFn, Verdict, describe, is_begun_archive, judge,
    may_be_damage,
};
pub use signature::{BrotliHeader, Signature, is_compressor_extension, is_keyless_extension};
pub use statistics::Content;
