//! The engine as a Python extension module.

pub mod errors;
mod replay;
mod training;

use pyo3::prelude::*;

#[pymodule]
fn _core(module: &Bound<'_, PyModule>) -> PyResult<()> {
    module.add_class::<replay::Replay>()?;
    training::register(module)
}
