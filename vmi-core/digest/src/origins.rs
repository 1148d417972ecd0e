//! Where calls came from: how many of each class, and each call site that is flagged.

use std::collections::BTreeMap;

use serde::Serialize;
use uw_calls::Name;
use uw_record::{Call, Escaped};

const MAX_FLAGGED: usize = 200;

#[derive(Serialize)]
struct Flagged {
    time: f64,
    pid: u32,
    name: String,
    class: &'static str,
    flaw: &'static str,
    reason: Option<String>,
    object: String,
    offset: u64,
    count: u64,
}

/// Counts of calls by origin.
#[derive(Default, Serialize)]
pub struct OriginSummary {
    classes: BTreeMap<&'static str, u64>,
    unchecked: u64,
    flagged: Vec<Flagged>,
}

impl OriginSummary {
    /// Counts a call whose origin says nothing of the program.
    pub fn count_unchecked(&mut self) {
        self.unchecked += 1;
    }

    /// Counts a call's origin, and keeps its site if that is flagged.
    pub fn add(&mut self, call: &Call, time: f64) {
        let Some(origin) = &call.origin else { return self.count_unchecked() };
        let class = origin.class.into_str();
        *self.classes.entry(class).or_default() += 1;
        let Some(flaw) = origin.flaw.map(|flaw| flaw.into_str()) else { return };
        let (pid, offset) = (call.pid, origin.offset);
        let name = Name(call.invocation.abi, call.invocation.number).to_string();
        let object = Escaped(&origin.object).to_string();
        let same = |it: &&mut Flagged| {
            (it.pid, it.offset, it.flaw, &it.name, &it.object)
                == (pid, offset, flaw, &name, &object)
        };
        if let Some(known) = self.flagged.iter_mut().find(same) {
            known.count += 1;
        } else if self.flagged.len() < MAX_FLAGGED {
            let reason = uw_origin::reason(call);
            let first = Flagged { time, pid, name, class, flaw, reason, object, offset, count: 1 };
            self.flagged.push(first);
        }
    }
}
