//! The headers and the notes of an ELF core file.

use crate::address::PAGE;

const HEADER: usize = 64;
const SEGMENT: usize = 56;
const PT_LOAD: u64 = 1;
const PT_NOTE: u64 = 4;
/// With this many segments or more, the count is in the first section header.
const PN_XNUM: usize = 0xffff;

/// The `PF_` flags of a segment that can be read and written.
pub const READ_WRITE: u32 = 6;

/// Whole pages of a process's memory.
#[derive(Clone, Copy)]
pub struct LoadSegment {
    pub address: u64,
    pub size: u64,
    pub flags: u32,
}

/// Appends one note of the owner `CORE`.
pub fn add_note(notes: &mut Vec<u8>, kind: u32, contents: &[u8]) {
    notes.extend([5, contents.len() as u32, kind].map(u32::to_le_bytes).as_flattened());
    notes.extend(b"CORE\0\0\0\0".iter().chain(contents));
    notes.resize(notes.len().next_multiple_of(4), 0);
}

/// All that precedes the bytes of the segments, which follow it end to end.
pub fn head(notes: &[u8], segments: &[LoadSegment]) -> Vec<u8> {
    let count = segments.len() + usize::from(!notes.is_empty());
    let table_end = HEADER + SEGMENT * count;
    let section_size = if count >= PN_XNUM { HEADER } else { 0 };
    let notes_at = table_end + section_size;
    let length = (notes_at + notes.len()).next_multiple_of(PAGE as usize);

    let mut head = b"\x7fELF\x02\x01\x01\0\0\0\0\0\0\0\0\0\x04\0\x3e\0\x01\0\0\0".to_vec();
    let sections = usize::from(section_size > 0);
    head.extend(
        [0, HEADER, table_end * sections].map(|it| (it as u64).to_le_bytes()).as_flattened(),
    );
    let sizes = [0, 0, HEADER, SEGMENT, count.min(PN_XNUM), section_size, sections, 0];
    head.extend(sizes.map(|it| (it as u16).to_le_bytes()).as_flattened());
    if !notes.is_empty() {
        let entry = [PT_NOTE, notes_at as u64, 0, 0, notes.len() as u64, 0, 4];
        head.extend(entry.map(u64::to_le_bytes).as_flattened());
    }
    let mut offset = length as u64;
    for &LoadSegment { address, size, flags } in segments {
        let entry = [u64::from(flags) << 32 | PT_LOAD, offset, address, 0, size, size, PAGE];
        head.extend(entry.map(u64::to_le_bytes).as_flattened());
        offset += size;
    }
    if sections > 0 {
        head.extend(
            [0, 0, 0, 0, 1, (count as u64) << 32, 0, 0].map(u64::to_le_bytes).as_flattened(),
        );
    }
    head.extend(notes);
    head.resize(length, 0);
    head
}
