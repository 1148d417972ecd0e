//! The way back: what each job commands the observer to do about the events that it has seen.

use std::collections::HashMap;
use std::sync::Arc;

use uw_calls::Style;
use uw_detect::{Detector, Scope, Suspect, Verdict};
use uw_driver::{Driver, Error};
use uw_guest::Kernel;
use uw_observe::{Demand, Doubt, Observer};
use uw_record::{Event, ProcessKey, Source};

use crate::collector::Collector;
use crate::queue::{Output, Queue};
use crate::response::{Desk, Responder};
use crate::{Action, Job, Mode, Orders, Report, attend};

/// How many calls hybrid mode traps after one that polling could not show in full.
const HYBRID_CALLS: u32 = 200;
const MOST_SUSPECTS: usize = 100;

pub enum Policy<'a> {
    Trace {
        style: Option<Style>,
        hybrid: Option<HashMap<ProcessKey, u32>>,
        collector: Option<Box<Collector>>,
    },
    Protect {
        detector: Box<Detector>,
        orders: Arc<Orders>,
        kernel: &'a Kernel,
        traps: bool,
        responder: Responder<'a>,
    },
}

impl<'a> Policy<'a> {
    pub fn new(job: &Job, mode: Mode, desk: &'a Desk, kernel: &'a Arc<Kernel>) -> Self {
        match job {
            Job::Trace { style, exhibits, .. } => Self::Trace {
                style: *style,
                hybrid: (mode == Mode::Hybrid).then(HashMap::new),
                collector: exhibits.clone().map(|to| Box::new(Collector::new(kernel.clone(), to))),
            },
            Job::Protect { model, orders, gathers, .. } => Self::Protect {
                detector: Box::new(Detector::new(model.clone())),
                orders: orders.clone(),
                kernel,
                traps: mode != Mode::Poll,
                responder: Responder::new(desk, kernel, *gathers, mode != Mode::Poll),
            },
        }
    }

    pub fn responder(&mut self) -> Option<&mut Responder<'a>> {
        match self {
            Self::Trace { .. } => None,
            Self::Protect { responder, .. } => Some(responder),
        }
    }

    pub fn suspects(&self) -> Vec<Suspect> {
        match self {
            Self::Trace { .. } => Vec::new(),
            Self::Protect { detector, .. } => detector.suspects(MOST_SUSPECTS),
        }
    }

    pub fn react(&mut self, events: &[Event], hands: &mut Hands<'_, '_>) -> Result<(), Error> {
        match self {
            Self::Trace { style, hybrid, collector } => {
                collector.iter_mut().for_each(|collector| collector.note(events));
                if let Some(left) = hybrid {
                    events.iter().for_each(|event| alternate(event, *style, left, hands.observer));
                }
            }
            Self::Protect { detector, orders, kernel, traps, responder } => {
                responder.note(events);
                if orders.have_changed() {
                    detector.revoke_excuses();
                }
                let mut verdicts = Vec::new();
                for event in events {
                    detector.observe(event, &mut verdicts);
                    if let (Event::FileOp(op), Some(sign)) = (event, detector.sign()) {
                        attend::to_sign(sign, op.process, hands.observer);
                    }
                    for verdict in verdicts.drain(..) {
                        match verdict {
                            Verdict::Alarm(alarm)
                                if orders.excuse(&alarm, kernel, hands.observer) =>
                            {
                                hands.observer.doubt(Doubt::Settled(alarm.process));
                                detector.excuse(alarm.process)
                            }
                            _ => hands.carry_out(verdict, orders.action(), *traps, responder)?,
                        }
                    }
                }
                responder.pursue(hands)?;
                for process in hands.observer.take_spared() {
                    attend::in_place_of_traps(hands.observer);
                    hands.queue.report(Report::notice(format!(
                        "{} (pid {}) has used up its budget of traps, and is polled for now",
                        process.comm, process.pid
                    )));
                }
            }
        }
        Ok(())
    }

    pub fn publish(&self, events: &mut Vec<Event>, queue: &Queue) {
        if events.is_empty() {
            return;
        }
        queue.extend(events.drain(..).filter_map(|event| match (self, event) {
            (Self::Trace { style: None, .. }, Event::Call(_)) => None,
            (Self::Trace { .. }, event) => Some(Output::Event(event)),
            (Self::Protect { .. }, Event::BlindSpot(spot)) => Some(Output::Report((&spot).into())),
            (Self::Protect { .. }, _) => None,
        }));
    }
}

pub struct Hands<'a, 'k> {
    pub observer: &'a mut Observer<'k>,
    pub driver: &'a mut dyn Driver,
    pub queue: &'a Queue,
}

impl Hands<'_, '_> {
    fn carry_out(
        &mut self,
        verdict: Verdict,
        action: Action,
        traps: bool,
        responder: &mut Responder<'_>,
    ) -> Result<(), Error> {
        match verdict {
            Verdict::Stage(change) => {
                let demand = match change.scope {
                    Scope::Process => Demand::Process(change.process),
                    Scope::Family => Demand::Family(change.process),
                };
                self.observer.demand(demand, change.needs_content);
                self.observer.origins().suspect(demand, change.to > 0);
                attend::to_stage(&change, traps, self.observer);
                let watch = if traps && change.needs_content { "trapped" } else { "polled" };
                if change.to > change.from {
                    responder.suspect();
                }
                self.queue.report(Report::Stage { change, watch });
            }
            Verdict::Alarm(mut alarm) => {
                let process = alarm.process;
                alarm.reasons.extend(self.observer.origins().close_case(process));
                attend::to_alarm(process, self.observer);
                responder.alarm(alarm, action, self)?;
                self.observer.demand(Demand::Process(process), false);
                self.observer.demand(Demand::Family(process), false);
            }
        }
        Ok(())
    }
}

/// Hybrid mode. `left` has the calls still to be trapped, for each process that is.
fn alternate(
    event: &Event,
    style: Option<Style>,
    left: &mut HashMap<ProcessKey, u32>,
    observer: &mut Observer<'_>,
) {
    let lacking = match event {
        Event::Call(call) if call.source == Source::Trapped => {
            let calls = left.get_mut(&call.process).map(|calls| {
                *calls -= 1;
                *calls
            });
            if calls == Some(0) {
                left.remove(&call.process);
                observer.demand(Demand::Process(call.process), false);
            }
            return;
        }
        Event::Call(call) if style.is_some_and(|it| !uw_calls::is_complete(call, it)) => {
            call.process
        }
        Event::Gap(gap) if gap.reads > 0 || gap.writes > 0 => gap.process,
        Event::Exit(exit) => {
            left.remove(&exit.process);
            return;
        }
        _ => return,
    };
    if left.insert(lacking, HYBRID_CALLS).is_none() {
        observer.demand(Demand::Process(lacking), true);
    }
}
