//! The fresh versions of a guest's files, as encoded messages of `vault.proto`.

use std::sync::Mutex;
use std::time::Duration;

use pyo3::prelude::*;
use uw_engine::{FreshFile, lock};
use uw_proto::Message;

use crate::guest::packed;
use crate::watch::Watch;

/// A `FreshVersion`, the bytes of its runs, and its file's handle.
type FreshFields = (Vec<u8>, Vec<u8>, u128);

/// A handle to [`uw_engine::FreshCopier`].
#[pyclass(frozen)]
pub struct FreshCopier {
    watch: Py<Watch>,
    copier: Mutex<uw_engine::FreshCopier>,
}

#[pymethods]
impl FreshCopier {
    #[new]
    fn new(py: Python<'_>, watch: Py<Watch>) -> Self {
        let copier = py.detach(|| uw_engine::FreshCopier::new(&watch.get().engine));
        Self { watch, copier: copier.into() }
    }

    fn next(&self, py: Python<'_>, seconds: f64) -> (Vec<FreshFields>, u64) {
        let fields =
            |FreshFile { version, data, handle }| (version.encode_to_vec(), data, packed(handle));
        py.detach(|| {
            let mut copier = lock(&self.copier);
            copier.wait(Duration::from_secs_f64(seconds));
            let found = copier.collect(self.watch.get().engine.guest().as_ref());
            (found.into_iter().map(fields).collect(), copier.take_lost())
        })
    }
}
