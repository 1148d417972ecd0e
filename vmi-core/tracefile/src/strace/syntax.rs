//! How strace spells a call: arguments, strings, numbers, descriptors and results.

use super::clock::seconds;
use super::constants::constant;

/// What a call that will be restarted returns inside the kernel.
const ERESTARTSYS: i64 = 512;
const UNKNOWN_ERROR: i64 = 4095;
/// How many items of one list are kept.
const ITEMS: usize = 1024;

/// A call's text, split into name, arguments and result.
pub(super) struct ParsedCall<'a> {
    pub name: &'a str,
    args: Vec<&'a str>,
    pub ret: Option<i64>,
    /// From the result on, such as `3</etc/passwd> <0.000010>`.
    pub result: &'a str,
    pub duration: Option<u64>,
}

impl<'a> ParsedCall<'a> {
    /// Splits a call. `None` unless it has its result.
    pub fn of(text: &'a str) -> Option<Self> {
        let (name, rest) = text.split_once('(')?;
        let (mut args, after) = split(rest);
        let result = result(after).or_else(|| {
            // The program's output, printed amid the call, may have unbalanced it.
            let end = last_result(rest)?;
            args = split(&rest[..end]).0;
            result(&rest[end..])
        })?;
        let mut words = result.split(' ');
        let (value, error) = (words.next()?, words.next().filter(|word| word.starts_with('E')));
        let ret = match (value, error) {
            ("?", None) => None,
            ("?", Some(_)) => Some(-ERESTARTSYS),
            ("-1", Some(error)) => Some(-uw_calls::errno(error).unwrap_or(UNKNOWN_ERROR)),
            _ => Some(number(value) as i64),
        };
        let duration =
            result.rsplit_once(" <").and_then(|(_, end)| seconds(end.strip_suffix('>')?));
        Some(Self { name, args, ret, result, duration })
    }

    /// One argument's text; empty when the call has no such argument.
    pub fn arg(&self, index: usize) -> &'a str {
        self.args.get(index).copied().unwrap_or_default()
    }
}

/// Where the last `) = result` of a text begins.
pub(super) fn last_result(text: &str) -> Option<usize> {
    text.rmatch_indices(" = ").find_map(|(at, _)| {
        let end = text[..at].trim_end().strip_suffix(')')?.len();
        result(&text[end..]).map(|_| end)
    })
}

fn result(text: &str) -> Option<&str> {
    let result = text.strip_prefix(')')?.trim_start().strip_prefix("= ")?;
    result.starts_with(|c: char| c.is_ascii_digit() || c == '-' || c == '?').then_some(result)
}

/// The items up to the first bracket that closes nothing, and the text from that bracket on.
fn split(text: &str) -> (Vec<&str>, &str) {
    let bytes = text.as_bytes();
    let (mut items, mut start, mut at, mut depth) = (Vec::new(), 0, 0, 0u32);
    while at < bytes.len() {
        match bytes[at] {
            b'"' => at += 1 + quoted_length(&bytes[at + 1..]),
            b'<' if is_annotation(bytes, at) => at += annotation_length(&bytes[at..]),
            b'(' | b'[' | b'{' => depth += 1,
            b')' | b']' | b'}' if depth == 0 => break,
            b')' | b']' | b'}' => depth -= 1,
            b',' if depth == 0 && items.len() < ITEMS => {
                items.push(text[start..at].trim());
                start = at + 1;
            }
            _ => {}
        }
        at += 1;
    }
    let end = at.min(bytes.len());
    items.push(text[start..end].trim());
    (items, &text[end..])
}

fn quoted_length(bytes: &[u8]) -> usize {
    let mut at = 0;
    while at < bytes.len() && bytes[at] != b'"' {
        at += if bytes[at] == b'\\' { 2 } else { 1 };
    }
    at.min(bytes.len())
}

/// Whether the `<` at `at` begins what -y adds, as in `3</path>` and `AT_FDCWD</path>`, and is not
/// a shift such as `1<<3`.
fn is_annotation(bytes: &[u8], at: usize) -> bool {
    matches!(bytes[..at].last(), Some(b'0'..=b'9' | b'D')) && bytes.get(at + 1) != Some(&b'<')
}

/// The length of an annotation, up to its closing `>`. The inner ones of `<TCP:[a->b]>` and
/// `</dev/null<char 1:3>>` do not close it.
fn annotation_length(bytes: &[u8]) -> usize {
    let closes =
        |&at: &usize| bytes[at] == b'>' && bytes.get(at + 1).is_none_or(|b| b",)]} (".contains(b));
    (0..bytes.len()).find(closes).unwrap_or(bytes.len())
}

/// What -y says of a descriptor.
pub(super) fn annotation(text: &str) -> Option<Vec<u8>> {
    let at = text.find(|c: char| !c.is_ascii_alphanumeric() && c != '_')?;
    let bytes = text.as_bytes();
    if bytes[at] != b'<' || !is_annotation(bytes, at) {
        return None;
    }
    let inside = &bytes[at + 1..at + annotation_length(&bytes[at..])];
    Some(uw_fileops::undeleted(&unescape(inside, usize::from(u16::MAX) / 4)).to_vec())
}

/// The items of `[a, b]` or `{a, b}`.
pub(super) fn items(text: &str) -> Vec<&str> {
    text.strip_prefix(['[', '{']).map(|inside| split(inside).0).unwrap_or_default()
}

/// The value of `name=value` in a structure; empty when it has none.
pub(super) fn field<'a>(structure: &'a str, name: &str) -> &'a str {
    let value = |item: &'a str| item.strip_prefix(name)?.strip_prefix('=');
    items(structure).into_iter().find_map(value).unwrap_or_default()
}

/// Up to `limit` bytes of a quoted string, and whether the log shows all of it.
pub(super) fn string(text: &str, limit: usize) -> Option<(Vec<u8>, bool)> {
    let inside = text.as_bytes().strip_prefix(b"\"")?;
    let (inside, after) = inside.split_at(quoted_length(inside));
    let bytes = unescape(inside, limit);
    let whole = bytes.len() < limit && !after.starts_with(b"\"...");
    Some((bytes, whole))
}

fn unescape(mut text: &[u8], limit: usize) -> Vec<u8> {
    fn digits(text: &[u8], radix: u32, most: usize) -> (u8, &[u8]) {
        let values = text.iter().take(most).map_while(|&digit| char::from(digit).to_digit(radix));
        let (count, value) =
            values.fold((0, 0), |(count, sum), digit| (count + 1, sum * radix + digit));
        (value as u8, &text[count..])
    }
    let mut bytes = Vec::new();
    while bytes.len() < limit {
        let (byte, rest) = match text {
            [] => break,
            [b'\\', b'x', rest @ ..] => digits(rest, 16, 2),
            [b'\\', b'0'..=b'7', ..] => digits(&text[1..], 8, 3),
            [b'\\', letter, rest @ ..] => {
                let control = b"tnvfr".iter().position(|known| known == letter);
                (control.map_or(*letter, |index| b'\t' + index as u8), rest)
            }
            [byte, rest @ ..] => (*byte, rest),
        };
        bytes.push(byte);
        text = rest;
    }
    bytes
}

/// A number, a constant or `A|B|0x4`. What follows one is ignored, and an unknown one is 0.
pub(super) fn number(text: &str) -> u64 {
    let end = text.find(['<', '/', '"', '[', '{']).unwrap_or(text.len());
    text[..end].split('|').fold(0, |value, term| value | self::term(term.trim()))
}

fn term(text: &str) -> u64 {
    let (negative, digits) = text.strip_prefix('-').map_or((false, text), |rest| (true, rest));
    let (radix, digits) = match digits.as_bytes() {
        [b'~', b'0', ..] => return u64::MAX,
        [b'0', b'x', ..] => (16, &digits[2..]),
        [b'0', ..] => (8, digits),
        [b'1'..=b'9', ..] => (10, digits),
        // A value with two names reads `A or B`.
        _ => return constant(text.rsplit(" or ").next().unwrap_or(text)),
    };
    let end = digits.find(|c: char| !c.is_digit(radix)).unwrap_or(digits.len());
    let value = u64::from_str_radix(&digits[..end], radix).unwrap_or(0);
    if negative { value.wrapping_neg() } else { value }
}
