//! From calls to events, with the little that must be remembered between calls.

use rustc_hash::FxHashMap;
use uw_record::{BlindSpot, Call, Content, Event, Phase, ProcessKey, Source};

use crate::group::CallGroup;
use crate::operations::Operations;
use crate::queue::{self, BlindReason};
use crate::recorded::Recorded;
use crate::request::FileRequest;

/// Past this many processes everything is forgotten, which can only repeat an event.
const PROCESSES: usize = 1 << 16;

/// Turns calls into file operations. It never depends on having seen an earlier call.
#[derive(Default)]
pub struct Mapper {
    processes: FxHashMap<ProcessKey, ProcessState>,
}

#[derive(Default)]
struct ProcessState {
    /// One bit for each [`BlindReason`] that has been reported.
    blind: u8,
    /// The address, size and content of the last `msync`.
    synced: Option<(u64, u64, Option<Content>)>,
}

impl Mapper {
    /// Appends the call's [`Event::FileOp`]s and [`Event::BlindSpot`]s to `out`.
    pub fn map(&mut self, call: &Call, out: &mut Vec<Event>) {
        let invocation = &call.invocation;
        let Some(group) = CallGroup::of(invocation.abi, invocation.number) else { return };
        let Ok(ret) = invocation.ret.map(u64::try_from).transpose() else { return };
        let late = ret.is_some() && call.duration.is_none() && call.source != Source::Logged;
        let mut entry = Recorded { data: &call.data, phase: Phase::Entry };
        if group == CallGroup::IoUringEnter && late {
            // What waits in the ring by now belongs to the next call.
            if ret != Some(0) {
                self.blind(call, BlindReason::UnreadRing, out);
            }
        } else if group.is_queued() {
            queue::visit(group, invocation, &mut entry, |_, request| match request {
                Ok(request) => Operations { call, ret: None, late, out }.push(request),
                Err(blind) => self.blind(call, blind, out),
            });
        } else if let Some(request) = FileRequest::of(group, invocation, &mut entry)
            .or_else(|| FileRequest::of(group, invocation, &mut entry.at(Phase::Exit)))
        {
            let before = out.len();
            Operations { call, ret, late, out }.push(request);
            if let (FileRequest::Flush { address, unmaps, .. }, [Event::FileOp(op)]) =
                (request, &out[before..])
            {
                // Unmapping what was just synced writes nothing more.
                let flushed = Some((address, op.size, op.content));
                let synced = &mut self.remembered(call.process).synced;
                if !unmaps {
                    *synced = flushed;
                } else if synced.take() == flushed {
                    out.pop();
                }
            }
        }
    }

    /// Drops what is kept for a process that has ended.
    pub fn forget(&mut self, process: ProcessKey) {
        self.processes.remove(&process);
    }

    fn blind(&mut self, call: &Call, blind: BlindReason, out: &mut Vec<Event>) {
        let reported = &mut self.remembered(call.process).blind;
        let bit = 1 << blind as u8;
        if *reported & bit == 0 {
            *reported |= bit;
            let Call { time, process, pid, comm, .. } = *call;
            let reason = blind.reason().to_owned();
            out.push(Event::BlindSpot(BlindSpot { time, process, pid, comm, reason }));
        }
    }

    fn remembered(&mut self, process: ProcessKey) -> &mut ProcessState {
        if self.processes.len() >= PROCESSES {
            self.processes.clear();
        }
        self.processes.entry(process).or_default()
    }
}
