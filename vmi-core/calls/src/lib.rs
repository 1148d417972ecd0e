//! System calls by name, decoded as strace does.
//!
//! This crate knows no guest. [`fetch`] asks for what a call's arguments point to, at its entry and
//! at its exit, and [`render`] later writes the call from that data. Both run the same
//! decoders, so what is shown is what was asked for.

#[macro_use]
mod printer;
#[macro_use]
mod signature;

mod areas;
mod classes;
mod constants;
mod data;
mod decode;
mod errors;
mod filter;
mod names;
mod numerals;
mod quote;
mod reader;
mod selection;
mod shape;
mod summary;
mod trim;

pub use areas::signal::Signal;
pub use decode::{fetch, is_complete, render, render_in};
pub use errors::{errno, error_of};
pub use filter::{Filter, FilterError};
pub use names::{Name, argument_count, name, number};
pub use printer::{Notation, Style};
pub use quote::HexStrings;
pub use selection::CallSelection;
pub use summary::CallSummary;
pub use trim::trim;
