//! One pass over a file, for a report.

use std::path::PathBuf;
use std::sync::Mutex;

use pyo3::prelude::*;
use serde_json::json;
use uw_calls::Filter;
use uw_engine::lock;
use uw_tracefile::Reader;

use crate::errors::input;
use crate::model::Model;
use crate::watch::encode;

/// About how much of the call list comes at once.
const CHUNK: usize = 1 << 20;

struct DigestState {
    /// `None` gives the digest of a trace with nothing in it.
    reader: Option<Reader>,
    digest: uw_digest::Digest,
    /// Why the file could not be read to its end.
    damage: Option<String>,
}

/// Iterates over whole rows of the call list.
#[pyclass(frozen, module = "underwatch._core")]
pub struct Digest(Mutex<DigestState>);

#[pymethods]
impl Digest {
    #[new]
    fn open(
        py: Python<'_>,
        path: Option<PathBuf>,
        model: &Model,
        notable: &str,
        from_exec: bool,
    ) -> PyResult<Self> {
        let notable = Filter::parse(&[notable]).map_err(input)?;
        let reader = py.detach(|| path.as_deref().map(Reader::open).transpose()).map_err(input)?;
        let digest = uw_digest::Digest::new(model.0.clone(), notable, from_exec);
        Ok(Self(Mutex::new(DigestState { reader, digest, damage: None })))
    }

    fn __iter__(this: Py<Self>) -> Py<Self> {
        this
    }

    fn __next__(&self, py: Python<'_>) -> Option<Vec<u8>> {
        let rows = py.detach(|| {
            let (DigestState { reader, digest, damage }, mut rows) =
                (&mut *lock(&self.0), String::new());
            let Some(reader) = reader else { return rows };
            while rows.len() < CHUNK {
                match reader.next() {
                    Some(Ok(event)) => digest.observe(&event, reader.logged_text(), &mut rows),
                    Some(Err(error)) => *damage = Some(error.to_string()),
                    None => break,
                }
            }
            rows
        });
        (!rows.is_empty()).then(|| rows.into_bytes())
    }

    /// The stage changes and then the alarms, as encoded events, once the rows have been read.
    fn verdicts(&self) -> Vec<Vec<u8>> {
        let digest = &lock(&self.0).digest;
        let verdicts = digest.stages.iter().chain(&digest.alarms).cloned();
        verdicts.map(|verdict| encode(verdict.into_replayed_event())).collect()
    }

    /// Everything else, as JSON, once the rows have been read.
    fn finish(&self, py: Python<'_>) -> String {
        py.detach(|| {
            let DigestState { reader, digest, damage } = &*lock(&self.0);
            let header = reader.as_ref().map(|it| it.header().clone()).unwrap_or_default();
            let totals = reader.as_ref().and_then(Reader::totals).unwrap_or_default();
            let notes = reader.as_ref().map(Reader::notes).unwrap_or_default();
            let mut doubts = reader.as_ref().map(Reader::doubts).unwrap_or_default();
            doubts.extend(digest.doubts(totals.dropped));
            let text = |text: &str| uw_record::Escaped(text.as_bytes()).to_string();
            let mut facts = digest.finish();
            facts["doubts"] = doubts.into();
            facts["trace"] = json!({
                "kernel": text(&header.kernel), "driver": text(&header.driver),
                "mode": text(&header.mode), "missed": totals.missed, "dropped": totals.dropped,
                "notes": notes, "damage": damage,
            });
            facts.to_string()
        })
    }
}
