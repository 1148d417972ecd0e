//! Seeing calls without stopping the guest.

mod attention;
mod dial;
mod edge;
mod glimpse;
mod lookout;
mod neighbours;
mod placement;
mod poller;
mod pool;
mod post;
mod presence;
mod receiver;
mod ring;
mod sentry;
mod shares;
mod slot;
mod worker;

pub use attention::Holds;
pub use dial::Dial;
pub use lookout::Lookout;
pub use placement::{ask_for_way, ask_for_way_briefly, step_aside};
pub use poller::Poller;
pub use pool::set_budget;
pub use receiver::receive;
