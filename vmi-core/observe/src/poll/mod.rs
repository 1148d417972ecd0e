//! Seeing calls without stopping the guest.
//!
//! Linux saves a thread's user registers, its *frame*, at the top of its kernel stack. While a call
//! runs, the saved `ax` is `-ENOSYS` and `orig_ax` is the call's number. One sample reads which
//! task a vCPU runs, and ten words of that task's frame.
//!
//! - The entry code stores `r8` to `r10` after `ax`, so the frame at the exit corrects them.
//! - A call that fell between two samples still shows in the frame. It counts once the frame has
//!   stayed the same for about a microsecond, since a half-written frame looks like a call too.
//! - A thread that sleeps, or moves to another vCPU, is seen in its call again. The receiver keeps
//!   each thread's open call, so that it counts once.
//! - A call that the poller finds on waking has no duration, and its file's size may be from after
//!   it. If a read or write has ended by then, its buffer is not believed.
//!
//! A polling thread waits for nothing: sampling neither locks nor allocates, and a full ring drops
//! calls.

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
