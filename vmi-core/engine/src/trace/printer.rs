//! Chooses which events are shown, and in which form.

use std::collections::HashMap;

use uw_calls::CallSummary;
use uw_record::{Call, Event, ProcessKey};

use super::origin::OriginCounts;
use super::{CallText, TextFormat, json};

/// The form in which events are printed.
#[derive(Clone, Copy, Debug)]
pub enum OutputFormat {
    Silent,
    Text(TextFormat),
    Json,
}

/// Turns events into lines, and counts calls for strace's `-c` table.
pub struct EventPrinter {
    format: OutputFormat,
    /// `None` shows file operations in place of calls.
    calls: Option<CallText>,
    pub(super) tally: Option<(CallSummary, OriginCounts)>,
    pids: HashMap<ProcessKey, u32>,
    line: String,
}

impl EventPrinter {
    /// Makes a printer, which keeps the table if `tally` is set.
    pub fn new(format: OutputFormat, calls: Option<CallText>, tally: bool) -> Self {
        let tally = tally.then(Default::default);
        Self { format, calls, tally, pids: HashMap::new(), line: String::new() }
    }

    /// Whether the event is of the kind that was asked for.
    pub(super) fn is_requested(&self, event: &Event) -> bool {
        matches!((event, &self.calls), (Event::Call(_), Some(_)) | (Event::FileOp(_), None))
    }

    pub(super) fn print_blocked(&mut self, call: &Call, out: &mut Vec<u8>) {
        let (Some(calls), line) = (&mut self.calls, &mut self.line) else { return };
        line.clear();
        match &mut self.format {
            OutputFormat::Json => json::blocked(call, calls, line, out),
            OutputFormat::Text(layout) => {
                layout.blocked(call, calls, line);
                out.extend(line.bytes().chain([b'\n']));
            }
            OutputFormat::Silent => {}
        }
    }

    pub(super) fn print(&mut self, event: &Event, out: &mut Vec<u8>) {
        match (event, &mut self.tally) {
            (Event::Process(process), _) => drop(self.pids.insert(process.key, process.pid)),
            (Event::Exit(exit), _) => drop(self.pids.remove(&exit.process)),
            (Event::Call(call), Some((tally, origins))) => {
                tally.add(call);
                origins.add(call);
            }
            _ => {}
        }
        let pid = |process| self.pids.get(process).copied().unwrap_or(0);
        let line = &mut self.line;
        line.clear();
        match (&mut self.format, event, &mut self.calls) {
            (OutputFormat::Json, Event::Call(call), Some(calls)) => {
                json::call(call, calls, line, out)
            }
            (OutputFormat::Json, Event::FileOp(op), None) => {
                json::file_operation(op, pid(&op.process), out)
            }
            (OutputFormat::Json, Event::Exit(exit), _) => json::exit(exit, out),
            (OutputFormat::Text(layout), event, calls) => {
                match (event, calls) {
                    (Event::Call(call), Some(calls)) => layout.call(call, calls, line),
                    (Event::FileOp(op), None) => layout.file_operation(op, pid(&op.process), line),
                    (Event::Exit(exit), _) => layout.exit(exit, line),
                    _ => return,
                }
                out.extend_from_slice(line.as_bytes());
                out.push(b'\n');
            }
            _ => {}
        }
    }
}
