//! System calls by name, decoded as strace does.

mod names;

pub use names::{Name, argument_count, name, number};
