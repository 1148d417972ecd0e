//! Opens a file as whatever its first bytes say that it is.

use std::fs::File;
use std::io::{self, Cursor, Read};
use std::path::{Path, PathBuf};

use uw_record::{Call, CallCounts, Event, FileOp};

use crate::input::ByteSource;
use crate::strace::Log;
use crate::trace::{EventBuffers, MAGIC, Trace};
use crate::{FileError, Header, ReadProblem};

/// The events of a trace or of an strace log. It ends after its first error.
pub struct Reader {
    path: PathBuf,
    header: Header,
    format: FormatReader,
    buffers: EventBuffers,
    ended: bool,
}

fn blank() -> Event {
    Event::FileOp(FileOp::default())
}

enum FormatReader {
    Trace(Box<Trace>),
    Log(Box<Log>),
}

impl Reader {
    /// Opens a file. It reads forward only, so `path` may be a pipe.
    pub fn open(path: &Path) -> Result<Self, FileError> {
        let failed = |error: io::Error| FileError { path: path.into(), problem: error.into() };
        Self::new(File::open(path).map_err(failed)?, path)
    }

    /// Reads from any source. Errors call it `name`.
    pub fn new(input: impl Read + Send + 'static, name: &Path) -> Result<Self, FileError> {
        let buffers =
            EventBuffers { operation: blank(), call: Event::Call(Call::default()), other: blank() };
        let (header, format) = recognise(Box::new(input))
            .map_err(|problem| FileError { path: name.into(), problem })?;
        Ok(Self { path: name.into(), header, format, buffers, ended: false })
    }

    /// Lets a trace's calls come without what their arguments pointed to, which is much faster.
    pub fn without_call_data(mut self) -> Self {
        if let FormatReader::Trace(trace) = &mut self.format {
            trace.skips_call_data = true;
        }
        self
    }

    /// Where and how the file was recorded.
    pub fn header(&self) -> &Header {
        &self.header
    }

    /// The next event, which the one after it replaces. That is cheaper than iterating.
    #[inline]
    pub fn next_ref(&mut self) -> Result<Option<&Event>, FileError> {
        Ok(self.advance()?.map(|event| &*event))
    }

    #[inline]
    fn advance(&mut self) -> Result<Option<&mut Event>, FileError> {
        let next = match &mut self.format {
            _ if self.ended => Ok(None),
            FormatReader::Trace(trace) => trace.next_event(&mut self.buffers),
            FormatReader::Log(log) => log.next_event().map(|event| {
                self.buffers.other = event?;
                Some(&mut self.buffers.other)
            }),
        };
        self.ended = !matches!(next, Ok(Some(_)));
        next.map_err(|problem| FileError { path: self.path.clone(), problem })
    }

    /// The counts of the recorded run, once every event has been read.
    pub fn totals(&self) -> Option<CallCounts> {
        match &self.format {
            FormatReader::Trace(trace) => trace.totals,
            FormatReader::Log(log) => log.totals(),
        }
    }

    /// A log's own words for the call that was just read. The event has only what files need.
    pub fn logged_text(&self) -> Option<&str> {
        match &self.format {
            FormatReader::Trace(_) => None,
            FormatReader::Log(log) => Some(&log.text),
        }
    }

    /// What the file lacks that could hide an attack, in plain words. Like the notes, these are
    /// complete once every event has been read.
    pub fn doubts(&self) -> Vec<String> {
        match &self.format {
            FormatReader::Trace(trace) => trace.doubts(),
            FormatReader::Log(log) => log.doubts(),
        }
    }

    /// What else the file lacks.
    pub fn notes(&self) -> Vec<String> {
        match &self.format {
            FormatReader::Trace(_) => Vec::new(),
            FormatReader::Log(log) => log.notes(),
        }
    }
}

impl Iterator for Reader {
    type Item = Result<Event, FileError>;

    fn next(&mut self) -> Option<Self::Item> {
        let take = |event: &mut Event| match event {
            Event::Call(call) => Event::Call(std::mem::take(call)),
            _ => std::mem::replace(event, blank()),
        };
        Some(self.advance().transpose()?.map(take))
    }
}

fn recognise(mut input: ByteSource) -> Result<(Header, FormatReader), ReadProblem> {
    let mut start = Vec::new();
    input.by_ref().take(MAGIC.len() as u64).read_to_end(&mut start)?;
    let is_trace = MAGIC.starts_with(&start);
    match start[..] {
        [] => return Err(ReadProblem::Empty),
        [0x7f, b'E', b'L', b'F', ..] => {
            return Err(ReadProblem::Foreign("a program or a memory dump"));
        }
        _ if start == b"\x0a\x10underw" => return Err(ReadProblem::Foreign("a model")),
        [b'{', b'"', ..] => return Err(ReadProblem::Foreign("JSON")),
        [0x1f, 0x8b, ..] => return Err(ReadProblem::Packed("gzip")),
        [0xfd, b'7', b'z', b'X', b'Z', ..] => return Err(ReadProblem::Packed("xz")),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => return Err(ReadProblem::Packed("zstd")),
        [b'P', b'K', 3, 4, ..] => return Err(ReadProblem::Packed("zip")),
        _ => {}
    }
    let input = Box::new(Cursor::new(start).chain(input));
    if is_trace {
        let (header, trace) = Trace::open(input)?;
        Ok((header, FormatReader::Trace(Box::new(trace))))
    } else {
        let (header, log) = Log::open(input)?;
        Ok((header, FormatReader::Log(Box::new(log))))
    }
}
