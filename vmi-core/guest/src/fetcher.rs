//! Copies what a call's arguments point to out of the calling thread, without allocating.

use uw_record::{CallData, Fetch, FileKind, Item, Phase};

use crate::address::rest_of_page;
use crate::objects::PathBuffer;
use crate::{AddressSpace, Task, VirtAddr};

/// The most that one request copies.
const MAX_COPY: usize = 128 << 10;
/// Most strings end within this, so a whole page is seldom read for one.
const FIRST_READ: usize = 256;
/// A protocol's name, two addresses and the name of a UNIX socket.
const LONGEST_DETAIL: usize = 32 + 128 + 108;

/// The buffers that a [`Fetcher`] works in. Make one for each thread that fetches.
pub struct Scratch {
    bytes: Box<[u8]>,
    pub(crate) path: PathBuffer,
}

impl Scratch {
    /// Allocates the buffers.
    pub fn new() -> Self {
        Self { bytes: vec![0; MAX_COPY].into(), path: PathBuffer::new() }
    }
}

impl Default for Scratch {
    fn default() -> Self {
        Self::new()
    }
}

/// Copies a thread's memory and open files into a call's data, which it never grows:
/// memory is cut to the room left, and a path that does not fit is left empty. *Hot.*
pub struct Fetcher<'a> {
    task: Task<'a>,
    phase: Phase,
    data: &'a mut CallData,
    scratch: &'a mut Scratch,
    space: Option<AddressSpace<'a>>,
    /// Whether a descriptor's [`Detail`](uw_record::Detail) is kept with it.
    pub wants_details: bool,
}

impl<'a> Fetcher<'a> {
    /// Makes a fetcher for one phase of a call by `task`.
    pub fn new(
        task: Task<'a>,
        phase: Phase,
        data: &'a mut CallData,
        scratch: &'a mut Scratch,
    ) -> Self {
        Self { task, phase, data, scratch, space: None, wants_details: false }
    }

    fn space(&mut self) -> Option<AddressSpace<'a>> {
        self.space = self.space.or_else(|| self.task.user_space().ok());
        self.space
    }

    /// How many bytes of memory or path one more item may have.
    fn room(&self) -> Option<usize> {
        self.data.room().checked_sub(CallData::ITEM_OVERHEAD)
    }

    fn add_detail(&mut self, fd: i32, kind: FileKind) -> FileKind {
        if self.wants_details
            && matches!(kind, FileKind::Socket | FileKind::Device)
            && self.room().is_some_and(|room| room >= LONGEST_DETAIL)
            && self.data.detail(self.phase, fd).is_none()
        {
            self.task
                .with_detail(fd, |detail| self.data.push(self.phase, Item::Detail { fd, detail }));
        }
        kind
    }

    fn copied(&self, address: u64, limit: usize) -> &[u8] {
        let bytes = self.data.memory(self.phase, address).unwrap_or_default();
        &bytes[..bytes.len().min(limit)]
    }

    /// Copies with `read`, and keeps the result if it is longer than the `known` bytes we have.
    fn copy(
        &mut self,
        address: u64,
        limit: usize,
        known: usize,
        read: impl FnOnce(AddressSpace<'_>, &mut [u8]) -> usize,
    ) {
        let (Some(room), Some(space)) = (self.room(), self.space()) else { return };
        let buffer = &mut self.scratch.bytes[..limit.min(room).min(MAX_COPY)];
        let length = read(space, buffer);
        if length > known {
            self.data.push(self.phase, Item::Memory { address, bytes: &buffer[..length] });
        }
    }
}

/// Fills `buffer` up to and with a NUL, as far as it can be read.
fn read_string(space: AddressSpace<'_>, address: u64, buffer: &mut [u8]) -> usize {
    let mut done = 0;
    while let Some(from) = address.checked_add(done as u64).filter(|_| done < buffer.len()) {
        let step = rest_of_page(from).min(buffer.len() - done).min(done.max(FIRST_READ));
        let part = &mut buffer[done..done + step];
        if space.read(VirtAddr(from), part).is_err() {
            break;
        }
        if let Some(nul) = memchr::memchr(0, part) {
            return done + nul + 1;
        }
        done += step;
    }
    done
}

impl Fetch for Fetcher<'_> {
    fn memory(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        let known = self.copied(address, length).len();
        if known < length {
            self.copy(address, length, known, |space, to| space.read_some(VirtAddr(address), to));
        }
        Some(self.copied(address, length)).filter(|bytes| !bytes.is_empty() || length == 0)
    }

    fn string(&mut self, address: u64, limit: usize) -> Option<&[u8]> {
        let known = self.copied(address, limit);
        if known.len() < limit && !known.contains(&0) {
            self.copy(address, limit, known.len(), |space, to| read_string(space, address, to));
        }
        let bytes = self.copied(address, limit);
        let length = memchr::memchr(0, bytes).map_or(bytes.len(), |nul| nul + 1);
        (length > 0 || limit == 0).then(|| &bytes[..length])
    }

    fn descriptor(&mut self, fd: i32) -> Option<FileKind> {
        if let Some(file) = self.data.descriptor(self.phase, fd) {
            return Some(self.add_detail(fd, file.kind));
        }
        let room = self.room()?;
        let mut file = self.task.descriptor(fd, &mut self.scratch.path)?;
        if file.path.len() > room {
            file.path = &[];
        }
        self.data.push(self.phase, Item::Descriptor { fd, file });
        let kind = file.kind;
        Some(self.add_detail(fd, kind))
    }

    fn shared_mapping(&mut self, address: u64) -> bool {
        let covers = |item| matches!(item, Item::Mapping(m) if (m.start..m.end).contains(&address));
        if self.data.of(self.phase).any(covers) {
            return true;
        }
        let room = self.room();
        let Some(mut mapping) = self.task.shared_mapping(address, &mut self.scratch.path) else {
            return false;
        };
        if let Some(room) = room {
            if mapping.file.path.len() > room {
                mapping.file.path = &[];
            }
            self.data.push(self.phase, Item::Mapping(mapping));
        }
        true
    }

    /// Copies a waiting io_uring entry. Entries are kept in the order in which they are asked for,
    /// so ask from index 0 up.
    fn submission(&mut self, fd: i32, index: u32) -> Option<[u8; 64]> {
        let entry = self.task.submission(fd, index)?;
        let kept = self.data.of(self.phase).filter(|item| matches!(item, Item::Submission(_)));
        if { kept }.nth(index as usize) != Some(Item::Submission(&entry)) {
            self.room().filter(|&room| room >= entry.len())?;
            self.data.push(self.phase, Item::Submission(&entry));
        }
        Some(entry)
    }
}
