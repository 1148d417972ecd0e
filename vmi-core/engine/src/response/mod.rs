//! What follows a verdict: stopping the family, and gathering what recovery needs.

mod case;
mod copies;
mod desk;
mod facts;
mod history;
mod journal;
mod parts;
mod record;
mod request;
mod responder;
mod scribe;
mod touches;
mod usher;

pub use copies::FirstRead;
pub use desk::Desk;
pub(crate) use request::{Command, Request};
pub(crate) use responder::Responder;
