//! Seeing every call of chosen threads, with a watchpoint on each one's saved `ax`.

mod births;
mod passage;
mod trapper;

pub use trapper::Trapper;
