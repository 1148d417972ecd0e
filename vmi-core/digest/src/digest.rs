//! Hands each event to whatever counts it, and writes its row of the call list.

use std::fmt::Write;

use serde_json::{Value, json};
use uw_calls::{Filter, Style};
use uw_detect::{Coverage, Detector, Model, Verdict};
use uw_record::{Call, Event, FileOp, ProcessKey, seconds};

use crate::activity::CallHistogram;
use crate::category::{self, Categories};
use crate::doubts::Doubts;
use crate::emulator::{Caller, Emulators};
use crate::files::FileChanges;
use crate::notable::{NotableCall, NotableCalls};
use crate::origins::OriginSummary;
use crate::processes::ProcessList;
use crate::scores::Scores;
use crate::text;

const LISTED: Style = Style { string_limit: 64, paths: true };
const NOTED: Style = Style { string_limit: 512, paths: true };
const MAX_VERDICTS: usize = 1000;

/// The summary of a trace, built an event at a time.
pub struct Digest {
    model: Model,
    detector: Detector,
    coverage: Coverage,
    categories: Categories,
    wanted: Filter,
    /// Calls before the first `execve` are those of whatever started the program.
    awaits_exec: bool,
    /// Only a sandbox's report leaves the emulator out.
    emulators: Option<Emulators>,
    began: Option<u64>,
    elapsed: u64,
    /// The call that the next file operations may stem from.
    last_call: Option<(ProcessKey, u64)>,
    bare_operations: u64,
    activity: CallHistogram,
    processes: ProcessList,
    files: FileChanges,
    notable: NotableCalls,
    origins: OriginSummary,
    scores: Scores,
    pub stages: Vec<Verdict>,
    pub alarms: Vec<Verdict>,
    doubts: Doubts,
    text: String,
}

impl Digest {
    /// Starts an empty one. The calls that `wanted` matches are kept whole.
    pub fn new(model: Model, wanted: Filter, from_exec: bool) -> Self {
        Self {
            detector: Detector::new(model.clone()),
            model,
            coverage: Coverage::default(),
            categories: Categories::new(),
            wanted,
            awaits_exec: from_exec,
            emulators: from_exec.then(Emulators::default),
            began: None,
            elapsed: 0,
            last_call: None,
            bare_operations: 0,
            activity: CallHistogram::default(),
            processes: ProcessList::default(),
            files: FileChanges::default(),
            notable: NotableCalls::default(),
            origins: OriginSummary::default(),
            scores: Scores::default(),
            stages: Vec::new(),
            alarms: Vec::new(),
            doubts: Doubts::default(),
            text: String::new(),
        }
    }

    /// Appends at most one row to `list`: time, PID, category, origin and text, between tabs.
    /// `logged` is an strace log's own text of the call.
    pub fn observe(&mut self, event: &Event, logged: Option<&str>, list: &mut String) {
        match event {
            Event::Process(process) => {
                let time = self.clock(process.time);
                self.processes.add(process, seconds(time));
            }
            Event::Exit(exit) => {
                let time = self.clock(exit.time);
                self.processes.end(exit, seconds(time));
                self.emulators.iter_mut().for_each(|it| it.end(exit.process));
            }
            Event::Call(call) => self.call(call, logged, list),
            Event::FileOp(op) => self.operation(op, list),
            Event::BlindSpot(_) | Event::Gap(_) => {}
        }
        self.judge(event);
    }

    fn judge(&mut self, event: &Event) {
        let mut verdicts = Vec::new();
        self.coverage.observe(event);
        self.doubts.observe(event);
        self.detector.observe(event, &mut verdicts);
        if let Event::FileOp(op) = event {
            let (stage, score) = self.detector.stage_and_score(op.process);
            // A process that has lost no file has no score, and must not hide one that has.
            if (stage, score) != (0, 0.0) {
                let time = seconds(self.clock(op.time));
                self.scores.add(time, stage, score);
            }
        }
        for verdict in verdicts {
            let is_alarm = matches!(verdict, Verdict::Alarm(_));
            let kept = if is_alarm { &mut self.alarms } else { &mut self.stages };
            kept.extend((kept.len() < MAX_VERDICTS).then_some(verdict));
        }
    }

    fn clock(&mut self, time: u64) -> u64 {
        let since = self.began.map_or(0, |began| time.saturating_sub(began));
        self.elapsed = self.elapsed.max(since);
        since
    }

    /// Counts what `text` holds, and lists it.
    fn row(&mut self, row: ListRow<'_>, list: &mut String) -> f64 {
        self.began.get_or_insert(row.time);
        let time = self.clock(row.time);
        let name = self.text.split(['(', ' ']).next().unwrap_or_default();
        self.activity.add(time, name, row.category, row.failed);
        self.processes.get(row.process).into_iter().for_each(|record| record.calls += 1);
        let (whole, micros) = (time / 1_000_000_000, time / 1000 % 1_000_000);
        let (pid, category, origin) = (row.pid, category::NAMES[row.category], row.origin);
        let _ = writeln!(list, "{whole}.{micros:06}\t{pid}\t{category}\t{origin}\t{}", self.text);
        seconds(time)
    }

    fn call(&mut self, call: &Call, logged: Option<&str>, list: &mut String) {
        self.last_call = Some((call.process, call.time));
        text::of_call(call, logged, LISTED, &mut self.text);
        let is_launcher_call = self.awaits_exec;
        self.awaits_exec &= !self.text.starts_with("execve");
        if self.awaits_exec {
            return;
        }
        let emulators = self.emulators.as_mut();
        let caller = emulators.map_or(Caller::Native, |it| it.caller(call, &self.text));
        if caller == Caller::Emulator {
            return;
        }
        let has_origin = caller == Caller::Native && !is_launcher_call;
        let Call { time, process, pid, invocation, .. } = *call;
        let failed = invocation.ret.and_then(uw_calls::error_of).is_some();
        let category = self.categories.of(call);
        let origin = call.origin.as_ref().filter(|_| has_origin);
        let origin = origin.map_or("", |origin| origin.class.into_str());
        let time = self.row(ListRow { time, process, pid, category, failed, origin }, list);
        if has_origin {
            self.origins.add(call, time);
        } else {
            self.origins.count_unchecked();
        }
        // Reads and writes are too many to keep, except those of sockets.
        if self.wanted.matches(&invocation) || category == category::NETWORK {
            text::of_call(call, logged, NOTED, &mut self.text);
            self.notable.add(NotableCall {
                time,
                process: self.processes.id(process),
                pid,
                name: self.text.split('(').next().unwrap_or_default().into(),
                text: self.text.clone(),
                ret: invocation.ret,
                count: 1,
            });
        }
    }

    fn operation(&mut self, op: &FileOp, list: &mut String) {
        if self.awaits_exec {
            return;
        }
        self.emulators.iter_mut().for_each(|it| it.observe(op));
        let FileOp { time, process, .. } = *op;
        let pid = self.processes.get(process).map_or(0, |record| record.pid);
        if self.last_call != Some((process, time)) {
            self.bare_operations += 1;
            text::of_operation(op, &mut self.text);
            let category = category::FILE;
            self.row(ListRow { time, process, pid, category, failed: false, origin: "" }, list);
        }
        let time = seconds(self.clock(time));
        self.files.add(op, time, pid);
    }

    /// Why the events, beside which `dropped` calls were lost, cannot be called clean.
    pub fn doubts(&self, dropped: u64) -> Vec<String> {
        let shortfalls = self.alarms.is_empty().then(|| self.coverage.shortfalls(&self.model));
        self.doubts.describe(dropped, &shortfalls.unwrap_or_default())
    }

    /// Everything but the call list and the verdicts, as JSON.
    pub fn finish(&self) -> Value {
        json!({
            "began": self.began.map(seconds),
            "duration": seconds(self.elapsed),
            "calls": self.activity.calls,
            "bare_operations": self.bare_operations,
            "names": self.activity.names(),
            "timeline": self.activity.timeline(),
            "processes": self.processes.records,
            "files": self.files.describe(),
            "notable": self.notable.calls,
            "left_out": self.files.left_out + self.notable.left_out,
            "origins": self.origins,
            "scores": self.scores.points,
            "operations": self.coverage.operations,
        })
    }
}

struct ListRow<'a> {
    time: u64,
    process: ProcessKey,
    pid: u32,
    category: usize,
    failed: bool,
    origin: &'a str,
}
