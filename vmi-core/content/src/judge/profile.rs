//! The few facts about a version that are kept for pairing, once its bytes are dropped.

use super::format::{self, Format};
use super::noise;
use super::open::{Depth, OpenState, Opened};
use super::version::{Version, VersionReader};

/// What a version is, and how it starts.
#[derive(Clone, Copy, Debug)]
pub struct VersionProfile {
    pub format: Format,
    /// Whether it cannot be read without a key.
    pub is_opaque: bool,
    pub is_locked: bool,
    pub has_members: bool,
    pub start: StartHash,
    /// The start of the file that is compressed inside it.
    pub inner_start: Option<StartHash>,
}

impl VersionProfile {
    pub fn of(version: &mut Version, reader: &mut VersionReader) -> Self {
        let is_noise = noise::is_noise(version.slices());
        let format = version.format;
        let may_hold_files =
            format.is_stream() || matches!(format, Format::Zip | Format::SevenZip | Format::Tar);
        let opened = if is_noise || may_hold_files {
            reader.open(version, Depth::Start)
        } else {
            Default::default()
        };
        Self {
            format,
            is_opaque: is_opaque(version, &opened, is_noise),
            is_locked: opened.state == OpenState::Locked,
            has_members: !opened.members.is_empty(),
            start: StartHash::of(version.head()),
            inner_start: (!opened.inner.is_empty() && format != Format::SevenZip)
                .then(|| StartHash::of(&opened.inner)),
        }
    }
}

fn is_opaque(version: &Version, opened: &Opened, is_noise: bool) -> bool {
    match (opened.state, version.format) {
        (OpenState::Locked, _) => true,
        (OpenState::Broken, _) => is_noise,
        (OpenState::Unchecked, Format::Text) => is_noise && !holds_known_format(opened),
        // A format that is not known here is seldom as even as ciphertext.
        (OpenState::Unchecked, Format::Unknown) => is_noise,
        _ => false,
    }
}

/// Whether what is inside a stream has a signature, or is text.
pub fn holds_known_format(opened: &Opened) -> bool {
    format::signature(&opened.inner).is_some() || Format::of(&opened.inner) == Format::Text
}

/// Hashes of a file's first bytes, which stay the same while it grows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct StartHash {
    /// The hash of the first 256 bytes. For a shorter file it is the same as `short`.
    pub long: u32,
    /// The hash of the first 32 bytes.
    pub short: u32,
}

impl StartHash {
    pub fn of(bytes: &[u8]) -> Self {
        let short = crc32fast::hash(&bytes[..bytes.len().min(32)]);
        Self { long: bytes.get(..256).map_or(short, crc32fast::hash), short }
    }
}

/// Whether a version is text that ends in NULs, or all NULs under the name of a format that is not.
pub fn is_unwritten(version: &Version, path: &[u8]) -> bool {
    let end = version.end_of_data();
    if end == 0 {
        return path.rsplit(|&it| it == b'.').next().is_some_and(crate::is_keyless_extension);
    }
    let text = &version.head()[..version.head().len().min(end as usize)];
    end < version.size
        && (version.size - end > 1 || end.is_multiple_of(4096))
        && Format::of(text) == Format::Text
        && version.format != Format::Tar
        && !text.contains(&0)
}
