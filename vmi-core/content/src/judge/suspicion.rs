//! Whether a file is worth a closer look, from 2 KiB of one version. It takes microseconds.

use std::time::{Duration, Instant};

use super::format::Format;
use super::noise::{MIN_LENGTH, PieceClass};
use super::open::{self, Depth, OpenState};
use super::version::{VersionReader, VersionRef};
use crate::signature::CONTAINER_HEADER;

const PIECE: usize = 512;
/// A piece with this many distinct byte values counts as noise. Text in any script has fewer, and
/// text of which a third is random has about 135.
const MANY_VALUES: usize = 112;
const DECODING_TIME: Duration = Duration::from_millis(1);

/// Whether a file has random bytes that its format does not account for, or does not open.
/// `read` is given an offset and a length.
pub fn may_be_damage(size: u64, read: &mut dyn FnMut(u64, usize) -> Option<Vec<u8>>) -> bool {
    let mut read_side = |_, _, offset, length| read(offset, length);
    let side = VersionRef { index: 0, is_new: true, size };
    let Some(version) = VersionReader::new(&mut read_side, 1).read_start(side) else {
        return false;
    };
    let head = version.head();
    match version.format {
        Format::Text | Format::Unknown => {
            // Sample the middle and the end. The odd fraction keeps the middle sample from lining
            // up with stripes or pages.
            let rest = size - head.len() as u64;
            let ends = [size - rest / 13 * 8, size].into_iter().filter(|_| rest > 0);
            let mut pieces = ends.filter_map(|end| read(end - PIECE as u64, PIECE));
            head.chunks(PIECE).any(has_noise) || pieces.any(|it| has_noise(&it))
        }
        format if format.has_decoder() => {
            let deadline = Instant::now() + DECODING_TIME;
            match open::open(&version, head, Depth::Header, deadline).state {
                // A file that is still being written may not open either.
                OpenState::Broken => head.chunks(PIECE).any(has_noise),
                state => state == OpenState::Locked,
            }
        }
        _ => false,
    }
}

/// Whether a file is the bare header of an archive. Only the write that follows it shows whether
/// the archive has a password, and all of its members may be read before that.
pub fn is_begun_archive(head: &[u8]) -> bool {
    head.len() as u64 <= CONTAINER_HEADER && Format::of(head) == Format::SevenZip
}

fn has_noise(piece: &[u8]) -> bool {
    // Prose has spaces, and an encoding of random bytes has none.
    if piece.len() < MIN_LENGTH || (piece.is_ascii() && memchr::memchr(b' ', piece).is_some()) {
        return false;
    }
    let mut is_seen = [false; 256];
    piece.iter().for_each(|&byte| is_seen[usize::from(byte)] = true);
    is_seen.iter().filter(|it| **it).count() >= MANY_VALUES || PieceClass::of(piece).is_noise()
}

#[cfg(test)]
mod tests {
    use super::*;

    fn is_suspect(bytes: &[u8]) -> bool {
        let mut read = |offset: u64, length| Some(bytes[offset as usize..][..length].to_vec());
        may_be_damage(bytes.len() as u64, &mut read)
    }

    fn random(length: usize) -> Vec<u8> {
        let mut bytes = vec![0; length];
        fastrand::Rng::with_seed(length as u64).fill(&mut bytes);
        bytes
    }

    const TEXT: &[u8] = include_bytes!("open.rs");

    #[test]
    fn text_zeros_and_a_compressed_stream_are_not_suspect() {
        let mut packed = Vec::new();
        let mut encoder = flate2::read::GzEncoder::new(TEXT, flate2::Compression::fast());
        std::io::Read::read_to_end(&mut encoder, &mut packed).unwrap();
        for harmless in [TEXT, &[0; 9000], &packed, &packed[..2000], b""] {
            assert!(!is_suspect(harmless), "{}", harmless.len());
        }
    }

    #[test]
    fn noise_is_suspect_at_either_end_in_stripes_and_behind_a_signature() {
        let noise = random(TEXT.len());
        let mixed = |is_noise: fn(usize) -> bool| -> Vec<u8> {
            (0..TEXT.len()).map(|at| if is_noise(at) { noise[at] } else { TEXT[at] }).collect()
        };
        assert!(is_suspect(&mixed(|at| at < 512)) && is_suspect(&mixed(|at| at > 8192)));
        assert!(is_suspect(&mixed(|at| at / 16 % 3 == 0)));
        assert!(is_suspect(&[b"%PDF-1.4\n", &noise[..]].concat()));
    }

    #[test]
    fn any_bytes_of_any_length_are_judged() {
        let heads: [&[u8]; 5] =
            [b"", b"PK\x03\x04", b"\x1f\x8b\x08", b"7z\xbc\xaf", b"\xff\xd8\xff"];
        for (length, head) in (0..3000).zip(heads.iter().cycle()) {
            let found = is_suspect(&[head, &random(length)[..]].concat());
            assert!(found || !head.is_empty() || length < 200, "{length}");
        }
    }
}
