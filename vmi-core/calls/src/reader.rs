//! Where a decoder's memory comes from: the process while the call runs, its data later.

use uw_record::{CallData, Detail, Fetch, Phase};

/// Pointers can lead to the same memory again and again, so the work for one call is bounded here.
const MOST_READS: usize = 4096;
const MOST_BYTES: usize = 4 << 20;

/// The running process, or the call data that was copied from it.
pub enum MemorySource<'a> {
    /// The process, as it is in this phase.
    Live(&'a mut dyn Fetch, Phase),
    Kept(&'a CallData),
}

/// Reads a call's memory, and notes what was missing.
pub struct MemoryReader<'a> {
    source: MemorySource<'a>,
    /// When the memory that is wanted next was valid. `None` for output that was never written.
    pub phase: Option<Phase>,
    /// Whether something that was wanted could not be read.
    pub lacking: bool,
    reads: usize,
    bytes: usize,
}

impl<'a> MemoryReader<'a> {
    /// A reader that starts at the call's entry.
    pub fn new(source: MemorySource<'a>) -> Self {
        Self { source, phase: Some(Phase::Entry), lacking: false, reads: 0, bytes: 0 }
    }

    /// Up to `length` bytes, of which the caller needs `needed`.
    pub fn memory(&mut self, address: u64, length: usize, needed: usize) -> Option<&[u8]> {
        let phase = self.admit().filter(|_| address != 0)?;
        let length = length.min(MOST_BYTES);
        let bytes = match &mut self.source {
            _ if length == 0 => Some(&[][..]),
            MemorySource::Live(fetch, _) => fetch.memory(address, length),
            MemorySource::Kept(data) => data.memory(phase, address),
        };
        let bytes = bytes.map(|bytes| &bytes[..length.min(bytes.len())]);
        self.bytes += bytes.map_or(0, <[u8]>::len);
        self.lacking |= bytes.is_none_or(|bytes| bytes.len() < needed.min(length));
        bytes
    }

    /// A C string of up to `limit` bytes without its NUL, and whether that is all of it.
    pub fn string(&mut self, address: u64, limit: usize) -> Option<(&[u8], bool)> {
        let phase = self.admit().filter(|_| address != 0)?;
        let limit = limit.min(MOST_BYTES);
        let bytes = match &mut self.source {
            MemorySource::Live(fetch, _) => fetch.string(address, limit + 1),
            MemorySource::Kept(data) => data.memory(phase, address),
        };
        let bytes = bytes.unwrap_or_default();
        let end = bytes.iter().take(limit + 1).position(|byte| *byte == 0);
        self.lacking |= end.is_none() && bytes.len() <= limit;
        let text = &bytes[..end.unwrap_or(limit.min(bytes.len()))];
        self.bytes += text.len();
        (!bytes.is_empty()).then_some((text, end.is_some()))
    }

    /// The path behind a descriptor. While the call runs it is only asked for.
    pub fn path(&mut self, fd: i32) -> Option<&[u8]> {
        let phase = self.admit()?;
        match &mut self.source {
            MemorySource::Live(fetch, _) => {
                self.lacking |= fetch.descriptor(fd).is_none();
                None
            }
            MemorySource::Kept(data) => {
                let path = data.descriptor(phase, fd).map(|file| file.path);
                let path = path.filter(|path| !path.is_empty());
                self.bytes += path.map_or(0, <[u8]>::len);
                self.lacking |= path.is_none();
                path
            }
        }
    }

    /// What was kept of the socket or the device behind a descriptor.
    pub fn detail(&self, fd: i32) -> Option<Detail<'a>> {
        let MemorySource::Kept(data) = self.source else { return None };
        data.detail(self.phase?, fd)
    }

    fn admit(&mut self) -> Option<Phase> {
        let phase = self.phase?;
        if matches!(self.source, MemorySource::Live(_, now) if now != phase) {
            return None;
        }
        self.reads += 1;
        (self.reads <= MOST_READS && self.bytes < MOST_BYTES).then_some(phase)
    }
}
