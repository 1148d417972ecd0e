//! A program, a core file or all of RAM, as it is read out of a guest.

use pyo3::prelude::*;
use uw_engine::{Extracted, Guest};
use uw_guest::Runs;

use crate::choice::one_of;
use crate::errors;

/// An iterator over the steps of a [`uw_guest::Extraction`].
#[pyclass]
pub struct Extraction {
    guest: Guest,
    file: uw_guest::Extraction,
}

#[pymethods]
impl Extraction {
    #[new]
    fn new(py: Python<'_>, guest: &crate::guest::Guest, what: &str, pid: u32) -> PyResult<Self> {
        use Extracted::{Core, Program, Ram};
        let what = one_of(what, [("executable", Program(pid)), ("core", Core(pid)), ("ram", Ram)])?;
        let file = py.detach(|| guest.0.extract(what)).map_err(errors::engine)?;
        Ok(Self { guest: guest.0.clone(), file })
    }

    fn __iter__(this: PyRef<'_, Self>) -> PyRef<'_, Self> {
        this
    }

    fn __next__(&mut self, py: Python<'_>) -> PyResult<Option<Runs>> {
        py.detach(|| self.guest.continue_extraction(&mut self.file)).map_err(errors::engine)
    }

    fn totals(&self) -> (u64, u64, bool) {
        (self.file.size, self.file.missing, self.file.is_cut)
    }
}
