//! What a decoder works with: the call's registers, its memory and the line being written.

use std::fmt::{self, Write};
use std::ops::Range;

use uw_record::{Abi, CWD, Invocation, Phase};

use crate::data::{BLOCK, Data, Size, StackCopy};
use crate::errors::{EFAULT, error_of};
use crate::numerals::HexAddress;
use crate::quote::{Bracketed, HexStrings, Quoted};
use crate::reader::{MemoryReader, MemorySource};

/// Adds to the line. Nothing is evaluated while a call's memory is only being fetched.
macro_rules! put {
    ($printer:expr, $($format:tt)*) => {
        if $printer.line.is_wanted() {
            $printer.line.put(format_args!($($format)*))
        }
    };
}

/// How much of a call is shown.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Style {
    /// strace's `-s`: the most bytes of a string, and elements of an array, that are shown.
    pub string_limit: usize,
    /// strace's `-y`: whether a descriptor is followed by its path.
    pub paths: bool,
}

impl Default for Style {
    fn default() -> Self {
        Self { string_limit: 32, paths: false }
    }
}

/// How the data of a call is written.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Notation {
    pub hex: HexStrings,
    /// strace's `-yy`: whether a socket is shown by its addresses, and a device with its numbers.
    pub details: bool,
}

/// `PATH_MAX` less its NUL. The string limit does not apply to paths.
const LONGEST_PATH: usize = 4095;

/// The line being written. There is none while memory is only being fetched.
pub struct LineBuffer<'a>(Option<&'a mut String>);

impl LineBuffer<'_> {
    /// Whether a line is being written at all.
    pub fn is_wanted(&self) -> bool {
        self.0.is_some()
    }

    /// Where the next text will begin.
    pub fn position(&self) -> usize {
        self.0.as_ref().map_or(0, |line| line.len())
    }

    /// Appends text, if a line is wanted.
    pub fn put(&mut self, text: fmt::Arguments<'_>) {
        if let Some(line) = &mut self.0 {
            // Writing to a string cannot fail.
            let _ = line.write_fmt(text);
        }
    }

    /// Appends spaces up to `column`.
    pub fn pad_to(&mut self, column: usize) {
        if let Some(line) = &mut self.0 {
            let width = line.chars().rev().take(column).take_while(|c| *c != '\n').count();
            line.extend(std::iter::repeat_n(' ', column - width));
        }
    }
}

/// Goes between the items of a list: it shows nothing the first time.
pub struct Separator(&'static str, bool);

impl Separator {
    /// A separator that has not been used yet.
    pub fn new(text: &'static str) -> Self {
        Self(text, false)
    }

    /// Writes the separator, except the first time.
    pub fn put(&mut self, p: &mut Printer<'_>) {
        if std::mem::replace(&mut self.1, true) {
            put!(p, "{}", self.0);
        }
    }

    /// Whether any item has been begun.
    pub fn was_used(&self) -> bool {
        self.1
    }
}

/// The state of one walk over a call's arguments.
pub struct Printer<'a> {
    pub call: Invocation,
    pub style: Style,
    pub notation: Notation,
    /// Takes where in the line each argument lies.
    pub arguments: Option<&'a mut Vec<Range<usize>>>,
    /// Takes the address of each path.
    pub paths: Option<&'a mut Vec<u64>>,
    /// The register of the argument being shown.
    pub index: usize,
    pub reader: MemoryReader<'a>,
    pub line: LineBuffer<'a>,
}

impl<'a> Printer<'a> {
    /// Starts a walk, which writes nothing without a `line`.
    pub fn new(
        call: &Invocation,
        style: Style,
        source: MemorySource<'a>,
        line: Option<&'a mut String>,
    ) -> Self {
        Self {
            call: *call,
            style,
            notation: Notation::default(),
            arguments: None,
            paths: None,
            index: 0,
            reader: MemoryReader::new(source),
            line: LineBuffer(line),
        }
    }

    /// The register so many places after the one being shown.
    pub fn near(&self, distance: isize) -> u64 {
        let index = self.index.wrapping_add_signed(distance);
        self.call.args.get(index).copied().unwrap_or(0)
    }

    /// Whether the call uses the i386 ABI.
    pub fn is_i386(&self) -> bool {
        self.call.abi == Abi::I386
    }

    /// The size of a `long` in the call's ABI.
    pub fn word(&self) -> usize {
        if self.is_i386() { 4 } else { 8 }
    }

    /// A register as a signed `long`.
    pub fn long(&self, value: u64) -> i64 {
        if self.is_i386() { i64::from(value as i32) } else { value as i64 }
    }

    /// A structure's size in bytes, for this call and ABI.
    pub fn size(&self, size: Size) -> usize {
        match size {
            Size::Bytes(bytes) => bytes,
            Size::Times(count) if (403..=423).contains(&self.call.number) => count * 8,
            Size::Words(count) | Size::Times(count) => count * self.word(),
            Size::ByAbi(_, i386) if self.is_i386() => i386,
            Size::ByAbi(x86_64, _) => x86_64,
        }
    }

    /// The result, if the call is known to have succeeded.
    pub fn success(&self) -> Option<u64> {
        let ret = self.call.ret.filter(|ret| error_of(*ret).is_none())?;
        Some(if self.is_i386() { u64::from(ret as u32) } else { ret as u64 })
    }

    /// The call's error number, if it failed.
    pub fn error(&self) -> Option<i64> {
        error_of(self.call.ret?)
    }

    /// From here on, reads what the call was given.
    pub fn at_entry(&mut self) -> &mut Self {
        self.reader.phase = Some(Phase::Entry);
        self
    }

    /// From here on, reads what the call left behind, and nothing if it failed.
    pub fn at_exit(&mut self) -> &mut Self {
        self.at_exit_if(self.success().is_some())
    }

    /// From here on, reads what the call left behind, and nothing unless it was `written`.
    pub fn at_exit_if(&mut self, written: bool) -> &mut Self {
        self.reader.phase = written.then_some(Phase::Exit);
        self
    }

    /// Exactly `size` bytes, or a block's worth if that is less.
    pub fn read(&mut self, address: u64, size: usize) -> Option<StackCopy> {
        let (size, word) = (size.min(BLOCK), self.word());
        let bytes = self.reader.memory(address, size, size)?;
        (bytes.len() == size).then(|| StackCopy::new(bytes, word))
    }

    /// Reads the `int` at `address`.
    pub fn read_int(&mut self, address: u64) -> Option<i32> {
        self.read(address, 4).map(|block| block.data().i32(0))
    }

    /// Shows a pointer.
    pub fn address(&mut self, address: u64) {
        put!(self, "{}", HexAddress(address));
    }

    /// Shows the `size` bytes at `address`, or the address if they cannot be read.
    pub fn with(&mut self, address: u64, size: usize, show: impl FnOnce(&mut Self, Data<'_>)) {
        match self.read(address, size) {
            Some(block) => show(self, block.data()),
            None => self.address(address),
        }
    }

    /// `[a, b, ...]`, cut to the string limit.
    pub fn array(
        &mut self,
        address: u64,
        count: u64,
        size: usize,
        mut show: impl FnMut(&mut Self, Data<'_>),
    ) {
        if address != 0 && count == 0 {
            return put!(self, "[]");
        }
        let limit = self.style.string_limit as u64;
        let mut shown = 0;
        let read = self.elements(address, count.min(limit.max(1)), size, |p, element| {
            put!(p, "{}", if shown == 0 { "[" } else { ", " });
            if shown < limit {
                show(p, element)
            } else {
                put!(p, "...")
            }
            shown += 1;
            true
        });
        if read == 0 {
            self.address(address);
        } else if read < count.min(limit) {
            put!(self, ", ... /* {:#x} */]", address.wrapping_add(read * size as u64));
        } else {
            put!(self, "{}]", if read < count && limit > 0 { ", ..." } else { "" });
        }
    }

    /// Visits up to `count` elements while `visit` asks for more, and says how many it visited.
    pub fn elements(
        &mut self,
        address: u64,
        count: u64,
        size: usize,
        mut visit: impl FnMut(&mut Self, Data<'_>) -> bool,
    ) -> u64 {
        let (mut done, word) = (0, self.word());
        while done < count {
            let length = (count - done).min((BLOCK / size) as u64) as usize * size;
            let start = address.wrapping_add(done * size as u64);
            let bytes = self.reader.memory(start, length, size).filter(|b| b.len() >= size);
            let Some(block) = bytes.map(|bytes| StackCopy::new(bytes, word)) else { break };
            for bytes in block.data().bytes.chunks_exact(size) {
                done += 1;
                if !visit(self, Data { bytes, word }) {
                    return done;
                }
            }
        }
        done
    }

    /// Shows the path at `address`.
    pub fn path(&mut self, address: u64) {
        self.paths.iter_mut().for_each(|paths| paths.push(address));
        self.string(address, LONGEST_PATH);
    }

    /// Shows a C string, cut to the string limit.
    pub fn text(&mut self, address: u64) {
        self.string(address, self.style.string_limit);
    }

    /// Shows up to `limit` bytes of a string, or the pointer if it is unreadable.
    pub fn string(&mut self, address: u64, limit: usize) {
        match self.reader.string(address, limit) {
            Some((text, whole)) => {
                put!(self, "{}{}", Quoted(text, self.notation.hex), if whole { "" } else { "..." })
            }
            None => self.address(address),
        }
    }

    /// Shows the start of a buffer.
    pub fn buffer(&mut self, address: u64, length: u64) {
        self.preview(address, length, self.notation.hex);
    }

    /// Shows the start of a buffer in hexadecimal.
    pub fn hex_buffer(&mut self, address: u64, length: u64) {
        self.preview(address, length, HexStrings::All);
    }

    fn preview(&mut self, address: u64, length: u64, hex: HexStrings) {
        let wanted = self.style.string_limit.min(length as usize);
        // Part of a buffer is worth showing, unless the kernel could not read the rest either.
        let least = if self.error() == Some(EFAULT) { wanted } else { wanted.min(1) };
        match self.reader.memory(address, wanted, wanted).filter(|bytes| bytes.len() >= least) {
            Some(bytes) => {
                let more = if (bytes.len() as u64) < length { "..." } else { "" };
                put!(self, "{}{more}", Quoted(bytes, hex));
            }
            None => self.address(address),
        }
    }

    /// Shows a descriptor, with its path if that is wanted and known.
    pub fn descriptor(&mut self, fd: i32) {
        put!(self, "{fd}");
        if fd >= 0 {
            self.path_of(fd);
        }
    }

    /// Shows a descriptor that may be `AT_FDCWD`.
    pub fn folder(&mut self, fd: i32) {
        if fd != CWD {
            return self.descriptor(fd);
        }
        put!(self, "AT_FDCWD");
        self.path_of(fd);
    }

    fn path_of(&mut self, fd: i32) {
        if !self.style.paths {
            return;
        }
        let detail = self.notation.details.then(|| self.reader.detail(fd)).flatten();
        if let Some(path) = self.reader.path(fd) {
            put!(self, "{}", Bracketed { path, detail, hex: self.notation.hex });
        }
    }
}
