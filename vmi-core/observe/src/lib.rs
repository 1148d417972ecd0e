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
mod trap;

pub use ledger::Counts;
pub use observer::Observer;
pub use origins::Origins;
pub use plan::Plan;
#[doc(hidden)]
pub use poll::Lookout;
pub use poll::{Dial, ask_for_way, ask_for_way_briefly, set_budget, step_aside};
pub use roster::{Demand, Selection};
pub use thrift::Doubt;
pub use trap::sites;

/// The host's clock, in nanoseconds since 1970.
pub fn now() -> u64 {
    std::time::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_nanos() as u64)
}
