//! One frame: its length, the length's complement, and a zstd frame with a checksum.

use std::io::{self, Read, Write};

use zstd::stream::raw::CParameter;

use super::format::MAX_FRAME;

const LEVEL: i32 = 9;
/// The least length of one zstd block. zstd fits a Huffman code to each, so short blocks let the
/// code follow the columns.
const STRETCH: usize = 4096;
/// About the most zstd blocks in a frame, since a reader builds tables for each. A long frame is
/// mostly records, which are all alike.
const STRETCHES: usize = 24;

pub(super) enum FrameError {
    Io(io::Error),
    CutOff,
    Corrupt(&'static str),
}

impl From<io::Error> for FrameError {
    fn from(error: io::Error) -> Self {
        if error.kind() == io::ErrorKind::UnexpectedEof { Self::CutOff } else { Self::Io(error) }
    }
}

pub(super) fn write(out: &mut impl Write, message: &[u8]) -> io::Result<()> {
    let mut encoder = zstd::Encoder::new(vec![0; 8], LEVEL)?;
    encoder.set_parameter(CParameter::ChecksumFlag(true))?;
    encoder.set_pledged_src_size(Some(message.len() as u64))?;
    for stretch in message.chunks(STRETCH.max(message.len() / STRETCHES)) {
        encoder.write_all(stretch)?;
        encoder.flush()?;
    }
    let mut frame = encoder.finish()?;
    let length = (frame.len() - 8) as u32;
    frame[..4].copy_from_slice(&length.to_le_bytes());
    frame[4..8].copy_from_slice(&(!length).to_le_bytes());
    out.write_all(&frame)
}

/// Reads frames. It keeps its decompressor, since making one takes longer than a small frame does.
#[derive(Default)]
pub(super) struct Frames(zstd::bulk::Decompressor<'static>);

impl Frames {
    /// Reads, checks and decompresses the next frame.
    pub fn read(&mut self, input: &mut impl Read) -> Result<Vec<u8>, FrameError> {
        let length = read_u32(input)?;
        // Without the complement, a damaged length would pass for a file that was cut off.
        if read_u32(input)? != !length {
            return Err(FrameError::Corrupt("a frame's length is damaged"));
        }
        let too_large = FrameError::Corrupt("a frame is over the limit of 4 MiB");
        if length as usize > MAX_FRAME {
            return Err(too_large);
        }
        let mut packed = vec![0; length as usize];
        input.read_exact(&mut packed)?;
        match zstd::zstd_safe::get_frame_content_size(&packed) {
            Ok(Some(size)) if size > MAX_FRAME as u64 => Err(too_large),
            Ok(Some(size)) => self
                .0
                .decompress(&packed, size as usize)
                .map_err(|_| FrameError::Corrupt("a frame does not match its checksum")),
            _ => Err(FrameError::Corrupt("a frame's header is damaged")),
        }
    }
}

pub(super) fn read_u32(input: &mut impl Read) -> io::Result<u32> {
    let mut bytes = [0; 4];
    input.read_exact(&mut bytes)?;
    Ok(u32::from_le_bytes(bytes))
}
