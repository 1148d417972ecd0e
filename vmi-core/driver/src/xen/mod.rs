//! Xen: RAM through foreign mappings, traps as `int3` through vm_event.

mod aim;
mod api;
pub(crate) mod breakpoints;
mod control;
mod custody;
mod domain;
mod error;
mod listener;
mod machine;
mod memory;
mod ring;
mod store;
mod warden;

pub(crate) use control::Controls;
pub(crate) use domain::Domain;
pub use error::Error;
pub use machine::Xen;
pub(crate) use warden::stand_by;
