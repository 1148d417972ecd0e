//! Rust errors as the exceptions of `underwatch._errors`.

use std::fmt::Display;

use pyo3::prelude::*;

pyo3::import_exception!(underwatch._errors, GuestError);
pyo3::import_exception!(underwatch._errors, InputError);

/// An argument or a file cannot be used.
pub fn input(error: impl Display) -> PyErr {
    InputError::new_err(error.to_string())
}

pub fn engine(error: uw_engine::Error) -> PyErr {
    if error.is_input() { input(error) } else { GuestError::new_err(error.to_string()) }
}
