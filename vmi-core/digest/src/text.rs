//! One line of text for a call or a file operation.

use std::fmt::Write;

use uw_calls::Style;
use uw_record::{Call, Escaped, FileOp, OpKind};

/// A log's line is cut at this many times the string limit, since its strings are as long as strace
/// was told to make them.
const LOGGED_PER_STRING: usize = 8;

/// Writes a call's line, without the spaces by which strace aligns a result.
pub fn of_call(call: &Call, logged: Option<&str>, style: Style, text: &mut String) {
    // The column is counted from the start of the line, so a line that is already long gets none.
    const INDENT: &str = "                                        ";
    text.clear();
    if let Some(logged) = logged {
        let (asked, result) = logged.rsplit_once(" = ").unwrap_or((logged, "?"));
        append(asked.trim_end(), LOGGED_PER_STRING * style.string_limit, text);
        text.push_str(" = ");
        return append(result, LOGGED_PER_STRING * style.string_limit, text);
    }
    text.push_str(INDENT);
    uw_calls::render(call, style, text);
    text.drain(..INDENT.len());
}

/// Replaces `text` with a line for the operation.
pub fn of_operation(op: &FileOp, text: &mut String) {
    let path = Escaped(&op.path);
    text.clear();
    let _ = match op.kind {
        OpKind::Read => write!(text, "read {path}: {} bytes", op.size),
        OpKind::Write if op.truncates => write!(text, "truncate {path}"),
        OpKind::Write => write!(text, "write {path}: {} bytes", op.size),
        OpKind::Create => write!(text, "create {path}"),
        OpKind::Delete => write!(text, "delete {path}"),
        OpKind::Rename => write!(text, "rename {path} -> {}", Escaped(&op.new_path)),
        OpKind::Listing => write!(text, "list {path}"),
    };
    if let Some(content) = op.content {
        let _ = write!(text, ", entropy {:.2}", content.entropy);
    }
}

/// Appends up to `most` bytes of a log's text, escaped. strace writes only printable ASCII, but
/// anyone can write a log.
fn append(logged: &str, most: usize, text: &mut String) {
    for byte in logged.bytes().take(most) {
        let _ = match byte {
            b' '..=b'~' => text.write_char(byte.into()),
            _ => write!(text, "\\{byte:03o}"),
        };
    }
    text.push_str(if logged.len() > most { "..." } else { "" });
}
