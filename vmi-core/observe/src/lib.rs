//! The poller and the traps: from guest memory to a stream of events.
//!
//! The polling thread only notices changes and copies what would be gone a moment later.
//! Everything that needs a thread's history happens on the thread that calls [`Observer::step`].

mod adaptive;
mod assembler;
mod frame;
mod observer;
mod origins;
mod plan;
mod poll;
mod tasks;
mod time;
mod token_bucket;
mod trap;

pub use adaptive::PollRequest;
pub use observer::Observer;
pub use origins::OriginChecker;
pub use plan::CapturePlan;
#[doc(hidden)]
pub use poll::Sampler;
pub use poll::{
    PollControl, SeenWriter, YieldReason, avoid_poller_cores, may_be_damage, request_yield,
    set_budget,
};
pub use tasks::{ProcessSet, Selection};
pub use time::{now, thread_time};
pub use token_bucket::TokenBucket;
pub use trap::sites;
