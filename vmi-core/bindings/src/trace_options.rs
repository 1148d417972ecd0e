//! What to trace and how to print it, read from the dataclasses of `underwatch._tracing`.

use std::path::PathBuf;

use pyo3::prelude::*;
use uw_calls::{CallSelection, Filter, HexStrings, Notation, Style};
use uw_engine::trace::{CallText, EventPrinter, OutputFormat, TextFormat, TimeFormat, TraceJob};
use uw_engine::{CapturePlan, Selection};
use uw_origin::Method;
use uw_proto::events::Mode;
use uw_record::Comm;

use crate::choice::one_of;
use crate::errors;

/// The attributes of `TraceOptions`.
#[derive(FromPyObject)]
pub struct TraceOptions {
    pids: Vec<u32>,
    comms: Vec<Vec<u8>>,
    follow: bool,
    mode: String,
    expressions: Vec<String>,
    string_limit: usize,
    paths: bool,
    details: bool,
    wanted_paths: Vec<Vec<u8>>,
    file_operations: bool,
    origin: Option<String>,
    baseline: bool,
    pub record: Option<PathBuf>,
    artifacts: Option<PathBuf>,
}

/// The attributes of `PrintOptions`.
#[derive(FromPyObject)]
pub struct PrintOptions {
    format: String,
    tally: bool,
    clock: usize,
    zone: i64,
    durations: bool,
    relative: bool,
    addresses: bool,
    hex: usize,
    only: Option<u32>,
}

impl TraceOptions {
    /// `None` when file operations are shown in place of calls.
    fn style(&self) -> Option<Style> {
        let style = Style { string_limit: self.string_limit, paths: self.paths };
        (!self.file_operations).then_some(style)
    }

    /// The job that these options ask for.
    pub fn job(mut self) -> PyResult<TraceJob> {
        use Method::{Address, Caller, Number};
        let modes = [("poll", Mode::Poll), ("trap", Mode::Trap), ("hybrid", Mode::Hybrid)];
        let methods = [("address", Address), ("number", Number), ("caller", Caller)];
        let shown = CallSelection::new(&mut self.expressions, self.wanted_paths.clone());
        let shown = shown.map_err(errors::input)?;
        let paths = self.paths || shown.needs_descriptors();
        let plan = CapturePlan {
            calls: Filter::parse(&self.expressions).map_err(errors::input)?,
            style: self.style().map(|style| Style { paths, ..style }),
            details: self.details,
            file_operations: self.file_operations || self.record.is_some(),
            origin: self.origin.as_deref().map(|word| one_of(word, methods)).transpose()?,
        };
        let Self { pids, follow, baseline, artifacts, .. } = self;
        let comms = self.comms.iter().map(|name| Comm::new(name)).collect();
        let (selection, mode) = (Selection { comms, pids, follow }, one_of(&self.mode, modes)?);
        Ok(TraceJob { selection, mode, plan, shown, baseline, artifacts })
    }

    /// The printer of that job's records.
    pub fn printer(&self, options: PrintOptions) -> EventPrinter {
        use TimeFormat::{Microseconds, Seconds, SinceEpoch};
        let PrintOptions { format, tally, clock, zone, durations, relative, addresses, hex, only } =
            options;
        let clock = [TimeFormat::None, Seconds, Microseconds, SinceEpoch][clock.min(3)];
        let format = match &format[..] {
            "json" => OutputFormat::Json,
            "text" => OutputFormat::Text(TextFormat {
                clock,
                zone,
                durations,
                relative,
                addresses,
                only,
                latest: None,
            }),
            _ => OutputFormat::Silent,
        };
        let hex = [HexStrings::None, HexStrings::NonAscii, HexStrings::All][hex.min(2)];
        let notation = Notation { hex, details: self.details };
        EventPrinter::new(format, self.style().map(|style| CallText::new(style, notation)), tally)
    }
}
