//! A call's origin in text and in JSON, and the counts of `-c`.

use std::borrow::Cow;
use std::fmt::{self, Write};

use serde::Serialize;
use uw_record::{Call, Escaped, OriginClass};

/// The `origin` object of a call's JSON line.
#[derive(Serialize)]
pub struct OriginJson<'a> {
    class: &'static str,
    object: Cow<'a, str>,
    offset: u64,
    flaw: Option<&'static str>,
    reason: Option<String>,
}

impl<'a> OriginJson<'a> {
    /// The origin of a call, if it was checked.
    pub fn of(call: &'a Call) -> Option<Self> {
        call.origin.as_ref().map(|origin| Self {
            class: origin.class.into_str(),
            object: text(&origin.object),
            offset: origin.offset,
            flaw: origin.flaw.map(|flaw| flaw.into_str()),
            reason: uw_origin::reason(call),
        })
    }
}

/// A path as escaped text. Nearly every path needs no escaping, which would cost more than the
/// checks of origin, so that is tested first.
fn text(bytes: &[u8]) -> Cow<'_, str> {
    let is_plain =
        bytes.iter().fold(true, |plain, &it| plain & it.is_ascii_graphic() & (it != b'\\'));
    if is_plain { String::from_utf8_lossy(bytes) } else { Escaped(bytes).to_string().into() }
}

/// Ends a line of text, with the name of the file in place of its path.
pub fn annotate(call: &Call, line: &mut String) {
    let Some(origin) = &call.origin else { return };
    let name = text(origin.object.rsplit(|&byte| byte == b'/').next().unwrap_or_default());
    let (class, offset) = (origin.class.into_str(), origin.offset);
    let _ = match uw_origin::reason(call) {
        Some(reason) => write!(line, " [FLAGGED {class} {name}+{offset:#x}: {reason}]"),
        None => write!(line, " [{class} {name}+{offset:#x}]"),
    };
}

/// The number of calls from each class of origin.
#[derive(Default)]
pub struct OriginCounts {
    calls: [u64; OriginClass::ALL.len()],
    unchecked: u64,
}

impl OriginCounts {
    /// Counts a call.
    pub fn add(&mut self, call: &Call) {
        match &call.origin {
            Some(origin) => self.calls[origin.class as usize] += 1,
            None => self.unchecked += 1,
        }
    }
}

/// Nothing, if no call was checked.
impl fmt::Display for OriginCounts {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.calls.iter().all(|&calls| calls == 0) {
            return Ok(());
        }
        writeln!(f, "\n    calls origin\n--------- ----------")?;
        let rows = self.calls.into_iter().zip(OriginClass::ALL.map(|class| class.into_str()));
        rows.chain([(self.unchecked, "unchecked")])
            .try_for_each(|(calls, class)| writeln!(f, "{calls:9} {class}"))
    }
}
