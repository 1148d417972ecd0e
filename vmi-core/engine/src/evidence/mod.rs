//! What recovery needs to know of an alarm's family, gathered while the guest runs.
//!
//! A [`Recorder`] on the session's thread writes to an [`EvidenceStore`], and the vault reads it.

mod allowed_folders;
mod blame;
mod case;
mod descriptors;
mod family;
mod file_changes;
mod guest_files;
mod history;
mod journal;
pub(crate) mod message;
mod process_log;
mod recorder;
mod store;

pub use blame::Blame;
pub(crate) use recorder::Recorder;
pub use store::EvidenceStore;
