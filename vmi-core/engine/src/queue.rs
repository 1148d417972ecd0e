//! The way from a watch's thread to whoever reads its output. When it is full, calls are dropped.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use uw_record::Event;

use crate::Report;
use crate::lock::lock;

const BYTES: usize = 48 << 20;
/// Room beyond [`BYTES`] for what the rest of the stream cannot be understood without.
const RESERVE: usize = 8 << 20;

#[derive(Debug)]
pub enum Output {
    Event(Event),
    Report(Report),
}

impl Output {
    fn weight(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Event(Event::Call(call)) => call.evidence.encoded().len(),
                Self::Event(Event::FileOp(op)) => op.path.len() + op.new_path.len(),
                _ => 0,
            }
    }

    fn limit(&self) -> usize {
        match self {
            Self::Report(Report::Alarm { .. } | Report::Coverage { .. }) => BYTES + 2 * RESERVE,
            Self::Report(Report::Stage { .. }) => BYTES,
            Self::Report(_) | Self::Event(Event::Process(_) | Event::Exit(_)) => BYTES + RESERVE,
            Self::Event(_) => BYTES,
        }
    }
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Output>,
    bytes: usize,
    dropped: u64,
    closed: bool,
}

#[derive(Default)]
pub struct Queue {
    state: Mutex<State>,
    changed: Condvar,
}

impl Queue {
    /// Only a report wakes the reader: waking it for each trap would cost as much as the trap.
    pub fn extend(&self, outputs: impl IntoIterator<Item = Output>) {
        let mut state = lock(&self.state);
        for output in outputs {
            if matches!(output, Output::Report(_)) {
                self.changed.notify_all();
            }
            if state.bytes + output.weight() <= output.limit() {
                state.bytes += output.weight();
                state.waiting.push_back(output);
            } else if !matches!(output, Output::Event(Event::Gap(_) | Event::Exit(_))) {
                state.dropped += 1;
            }
        }
    }

    pub fn report(&self, report: Report) {
        self.extend([Output::Report(report)]);
    }

    pub fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }

    /// Up to `most` outputs. `None` once the queue is closed and empty.
    pub fn take(&self, most: usize, wait: Duration) -> Option<Vec<Output>> {
        let mut state = lock(&self.state);
        if state.waiting.is_empty() && !state.closed {
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        let count = most.min(state.waiting.len());
        let taken: Vec<_> = state.waiting.drain(..count).collect();
        state.bytes -= taken.iter().map(Output::weight).sum::<usize>();
        (count > 0 || !state.closed).then_some(taken)
    }

    pub fn dropped(&self) -> u64 {
        lock(&self.state).dropped
    }
}
