//! Turns a logged call's arguments back into registers, and the memory that they pointed to.
//!
//! A log shows what a pointer led to instead of its value, so the addresses here are invented.

use uw_record::{Abi, CallData, Fetch, FileKind, Invocation, Item, Phase};

use super::files::ThreadView;
use super::line::call_number;
use super::syntax::{ParsedCall, field, items, number, string};

const FIRST_ADDRESS: u64 = 1 << 20;
const SPACING: u64 = 1 << 24;

/// A logged call's registers, and the memory that its line shows.
pub(super) struct Arguments {
    pub invocation: Invocation,
    /// What lies at each invented address, and whether it still did at the call's exit.
    memory: Vec<(Vec<u8>, bool)>,
}

impl Arguments {
    /// Rebuilds the registers and memory of a logged call.
    pub fn of(parsed: &ParsedCall) -> Self {
        let (abi, call) = call_number(parsed.name).unwrap_or((Abi::X86_64, u32::MAX));
        let invocation = Invocation { abi, number: call, args: [0; 6], ret: parsed.ret, sp: 0 };
        let mut this = Self { invocation, memory: Vec::new() };
        let relevant = uw_fileops::is_relevant(abi, call);
        let mut args: [u64; 6] = std::array::from_fn(|index| match parsed.arg(index) {
            text if relevant => this.value(parsed.name, text),
            text => number(text),
        });
        match parsed.name {
            // The log joins the two halves of the offset.
            "preadv2" | "pwritev2" => (args[4], args[5]) = (0, args[4]),
            "mmap2" => args[5] >>= 12,
            _ => {}
        }
        this.invocation.args = args;
        this
    }

    fn value(&mut self, call: &str, text: &str) -> u64 {
        let fields = |names: &[&str]| names.iter().map(|name| number(field(text, name))).collect();
        let words: Vec<u64> = match (text.bytes().next(), call) {
            (Some(b'"'), _) => return self.data(text),
            (Some(b'['), "io_submit") => {
                items(text).into_iter().map(|block| self.control_block(block)).collect()
            }
            (Some(b'['), _) if text.starts_with("[{") => return self.vector(text),
            (Some(b'['), _) => return self.place(number(&text[1..]).to_le_bytes().into(), false),
            (Some(b'{'), "ioctl") => fields(&["src_fd", "src_offset", "src_length", "dest_offset"]),
            (Some(b'{'), "io_uring_setup") => fields(&["sq_entries", "flags"]),
            (Some(b'{'), _) => fields(&["flags"]),
            _ => return number(text),
        };
        self.words(&words)
    }

    fn data(&mut self, text: &str) -> u64 {
        let Some((mut bytes, whole)) = string(text, SPACING as usize - 1) else {
            return number(text);
        };
        bytes.extend(whole.then_some(0));
        self.place(bytes, true)
    }

    fn vector(&mut self, text: &str) -> u64 {
        let mut words = Vec::new();
        for segment in items(text) {
            // Old versions of strace leave the fields' names out.
            if let [base, length] = items(segment)[..] {
                let base = self.data(base.trim_start_matches("iov_base="));
                words.extend([base, number(length.trim_start_matches("iov_len="))]);
            }
        }
        self.words(&words)
    }

    /// A `struct iocb`.
    fn control_block(&mut self, text: &str) -> u64 {
        let value = |name| number(field(text, name));
        let buffer = field(text, "aio_buf");
        let (buffer, length) = if buffer.starts_with('[') {
            (self.vector(buffer), items(buffer).len() as u64)
        } else {
            (self.data(buffer), value("aio_nbytes"))
        };
        let operation = value("aio_lio_opcode") | value("aio_fildes") << 32;
        let flags = value("aio_rw_flags") << 32;
        self.words(&[0, flags, operation, buffer, length, value("aio_offset"), 0, 0])
    }

    fn words(&mut self, words: &[u64]) -> u64 {
        self.place(words.iter().flat_map(|word| word.to_le_bytes()).collect(), true)
    }

    fn place(&mut self, bytes: Vec<u8>, lasts: bool) -> u64 {
        self.memory.push((bytes, lasts));
        FIRST_ADDRESS + (self.memory.len() as u64 - 1) * SPACING
    }
}

/// Stands in for the calling process. It has no io_uring, which strace does not show.
pub(super) struct LoggedFetcher<'a> {
    pub arguments: &'a Arguments,
    pub view: &'a ThreadView,
    pub phase: Phase,
    pub data: &'a mut CallData,
}

impl Fetch for LoggedFetcher<'_> {
    fn memory(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        let offset = address.checked_sub(FIRST_ADDRESS)?;
        let (bytes, lasts) = self.arguments.memory.get((offset / SPACING) as usize)?;
        let bytes = bytes
            .get((offset % SPACING) as usize..)
            .filter(|_| *lasts || self.phase == Phase::Entry)?;
        let bytes = &bytes[..bytes.len().min(length)];
        self.data.push(self.phase, Item::Memory { address, bytes });
        (!bytes.is_empty()).then_some(bytes)
    }

    fn reach(&self, address: u64) -> u64 {
        let shown =
            self.arguments.memory.get((address.wrapping_sub(FIRST_ADDRESS) / SPACING) as usize);
        shown.map_or(0, |(bytes, _)| bytes.len() as u64)
    }

    fn descriptor(&mut self, fd: i32) -> Option<FileKind> {
        let phase = self.phase;
        self.view.describe(fd, |mut file| {
            // A write's effect on the size is worked out from the operation, which is yet to be made.
            file.size = file.size.filter(|_| phase == Phase::Entry);
            self.data.push(phase, Item::Descriptor { fd, file });
            file.kind
        })
    }

    fn shared_mapping(&mut self, address: u64) -> bool {
        let keep = |mapping: uw_record::Mapping| self.data.push(self.phase, Item::Mapping(mapping));
        self.view.describe_mapping(address, keep).is_some()
    }
}
