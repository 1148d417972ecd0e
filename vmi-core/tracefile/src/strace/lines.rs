//! The lines of a log as strace wrote them, without what a journal, a CI job or a mail put before.

use std::borrow::Cow;
use std::collections::VecDeque;
use std::io::{BufRead, BufReader, Cursor, Read};

use encoding_rs_io::DecodeReaderBytesBuilder;

use super::line::{LogLine, ends_call};
use crate::ReadProblem;
use crate::input::ByteSource;

const MAX_LINE: usize = 32 << 20;
const MAX_PREFIX_WORDS: usize = 16;
/// The prefix is learnt from this many calls, or from this much text.
const SAMPLE_CALLS: usize = 200;
const SAMPLE_BYTES: usize = 2 << 20;

/// Reads lines, and takes the same number of words off the start of each.
pub(super) struct LogLines {
    input: BufReader<ByteSource>,
    /// Those that were read to learn the prefix.
    sample: VecDeque<Vec<u8>>,
    prefix_words: usize,
    /// The number of the last line that was given.
    pub number: u64,
}

impl LogLines {
    /// Starts to read a log, in the encoding that its byte order mark gives.
    pub fn new(input: ByteSource) -> Result<Self, ReadProblem> {
        let mut text =
            DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(input);
        let mut start = Vec::new();
        text.by_ref().take(64).read_to_end(&mut start)?;
        if start.contains(&0) {
            return Err(ReadProblem::Foreign("a binary file of another kind"));
        }
        let input: ByteSource = Box::new(Cursor::new(start).chain(text));
        let (input, sample) = (BufReader::new(input), VecDeque::new());
        let mut lines = Self { input, sample, prefix_words: 0, number: 0 };
        lines.learn_prefix()?;
        Ok(lines)
    }

    /// Finds the prefix: the fewest words without which most lines are calls.
    fn learn_prefix(&mut self) -> Result<(), ReadProblem> {
        let (mut calls, mut bytes) = ([0; MAX_PREFIX_WORDS + 1], 0);
        while bytes < SAMPLE_BYTES && calls.iter().all(|&count| count < SAMPLE_CALLS) {
            let line = self.read()?;
            if line.is_empty() {
                break;
            }
            for text in plain(&line).split('\r').map(str::trim_end).filter(|it| ends_call(it)) {
                for (count, rest) in calls.iter_mut().zip(tails(text)) {
                    *count += usize::from(LogLine::from_start(rest).is_some());
                }
            }
            bytes += line.len();
            self.sample.push_back(line);
        }
        // A word of strace's own, such as a thread's id, is on every line too. Dropping it may let
        // a few more lines parse, where the program's output has run into them, so half of the best
        // count is enough.
        let most = calls.iter().max().copied().unwrap_or(0);
        self.prefix_words = calls.iter().position(|&count| count * 2 > most).unwrap_or(0);
        Ok(())
    }

    fn read(&mut self) -> Result<Vec<u8>, ReadProblem> {
        let mut line = Vec::new();
        self.input.by_ref().take(MAX_LINE as u64).read_until(b'\n', &mut line)?;
        Ok(line)
    }

    /// The next line's text, or `None` at the end. Carriage returns may divide it further.
    pub fn next_line(&mut self) -> Result<Option<String>, ReadProblem> {
        let line = self.sample.pop_front().map_or_else(|| self.read(), Ok)?;
        self.number += 1;
        if line.len() == MAX_LINE {
            return Err(ReadProblem::LongLine { line: self.number });
        }
        Ok((!line.is_empty()).then(|| plain(&line).into_owned()))
    }

    /// What follows the prefix. A line that is too short to have one is left whole.
    pub fn unprefixed<'a>(&self, text: &'a str) -> &'a str {
        tails(text).nth(self.prefix_words).unwrap_or(text)
    }
}

/// The text without a terminal's colours. strace spells out an escape that is in a call's data.
fn plain(line: &[u8]) -> Cow<'_, str> {
    let text = String::from_utf8_lossy(line);
    if !text.contains("\x1b[") {
        return text;
    }
    let mut parts = text.split("\x1b[");
    let first = parts.next();
    let rest = parts.map(|part| {
        let end = part.trim_start_matches(|c: char| c.is_ascii_digit() || c == ';');
        end.strip_prefix(['m', 'K']).unwrap_or(end)
    });
    Cow::Owned(first.into_iter().chain(rest).collect())
}

/// The text, and then what follows each of its words. Marks of quoting end a word as spaces do.
fn tails(text: &str) -> impl Iterator<Item = &str> {
    const GAPS: [char; 4] = [' ', '\t', '>', '|'];
    std::iter::successors(Some(text), |rest| {
        Some(rest[rest.find(GAPS)?..].trim_start_matches(GAPS))
    })
}
