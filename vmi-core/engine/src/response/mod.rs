//! What follows a verdict: stopping the family, and gathering what recovery needs.

mod case;
mod copies;
mod desk;
mod history;
mod journal;
mod responder;
mod touches;
mod usher;

pub use crate::inside::Cached;
pub use copies::FirstRead;
pub use desk::Desk;
pub(crate) use desk::Request;
pub(crate) use responder::Responder;
