//! Gets a profile's JSON out of its file, however it was saved.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Read};
use std::path::Path;

use crate::ProfileError;

/// The most JSON that is read. A distribution's kernel takes about 50 MiB.
const LIMIT_MIB: u64 = 256;
const LIMIT: u64 = LIMIT_MIB << 20;
/// Twice what `xz -9` needs.
const XZ_MEMORY_KIB: u32 = 130 << 10;

/// The JSON in a profile's file, unpacked.
pub fn read(path: &Path) -> Result<Vec<u8>, ProfileError> {
    let unreadable = |source| ProfileError::Io { path: path.to_owned(), source };
    let too_large = || ProfileError::TooLarge { path: path.to_owned(), limit: LIMIT_MIB };
    let file = File::open(path).map_err(unreadable)?;
    if file.metadata().map_err(unreadable)?.len() > LIMIT {
        return Err(too_large());
    }
    let mut file = BufReader::new(file);
    let bytes = if file.fill_buf().map_err(unreadable)?.starts_with(b"\xfd7zXZ\0") {
        let unpacked = lzma_rust2::XzReader::new_mem_limit(file, true, XZ_MEMORY_KIB);
        read_bounded(unpacked).map_err(|error| ProfileError::Malformed {
            path: path.to_owned(),
            reason: format!("its xz data is damaged or cut off: {error}"),
        })?
    } else {
        read_bounded(file).map_err(unreadable)?
    };
    if bytes.len() as u64 > LIMIT {
        return Err(too_large());
    }
    Ok(as_utf8(bytes))
}

fn read_bounded(from: impl Read) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    from.take(LIMIT + 1).read_to_end(&mut bytes).map(|_| bytes)
}

/// Converts text with a byte order mark to plain UTF-8. Windows editors add such a mark, and
/// PowerShell redirects output as UTF-16.
fn as_utf8(mut bytes: Vec<u8>) -> Vec<u8> {
    let unit = match bytes[..] {
        [0xff, 0xfe, ..] => u16::from_le_bytes,
        [0xfe, 0xff, ..] => u16::from_be_bytes,
        [0xef, 0xbb, 0xbf, ..] => return bytes.split_off(3),
        _ => return bytes,
    };
    let units = bytes[2..].chunks_exact(2).map(|pair| unit([pair[0], pair[1]]));
    let text = char::decode_utf16(units).map(|c| c.unwrap_or(char::REPLACEMENT_CHARACTER));
    text.collect::<String>().into_bytes()
}
