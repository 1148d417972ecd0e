//! The parts of a path.

use std::hash::BuildHasher;

use rustc_hash::FxBuildHasher;

pub fn key(bytes: &[u8]) -> u64 {
    FxBuildHasher.hash_one(bytes)
}

pub fn folder(path: &[u8]) -> &[u8] {
    &path[..path.iter().rposition(|&byte| byte == b'/').unwrap_or(0)]
}

/// The path without its last extension, if it has one.
pub fn stem(path: &[u8]) -> Option<&[u8]> {
    let at = path.iter().rposition(|&byte| byte == b'/' || byte == b'.')?;
    (path[at] == b'.').then(|| &path[..at])
}

pub fn extension(path: &[u8]) -> &[u8] {
    stem(path).map_or(&[], |stem| &path[stem.len() + 1..])
}

/// Whether the name promises a format that opens without a key. It is believed only where the
/// content was missed or cannot be trusted. Archives that take a password are left out.
#[rustfmt::skip]
pub fn promise_no_key(path: &[u8]) -> bool {
    let found = extension(path);
    let mut lower = [0; 5];
    let Some(lower) = lower.get_mut(..found.len()) else { return false };
    lower.copy_from_slice(found);
    lower.make_ascii_lowercase();
    matches!(
        &*lower,
        b"gz" | b"tgz" | b"xz" | b"txz" | b"zst" | b"bz2" | b"lz4" | b"lz" | b"lzma" | b"tar"
        | b"deb" | b"rpm" | b"jar" | b"pack" | b"pdf" | b"doc" | b"docx" | b"xls" | b"xlsx"
        | b"ppt" | b"pptx" | b"odt" | b"ods" | b"odp" | b"rtf" | b"epub" | b"jpg" | b"jpeg"
        | b"png" | b"gif" | b"bmp" | b"tif" | b"tiff" | b"webp" | b"heic" | b"svg" | b"mp3"
        | b"mp4" | b"mov" | b"mkv" | b"avi" | b"wav" | b"ogg" | b"flac" | b"txt" | b"md" | b"csv"
        | b"tsv" | b"json" | b"xml" | b"html" | b"yaml" | b"yml" | b"ini" | b"conf" | b"log"
        | b"sql" | b"eml" | b"tex" | b"c" | b"h" | b"cpp" | b"py" | b"js" | b"ts" | b"java"
        | b"go" | b"rs" | b"php" | b"sh" | b"css"
    )
}
