//! Opens a file as the format that it claims to be.

use std::time::Instant;

use memchr::memmem;

use super::decode::{self, Codec, DecodeBudget, End, KEPT, decode};
use super::format::{Format, is_postgres_page};
use super::noise::{self, PieceClass};
use super::version::Version;

const MAX_INFLATED: usize = 16 << 20;
pub const MAX_MEMBERS: usize = 256;

/// How far to decode.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Depth {
    /// Enough to see whether the first stream begins as it should.
    Header,
    Start,
    Whole,
}

/// What came of opening a file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum OpenState {
    /// It opens, and all of it was checked.
    Sound,
    /// It opens as far as it was checked.
    Begun,
    /// It opens, but stops before its end.
    Cut,
    Broken,
    /// It needs a password.
    Locked,
    #[default]
    Unchecked,
}

/// A file's state, and what it holds.
#[derive(Default)]
pub struct Opened {
    pub state: OpenState,
    /// The start of the file inside a compressed or encoded stream.
    pub inner: Vec<u8>,
    /// The paths of an archive's first members.
    pub members: Vec<Vec<u8>>,
}

impl Opened {
    pub fn opens(&self) -> bool {
        matches!(self.state, OpenState::Sound | OpenState::Begun | OpenState::Cut)
    }
}

/// Opens a version, of which `head` is the longest start at hand.
pub fn open(version: &Version, head: &[u8], depth: Depth, deadline: Instant) -> Opened {
    let output = match depth {
        Depth::Header => 128,
        Depth::Start => KEPT,
        Depth::Whole => MAX_INFLATED,
    };
    let budget = DecodeBudget { output, deadline };
    let mut file = FormatChecker { version, head, budget, opened: Opened::default() };
    // A walk gives `None` when it runs out of bytes.
    let state = match version.format {
        Format::Gzip => file.stream(Codec::Gzip),
        Format::Zlib => file.stream(Codec::Zlib),
        Format::Xz => file.stream(Codec::Xz),
        Format::Lzma => file.stream(Codec::Lzma),
        Format::Lzip => file.lzip(),
        Format::Zstd => file.stream(Codec::Zstd),
        Format::Bzip2 => file.stream(Codec::Bzip2),
        Format::Lz4 => file.stream(Codec::Lz4),
        Format::Zip => file.zip(),
        Format::SevenZip => file.seven_zip(),
        Format::Pdf => file.pdf(),
        Format::Png => file.png(),
        Format::Jpeg => file.jpeg(),
        Format::Mp3 => file.mp3(),
        Format::Sqlite => file.sqlite(),
        Format::Postgres => Some(file.pages(8192, is_postgres_page)),
        Format::Unknown => Some(file.brotli()),
        _ => Some(OpenState::Unchecked),
    };
    let is_whole = head.len() as u64 == version.size;
    let mut opened = file.opened;
    opened.state = state.unwrap_or(if is_whole { OpenState::Cut } else { OpenState::Begun });
    match version.format {
        Format::Text => opened.inner = decode::from_text(head).unwrap_or_default(),
        Format::Tar => opened.members = tar_members(head),
        _ if Format::of(&opened.inner) == Format::Tar => {
            opened.members = tar_members(&opened.inner)
        }
        _ => {}
    }
    opened
}

/// Checks one version against its format, with a method for each format.
struct FormatChecker<'a> {
    version: &'a Version,
    head: &'a [u8],
    budget: DecodeBudget,
    opened: Opened,
}

impl FormatChecker<'_> {
    /// The state of a file whose format ends at `end`. If more follows than came before, the file
    /// is unchecked: a small, valid picture may have anything behind it.
    fn ends_at(&self, end: usize) -> Option<OpenState> {
        Some(match self.version.size.saturating_sub(end as u64) {
            0 => OpenState::Sound,
            rest if rest < end as u64 => OpenState::Begun,
            _ => OpenState::Unchecked,
        })
    }

    fn stream(&mut self, codec: Codec) -> Option<OpenState> {
        let mut at = 0;
        loop {
            let decoded = decode(codec, &self.head[at..], &mut self.budget);
            if self.opened.inner.is_empty() {
                self.opened.inner = decoded.head;
            }
            at += decoded.consumed;
            match decoded.end {
                End::Error => return Some(OpenState::Broken),
                End::Finished if at > 0 && self.head[at..].starts_with(&self.head[..2]) => {}
                End::Finished => return self.ends_at(at),
                _ if self.opened.inner.is_empty() => return Some(OpenState::Unchecked),
                End::Limit => return Some(OpenState::Begun),
                End::OutOfInput => return None,
            }
        }
    }

    /// Decodes the LZMA stream inside an lzip file. The library's lzip reader is not used, because
    /// it allocates as much memory as the file asks for.
    fn lzip(&mut self) -> Option<OpenState> {
        let decoded = decode(Codec::RawLzma, self.head.get(6..)?, &mut self.budget);
        self.opened.inner = decoded.head;
        match decoded.end {
            End::Error => Some(OpenState::Broken),
            End::OutOfInput => None,
            End::Finished | End::Limit => Some(OpenState::Begun),
        }
    }

    /// Tries to decode the file as brotli, which has no signature. Random bytes often pass for an
    /// uncompressed block, so such a block counts only with further evidence.
    fn brotli(&mut self) -> OpenState {
        let decoded = decode(Codec::Brotli, self.head, &mut self.budget);
        let is_all = decoded.end == End::Finished && decoded.consumed as u64 == self.version.size;
        let is_stored = decoded.head.get(..16).is_none_or(|start| {
            memmem::find(&self.head[..self.head.len().min(32)], start).is_some()
        });
        let opens = match decoded.end {
            End::Error => false,
            _ if is_stored => {
                Format::of(&decoded.head) != Format::Unknown && decoded.length >= 16
                    || is_all && decoded.length + 8 >= self.head.len()
            }
            End::OutOfInput => (self.head.len() as u64) < self.version.size,
            End::Finished => is_all,
            End::Limit => decoded.consumed > 1024 || decoded.consumed == self.head.len(),
        };
        self.opened.inner = decoded.head;
        if opens { OpenState::Begun } else { OpenState::Unchecked }
    }

    /// Checks a zip archive by its members' own headers, which it has even while it is written.
    fn zip(&mut self) -> Option<OpenState> {
        let (data, mut at) = (self.head, 0);
        let (mut is_locked, mut is_checked) = (false, true);
        let mut walk = || {
            while data.get(at..at + 4)? == b"PK\x03\x04" {
                let (flags, method) = (little(data, at + 6, 2)?, little(data, at + 8, 2)?);
                let (mut crc, stated) = (little(data, at + 14, 4)?, little(data, at + 18, 4)?);
                let name = data.get(at + 30..at + 30 + little(data, at + 26, 2)?)?;
                at += 30 + name.len() + little(data, at + 28, 2)?;
                if self.opened.members.len() < MAX_MEMBERS {
                    self.opened.members.push(name[..name.len().min(1024)].to_vec());
                }
                is_locked |= flags & 1 == 1;
                let (rest, has_descriptor) = (data.get(at..)?, flags & 8 != 0);
                let (length, found) = if method == 8 && !is_locked && !self.budget.is_spent() {
                    let decoded = decode(Codec::Deflate, rest, &mut self.budget);
                    match decoded.end {
                        End::Finished => (decoded.consumed, Some(decoded.crc.finalize())),
                        End::Error => return Some(OpenState::Broken),
                        End::OutOfInput => return None,
                        End::Limit if has_descriptor => return Some(OpenState::Begun),
                        End::Limit => (stated, None),
                    }
                } else {
                    let is_unstated = has_descriptor && stated == 0;
                    let end = || memmem::find(rest, b"PK\x07\x08");
                    let length = if is_unstated { end()? } else { stated };
                    let stored = rest.get(..length)?;
                    (length, (method == 0 && !is_locked).then(|| crc32fast::hash(stored)))
                };
                at += length;
                if has_descriptor {
                    at += if data.get(at..at + 4)? == b"PK\x07\x08" { 4 } else { 0 };
                    crc = little(data, at, 4)?;
                    at += if data.get(at + 12..at + 14)? == b"PK" { 12 } else { 20 };
                }
                match found {
                    Some(found) if found as usize != crc => return Some(OpenState::Broken),
                    found => is_checked &= found.is_some(),
                }
            }
            // An Android package has its signature before the directory.
            at += match memmem::find(&data[at..], b"APK Sig Block 42") {
                Some(found) => found + 16,
                None => 0,
            };
            while data.get(at..at + 4)? == b"PK\x01\x02" {
                at += 46
                    + little(data, at + 28, 2)?
                    + little(data, at + 30, 2)?
                    + little(data, at + 32, 2)?;
            }
            Some(match data.get(at..at + 4)? {
                b"PK\x05\x06" | b"PK\x06\x06" if is_checked && data.len() - at < 256 => {
                    OpenState::Sound
                }
                b"PK\x05\x06" | b"PK\x06\x06" if data.len() - at < at => OpenState::Begun,
                b"PK\x05\x06" | b"PK\x06\x06" => OpenState::Unchecked,
                _ => OpenState::Broken,
            })
        };
        let state = walk();
        if is_locked && state != Some(OpenState::Broken) { Some(OpenState::Locked) } else { state }
    }

    /// Checks a 7z archive by its first stream, because its header comes last and may be
    /// compressed.
    fn seven_zip(&mut self) -> Option<OpenState> {
        const AES: &[u8] = b"\x06\xf1\x07\x01";
        let tail = self.version.tail();
        if memmem::find(&tail[tail.len().saturating_sub(256)..], AES).is_some() {
            return Some(OpenState::Locked);
        }
        let stream = self.head.get(32..).filter(|it| it.len() >= noise::MIN_LENGTH)?;
        let is_noise = || PieceClass::of(&stream[..stream.len().min(512)]).is_noise();
        if decode::fails_after_stored_chunk(stream) && is_noise() {
            return Some(OpenState::Locked);
        }
        let codec = if stream[0] == 0 { Codec::RawLzma } else { Codec::RawLzma2 };
        let decoded = decode(codec, stream, &mut self.budget);
        // LZMA has no mark at its end here, and so fails in the header that follows it.
        let opens = decoded.length > 0 && (decoded.end != End::Error || codec == Codec::RawLzma);
        Some(if opens || Format::of(stream) != Format::Unknown {
            self.opened.inner = decoded.head;
            OpenState::Begun
        } else if decoded.end != End::Limit && is_noise() {
            OpenState::Locked
        } else {
            OpenState::Unchecked
        })
    }

    fn pdf(&mut self) -> Option<OpenState> {
        let (data, tail) = (self.head, self.version.tail());
        let tail = &tail[tail.len().saturating_sub(4096)..];
        let has = |bytes: &[u8], word: &[u8]| memmem::find(bytes, word).is_some();
        let has_end = has(tail, b"%%EOF");
        if has_end && (has(tail, b"/Encrypt ") || has(&data[..data.len().min(4096)], b"/Encrypt "))
        {
            return Some(OpenState::Locked);
        }
        let (mut at, finder) = (0, memmem::Finder::new(b"stream"));
        while let Some(found) = finder.find(&data[at..]) {
            let before = &data[at..at + found];
            // What lies between streams is text.
            if noise::pieces(found, 8)
                .any(|it| it.len() > 64 && PieceClass::of(&before[it]) == PieceClass::Random)
            {
                return Some(OpenState::Broken);
            }
            at += found + 6;
            if !before.trim_ascii_end().ends_with(b">>") {
                continue;
            }
            let body = data[at..].trim_ascii_start();
            let filter = memmem::rfind(before, b"/Filter").map(|it| before[it + 7..].trim_ascii());
            if filter.is_some_and(|it| it.starts_with(b"/FlateDecode"))
                && decode(Codec::Zlib, body, &mut self.budget).end == End::Error
            {
                return Some(OpenState::Broken);
            }
            let Some(length) = memmem::find(&data[at..], b"endstream") else { break };
            at += length + 9;
        }
        match (has_end, at) {
            (true, 1..) => Some(OpenState::Begun),
            (true, 0) => Some(OpenState::Unchecked),
            (false, 1..) => Some(OpenState::Cut),
            (false, 0) => Some(OpenState::Broken),
        }
    }

    fn png(&self) -> Option<OpenState> {
        let (data, mut at) = (self.head, 8);
        loop {
            let (length, kind) = (big(data, at, 4)?, data.get(at + 4..at + 8)?);
            if !kind.iter().all(u8::is_ascii_alphabetic)
                || big(data, at + 8 + length, 4)?
                    != crc32fast::hash(&data[at + 4..at + 8 + length]) as usize
            {
                return Some(OpenState::Broken);
            }
            at += length + 12;
            if kind == b"IEND" {
                return self.ends_at(at);
            }
        }
    }

    /// Follows a JPEG's markers. In a scan, only a few bytes may follow 0xff, so random data soon
    /// fails.
    fn jpeg(&self) -> Option<OpenState> {
        let (data, mut at, mut is_in_scan) = (self.head, 2, false);
        loop {
            if is_in_scan {
                at += memchr::memchr(0xff, data.get(at..)?)?;
            }
            match *data.get(at..at + 2)? {
                [0xff, 0xff] => at += 1,
                [0xff, 0 | 0xd0..=0xd7] if is_in_scan => at += 2,
                [0xff, 0xd9] if is_in_scan => return self.ends_at(at + 2),
                [0xff, 0xc4 | 0xda..=0xdd | 0xfe] if is_in_scan && big(data, at + 2, 2)? > 1024 => {
                    return Some(OpenState::Broken);
                }
                [0xff, marker @ (0xc4 | 0xda..=0xdd | 0xfe)] => {
                    is_in_scan = marker == 0xda;
                    at += 2 + big(data, at + 2, 2)?;
                }
                [0xff, 0xc0..=0xcf | 0xe0..=0xef] if !is_in_scan => at += 2 + big(data, at + 2, 2)?,
                _ => return Some(OpenState::Broken),
            }
        }
    }

    /// Follows an MP3's frames, whose headers each give the place of the next. Nothing checks the
    /// bytes between them.
    fn mp3(&self) -> Option<OpenState> {
        const KBITS: [[usize; 15]; 2] = [
            [0, 8, 16, 24, 32, 40, 48, 56, 64, 80, 96, 112, 128, 144, 160],
            [0, 32, 40, 48, 56, 64, 80, 96, 112, 128, 160, 192, 224, 256, 320],
        ];
        let (data, mut at, mut frames) = (self.head, 0, 0);
        if data.starts_with(b"ID3") {
            at = 10 + data.get(6..10)?.iter().fold(0, |size, &it| size << 7 | usize::from(it));
            if at as u64 > self.version.size {
                return Some(OpenState::Broken);
            }
            at += data.get(at..)?.iter().position(|&it| it != 0)?;
        }
        while let Some(header) = big(data, at, 4) {
            let (version, bitrate) = (header >> 19 & 3, header >> 12 & 15);
            let rate = [44_100, 48_000, 32_000, 0][header >> 10 & 3] >> [2, 0, 1, 0][version];
            if header & 0xffe6_0000 != 0xffe2_0000 || rate == 0 || !(1..15).contains(&bitrate) {
                let is_tag =
                    [b"TAG", b"APE", b"LYR", b"ID3"].iter().any(|it| data[at..].starts_with(*it));
                return if is_tag { self.ends_at(at) } else { Some(OpenState::Broken) };
            }
            let is_first = usize::from(version == 3);
            at += (72_000 << is_first) * KBITS[is_first][bitrate] / rate + (header >> 9 & 1);
            frames += 1;
        }
        Some(if frames > 2 { OpenState::Begun } else { OpenState::Unchecked })
    }

    /// Checks that each page of an SQLite database starts with its type, or with the number of
    /// another page.
    fn sqlite(&self) -> Option<OpenState> {
        let size = match big(self.head, 16, 2)? {
            1 => 1 << 16,
            size if size >= 512 && size.is_power_of_two() => size as u64,
            _ => return Some(OpenState::Broken),
        };
        Some(self.pages(size, |page| matches!(page[0], 0..=5 | 10 | 13)))
    }

    fn pages(&self, size: u64, is_valid: fn(&[u8]) -> bool) -> OpenState {
        let mut pages = self.version.parts.iter().flat_map(|(at, bytes)| {
            let first = if *at == 0 { size } else { (size - at % size) % size };
            bytes.get(first as usize..).unwrap_or(&[]).chunks(size as usize)
        });
        let is_sound = pages.all(|it| it.len() < 24 || is_valid(it) || noise::is_blank(it));
        if is_sound { OpenState::Unchecked } else { OpenState::Broken }
    }
}

fn tar_members(data: &[u8]) -> Vec<Vec<u8>> {
    let (mut members, mut at) = (Vec::new(), 0usize);
    while let Some(header) = data.get(at..).and_then(|it| it.get(..512)) {
        if &header[257..262] != b"ustar" || members.len() == MAX_MEMBERS {
            break;
        }
        members.push(header[..100].iter().copied().take_while(|&it| it != 0).collect());
        let digits = header[124..136].iter().filter(|it| matches!(it, b'0'..=b'7'));
        let size = digits.fold(0, |size, it| size << 3 | usize::from(it - b'0'));
        at += 512 + size.next_multiple_of(512);
    }
    members
}

fn little(data: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(data.get(at..at + width)?.iter().rfold(0, |value, &it| value << 8 | usize::from(it)))
}

fn big(data: &[u8], at: usize, width: usize) -> Option<usize> {
    Some(data.get(at..at + width)?.iter().fold(0, |value, &it| value << 8 | usize::from(it)))
}
