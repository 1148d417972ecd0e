//! Events as strace's lines.

use std::fmt::Write;

use uw_record::{Abi, Call, Escaped, Exit, FileOp, OpKind};

use super::CallText;

const DAY: i64 = 86_400;

/// How a line shows its time: strace's `-t`, `-tt` and `-ttt`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum TimeFormat {
    #[default]
    None,
    Seconds,
    Microseconds,
    SinceEpoch,
}

/// The options of text output.
#[derive(Clone, Copy, Debug, Default)]
pub struct TextFormat {
    pub clock: TimeFormat,
    /// Seconds from UTC to local time.
    pub zone: i64,
    pub durations: bool,
    /// strace's `-r`: the time since the line before.
    pub relative: bool,
    /// strace's `-i`: the address that a call returns to.
    pub addresses: bool,
    /// Lines of this thread need no id while they are the only ones.
    pub only: Option<u32>,
    /// The latest time that a line has had.
    pub latest: Option<u64>,
}

impl TextFormat {
    fn begin(&mut self, tid: u32, time: u64, line: &mut String) {
        self.only = self.only.filter(|only| *only == tid);
        if self.only.is_none() {
            let _ = write!(line, "[pid {tid:5}] ");
        }
        let (seconds, micros) = ((time / 1_000_000_000) as i64, time / 1000 % 1_000_000);
        let of_day = (seconds + self.zone).rem_euclid(DAY);
        let (h, m, s) = (of_day / 3600, of_day / 60 % 60, of_day % 60);
        let _ = match self.clock {
            TimeFormat::None => Ok(()),
            TimeFormat::Seconds => write!(line, "{h:02}:{m:02}:{s:02} "),
            TimeFormat::Microseconds => write!(line, "{h:02}:{m:02}:{s:02}.{micros:06} "),
            TimeFormat::SinceEpoch => write!(line, "{seconds}.{micros:06} "),
        };
        if self.relative {
            // A call is printed when it ends, so another thread's may have begun after it.
            let since = time.saturating_sub(self.latest.unwrap_or(time)) / 1000;
            self.latest = self.latest.max(Some(time));
            let (open, close) = if self.clock == TimeFormat::None { ("", "") } else { ("(+", ")") };
            let _ = write!(line, "{open}{:6}.{:06}{close} ", since / 1_000_000, since % 1_000_000);
        }
    }

    fn begin_call(&mut self, call: &Call, line: &mut String) {
        self.begin(call.tid, call.time, line);
        if self.addresses {
            let digits = if call.invocation.abi == Abi::I386 { 8 } else { 16 };
            let _ = write!(line, "[{:0digits$x}] ", call.ip);
        }
    }

    pub(super) fn blocked(&mut self, call: &Call, calls: &mut CallText, line: &mut String) {
        self.begin_call(call, line);
        calls.unfinished(call, line);
    }

    pub(super) fn call(&mut self, call: &Call, calls: &mut CallText, line: &mut String) {
        self.begin_call(call, line);
        calls.ended(call, line);
        if let Some(duration) = call.duration.filter(|_| self.durations) {
            let _ = write!(line, " <{:.6}>", duration as f64 / 1e9);
        }
        super::origin::annotate(call, line);
    }

    pub(super) fn file_operation(&mut self, op: &FileOp, pid: u32, line: &mut String) {
        self.begin(pid, op.time, line);
        let path = if op.path.is_empty() { b"?" } else { &op.path[..] };
        let _ = write!(line, "{} {}", op.kind.into_str(), Escaped(path));
        let offset = op.offset.map_or("?".into(), |offset| offset.to_string());
        let _ = match (op.kind, op.content) {
            (OpKind::Rename, _) => write!(line, " -> {}", Escaped(&op.new_path)),
            (OpKind::Write, _) if op.truncates => write!(line, ": cut to {offset} bytes"),
            (OpKind::Read | OpKind::Write, Some(content)) => {
                write!(line, ": {} bytes at {offset}, entropy {:.2}", op.size, content.entropy)
            }
            (OpKind::Read | OpKind::Write, None) => {
                write!(line, ": {} bytes at {offset}, content unreadable", op.size)
            }
            _ => Ok(()),
        };
    }

    pub(super) fn exit(&mut self, exit: &Exit, line: &mut String) {
        self.begin(exit.pid, exit.time, line);
        if self.addresses {
            line.push_str("[????????????????] ");
        }
        let _ = match exit.status.map(|status| (status & 0x7f, status >> 8 & 0xff)) {
            Some((0, code)) => write!(line, "+++ exited with {code} +++"),
            Some((signal, _)) => write!(line, "+++ killed by {} +++", uw_calls::Signal(signal)),
            None => write!(line, "+++ exited +++"),
        };
    }
}
