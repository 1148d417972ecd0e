//! Seeing every call of chosen threads, with a watchpoint on each one's saved `ax`.

mod births;
mod budget;
mod passage;
mod sites;
mod trapper;
mod tripwire;
mod whereabouts;

pub use budget::Budget;
pub use sites::sites;
pub use trapper::Trapper;
