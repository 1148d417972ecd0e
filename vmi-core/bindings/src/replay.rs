//! The detector over a file.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use uw_detect::{Coverage, Detector, Verdict};
use uw_digest::Doubts;
use uw_engine::lock;
use uw_record::{CallCounts, Event};
use uw_tracefile::Reader;

use crate::errors::input;
use crate::model::Model;
use crate::watch::encode;

/// Python gets to handle signals after this many events.
const BATCH: usize = 1 << 16;

struct ReplayState {
    reader: Reader,
    detector: Detector,
    coverage: Coverage,
    doubts: Doubts,
    counted: CallCounts,
    has_alarm: bool,
}

/// Iterates over lists, often empty, of encoded `stage` and `alarm` events.
#[pyclass(frozen, module = "underwatch._core")]
pub struct Replay {
    model: uw_detect::Model,
    state: Mutex<ReplayState>,
}

#[pymethods]
impl Replay {
    #[new]
    fn open(py: Python<'_>, path: PathBuf, model: &Model) -> PyResult<Self> {
        let state = ReplayState {
            reader: py.detach(|| Reader::open(&path)).map_err(input)?.without_call_data(),
            detector: Detector::new(model.0.clone()),
            coverage: Coverage::default(),
            doubts: Doubts::default(),
            counted: CallCounts::default(),
            has_alarm: false,
        };
        Ok(Self { model: model.0.clone(), state: Mutex::new(state) })
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> PyResult<Option<Vec<Vec<u8>>>> {
        py.detach(|| {
            let ReplayState { reader, detector, coverage, doubts, counted, has_alarm } =
                &mut *lock(&self.state);
            let mut verdicts = Vec::new();
            for _ in 0..BATCH {
                let Some(event) = reader.next_ref().map_err(input)? else {
                    return Ok(None);
                };
                match event {
                    Event::Call(_) => counted.seen += 1,
                    Event::Gap(gap) => {
                        let missed = gap.reads.saturating_add(gap.writes);
                        counted.missed = counted.missed.saturating_add(missed);
                    }
                    _ => {
                        coverage.observe(event);
                        doubts.observe(event);
                    }
                }
                detector.observe(event, &mut verdicts);
                // At once, so that an error further on in the file loses none of them.
                if !verdicts.is_empty() {
                    break;
                }
            }
            *has_alarm |= verdicts.iter().any(|it| matches!(it, Verdict::Alarm(_)));
            Ok(Some(verdicts.into_iter().map(|it| encode(it.into_replayed_event())).collect()))
        })
    }

    /// Calls seen, missed, dropped and trapped when the file was made, then file operations read.
    fn totals(&self) -> (u64, u64, u64, u64, u64) {
        let state = lock(&self.state);
        let CallCounts { seen, missed, dropped, trapped } =
            state.reader.totals().unwrap_or(state.counted);
        (seen, missed, dropped, trapped, state.coverage.operations)
    }

    fn notes(&self) -> Vec<String> {
        lock(&self.state).reader.notes()
    }

    /// Why the file cannot be called clean, in sentences.
    fn doubts(&self) -> Vec<String> {
        let shortfalls = self.shortfalls();
        let ReplayState { reader, doubts, .. } = &*lock(&self.state);
        let dropped = reader.totals().unwrap_or_default().dropped;
        [reader.doubts(), doubts.describe(dropped, &shortfalls)].concat()
    }

    /// The stages for which the file holds too little, each with what it lacks. An alarm shows
    /// that it held enough.
    fn shortfalls(&self) -> Vec<(u8, &'static str)> {
        let state = lock(&self.state);
        if state.has_alarm { Vec::new() } else { state.coverage.shortfalls(&self.model) }
    }
}
