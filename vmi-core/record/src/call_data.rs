//! What a call's arguments pointed to while it ran.
//!
//! Items lie end to end in one byte string, so that the poller can gather them without allocating
//! and pass them through its ring. Trace files do not use this encoding.

/// The descriptor number that stands for the working folder, as `AT_FDCWD` does.
pub const CWD: i32 = -100;
/// The descriptor number that stands for the process's root folder.
pub const ROOT: i32 = i32::MIN;

/// The entry or the exit of a call.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    Entry,
    Exit,
}

/// What a descriptor refers to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, strum::FromRepr)]
pub enum FileKind {
    /// A regular file that stores data: not one of procfs, sysfs and their like.
    Regular,
    Directory,
    Socket,
    Pipe,
    Device,
    #[default]
    Other,
}

/// The file behind a descriptor.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct OpenFile<'a> {
    pub kind: FileKind,
    /// Whether opening this descriptor created the file.
    pub created: bool,
    /// The `O_` flags of the open file.
    pub flags: u32,
    pub size: Option<u64>,
    pub position: Option<u64>,
    /// As `/proc/PID/fd` shows it from the root of the process's mount namespace, such as
    /// `/jail/etc/passwd`, `pipe:[12]` or `/tmp/x (deleted)`. Empty when it could not be read.
    pub path: &'a [u8],
}

/// A file that is mapped into a process.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Mapping<'a> {
    pub start: u64,
    pub end: u64,
    /// Where in the file `start` lies.
    pub offset: u64,
    pub file: OpenFile<'a>,
}

/// What strace's `-yy` shows of a descriptor, beyond its path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Detail<'a> {
    Device {
        is_block: bool,
        major: u32,
        minor: u32,
    },
    Socket {
        /// Such as `TCPv6`.
        protocol: &'a [u8],
        /// Its addresses or its inode numbers, such as `127.0.0.1:4000->127.0.0.1:80`.
        ends: &'a [u8],
        /// That of a UNIX socket. An abstract one begins with a NUL.
        name: &'a [u8],
    },
}

/// One thing that was copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Item<'a> {
    /// Bytes of the process's memory.
    Memory { address: u64, bytes: &'a [u8] },
    /// The file behind a descriptor.
    Descriptor { fd: i32, file: OpenFile<'a> },
    /// More about the file behind a descriptor.
    Detail { fd: i32, detail: Detail<'a> },
    /// A shared, writable mapping of a regular file.
    Mapping(Mapping<'a>),
    /// An io_uring submission queue entry.
    Submission(&'a [u8; 64]),
    /// Where the call came from, on its way from the poller to the origin checks.
    Site(&'a [u8]),
}

/// The items that were copied for a call, encoded one after another.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct CallData(Vec<u8>);

/// Tag, phase and length, then three words whose meaning depends on the tag.
const HEADER: usize = 6 + 3 * 8;
const FILE: usize = 6 + 2 * 8;
const UNKNOWN: u64 = u64::MAX;

impl CallData {
    /// What one item takes beyond its bytes or path.
    pub const ITEM_OVERHEAD: usize = HEADER + FILE;

    /// Makes an empty one that holds `bytes` without allocating.
    pub fn with_capacity(bytes: usize) -> Self {
        Self(Vec::with_capacity(bytes))
    }

    /// How many more bytes fit without allocating.
    pub fn room(&self) -> usize {
        self.0.capacity() - self.0.len()
    }

    /// Removes every item, and keeps the allocation.
    pub fn clear(&mut self) {
        self.0.clear();
    }

    /// The bytes that hold the items.
    pub fn encoded(&self) -> &[u8] {
        &self.0
    }

    /// Copies what [`encoded`](Self::encoded) gave.
    pub fn from_encoded(encoded: &[u8]) -> Self {
        Self(encoded.to_vec())
    }

    /// Appends an item.
    pub fn push(&mut self, phase: Phase, item: Item<'_>) {
        let mut more: [&[u8]; 2] = [&[], &[]];
        let (tag, words, file, bytes) = match item {
            Item::Memory { address, bytes } => (0, [address, 0, 0], None, bytes),
            Item::Descriptor { fd, file } => (1, [fd as u64, 0, 0], Some(file), file.path),
            Item::Mapping(m) => (2, [m.start, m.end, m.offset], Some(m.file), m.file.path),
            Item::Submission(entry) => (3, [0; 3], None, &entry[..]),
            Item::Site(bytes) => (4, [0; 3], None, bytes),
            Item::Detail { fd, detail: Detail::Device { is_block, major, minor } } => {
                (5 + u8::from(is_block), [fd as u64, major.into(), minor.into()], None, &[][..])
            }
            Item::Detail { fd, detail: Detail::Socket { protocol, ends, name } } => {
                more = [ends, name];
                (7, [fd as u64, protocol.len() as u64, ends.len() as u64], None, protocol)
            }
        };
        let length = bytes.len() + more[0].len() + more[1].len() + file.map_or(0, |_| FILE);
        let mut head = [0; HEADER + FILE];
        head[..2].copy_from_slice(&[tag, phase as u8]);
        head[2..6].copy_from_slice(&(length as u32).to_le_bytes());
        head[6..HEADER].copy_from_slice(words.map(u64::to_le_bytes).as_flattened());
        if let Some(file) = file {
            let state = [file.size, file.position].map(|it| it.unwrap_or(UNKNOWN).to_le_bytes());
            head[HEADER..][..2].copy_from_slice(&[file.kind as u8, u8::from(file.created)]);
            head[HEADER..][2..6].copy_from_slice(&file.flags.to_le_bytes());
            head[HEADER..][6..].copy_from_slice(state.as_flattened());
            self.0.extend_from_slice(&head);
        } else {
            self.0.extend_from_slice(&head[..HEADER]);
        }
        self.0.extend_from_slice(bytes);
        more.into_iter().for_each(|bytes| self.0.extend_from_slice(bytes));
    }

    /// Removes the site, which is the last item if there is one.
    pub fn forget_site(&mut self) {
        if let Some((_, Item::Site(bytes))) = self.items().last() {
            self.0.truncate(self.0.len() - HEADER - bytes.len());
        }
    }

    /// Every item, with its phase.
    pub fn items(&self) -> impl Iterator<Item = (Phase, Item<'_>)> {
        let mut rest = &self.0[..];
        std::iter::from_fn(move || decode(&mut rest))
    }

    /// The longest stretch that was copied from `address` on.
    pub fn memory(&self, phase: Phase, address: u64) -> Option<&[u8]> {
        self.of(phase)
            .filter_map(|item| match item {
                Item::Memory { address: start, bytes } => {
                    bytes.get(usize::try_from(address.checked_sub(start)?).ok()?..)
                }
                _ => None,
            })
            .filter(|bytes| !bytes.is_empty())
            .max_by_key(|bytes| bytes.len())
    }

    /// The file that was behind a descriptor.
    pub fn descriptor(&self, phase: Phase, wanted: i32) -> Option<OpenFile<'_>> {
        self.of(phase).find_map(|item| match item {
            Item::Descriptor { fd, file } if fd == wanted => Some(file),
            _ => None,
        })
    }

    /// What was kept of the socket or the device behind a descriptor.
    pub fn detail(&self, phase: Phase, wanted: i32) -> Option<Detail<'_>> {
        self.of(phase).find_map(|item| match item {
            Item::Detail { fd, detail } if fd == wanted => Some(detail),
            _ => None,
        })
    }

    /// The items of one phase, in the order in which they were fetched.
    pub fn of(&self, wanted: Phase) -> impl Iterator<Item = Item<'_>> {
        self.items().filter(move |(phase, _)| *phase == wanted).map(|(_, item)| item)
    }
}

impl std::fmt::Debug for CallData {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.debug_list().entries(self.items()).finish()
    }
}

fn take<const N: usize>(rest: &mut &[u8]) -> Option<[u8; N]> {
    let (first, after) = rest.split_first_chunk()?;
    *rest = after;
    Some(*first)
}

fn word(rest: &mut &[u8]) -> Option<u64> {
    take(rest).map(u64::from_le_bytes)
}

fn decode<'a>(rest: &mut &'a [u8]) -> Option<(Phase, Item<'a>)> {
    let [tag, phase] = take(rest)?;
    let length = u32::from_le_bytes(take(rest)?) as usize;
    let (first, end, offset) = (word(rest)?, word(rest)?, word(rest)?);
    let (body, after) = rest.split_at_checked(length)?;
    *rest = after;
    let item = match tag {
        0 => Item::Memory { address: first, bytes: body },
        1 => Item::Descriptor { fd: first as i32, file: decode_file(body)? },
        2 => Item::Mapping(Mapping { start: first, end, offset, file: decode_file(body)? }),
        4 => Item::Site(body),
        5 | 6 => {
            let (is_block, major, minor) = (tag == 6, end as u32, offset as u32);
            Item::Detail { fd: first as i32, detail: Detail::Device { is_block, major, minor } }
        }
        7 => {
            let (protocol, rest) = body.split_at_checked(end as usize)?;
            let (ends, name) = rest.split_at_checked(offset as usize)?;
            Item::Detail { fd: first as i32, detail: Detail::Socket { protocol, ends, name } }
        }
        _ => Item::Submission(body.try_into().ok()?),
    };
    Some((if phase == 0 { Phase::Entry } else { Phase::Exit }, item))
}

fn decode_file(mut body: &[u8]) -> Option<OpenFile<'_>> {
    let known = |value| (value != UNKNOWN).then_some(value);
    let [kind, created] = take(&mut body)?;
    Some(OpenFile {
        kind: FileKind::from_repr(kind.into())?,
        created: created != 0,
        flags: u32::from_le_bytes(take(&mut body)?),
        size: known(word(&mut body)?),
        position: known(word(&mut body)?),
        path: body,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn items_come_back_as_they_went_in() {
        let file = OpenFile {
            kind: FileKind::Pipe,
            size: Some(0),
            path: b"pipe:[1]",
            ..Default::default()
        };
        let socket = Detail::Socket { protocol: b"UNIX", ends: b"1->2", name: b"\0a" };
        let device = Detail::Device { is_block: true, major: 8, minor: 1 };
        let items = [
            (Phase::Exit, Item::Detail { fd: 3, detail: socket }),
            (Phase::Exit, Item::Detail { fd: 4, detail: device }),
            (Phase::Entry, Item::Memory { address: 7, bytes: b"abc" }),
            (Phase::Exit, Item::Descriptor { fd: ROOT, file }),
            (Phase::Entry, Item::Mapping(Mapping { start: 1, end: 2, offset: 3, file })),
            (Phase::Entry, Item::Submission(&[9; 64])),
        ];
        let mut data = CallData::default();
        items.iter().for_each(|(phase, item)| data.push(*phase, *item));
        data.push(Phase::Entry, Item::Site(b"site"));
        data.forget_site();
        assert_eq!(data.items().collect::<Vec<_>>(), items);
        assert_eq!(data.memory(Phase::Entry, 8), Some(&b"bc"[..]));
        assert_eq!(data.memory(Phase::Entry, 10), None);
        assert_eq!(data.memory(Phase::Exit, 7), None);
    }
}
