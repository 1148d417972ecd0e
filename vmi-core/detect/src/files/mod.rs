//! What became of each file that existed before a process or family touched it.
//!
//! A *loss* is an original that is overwritten, emptied, deleted or renamed over. A file that the
//! subject made itself is no original, unless it took the place of one. Each loss is paired with
//! its *output*: the file itself, the file renamed over it, the file named after it (`a.txt.gz`),
//! or else whatever was written between reading and deleting it. That output is:
//!
//! - *readable* if it starts as a format that opens without a key, is text or structured data, is a
//!   copy of what was read, or was unpacked from the original;
//! - *random* if it passes for random bytes, or their base64 or hexadecimal spelling, and starts as
//!   no such format; if it is an encrypted zip member or 7z stream; or if it got denser at its old
//!   length;
//! - *doubtful* if it is dense but not quite random, or its start was missed and its name is no
//!   help;
//! - *unseen* if its content could not be read.
//!
//! A loss is *encrypted* if its output is random and the original was not ciphertext already. It is
//! *suspect* if it is encrypted or doubtful.

mod analysed;
mod history;
mod indicator;
mod losses;
pub(crate) mod names;
mod reading;
mod rewrite;
mod state;
mod table;
mod written;

pub(crate) use analysed::AnalysedOp;
pub(crate) use history::FileHistory;
pub use indicator::Indicator;
pub(crate) use losses::{Loss, Losses};
