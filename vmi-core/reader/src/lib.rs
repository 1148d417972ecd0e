//! Trees and codecs for the confined reader of disks, which must not load the engine.
//!
//! `rust-fs-btrfs` parses and verifies Btrfs's superblock, chunks and tree blocks. What the items
//! mean is left to `underwatch/_disk/reader/btrfs.py`. The process can make almost no system
//! call, so nothing here may use a `HashMap`, which asks the kernel for random numbers.

#![forbid(unsafe_code)]

mod btrfs;

use std::panic::{AssertUnwindSafe, catch_unwind};

use fs_btrfs::Error;
use fs_btrfs::compression::{self, Compression, ShortDecode};
use pyo3::exceptions::{PyNotImplementedError, PyValueError};
use pyo3::prelude::*;

const LZNT1_CHUNK: usize = 4096;

fn to_python_error(error: Error) -> PyErr {
    match error {
        Error::UnsupportedFeature(_)
        | Error::UnsupportedChecksum(_)
        | Error::UnsupportedProfile(_) => PyNotImplementedError::new_err(error.to_string()),
        // The library reports every malformed structure under this name.
        Error::BadSuperblock(reason) => PyValueError::new_err(reason),
        _ => PyValueError::new_err(error.to_string()),
    }
}

fn invalid(what: &str) -> PyErr {
    PyValueError::new_err(format!("{what} is not valid"))
}

/// Runs one of the library's parsers. A panic costs one structure, and not the other volumes.
fn parsed<T>(parse: impl FnOnce() -> Result<T, Error>) -> PyResult<T> {
    catch_unwind(AssertUnwindSafe(parse))
        .map_err(|_| invalid("a structure"))?
        .map_err(to_python_error)
}

/// An extent's `size` bytes. Zeros follow a stream that ends early, as they do in Linux.
#[pyfunction]
fn btrfs_decompress(method: u8, data: &[u8], size: usize, sector: usize) -> PyResult<Vec<u8>> {
    parsed(|| {
        let method = Compression::from_byte(method)?;
        compression::decompress(method, data, size, sector, ShortDecode::Pad)
    })
}

/// The offset in the key under which a folder keeps a name.
#[pyfunction]
fn btrfs_name_hash(name: &[u8]) -> u64 {
    fs_btrfs::dir::name_hash(name)
}

/// The `size` bytes of one of NTFS's compression units, whose chunks each stand for 4 KiB.
#[pyfunction]
fn ntfs_decompress(mut data: &[u8], size: usize) -> PyResult<Vec<u8>> {
    let mut unit = Vec::with_capacity(size);
    while let Some(header) = data.first_chunk().map(|it| u16::from_le_bytes(*it)) {
        if header == 0 || unit.len() >= size {
            break;
        }
        let end = unit.len() + LZNT1_CHUNK;
        let chunk = data.split_off(..usize::from(header & 0xFFF) + 3);
        if chunk.is_none_or(|it| lznt1::decompress(it, &mut unit).is_err()) || unit.len() > end {
            return Err(invalid("a file's compressed data"));
        }
        unit.resize(end, 0);
    }
    unit.resize(size, 0);
    Ok(unit)
}

#[pymodule]
mod _reader {
    #[pymodule_export]
    use super::{btrfs::BtrfsTrees, btrfs_decompress, btrfs_name_hash, ntfs_decompress};
}
