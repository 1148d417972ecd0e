//! Reads a trace.

use std::io::Read;
use std::mem::take;
use std::vec::IntoIter;

use prost::Message;
use prost::bytes::Bytes;
use uw_record::{Event, ProcessKey};

use super::columns::{Columns, Unpacker};
use super::frame::{self, Fault, Frames};
use super::{MAGIC, MAX_RECORD, MAX_TABLES, VERSION, proto, records};
use crate::reader::{Input, Slots};
use crate::{Header, Problem, Totals};

const MALFORMED: Fault = Fault::Corrupt("an event is malformed");

pub(crate) struct Trace {
    input: Input,
    frames: Frames,
    shapes: IntoIter<u32>,
    times: IntoIter<i64>,
    processes: IntoIter<i64>,
    records: IntoIter<Bytes>,
    columns: Columns,
    unpacker: Unpacker,
    /// Where calls are decoded, if their evidence is not wanted.
    bare_call: Option<proto::Call>,
    time: u64,
    process: u64,
    events: u64,
    unknown: u64,
    totals: Option<Totals>,
}

impl Trace {
    pub fn open(mut input: Input) -> Result<(Header, Self), Problem> {
        let found = input
            .read_exact(&mut [0; MAGIC.len()])
            .and_then(|()| frame::read_u32(&mut input))
            .map_err(|error| problem(error.into(), 0))?;
        if found > VERSION {
            return Err(Problem::TooNew { found, known: VERSION });
        }
        let mut frames = Frames::default();
        let message = frames.read(&mut input).map_err(|fault| problem(fault, 0))?;
        let (VERSION, Ok(header)) = (found, proto::Header::decode(&message[..])) else {
            return Err(Problem::Corrupt { events: 0, cause: "its header is malformed" });
        };
        let proto::Header { kernel, vcpus, driver, mode, started } = header;
        let [kernel, driver, mode] =
            [kernel, driver, mode].map(|text| text.replace(char::is_control, " "));
        let trace = Self {
            input,
            frames,
            shapes: IntoIter::default(),
            times: IntoIter::default(),
            processes: IntoIter::default(),
            records: IntoIter::default(),
            columns: Columns::default(),
            unpacker: Unpacker::default(),
            bare_call: None,
            time: 0,
            process: 0,
            events: 0,
            unknown: 0,
            totals: None,
        };
        Ok((Header { kernel, vcpus, driver, mode, started }, trace))
    }

    pub fn skip_evidence(&mut self) {
        self.bare_call = Some(proto::Call::default());
    }

    pub fn totals(&self) -> Option<Totals> {
        self.totals
    }

    pub fn notes(&self) -> Vec<String> {
        let note =
            format!("{} events of a newer kind were skipped; upgrade to read them", self.unknown);
        Vec::from_iter((self.unknown > 0).then_some(note))
    }

    #[inline]
    pub fn next_event<'e>(&mut self, to: &'e mut Slots) -> Result<Option<&'e mut Event>, Problem> {
        let event = self.advance(to).map_err(|fault| problem(fault, self.events))?;
        self.events += 1;
        Ok(event)
    }

    #[inline]
    fn advance<'e>(&mut self, to: &'e mut Slots) -> Result<Option<&'e mut Event>, Fault> {
        loop {
            let Some(shape) = self.shapes.next() else {
                if self.totals.is_none() {
                    self.next_block()?;
                    continue;
                }
                return match self.input.read(&mut [0])? {
                    0 => Ok(None),
                    _ => Err(Fault::Corrupt("there is more data after its end")),
                };
            };
            self.time = self.time.wrapping_add_signed(self.times.next().ok_or(MALFORMED)?);
            self.process =
                self.process.wrapping_add_signed(self.processes.next().ok_or(MALFORMED)?);
            let process = ProcessKey(self.process);
            if shape != 0 {
                let Event::FileOp(op) = &mut to.operation else { return Err(MALFORMED) };
                (op.time, op.process) = (self.time, process);
                let unpacked = self.unpacker.unpack(shape, &mut self.columns, op);
                if self.unpacker.weight > MAX_TABLES {
                    return Err(Fault::Corrupt("its tables are over the limit of 32 MiB"));
                }
                return unpacked.map(|()| Some(&mut to.operation)).ok_or(MALFORMED);
            }
            let record = self.records.next().filter(|record| record.len() <= MAX_RECORD);
            let record = record.ok_or(MALFORMED)?;
            let size = record.len();
            if let Some(call) = &mut self.bare_call {
                if records::decode_bare_call(&record, call).is_some() {
                    let call = records::load_call(call, size, self.time, process);
                    to.other = Event::Call(call.ok_or(MALFORMED)?);
                    return Ok(Some(&mut to.other));
                }
            }
            match proto::Record::decode(record).map_err(|_| MALFORMED)?.event {
                Some(stored) => {
                    to.other = records::load(stored, size, self.time, process).ok_or(MALFORMED)?;
                    return Ok(Some(&mut to.other));
                }
                None => self.unknown += 1,
            }
        }
    }

    #[inline(never)]
    fn next_block(&mut self) -> Result<(), Fault> {
        let message = self.frames.read(&mut self.input)?;
        let mut block = proto::Block::decode(Bytes::from(message)).map_err(|_| MALFORMED)?;
        if block.reset {
            self.unpacker = Unpacker::default();
        }
        self.totals = block.totals.map(|proto::Totals { seen, missed, dropped, trapped }| Totals {
            seen,
            missed,
            dropped,
            trapped,
        });
        self.shapes = take(&mut block.shapes).into_iter();
        self.times = take(&mut block.times).into_iter();
        self.processes = take(&mut block.processes).into_iter();
        self.records = take(&mut block.records).into_iter();
        self.columns = block.into();
        Ok(())
    }
}

fn problem(fault: Fault, events: u64) -> Problem {
    match fault {
        Fault::Io(error) => error.into(),
        Fault::CutOff => Problem::CutOff { events },
        Fault::Corrupt(cause) => Problem::Corrupt { events, cause },
    }
}
