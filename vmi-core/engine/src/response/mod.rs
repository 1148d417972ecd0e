//! What follows a verdict: stopping the family, and gathering what recovery needs.

mod case;
mod desk;
mod journal;
mod responder;
mod touches;

pub use crate::inside::Cached;
pub use desk::Desk;
pub(crate) use desk::Request;
pub(crate) use responder::Responder;
