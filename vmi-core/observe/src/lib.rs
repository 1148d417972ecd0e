//! The poller and the traps: from guest memory to a stream of events.
//!
//! The polling thread only notices changes and copies what would be gone a moment later.
//! Everything that needs a thread's history happens on the thread that calls [`Observer::step`].

mod allowance;
mod frame;
mod ledger;
mod observer;
mod origins;
mod plan;
mod poll;
mod roster;
mod thrift;
mod time;
mod trap;

pub use ledger::Counts;
pub use observer::Observer;
pub use origins::Origins;
pub use plan::Plan;
#[doc(hidden)]
pub use poll::Lookout;
pub use poll::{Dial, Errand, ask_for_way, set_budget, step_aside};
pub use roster::{Demand, Selection};
pub use thrift::Doubt;
pub use time::now;
pub use trap::sites;
