//! A kernel's structures and constants, for programs that walk its memory themselves.

use std::path::PathBuf;

use pyo3::prelude::*;
use uw_record::Escaped;

use crate::errors;
use crate::guest::{Guest, load_profile};

/// A handle to [`uw_guest::Types`].
#[pyclass(frozen)]
pub struct Types(uw_guest::Types);

#[pymethods]
impl Types {
    #[new]
    fn new(py: Python<'_>, guest: &Guest, profile: Option<PathBuf>) -> PyResult<Self> {
        let profile = load_profile(py, profile)?;
        py.detach(|| guest.0.types(profile.as_ref())).map(Self).map_err(errors::engine)
    }

    fn offset(&self, member: &str) -> Option<u64> {
        self.0.offset(member)
    }

    fn size(&self, name: &str) -> Option<u64> {
        self.0.size(name)
    }

    fn constant(&self, name: &str) -> Option<u32> {
        self.0.constant(name)
    }

    fn members(&self, name: &str) -> Option<Vec<(String, u64)>> {
        let members = self.0.members(name)?.into_iter();
        Some(members.map(|(name, offset)| (Escaped(name).to_string(), offset)).collect())
    }
}
