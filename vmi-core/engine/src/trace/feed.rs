//! Hands the output over in chunks, in its order.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use uw_record::{CallCounts, Event as Record};
use uw_tracefile::Reader;

use super::printer::EventPrinter;
use super::writer::TraceWriter;
use crate::error::Error;
use crate::event::{self, Event};
use crate::queue::{Output, Queue};

const BATCH: usize = 512;
/// How long a line may wait to be printed.
const WAIT: Duration = Duration::from_millis(20);

/// Whole lines, and the event that follows them. Both may be empty.
#[derive(Debug, Default)]
pub struct Chunk {
    pub lines: Vec<u8>,
    pub event: Option<Event>,
}

enum FeedInput {
    Queue(Arc<Queue>),
    File(Box<Reader>),
}

/// Turns records into lines, on the reader's thread.
pub struct Feed {
    input: FeedInput,
    waiting: VecDeque<Output>,
    printer: EventPrinter,
    writer: Option<TraceWriter>,
    failure: Option<Error>,
}

impl Feed {
    /// Renders the output of a watch.
    pub fn of_queue(queue: Arc<Queue>, printer: EventPrinter, writer: Option<TraceWriter>) -> Self {
        let input = FeedInput::Queue(queue);
        Self { input, waiting: VecDeque::new(), printer, writer, failure: None }
    }

    /// Renders a trace file.
    pub fn of_file(reader: Reader, printer: EventPrinter) -> Self {
        let input = FeedInput::File(Box::new(reader));
        Self { input, waiting: VecDeque::new(), printer, writer: None, failure: None }
    }

    /// The next chunk, within a moment. `None` at the end.
    pub fn read(&mut self) -> Option<Chunk> {
        if self.waiting.is_empty() {
            self.waiting = self.refill()?.into();
        }
        uw_observe::avoid_poller_cores();
        let mut chunk = Chunk::default();
        while let Some(output) = self.waiting.pop_front() {
            chunk.event = match output {
                Output::Event(event) => Some(event),
                Output::Record(record) => self.render(&record, &mut chunk.lines),
                Output::Blocked(call) => {
                    self.printer.print_blocked(&call, &mut chunk.lines);
                    None
                }
            };
            if chunk.event.is_some() {
                return Some(chunk);
            }
        }
        chunk.event =
            self.writer.as_mut().and_then(TraceWriter::flush_if_due).map(|failure| {
                event::notice(format!("{failure}; what follows is counted as dropped"))
            });
        Some(chunk)
    }

    fn refill(&mut self) -> Option<Vec<Output>> {
        match &mut self.input {
            FeedInput::Queue(queue) => queue.take(BATCH, WAIT),
            FeedInput::File(_) if self.failure.is_some() => None,
            FeedInput::File(reader) => {
                let whole = |event: Result<_, uw_tracefile::FileError>| {
                    event.map_err(|cause| self.failure = Some(cause.into())).ok()
                };
                let events: Vec<_> =
                    reader.take(BATCH).map_while(whole).map(Output::Record).collect();
                (!events.is_empty()).then_some(events)
            }
        }
    }

    fn render(&mut self, record: &Record, lines: &mut Vec<u8>) -> Option<Event> {
        if let Some(writer) = &mut self.writer {
            writer.write(record, self.printer.is_requested(record));
        }
        self.printer.print(record, lines);
        if let Record::BlindSpot(spot) = record { Some(event::blind_spot(spot)) } else { None }
    }

    /// strace's `-c` table, if the printer keeps one.
    pub fn table(&self) -> Option<String> {
        self.printer.tally.as_ref().map(|(calls, inputs)| format!("{calls}{inputs}"))
    }

    /// Ends the trace file, and adds what did not reach it to `counts`. It gives the error that
    /// ended the reading or the writing early, if one did.
    pub fn finish(&mut self, counts: &mut CallCounts) -> Result<(), Error> {
        self.writer.take().map_or(Ok(()), |writer| writer.finish(counts))?;
        self.failure.take().map_or(Ok(()), Err)
    }
}
