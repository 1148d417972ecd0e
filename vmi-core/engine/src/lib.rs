//! One watch on one guest, from the driver to the verdict.
//!
//! A [`Watch`] runs a [`Job`] on a thread of its own and leaves what it finds in a bounded queue,
//! so that neither the guest nor the detector ever waits for whoever reads the output.

mod counters;
mod error;
pub mod event;
mod evidence;
mod fresh;
mod guest;
mod job;
mod listing;
mod lock;
mod mode;
mod policy;
pub mod protect;
mod queue;
mod session;
pub mod trace;
mod watch;

pub use error::Error;
pub use evidence::{Blame, EvidenceStore};
pub use fresh::{FreshCopier, FreshFile};
pub use guest::{Extracted, Guest};
pub use job::Job;
pub use listing::ListingKind;
pub use lock::lock;
pub use queue::Queue;
pub use uw_observe::{CapturePlan, PollControl, Selection, set_budget};
pub use watch::Watch;
