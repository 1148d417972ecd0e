//! LiME's format, which AVML writes too: ranges of RAM, each behind a header.

use std::fs::File;
use std::ops::Range;
use std::os::unix::fs::FileExt;

use uw_driver::{Backing, PhysAddr, Ram, Region};

use super::{Dump, DumpFault, MAX_PHYSICAL};
use crate::bytes::u64_at;

/// What every header begins with: the signature and version 1.
pub const MAGIC: [u8; 8] = *b"EMiL\x01\0\0\0";
const HEADER: u64 = 32;
/// AVML leaves out blocks of zeros, which makes many. Every read searches the regions in turn.
const MAX_REGIONS: usize = 4096;
const DAMAGED: DumpFault = DumpFault::Unsupported("a LiME dump with damaged headers");

/// The header of a range that is not empty.
pub fn header(range: &Range<u64>) -> [u8; HEADER as usize] {
    let mut header = [0; HEADER as usize];
    let words = [MAGIC, range.start.to_le_bytes(), (range.end - 1).to_le_bytes()];
    header[..24].copy_from_slice(words.as_flattened());
    header
}

pub(super) fn open(file: &File, size: u64, backing: &Backing) -> Result<Dump, DumpFault> {
    let (mut regions, mut position) = (Vec::<Region>::new(), 0);
    while position < size {
        let (mut header, offset) = ([0; HEADER as usize], position + HEADER);
        if offset > size {
            return Err(DumpFault::CutOff { size, expected: offset });
        }
        file.read_exact_at(&mut header, position)?;
        let (first, last) = u64_at(&header, 8).zip(u64_at(&header, 16)).ok_or(DAMAGED)?;
        let overlaps = |it: &Region| first < it.start.0 + it.length && it.start.0 <= last;
        if !header.starts_with(&MAGIC)
            || !(first..MAX_PHYSICAL).contains(&last)
            || regions.iter().any(overlaps)
        {
            return Err(DAMAGED);
        }
        let length = last - first + 1;
        position = offset + length;
        if position > size {
            return Err(DumpFault::CutOff { size, expected: position });
        } else if regions.len() == MAX_REGIONS {
            return Err(DumpFault::Unsupported("a LiME dump whose memory is in over 4,096 pieces"));
        }
        regions.push(Region { start: PhysAddr(first), length, backing: backing.clone(), offset });
    }
    Ok(Dump { ram: Ram::new(regions), vcpus: Vec::new() })
}
