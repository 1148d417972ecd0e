//! Reading a guest. Structured answers cross as encoded messages of `guest.proto` and
//! `vault.proto`.

use std::collections::HashMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use uw_engine::ListingKind;
use uw_guest::{DirtyFile, DirtyFiles, FileHandle, Profile, ProfileFormat, Runs, VirtAddr};
use uw_proto::Message;

use crate::choice::one_of;
use crate::errors;
use crate::machine::Machine;

const LONGEST_READ: usize = 1 << 30;
const TOO_LONG: &str = "one read is at most 1 GiB; read it in parts";

/// A file's path, inode number, size and handle.
type DirtyFields = (Vec<u8>, u64, u64, u128);

/// A handle as Python holds it: its generation above its address.
pub fn packed(handle: FileHandle) -> u128 {
    u128::from(handle.generation) << 64 | u128::from(handle.address.0)
}

/// Loads a profile, if one was named.
pub fn load_profile(py: Python<'_>, path: Option<PathBuf>) -> PyResult<Option<Profile>> {
    py.detach(|| path.as_deref().map(Profile::load).transpose()).map_err(errors::input)
}

/// A handle to [`uw_engine::Guest`].
#[pyclass(frozen)]
pub struct Guest(pub uw_engine::Guest);

#[pymethods]
impl Guest {
    #[staticmethod]
    fn of_dump(py: Python<'_>, path: PathBuf, profile: Option<PathBuf>) -> PyResult<Self> {
        let profile = load_profile(py, profile)?;
        let guest = py.detach(|| uw_engine::Guest::of_dump(&path, profile.as_ref()));
        guest.map(Self).map_err(errors::engine)
    }

    #[staticmethod]
    fn of_machine(py: Python<'_>, machine: &Machine, profile: Option<PathBuf>) -> PyResult<Self> {
        let profile = load_profile(py, profile)?;
        let find = || uw_engine::Guest::of_driver(machine.0.borrow().driver()?, profile.as_ref());
        py.detach(find).map(Self).map_err(errors::engine)
    }

    fn is_current(&self) -> bool {
        self.0.is_current()
    }

    fn shed(&self, py: Python<'_>) {
        py.detach(|| self.0.shed());
    }

    fn facts(&self) -> Vec<u8> {
        self.0.facts().encode_to_vec()
    }

    fn processes(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.processes()).map_err(errors::engine)?.encode_to_vec())
    }

    fn listing(&self, py: Python<'_>, subject: &str, pids: Vec<u32>) -> PyResult<Vec<u8>> {
        let subjects = [
            ("processes", ListingKind::Processes),
            ("environments", ListingKind::Environments),
            ("open_files", ListingKind::OpenFiles),
            ("sockets", ListingKind::Sockets),
            ("mappings", ListingKind::Mappings),
            ("modules", ListingKind::Modules),
            ("hidden", ListingKind::Hidden),
        ];
        let subject = one_of(subject, subjects)?;
        Ok(py.detach(|| self.0.list(subject, &pids)).map_err(errors::engine)?.encode_to_vec())
    }

    fn mounts(&self, py: Python<'_>) -> PyResult<Vec<u8>> {
        Ok(py.detach(|| self.0.mounts()).map_err(errors::engine)?.encode_to_vec())
    }

    #[pyo3(signature = (with_flushed = false))]
    fn dirty_files(&self, py: Python<'_>, with_flushed: bool) -> (Vec<DirtyFields>, bool) {
        let DirtyFiles { files, is_whole } = py.detach(|| self.0.dirty_files(with_flushed));
        (files.into_iter().map(dirty_fields).collect(), is_whole)
    }

    fn suspect_files(&self, py: Python<'_>) -> Vec<DirtyFields> {
        py.detach(|| self.0.suspect_files()).into_iter().map(dirty_fields).collect()
    }

    fn cached_runs(
        &self,
        py: Python<'_>,
        handle: u128,
        inode: u64,
        offset: u64,
        length: usize,
    ) -> PyResult<Option<Runs>> {
        if length > LONGEST_READ {
            return Err(errors::input(TOO_LONG));
        }
        let (address, generation) = (VirtAddr(handle as u64), (handle >> 64) as u32);
        let file = FileHandle { address, number: inode, generation };
        Ok(py.detach(|| self.0.cached_runs(file, offset..offset.saturating_add(length as u64))))
    }

    fn cached_names(&self, py: Python<'_>, folder: &[u8]) -> Option<HashMap<Vec<u8>, (u64, u64)>> {
        let names = py.detach(|| self.0.cached_names(folder))?;
        Some(names.into_iter().map(|(name, it)| (name, (it.inode, it.size))).collect())
    }

    fn read<'py>(
        &self,
        py: Python<'py>,
        pid: Option<u32>,
        address: u64,
        length: usize,
    ) -> PyResult<Bound<'py, PyBytes>> {
        if length > LONGEST_READ {
            return Err(errors::input(TOO_LONG));
        }
        PyBytes::new_with(py, length, |to| self.0.read(pid, address, to).map_err(errors::engine))
    }

    fn profile(&self, py: Python<'_>, format: &str) -> PyResult<Vec<u8>> {
        let format = if format == "libvmi" { ProfileFormat::LibVmi } else { ProfileFormat::Isf };
        Ok(py.detach(|| self.0.export(format)).map_err(errors::input)?.into_bytes())
    }

    fn reread_registers(&self, tid: u32, times: u32) -> PyResult<u32> {
        self.0.reread_registers(tid, times).map_err(errors::engine)
    }

    fn scan_dirty_files(&self, py: Python<'_>) -> Vec<(u64, bool)> {
        py.detach(|| self.0.scan_dirty_files())
    }

    fn symbol(&self, name: &str) -> Option<u64> {
        self.0.symbol(name)
    }
}

fn dirty_fields(DirtyFile { path, size, handle }: DirtyFile) -> DirtyFields {
    (path, handle.number, size, packed(handle))
}
