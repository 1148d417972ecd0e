//! Keeps the journal and the cases for a vault, on the watch's thread.

use std::sync::Arc;
use std::time::{Duration, Instant};

use uw_detect::Alarm;
use uw_guest::{Kernel, Task};
use uw_record::Event;

use super::case::{Case, Trace};
use super::parts::Parts;
use super::{Desk, FirstRead};
use crate::{Ready, Report};

const BETWEEN_ROUSINGS: Duration = Duration::from_secs(1);
const INCOMPLETE: &str = "this kernel's clock or caches could not be found, so recovery may lack \
    files that polling missed or that never reached the disk; please report its version";

pub struct Scribe<'a> {
    desk: &'a Desk,
    parts: Arc<Parts>,
    ready: Ready,
    roused: Instant,
}

impl<'a> Scribe<'a> {
    pub fn new(desk: &'a Desk, kernel: Arc<Kernel>, ready: Ready) -> Self {
        Self { desk, parts: Arc::new(Parts::find(kernel)), ready, roused: Instant::now() }
    }

    pub fn shortfall(&self) -> Option<Report> {
        (!self.parts.are_complete()).then(|| Report::notice(INCOMPLETE))
    }

    /// Call it at each step of the watch, whether or not there are events.
    pub fn note(&mut self, events: &[Event]) {
        self.desk.journal().attend(uw_observe::now());
        if events.is_empty() {
            return;
        }
        if self.roused.elapsed() > BETWEEN_ROUSINGS && events.iter().any(may_change_files) {
            self.roused = Instant::now();
            self.desk.rouse();
        }
        let parts = &*self.parts;
        let (now, mut journal, mut last_call) = (parts.now(), self.desk.journal(), None);
        for event in events {
            match (journal.note(event, now), event) {
                (_, Event::Call(call)) => last_call = Some(call),
                (true, Event::FileOp(op)) => {
                    let copy =
                        last_call.and_then(|call| FirstRead::take(parts, call, op, now.guest));
                    copy.into_iter().for_each(|copy| journal.copies.keep(copy));
                }
                _ => {}
            }
        }
    }

    pub fn open_case(&self, alarm: &Alarm, threads: &[Task<'_>]) {
        let case = Case::open(&self.parts, alarm.process, alarm.pid, threads);
        self.desk.journal().accuse(alarm.process);
        self.desk.cases().insert(alarm.id.clone(), case);
    }

    pub fn add_trace(&self, alarm: &Alarm) {
        let events = self.desk.journal().trace(alarm.process);
        if let Some(case) = self.desk.cases().get_mut(&alarm.id) {
            case.trace = Some(Trace { header: self.ready.header(), events });
        }
    }

    /// The family of this alarm has ended.
    pub fn note_end(&self, id: &str) {
        if let Some(case) = self.desk.cases().get_mut(id) {
            case.facts.ended.get_or_insert(self.parts.now());
        }
    }
}

/// A short program can be over before the poller has woken.
fn may_change_files(event: &Event) -> bool {
    match event {
        Event::FileOp(op) => op.kind.changes_files(),
        Event::Gap(gap) => gap.dirtied > 0,
        Event::Exit(_) => true,
        _ => false,
    }
}
