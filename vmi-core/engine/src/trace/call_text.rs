//! A call in strace's words, for both forms of output.

use std::ops::Range;

use uw_calls::{Notation, Style};
use uw_record::Call;

/// Writes calls in one style, and remembers where the arguments of the last one lie.
pub struct CallText {
    style: Style,
    notation: Notation,
    arguments: Vec<Range<usize>>,
}

impl CallText {
    /// Makes a writer of calls.
    pub fn new(style: Style, notation: Notation) -> Self {
        Self { style, notation, arguments: Vec::new() }
    }

    /// Appends a call that has ended to `line`.
    pub(super) fn ended(&mut self, call: &Call, line: &mut String) {
        uw_calls::render_in(self.notation, call, self.style, line, &mut self.arguments);
    }

    /// Appends a call that is still in progress to `line`.
    pub(super) fn unfinished(&mut self, call: &Call, line: &mut String) {
        self.ended(call, line);
        line.truncate(line.rfind(')').unwrap_or(line.len()));
        line.push_str(" <unfinished ...>");
    }

    /// The arguments of the call that was last appended to `line`.
    pub(super) fn arguments<'a>(&self, line: &'a str) -> Vec<&'a str> {
        self.arguments.iter().map(|range| &line[range.clone()]).collect()
    }
}
