//! Seeing calls without stopping the guest.

mod edge;
mod lookout;
mod placement;
mod poller;
mod presence;
mod receiver;
mod ring;
mod slot;

pub use lookout::Lookout;
pub use placement::step_aside;
pub use poller::Poller;
pub use receiver::receive;
