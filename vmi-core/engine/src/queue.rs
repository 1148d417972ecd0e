//! The way from a watch's thread to whoever reads its output. When it is full, calls are dropped.

use std::collections::VecDeque;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use uw_record::{Call, Event as Record};

use crate::event::Event;
use crate::lock::lock;

const BYTES: usize = 48 << 20;
/// Room beyond [`BYTES`] for what the rest of the stream cannot be understood without.
const RESERVE: usize = 8 << 20;

/// One thing in the queue.
#[derive(Debug)]
pub enum Output {
    Record(Record),
    /// A call that a thread was waiting in when watching began.
    Blocked(Call),
    Event(Event),
}

impl Output {
    fn footprint(&self) -> usize {
        size_of::<Self>()
            + match self {
                Self::Record(Record::Call(call)) | Self::Blocked(call) => call.data.encoded().len(),
                Self::Record(Record::FileOp(op)) => op.path.len() + op.new_path.len(),
                _ => 0,
            }
    }

    fn limit(&self) -> usize {
        match self {
            Self::Event(Event::Alarm(_) | Event::Coverage(_)) => BYTES + 2 * RESERVE,
            Self::Event(Event::Stage(_)) => BYTES,
            Self::Event(_) | Self::Record(Record::Process(_) | Record::Exit(_)) => BYTES + RESERVE,
            Self::Record(_) | Self::Blocked(_) => BYTES,
        }
    }
}

#[derive(Default)]
struct QueueState {
    waiting: VecDeque<Output>,
    bytes: usize,
    dropped: u64,
    closed: bool,
}

/// A bounded queue with one writer and one reader.
#[derive(Default)]
pub struct Queue {
    state: Mutex<QueueState>,
    changed: Condvar,
}

impl Queue {
    /// Adds outputs. Only an event wakes the reader: waking it for each trap would cost as much as
    /// the trap.
    pub(crate) fn extend(&self, outputs: impl IntoIterator<Item = Output>) {
        let mut state = lock(&self.state);
        for output in outputs {
            if matches!(output, Output::Event(_)) {
                self.changed.notify_all();
            }
            if state.bytes + output.footprint() <= output.limit() {
                state.bytes += output.footprint();
                state.waiting.push_back(output);
            } else if !matches!(output, Output::Record(Record::Gap(_) | Record::Exit(_))) {
                state.dropped += 1;
            }
        }
    }

    /// Adds an event.
    pub(crate) fn publish(&self, event: Event) {
        self.extend([Output::Event(event)]);
    }

    /// Says that nothing more will be added.
    pub(crate) fn close(&self) {
        lock(&self.state).closed = true;
        self.changed.notify_all();
    }

    /// Up to `most` outputs. `None` once the queue is closed and empty.
    pub(crate) fn take(&self, most: usize, wait: Duration) -> Option<Vec<Output>> {
        let mut state = lock(&self.state);
        if state.waiting.is_empty() && !state.closed {
            state =
                self.changed.wait_timeout(state, wait).unwrap_or_else(PoisonError::into_inner).0;
        }
        let count = most.min(state.waiting.len());
        let taken: Vec<_> = state.waiting.drain(..count).collect();
        state.bytes -= taken.iter().map(Output::footprint).sum::<usize>();
        (count > 0 || !state.closed).then_some(taken)
    }

    /// The next event of a job that queues nothing else, if one comes in time. `None` at the end.
    pub fn next_event(&self, wait: Duration) -> Option<Option<Event>> {
        let output = self.take(1, wait)?.pop();
        uw_observe::avoid_poller_cores();
        Some(if let Some(Output::Event(event)) = output { Some(event) } else { None })
    }

    /// How many calls and events did not fit.
    pub(crate) fn dropped(&self) -> u64 {
        lock(&self.state).dropped
    }
}
