//! Features and labelled recordings, for training.

use std::path::PathBuf;

use pyo3::prelude::*;
use uw_detect::training::{self, Labels, Variation};
use uw_detect::{FEATURES, Levels, Scope, wire};
use uw_tracefile::Reader;

use crate::errors::input;
use crate::model::Model;

fn levels(levels: &[i32]) -> PyResult<Levels> {
    Levels::new(levels).ok_or_else(|| input("a stage must have six levels of 0 to 3"))
}

/// Each feature's name, set and trend, and whether these monitoring levels give it.
#[pyfunction]
pub fn features(monitored: Vec<i32>) -> PyResult<Vec<(&'static str, &'static str, i8, bool)>> {
    let levels = levels(&monitored)?;
    Ok(FEATURES.iter().map(|it| (it.name, it.set, it.trend, levels.cover(it.needs))).collect())
}

/// A handle to [`training::Recording`].
#[pyclass(frozen, module = "underwatch._core")]
pub struct Recording(training::Recording);

/// The fields of `underwatch._classifier.runs.Variation`.
#[derive(FromPyObject)]
struct VariationFields {
    seed: u64,
    dropped: f32,
    speed: f64,
    filler: Option<Py<Recording>>,
    dilution: u16,
}

impl VariationFields {
    fn get(&self) -> Variation<'_> {
        let diluted = self.filler.as_ref().map(|it| (&it.get().0, u32::from(self.dilution)));
        Variation { seed: self.seed, dropped: self.dropped, speed: self.speed, diluted }
    }
}

#[pymethods]
impl Recording {
    #[new]
    #[pyo3(signature = (path, root_pid=None, documents="", begins=0))]
    fn load(
        py: Python<'_>,
        path: PathBuf,
        root_pid: Option<u32>,
        documents: &str,
        begins: u64,
    ) -> PyResult<Self> {
        py.detach(|| {
            let mut failure = None;
            let reader = Reader::open(&path).map_err(input)?;
            let events =
                reader.map_while(|event| event.map_err(|error| failure = Some(error)).ok());
            let labels = Labels { root: root_pid, documents: documents.as_bytes(), begins };
            let recording = training::Recording::new(events, labels);
            failure.map_or(Ok(Self(recording)), |error| Err(input(error)))
        })
    }

    #[getter]
    fn operations(&self) -> usize {
        self.0.operations().count()
    }

    #[getter]
    fn files(&self) -> u32 {
        self.0.files()
    }

    /// Rows of native floats: the PID, 1 for a family, the features, then the progress, which is
    /// -1 for no label.
    fn windows(
        &self,
        py: Python<'_>,
        shape: (u32, u32, u32),
        monitored: Vec<i32>,
        variation: VariationFields,
    ) -> PyResult<Vec<u8>> {
        let ((stride, calls, milliseconds), levels) = (shape, levels(&monitored)?);
        Ok(py.detach(|| {
            let shape = wire::Windows { stride, calls, milliseconds };
            let row = |window: training::Window| {
                let subject = [window.pid as f32, f32::from(window.scope == Scope::Family)];
                let progress = window.progress.map_or(-1.0, |n| n as f32);
                subject.into_iter().chain(window.features).chain([progress])
            };
            let windows = self.0.windows(shape, levels, variation.get());
            windows.into_iter().flat_map(row).flat_map(f32::to_ne_bytes).collect()
        }))
    }

    /// What the model makes of the recording, as JSON.
    fn outcome(
        &self,
        py: Python<'_>,
        model: &Model,
        variation: VariationFields,
    ) -> PyResult<String> {
        py.detach(|| {
            serde_json::to_string(&self.0.outcome(&model.0, variation.get())).map_err(input)
        })
    }
}
