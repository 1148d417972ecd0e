//! Reading a guest. Structured answers cross as JSON, the form that the commands print.

use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use uw_guest::{Profile, ProfileFormat};

use crate::errors;

const LONGEST_READ: usize = 1 << 30;

#[pyclass(frozen)]
pub struct Target {
    pub place: uw_engine::Target,
    pub profile: Option<Arc<Profile>>,
}

#[pymethods]
impl Target {
    #[new]
    #[pyo3(signature = (*, qmp=None, xen=None, libvmi=None, dump=None, profile=None))]
    fn new(
        py: Python<'_>,
        qmp: Option<PathBuf>,
        xen: Option<String>,
        libvmi: Option<String>,
        dump: Option<PathBuf>,
        profile: Option<PathBuf>,
    ) -> PyResult<Self> {
        use uw_engine::Target::{Dump, Libvmi, Qmp, Xen};
        let mut named =
            [qmp.map(Qmp), xen.map(Xen), libvmi.map(Libvmi), dump.map(Dump)].into_iter().flatten();
        let (Some(place), None) = (named.next(), named.next()) else {
            return Err(errors::input("name one guest: a QMP socket, a domain or a dump"));
        };
        let profile = py.detach(|| profile.as_deref().map(Profile::load).transpose());
        Ok(Self { place, profile: profile.map_err(errors::input)?.map(Arc::new) })
    }

    fn open(&self, py: Python<'_>) -> PyResult<Guest> {
        let guest = py.detach(|| uw_engine::Guest::open(&self.place, self.profile.as_deref()));
        guest.map(Guest).map_err(errors::engine)
    }
}

#[pyclass(frozen)]
pub struct Guest(pub uw_engine::Guest);

#[pymethods]
impl Guest {
    fn is_current(&self) -> bool {
        self.0.is_current()
    }

    fn shed(&self, py: Python<'_>) {
        py.detach(|| self.0.shed());
    }

    fn facts(&self) -> PyResult<String> {
        serde_json::to_string(&self.0.facts()).map_err(errors::input)
    }

    fn processes(&self, py: Python<'_>) -> PyResult<String> {
        let processes = py.detach(|| self.0.processes()).map_err(errors::engine)?;
        serde_json::to_string(&processes).map_err(errors::input)
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        pid: Option<u32>,
        address: u64,
        length: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        if length > LONGEST_READ {
            return Err(errors::input("one read is at most 1 GiB; read it in parts"));
        }
        PyBytes::new_with(py, length, |to| self.0.read(pid, address, to).map_err(errors::engine))
    }

    fn profile<'py>(&self, py: Python<'py>, format: &str) -> PyResult<Bound<'py, PyBytes>> {
        let format = if format == "libvmi" { ProfileFormat::LibVmi } else { ProfileFormat::Isf };
        Ok(PyBytes::new(py, py.detach(|| self.0.export(format)).map_err(errors::input)?.as_bytes()))
    }

    fn reread_registers(&self, tid: u32, times: u32) -> PyResult<u32> {
        self.0.reread_registers(tid, times).map_err(errors::engine)
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        self.0.symbol(name)
    }
}
