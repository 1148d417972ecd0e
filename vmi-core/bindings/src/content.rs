//! Judgements of a file's bytes.

use pyo3::call::PyCallArgs;
use pyo3::prelude::*;
use pyo3::pybacked::PyBackedBytes;
use pyo3::types::PyString;
use uw_content::{Change, FileId};

/// A size and an inode, or an offset and a length.
type Numbers = (u64, u64);
type ChangeTuple = (PyBackedBytes, Option<Numbers>, Option<Numbers>, Option<Vec<Numbers>>, bool);
type VerdictTuple<'py> = (Bound<'py, PyString>, Bound<'py, PyString>, Option<usize>, bool);

/// Python's function that reads a file. Once it has raised, it is not called again.
struct Callback {
    function: Py<PyAny>,
    error: Option<PyErr>,
}

impl Callback {
    fn read(&mut self, arguments: impl for<'py> PyCallArgs<'py>) -> Option<Vec<u8>> {
        if self.error.is_some() {
            return None;
        }
        let bytes = Python::attach(|py| {
            let bytes: Option<PyBackedBytes> = self.function.call1(py, arguments)?.extract(py)?;
            Ok(bytes.map(|it| it.to_vec()))
        });
        bytes.unwrap_or_else(|error| {
            self.error = Some(error);
            None
        })
    }

    fn finish<T>(self, result: T) -> PyResult<T> {
        self.error.map_or(Ok(result), Err)
    }
}

/// What became of each changed file: its outcome, a reason, its partner, and whether in doubt.
#[pyfunction]
pub fn judge<'py>(
    py: Python<'py>,
    changes: Bound<'py, PyAny>,
    read: Py<PyAny>,
) -> PyResult<Vec<VerdictTuple<'py>>> {
    let id = |(size, inode)| FileId { size, inode };
    let range = |(offset, length): Numbers| offset..offset.saturating_add(length);
    let change = |(path, old, new, written, is_fresh): ChangeTuple| Change {
        path: path.to_vec(),
        old: old.map(id),
        new: new.map(id),
        written: written.map(|it| it.into_iter().map(range).collect()),
        is_fresh,
    };
    let changes = changes.try_iter()?.map(|it| it?.extract().map(change));
    let changes = changes.collect::<PyResult<Vec<_>>>()?;
    let mut callback = Callback { function: read, error: None };
    let verdicts = py.detach(|| {
        uw_content::judge(&changes, &mut |index, is_new, offset, length| {
            callback.read((index, is_new, offset, length))
        })
    });
    let text = |it| PyString::intern(py, it);
    let verdicts = callback.finish(verdicts)?.into_iter();
    Ok(verdicts
        .map(|it| (text(it.outcome.into()), text(it.reason), it.partner, it.is_doubtful))
        .collect())
}

/// What one version of a file is: `plain`, `ciphertext`, `unwritten`, `empty` or `unreadable`.
#[pyfunction]
pub fn describe(py: Python<'_>, path: &[u8], size: u64, read: Py<PyAny>) -> PyResult<&'static str> {
    let mut callback = Callback { function: read, error: None };
    let description = py.detach(|| {
        uw_content::describe(path, size, &mut |offset, length| callback.read((offset, length)))
    });
    callback.finish(description.into())
}

/// Shannon entropy in bits a byte; `None` for no data.
#[pyfunction]
pub fn entropy(data: &[u8]) -> Option<f64> {
    uw_content::entropy(data)
}

/// Whether a file's start is text.
#[pyfunction]
pub fn is_text(head: &[u8]) -> bool {
    uw_content::is_text(head)
}

/// The name of a file's format; else `text`, `data` or `empty`.
#[pyfunction]
pub fn format_name(head: &[u8]) -> &'static str {
    uw_content::format_name(head)
}
