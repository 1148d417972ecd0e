//! Seeing calls without stopping the guest.

mod edge;
mod lookout;
mod poller;
mod presence;
mod receiver;
mod ring;
mod slot;

pub use lookout::Lookout;
pub use poller::Poller;
pub use receiver::receive;
