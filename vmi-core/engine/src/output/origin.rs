//! A call's origin in text and in JSON, and the counts of `-c`.

use std::fmt::{self, Write};

use serde::Serialize;
use uw_record::{Call, Escaped, Flaw, OriginClass};

#[derive(Serialize)]
pub struct Fields {
    class: &'static str,
    object: String,
    offset: u64,
    flaw: Option<&'static str>,
    reason: Option<String>,
}

impl Fields {
    pub fn of(call: &Call) -> Option<Self> {
        call.origin.as_ref().map(|origin| Self {
            class: origin.class.name(),
            object: Escaped(&origin.object).to_string(),
            offset: origin.offset,
            flaw: origin.flaw.map(Flaw::name),
            reason: uw_origin::reason(call),
        })
    }
}

/// Ends a line of text, with the name of the file in place of its path.
pub fn annotate(call: &Call, line: &mut String) {
    let Some(origin) = &call.origin else { return };
    let name = Escaped(origin.object.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    let (class, offset) = (origin.class.name(), origin.offset);
    let _ = match uw_origin::reason(call) {
        Some(reason) => write!(line, " [FLAGGED {class} {name}+{offset:#x}: {reason}]"),
        None => write!(line, " [{class} {name}+{offset:#x}]"),
    };
}

#[derive(Default)]
pub struct Classes {
    calls: [u64; OriginClass::ALL.len()],
    unchecked: u64,
}

impl Classes {
    pub fn add(&mut self, call: &Call) {
        match &call.origin {
            Some(origin) => self.calls[origin.class as usize] += 1,
            None => self.unchecked += 1,
        }
    }
}

/// Nothing, if no call was checked.
impl fmt::Display for Classes {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.calls.iter().all(|&calls| calls == 0) {
            return Ok(());
        }
        writeln!(f, "\n    calls origin\n--------- ----------")?;
        let rows = self.calls.into_iter().zip(OriginClass::ALL.map(OriginClass::name));
        rows.chain([(self.unchecked, "unchecked")])
            .try_for_each(|(calls, class)| writeln!(f, "{calls:9} {class}"))
    }
}
