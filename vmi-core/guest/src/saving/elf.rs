//! The headers and the notes of an ELF core file.

use uw_record::Abi;

use crate::address::PAGE;

const ET_CORE: u64 = 4;
const PT_LOAD: u64 = 1;
const PT_NOTE: u64 = 4;
/// With this many segments or more, the count is in the first section header.
const PN_XNUM: u64 = 0xffff;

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

/// Numbers in `size` bytes each.
pub fn packed(numbers: impl IntoIterator<Item = u64>, size: usize) -> impl Iterator<Item = u8> {
    numbers.into_iter().flat_map(move |number| number.to_le_bytes().into_iter().take(size))
}

/// The size of an address.
pub fn word_size(abi: Abi) -> usize {
    if abi == Abi::I386 { 4 } else { 8 }
}

/// All that precedes the bytes of the segments, which follow it end to end.
pub fn head(abi: Abi, notes: &[u8], segments: &[LoadSegment]) -> Vec<u8> {
    let word = word_size(abi);
    let (machine, header_size, entry_size, section_size) = match abi {
        Abi::X86_64 => (62, 64, 56, 64),
        Abi::I386 => (3, 52, 32, 40),
    };
    let count = segments.len() as u64 + u64::from(!notes.is_empty());
    let (table_end, sections) = (header_size + entry_size * count, u64::from(count >= PN_XNUM));
    let notes_at = table_end + sections * section_size;
    let length = (notes_at + notes.len() as u64).next_multiple_of(PAGE);

    let mut head = vec![0x7f, b'E', b'L', b'F', word as u8 / 4, 1, 1, 0, 0, 0, 0, 0, 0, 0, 0, 0];
    head.extend(packed([ET_CORE, machine, 1, 0], 2));
    head.extend(packed([0, header_size, table_end * sections], word));
    let sizes = [header_size, entry_size, count.min(PN_XNUM), section_size * sections, sections];
    head.extend(packed([0, 0].into_iter().chain(sizes).chain([0]), 2));
    let mut add_entry =
        |kind: u64, flags: u64, [offset, address, size, in_memory, align]: [u64; 5]| {
            let place = [offset, address, 0, size, in_memory];
            match abi {
                Abi::X86_64 => head.extend(packed(
                    [flags << 32 | kind].into_iter().chain(place).chain([align]),
                    8,
                )),
                Abi::I386 => {
                    head.extend(packed([kind].into_iter().chain(place).chain([flags, align]), 4))
                }
            }
        };
    if !notes.is_empty() {
        add_entry(PT_NOTE, 0, [notes_at, 0, notes.len() as u64, 0, 4]);
    }
    let mut offset = length;
    for &LoadSegment { address, size, flags } in segments {
        add_entry(PT_LOAD, flags.into(), [offset, address, size, size, PAGE]);
        offset += size;
    }
    if sections > 0 {
        head.extend(packed([0, 0], 4).chain(packed([0, 0, 0, 1], word)));
        head.extend(packed([0, count], 4).chain(packed([0, 0], word)));
    }
    head.extend(notes);
    head.resize(length as usize, 0);
    head
}
