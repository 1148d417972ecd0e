//! Seeing calls without stopping the guest.

mod control;
mod edge;
mod guest;
mod placement;
mod poller;
mod pool;
mod preemption;
mod receiver;
mod ring;
mod sampler;
mod scanner;
mod scheduler;
mod shares;
#[cfg(test)]
mod tests;
pub mod tuning;
mod vcpu;
mod vcpu_threads;
mod worker;
mod writer;

pub use control::PollControl;
pub use placement::{YieldReason, avoid_poller_cores, request_yield, while_halting};
pub use poller::Poller;
pub use pool::set_budget;
pub use receiver::receive;
pub use sampler::Sampler;
pub use scanner::may_be_damage;
pub use scheduler::WakeDeadlines;
pub use writer::SeenWriter;
