//! Guest memory in a file.

mod elf;
pub(crate) mod lime;
mod raw;

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use uw_driver::{Backing, Ram, VcpuState};

pub use self::raw::arrange;
use crate::DumpError;

const MAX_PHYSICAL: u64 = 1 << 52;

/// Formats that people have at hand and that would otherwise be taken for raw RAM.
const OTHER_FORMATS: [(&[u8], &str); 17] = [
    (b"makedumpfile", "a compressed kdump file"),
    (b"KDUMP   ", "a compressed kdump file"),
    (b"QEVM", "a QEMU migration stream"),
    (b"LibvirtQemud", "a libvirt save file"),
    (b"QFI\xfb", "a qcow2 disk image"),
    (b"EMiL", "a LiME dump of a version later than 1"),
    (b"\xff\x06\0\0sNaPpY", "packed with snappy, which `snzip -d` unpacks"),
    (b"\x89LZO\0", "packed with lzop, which `lzop -d` unpacks"),
    (b"7z\xbc\xaf\x27\x1c", "a 7z archive, which `7z x` unpacks"),
    (b"PAGEDU", "a Windows crash dump"),
    (
        b"AVML",
        "a compressed AVML dump, which `avml-convert --source-format lime_compressed --format lime IN OUT` unpacks",
    ),
    (b"\x1f\x8b\x08", "packed with gzip, which `gunzip` unpacks"),
    (b"\xfd7zXZ\0", "packed with xz, which `unxz` unpacks"),
    (b"\x28\xb5\x2f\xfd", "packed with zstd, which `unzstd` unpacks"),
    (b"BZh", "packed with bzip2, which `bunzip2` unpacks"),
    (b"\x04\x22\x4d\x18", "packed with lz4, which `unlz4` unpacks"),
    (b"PK\x03\x04", "a zip archive, which `unzip` unpacks"),
];
const ZLIB: &str = "packed with zlib, as by LiME's compress=1, which `pigz -dz <IN >OUT` unpacks";

/// A guest's RAM and registers, from a file.
#[derive(Debug)]
pub struct Dump {
    pub ram: Ram,
    /// Empty unless it is an ELF dump.
    pub vcpus: Vec<VcpuState>,
}

/// A [`DumpError`] that does not know its file yet.
enum DumpFault {
    Io(io::Error),
    CutOff { size: u64, expected: u64 },
    Unsupported(&'static str),
}

impl From<io::Error> for DumpFault {
    fn from(error: io::Error) -> Self {
        Self::Io(error)
    }
}

impl Dump {
    /// Maps one of QEMU's ELF dumps, a LiME dump, an image of physical memory, or a guest's RAM file.
    pub fn open(path: &Path) -> Result<Self, DumpError> {
        Self::map(path).map_err(|fault| {
            let path = path.to_owned();
            match fault {
                DumpFault::Io(source) => DumpError::Io { path, source },
                DumpFault::CutOff { size, expected } => DumpError::CutOff { path, size, expected },
                DumpFault::Unsupported(found) => DumpError::Unsupported { path, found },
            }
        })
    }

    fn map(path: &Path) -> Result<Self, DumpFault> {
        // Asked first, since opening a pipe would wait for a writer.
        if !path.metadata()?.is_file() {
            return Err(DumpFault::Unsupported("not a regular file"));
        }
        let file = File::open(path)?;
        let size = file.metadata()?.len();
        let mut start = [0; 16];
        if size < start.len() as u64 {
            return Err(DumpFault::Unsupported("empty, or nearly so"));
        }
        file.read_exact_at(&mut start, 0)?;
        if start.starts_with(&lime::MAGIC) {
            return lime::open(&file, size, &Backing::map(file.try_clone()?)?);
        }
        if let Some((_, name)) = OTHER_FORMATS.iter().find(|(magic, _)| start.starts_with(magic)) {
            return Err(DumpFault::Unsupported(name));
        }
        if is_zlib([start[0], start[1]]) {
            return Err(DumpFault::Unsupported(ZLIB));
        }
        let backing = Backing::map(file.try_clone()?)?;
        if start.starts_with(b"\x7fELF") {
            return elf::open(&file, size, &backing);
        }
        Ok(Self { ram: arrange(&backing, size), vcpus: Vec::new() })
    }
}

/// Whether a file begins as a zlib stream. zlib has no signature, but its header names deflate and
/// is a multiple of 31.
fn is_zlib(header: [u8; 2]) -> bool {
    header[0] & 0x8f == 8 && u16::from_be_bytes(header).is_multiple_of(31)
}
