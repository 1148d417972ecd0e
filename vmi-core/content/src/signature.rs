//! The formats that anyone can open without a key.
//!
//! Compressed data can be as random as ciphertext, and only its first bytes tell them apart. There
//! is no list of encryption tools: whatever is random and is not listed here is taken to need a key.

use crate::statistics::Content;

/// What a format's magic number says of whether it needs a key.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Signature {
    None,
    Keyless,
    /// Keyless, but so short that it means something only at the start of a file.
    ShortKeyless,
    /// A zip member whose header says that it is encrypted.
    Keyed,
    /// 7z, which starts the same with a password and without. Its streams tell.
    Container,
}

/// Where the first stream of a 7z archive starts.
pub const CONTAINER_HEADER: u64 = 32;

/// The length of a block of AES.
pub const CIPHER_BLOCK: u64 = 16;

impl Signature {
    /// Recognises a sample's first bytes, also in base64.
    #[inline]
    pub fn of(content: &Content) -> Self {
        match Self::of_bytes(content.head) {
            Self::None if content.printable == content.sampled => {
                from_base64(content.head).map_or(Self::None, Self::of_bytes)
            }
            signature => signature,
        }
    }

    #[inline]
    fn of_bytes(head: [u8; 8]) -> Self {
        match head {
            [b'P', b'K', 3, 4, _, _, flags, _] if flags & 1 == 1 => return Self::Keyed,
            [b'7', b'z', 0xbc, 0xaf, ..] => return Self::Container,
            [0x1f, 0x8b, 8, ..] // gzip
            | [b'B', b'Z', b'h', b'1'..=b'9', ..]
            | [0xff, 0xd8, 0xff, ..] // JPEG
            | [b'I', b'D', b'3', 2..=4, ..]
            | [b'0', b'7', b'0', b'7', b'0', b'1' | b'2' | b'7', ..] // cpio
            | [0xd6, 0xc3, 0xc4, 0, ..] // VCDIFF
            | [0x5d, 0, 0, ..] // LZMA
            | [0xe0..=0xff, _, _, _, _, 0x5d, 0, _] // LZMA2
            | [_, _, _, _, b'f', b't', b'y', b'p'] // MP4, HEIF, AVIF
            | [0x50..=0x5f, 0x2a, 0x4d, 0x18, ..] => return Self::Keyless, // skippable zstd frame
            [0x78, 0x01 | 0x5e | 0x9c | 0xda, ..] // zlib
            | [0x1f, 0x9d, ..] // compress
            | [0xff, 0xfb | 0xf3 | 0xf1 | 0xf9 | 0x0a, ..] => return Self::ShortKeyless, // MP3, AAC, JPEG XL
            _ => {}
        }
        match &[head[0], head[1], head[2], head[3]] {
            b"\xfd7zX" | b"\x28\xb5\x2f\xfd" | b"\x04\x22\x4d\x18" | b"\x02\x21\x4c\x18"
            | b"LZIP" | b"\x89LZO" | b"BZ3v" | b"\xff\x06\0\0" | b"PK\x03\x04" | b"MSCF"
            | b"hsqs" | b"!<ar" | b"\xed\xab\xee\xdb" | b"PACK" | b"\xfftOc" | b"DIRC"
            | b"\x89PNG" | b"GIF8" | b"RIFF" | b"II*\0" | b"MM\0*" | b"8BPS" | b"qoif"
            | b"OggS" | b"fLaC" | b"wvpk" | b"FORM" | b"\x1a\x45\xdf\xa3" | b"wOFF" | b"wOF2"
            | b"%PDF" | b"\xd0\xcf\x11\xe0" | b"SQLi" | b"REDI" | b"PGDM" | b"PAR1" | b"ORC\n"
            | b"Obj\x01" | b"\x89HDF" | b"\x93NUM" | b"\x7fELF" | b"QFI\xfb" | b"KDMV" => {
                Self::Keyless
            }
            _ => Self::None,
        }
    }
}

/// The start of a brotli stream. The format has no magic number, but states a length (RFC 7932, 9).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BrotliHeader {
    /// How many bytes its first block unpacks to.
    length: u64,
    is_last: bool,
}

impl BrotliHeader {
    /// Parses a file's first bytes. Most random bytes parse too.
    pub fn parse(head: [u8; 8]) -> Option<Self> {
        let mut bits = u64::from_le_bytes(head);
        let mut take = |count: u64| {
            let value = bits & ((1 << count) - 1);
            bits >>= count;
            value
        };
        // The size of the window takes one, four or seven bits.
        if take(1) == 1 && take(3) == 0 {
            take(3);
        }
        let is_last = take(1) == 1;
        let is_empty = is_last && take(1) == 1;
        let nibbles = 4 + take(2);
        (!is_empty && nibbles < 7).then(|| Self { length: take(4 * nibbles) + 1, is_last })
    }

    /// Whether it fits an input of this size, which the encoder cuts at multiples of 16 KiB.
    pub fn fits(self, size: u64) -> bool {
        self.length == size
            || !self.is_last && self.length < size && self.length.is_multiple_of(16 << 10)
    }
}

/// Whether an extension is one that a compressor adds to a name, and takes off again.
pub fn is_compressor_extension(found: &[u8]) -> bool {
    matches!(found, b"gz" | b"xz" | b"zst" | b"bz2" | b"lz4" | b"lz" | b"lzma" | b"br")
}

/// Whether a file name's extension promises a format that opens without a key.
/// Archives that take a password are left out.
#[inline]
#[rustfmt::skip]
pub fn is_keyless_extension(found: &[u8]) -> bool {
    let mut lower = [0; 5];
    let Some(lower) = lower.get_mut(..found.len()) else { return false };
    lower.copy_from_slice(found);
    lower.make_ascii_lowercase();
    is_compressor_extension(lower) || matches!(
        &*lower,
        b"tgz" | b"txz" | b"tar"
        | b"deb" | b"rpm" | b"jar" | b"pack" | b"pdf" | b"doc" | b"docx" | b"xls" | b"xlsx"
        | b"ppt" | b"pptx" | b"odt" | b"ods" | b"odp" | b"rtf" | b"epub" | b"jpg" | b"jpeg"
        | b"png" | b"gif" | b"bmp" | b"tif" | b"tiff" | b"webp" | b"heic" | b"svg" | b"mp3"
        | b"mp4" | b"mov" | b"mkv" | b"avi" | b"wav" | b"ogg" | b"flac" | b"txt" | b"md" | b"csv"
        | b"tsv" | b"json" | b"xml" | b"html" | b"yaml" | b"yml" | b"ini" | b"conf" | b"log"
        | b"sql" | b"eml" | b"tex" | b"c" | b"h" | b"cpp" | b"py" | b"js" | b"ts" | b"java"
        | b"go" | b"rs" | b"php" | b"sh" | b"css"
    )
}

#[inline]
fn from_base64(head: [u8; 8]) -> Option<[u8; 8]> {
    let bits = head.iter().try_fold(0u64, |bits, &letter| {
        let digit = match letter {
            b'A'..=b'Z' => letter - b'A',
            b'a'..=b'z' => letter - b'a' + 26,
            b'0'..=b'9' => letter - b'0' + 52,
            b'+' => 62,
            b'/' => 63,
            _ => return None,
        };
        Some(bits << 6 | u64::from(digit))
    })?;
    Some((bits << 16).to_be_bytes())
}

#[cfg(test)]
mod tests {
    use super::*;

    fn signature(bytes: &[u8]) -> Signature {
        Signature::of(&Content::of(bytes).unwrap())
    }

    #[test]
    fn a_zip_is_keyless_unless_it_says_otherwise() {
        assert_eq!(signature(b"PK\x03\x04\x14\0\x08\0"), Signature::Keyless);
        assert_eq!(signature(b"PK\x03\x04\x14\0\x09\0"), Signature::Keyed);
    }

    #[test]
    fn a_brotli_stream_fits_only_the_length_that_it_states() {
        let header = BrotliHeader::parse(*b"\xd1\x18\x93\x00\x20\x90\x1b\x86").unwrap();
        assert_eq!([4707, 4708, 1 << 20].map(|size| header.fits(size)), [false, true, false]);
        let fits = |seed| {
            let head = fastrand::Rng::with_seed(seed).u64(..).to_le_bytes();
            BrotliHeader::parse(head).is_some_and(|it| it.fits(4708) || it.fits(1 << 30))
        };
        assert!((0..100_000).filter(|&seed| fits(seed)).count() <= 10);
    }

    #[test]
    fn a_photograph_in_base64_is_still_a_photograph() {
        assert_eq!(signature(b"/9j/4AAQSkZJRg"), Signature::Keyless);
        assert_eq!(signature(b"U2FsdGVkX1+abc"), Signature::None);
    }
}
