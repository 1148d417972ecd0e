//! Reading the lines of a trace, from a watch or from a file.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use uw_calls::{Notation, Style};
use uw_engine::trace::{self, CallText, EventPrinter, OutputFormat, TraceWriter};
use uw_engine::{event, lock};
use uw_proto::Message;
use uw_record::CallCounts;
use uw_tracefile::Reader;

use crate::errors;
use crate::trace_options::{PrintOptions, TraceOptions};
use crate::watch::{Watch, encode};

/// A handle to [`trace::Feed`].
#[pyclass(frozen)]
pub struct Feed(Mutex<trace::Feed>);

#[pymethods]
impl Feed {
    #[staticmethod]
    fn of_watch(watch: &Watch, options: TraceOptions, printing: PrintOptions) -> PyResult<Self> {
        let (printer, watch) = (options.printer(printing), &watch.engine);
        let writer = options.record.map(|path| TraceWriter::create(path, &watch.ready));
        let writer = writer.transpose().map_err(errors::engine)?;
        Ok(Self(trace::Feed::of_queue(watch.queue().clone(), printer, writer).into()))
    }

    #[staticmethod]
    fn of_file(path: PathBuf) -> PyResult<Self> {
        let calls = CallText::new(Style::default(), Notation::default());
        let printer = EventPrinter::new(OutputFormat::Json, Some(calls), false);
        Ok(Self(trace::Feed::of_file(Reader::open(&path).map_err(errors::input)?, printer).into()))
    }

    fn read(&self, py: Python<'_>) -> Option<(Vec<u8>, Option<Vec<u8>>)> {
        let chunk = py.detach(|| lock(&self.0).read())?;
        Some((chunk.lines, chunk.event.map(encode)))
    }

    fn table(&self, py: Python<'_>) -> Option<String> {
        py.detach(|| lock(&self.0).table())
    }

    fn finish(&self, py: Python<'_>, watch: Option<&Watch>) -> (Vec<u8>, Option<PyErr>) {
        let (counts, outcome) = py.detach(|| {
            let nothing = (CallCounts::default(), Ok(()));
            let (mut counts, watched) = watch.map_or(nothing, |watch| watch.engine.finish());
            let written = lock(&self.0).finish(&mut counts);
            (counts, watched.and(written))
        });
        (event::summary(counts).encode_to_vec(), outcome.err().map(errors::engine))
    }
}
