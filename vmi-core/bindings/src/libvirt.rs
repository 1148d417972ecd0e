//! libvirt's domains. Names cross as bytes, since they need not be UTF-8.

use std::ffi::CString;
use std::sync::mpsc::{Receiver, sync_channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use uw_driver::libvirt::{self, Connection, Listed};
use uw_engine::lock;

use crate::errors;

/// A domain's name, its UUID, and its id if it is running.
type Row = (Vec<u8>, String, Option<u32>);

fn row(Listed { name, uuid, run }: Listed) -> Row {
    (name.into_bytes(), uuid.to_string_lossy().into(), run)
}

fn text(bytes: Vec<u8>) -> PyResult<CString> {
    CString::new(bytes).map_err(errors::input)
}

/// A handle to [`libvirt::Domain`].
#[pyclass(frozen)]
pub struct Domain(pub Arc<libvirt::Domain>);

#[pymethods]
impl Domain {
    #[new]
    fn open(py: Python<'_>, uri: Vec<u8>, name: Vec<u8>) -> PyResult<Self> {
        let (uri, name) = (text(uri)?, text(name)?);
        Ok(Self(py.detach(|| libvirt::Domain::open(uri, &name)).map_err(errors::driver)?.into()))
    }

    fn listed(&self) -> Row {
        row(self.0.listed.clone())
    }

    fn xml(&self, py: Python<'_>) -> PyResult<String> {
        py.detach(|| self.0.xml()).map_err(errors::driver)
    }

    fn is_busy(&self, py: Python<'_>) -> PyResult<bool> {
        py.detach(|| self.0.is_busy()).map_err(errors::driver)
    }

    fn snapshots(&self, py: Python<'_>) -> PyResult<Vec<String>> {
        py.detach(|| self.0.snapshots()).map_err(errors::driver)
    }
}

/// A connection that lists domains, and hears when any starts or stops.
#[pyclass(frozen)]
pub struct DomainList {
    connection: Mutex<Option<Connection>>,
    changes: Mutex<Receiver<()>>,
}

#[pymethods]
impl DomainList {
    #[new]
    fn open(py: Python<'_>, uri: Vec<u8>) -> PyResult<Self> {
        let (uri, (signal, changes)) = (text(uri)?, sync_channel(1));
        let connection = py.detach(|| {
            let mut connection = Connection::open(&uri)?;
            connection.on_lifecycle(signal).map(|()| connection)
        });
        Ok(Self {
            connection: Some(connection.map_err(errors::driver)?).into(),
            changes: changes.into(),
        })
    }

    fn read(&self, py: Python<'_>) -> PyResult<Vec<Row>> {
        let domains = py.detach(|| lock(&self.connection).as_ref().map(Connection::domains));
        Ok(domains.transpose().map_err(errors::driver)?.into_iter().flatten().map(row).collect())
    }

    fn wait(&self, py: Python<'_>, seconds: f64) {
        py.detach(|| _ = lock(&self.changes).recv_timeout(Duration::from_secs_f64(seconds)));
    }

    /// Closes the connection. That waits for libvirt, which may hang, so it must not be left to
    /// Python's garbage collector.
    fn close(&self, py: Python<'_>) {
        py.detach(|| drop(lock(&self.connection).take()));
    }
}
