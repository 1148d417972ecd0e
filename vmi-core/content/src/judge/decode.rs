//! Runs the decoders of compressed streams, with limits on their output, memory and time.

use std::io::{self, BufRead, Read};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::Instant;

use data_encoding::{BASE32_NOPAD, BASE64_NOPAD, HEXLOWER_PERMISSIVE};
use ruzstd::decoding::{BlockDecodingStrategy, FrameDecoder};

/// How much of a stream's output is kept.
pub const KEPT: usize = 16 << 10;
/// Enough for the dictionary of `xz -9`. Only the part that is written to takes memory.
const MAX_DICTIONARY_KB: u32 = 66 << 10;

/// A way of compressing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Codec {
    Gzip,
    Zlib,
    Deflate,
    Xz,
    Lzma,
    /// With no header, and the usual properties.
    RawLzma,
    RawLzma2,
    Zstd,
    Bzip2,
    Lz4,
    Brotli,
}

/// Why a decoder stopped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum End {
    Finished,
    OutOfInput,
    Limit,
    Error,
}

/// What a decoder made of its input.
pub struct Decoded {
    pub end: End,
    pub consumed: usize,
    /// The first [`KEPT`] bytes of the output.
    pub head: Vec<u8>,
    pub length: usize,
    pub crc: crc32fast::Hasher,
}

/// What the decoders of one file may still use.
pub struct DecodeBudget {
    pub output: usize,
    pub deadline: Instant,
}

impl DecodeBudget {
    pub fn is_spent(&self) -> bool {
        self.output == 0 || Instant::now() >= self.deadline
    }
}

/// Input that notes whether a decoder asked for more than there is.
struct DecoderInput<'a> {
    rest: &'a [u8],
    is_exhausted: bool,
}

impl Read for DecoderInput<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.is_exhausted |= self.rest.is_empty() && !buffer.is_empty();
        self.rest.read(buffer)
    }
}

impl BufRead for DecoderInput<'_> {
    fn fill_buf(&mut self) -> io::Result<&[u8]> {
        self.is_exhausted |= self.rest.is_empty();
        Ok(self.rest)
    }

    fn consume(&mut self, amount: usize) {
        self.rest = &self.rest[amount..];
    }
}

/// Decodes one stream from the start of `bytes`.
pub fn decode(codec: Codec, bytes: &[u8], budget: &mut DecodeBudget) -> Decoded {
    let mut input = DecoderInput { rest: bytes, is_exhausted: false };
    let crc = crc32fast::Hasher::new();
    let mut out = Decoded { end: End::Limit, consumed: 0, head: Vec::new(), length: 0, crc };
    if !budget.is_spent() {
        let run = AssertUnwindSafe(|| run(codec, &mut input, &mut out, budget));
        out.end = match catch_unwind(run) {
            Ok(Ok(end)) => end,
            Ok(Err(_)) if input.is_exhausted => End::OutOfInput,
            _ => End::Error,
        };
    }
    out.consumed = bytes.len() - input.rest.len();
    out
}

fn run(
    codec: Codec,
    input: &mut DecoderInput,
    out: &mut Decoded,
    budget: &mut DecodeBudget,
) -> io::Result<End> {
    use lzma_rust2::{Lzma2Reader, LzmaReader, XzReader};
    // No match reaches further back than the output is long.
    let dictionary = budget.output.clamp(1 << 16, 1 << 26) as u32;
    let mut decoder: Box<dyn Read> = match codec {
        Codec::Gzip => Box::new(flate2::bufread::GzDecoder::new(input)),
        Codec::Zlib => Box::new(flate2::bufread::ZlibDecoder::new(input)),
        Codec::Deflate => Box::new(flate2::bufread::DeflateDecoder::new(input)),
        Codec::Xz => Box::new(XzReader::new_mem_limit(input, false, MAX_DICTIONARY_KB)),
        Codec::Lzma => Box::new(LzmaReader::new_mem_limit(input, MAX_DICTIONARY_KB, None)?),
        Codec::RawLzma => {
            Box::new(LzmaReader::new_with_props(input, u64::MAX, 0x5d, dictionary, None)?)
        }
        Codec::RawLzma2 => Box::new(Lzma2Reader::new(input, dictionary, None)),
        Codec::Bzip2 => Box::new(bzip2::bufread::BzDecoder::new(input)),
        Codec::Lz4 => Box::new(lz4_flex::frame::FrameDecoder::new(input)),
        // This byte asks for a window of up to 1 GiB, which the standard does not allow.
        Codec::Brotli if input.rest.first() == Some(&0x11) => return Ok(End::Error),
        Codec::Brotli => Box::new(brotli_decompressor::Decompressor::new(input, 1024)),
        Codec::Zstd => return zstd(input, out, budget),
    };
    let mut buffer = [0; KEPT];
    while !budget.is_spent() {
        // A decoder that fails drops what it made in the same call, so the first calls are short.
        let wanted = out.length.clamp(512, KEPT).min(budget.output);
        match decoder.read(&mut buffer[..wanted])? {
            0 => return Ok(End::Finished),
            length => out.add(&buffer[..length], budget),
        }
    }
    Ok(End::Limit)
}

/// Whether an LZMA2 stream starts with a stored chunk that no other chunk follows. A decoder copies
/// such a chunk whatever it holds, so it takes in one ciphertext of 256, for up to 64 KiB.
pub fn fails_after_stored_chunk(stream: &[u8]) -> bool {
    let [1, high, low, rest @ ..] = stream else { return false };
    let length = usize::from(u16::from_be_bytes([*high, *low])) + 1;
    let Some(next) = rest.get(length..length + 7) else { return false };
    // The end, a stored chunk, or a compressed one, whose data starts with a zero.
    !matches!(next, [0..=2, ..] | [0xc0..=0xff, .., 0])
}

/// Decodes one zstd frame. The decoder holds back a window of output until its frame ends, so to
/// stop early it is given an empty last block.
fn zstd(input: &mut DecoderInput, out: &mut Decoded, budget: &mut DecodeBudget) -> io::Result<End> {
    const BLOCK: usize = 128 << 10;
    const LAST_BLOCK: &[u8] = &[1, 0, 0, 0, 0, 0, 0];
    while let [0x50..=0x5f, 0x2a, 0x4d, 0x18, a, b, c, d, rest @ ..] = input.rest {
        input.rest = rest.get(u32::from_le_bytes([*a, *b, *c, *d]) as usize..).unwrap_or(&[]);
    }
    let mut decoder = FrameDecoder::new();
    decoder.init(&mut *input).map_err(io::Error::other)?;
    let (mut blocks, mut result) = (budget.output.div_ceil(BLOCK), Ok(false));
    while matches!(result, Ok(false)) && blocks > 0 && !budget.is_spent() {
        result = decoder.decode_blocks(&mut *input, BlockDecodingStrategy::UptoBlocks(1));
        out.add(&decoder.collect().unwrap_or_default(), budget);
        blocks -= 1;
    }
    if !matches!(result, Ok(true)) {
        if decoder.decode_blocks(LAST_BLOCK, BlockDecodingStrategy::All).is_ok() {
            out.add(&decoder.collect().unwrap_or_default(), budget);
        }
        return result.map(|_| End::Limit).map_err(io::Error::other);
    }
    let stored = decoder.get_checksum_from_data();
    let is_right = stored.is_none() || stored == decoder.get_calculated_checksum();
    Ok(if is_right { End::Finished } else { End::Error })
}

impl Decoded {
    fn add(&mut self, bytes: &[u8], budget: &mut DecodeBudget) {
        self.head.extend_from_slice(&bytes[..bytes.len().min(KEPT - self.head.len())]);
        self.length += bytes.len();
        self.crc.update(bytes);
        budget.output = budget.output.saturating_sub(bytes.len());
    }
}

/// The start of what the first long run of hexadecimal, base32 or base64 in a text stands for.
pub fn from_text(text: &[u8]) -> Option<Vec<u8>> {
    let text = &text[..text.len().min(KEPT)];
    let is_digit = |it: &u8| it.is_ascii_alphanumeric() || matches!(it, b'+' | b'/');
    let mut start = 0;
    text.split(|it| !is_digit(it)).find(|word| {
        start += if word.len() < 60 { word.len() + 1 } else { 0 };
        word.len() >= 60
    })?;
    let run = text[start..].iter().copied().filter(|it| !matches!(it, b'\r' | b'\n'));
    let digits: Vec<u8> = run.take_while(is_digit).collect();
    [(HEXLOWER_PERMISSIVE, 2), (BASE32_NOPAD, 8), (BASE64_NOPAD, 4)]
        .into_iter()
        .find_map(|(code, group)| code.decode(&digits[..digits.len() / group * group]).ok())
}
