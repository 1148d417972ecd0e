//! The evidence of a guest's alarms, as encoded messages of `vault.proto`.

use std::sync::Arc;

use pyo3::prelude::*;
use uw_proto::Message;

/// A handle to [`uw_engine::EvidenceStore`]. Each method releases Python's lock.
#[pyclass(frozen)]
pub struct EvidenceStore(pub Arc<uw_engine::EvidenceStore>);

#[pymethods]
impl EvidenceStore {
    #[new]
    fn new() -> Self {
        Self(Arc::default())
    }

    fn case(&self, py: Python<'_>, id: &str) -> Option<Vec<u8>> {
        py.detach(|| Some(self.0.case(id)?.encode_to_vec()))
    }

    fn artifacts(&self, py: Python<'_>, id: &str) -> Vec<(String, Vec<u8>)> {
        py.detach(|| self.0.artifacts(id))
    }

    fn close(&self, py: Python<'_>, id: &str) {
        py.detach(|| self.0.close(id));
    }
}
