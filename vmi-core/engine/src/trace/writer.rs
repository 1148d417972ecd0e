//! Writes events to a trace file, and counts those that a full disk refuses.

use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::time::{Duration, Instant};

use uw_proto::events::Ready;
use uw_record::{CallCounts, Event};
use uw_tracefile::Writer;

use crate::error::Error;
use crate::event::trace_header;

const FLUSH: Duration = Duration::from_secs(1);

/// A trace file that is being written.
pub struct TraceWriter {
    path: PathBuf,
    /// `None` after a failure: a trace with a hole in it would pass for a whole one.
    writer: Option<Writer<File>>,
    flushed: Instant,
    /// Calls and file operations since the last flush.
    unsaved: u64,
    failure: Option<io::Error>,
}

impl TraceWriter {
    /// Creates the file, and writes its header.
    pub fn create(path: PathBuf, ready: &Ready) -> Result<Self, Error> {
        let file = File::create(&path).map_err(|cause| Error::Record(path.clone(), cause))?;
        let (writer, failure) = match Writer::new(file, &trace_header(ready)) {
            Ok(writer) => (Some(writer), None),
            Err(cause) => (None, Some(cause)),
        };
        Ok(Self { path, writer, flushed: Instant::now(), unsaved: 0, failure })
    }

    pub(super) fn write(&mut self, event: &Event, counts: bool) {
        self.unsaved += u64::from(counts);
        self.attempt(|writer| writer.write(event));
    }

    /// Flushes the file if a second has passed. A failure to write is returned once.
    pub(super) fn flush_if_due(&mut self) -> Option<Error> {
        if self.flushed.elapsed() > FLUSH {
            self.flushed = Instant::now();
            self.attempt(Writer::flush);
            if self.writer.is_some() {
                self.unsaved = 0;
            }
        }
        self.failure.take().map(|cause| Error::Record(self.path.clone(), cause))
    }

    fn attempt(&mut self, action: impl FnOnce(&mut Writer<File>) -> io::Result<()>) {
        if let Some(Err(cause)) = self.writer.as_mut().map(action) {
            (self.writer, self.failure) = (None, Some(cause));
        }
    }

    /// Adds what did not reach the file to `counts`.
    pub(super) fn finish(self, counts: &mut CallCounts) -> Result<(), Error> {
        let finished = self.writer.map(|it| it.finish(*counts));
        if !matches!(finished, Some(Ok(_))) {
            counts.dropped += self.unsaved;
        }
        finished.and_then(Result::err).map_or(Ok(()), |cause| Err(Error::Record(self.path, cause)))
    }
}
