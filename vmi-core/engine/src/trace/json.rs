//! Events as JSON lines.

use serde::Serialize;
use uw_calls::Name;
use uw_record::{Abi, Call, Escaped, Exit, FileOp, OpKind, Source, seconds};

use super::{CallText, origin};

#[derive(Serialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum JsonLine<'a> {
    Syscall(CallJson<'a>),
    Blocked(CallJson<'a>),
    FileOperation {
        time: f64,
        pid: u32,
        kind: &'static str,
        path: String,
        new_path: Option<String>,
        size: u64,
        offset: Option<u64>,
        truncates: bool,
        entropy: Option<f32>,
    },
    Exit {
        time: f64,
        pid: u32,
        status: Option<i32>,
    },
}

impl JsonLine<'_> {
    fn write(&self, out: &mut Vec<u8>) {
        if serde_json::to_writer(&mut *out, self).is_ok() {
            out.push(b'\n');
        }
    }
}

#[derive(Serialize)]
struct CallJson<'a> {
    time: f64,
    pid: u32,
    tid: u32,
    comm: String,
    name: String,
    args: [i64; 6],
    decoded: Vec<&'a str>,
    ret: Option<i64>,
    duration: Option<f64>,
    ip: u64,
    abi: &'static str,
    trapped: bool,
    text: &'a str,
    #[serde(skip_serializing_if = "Option::is_none")]
    origin: Option<origin::OriginJson<'a>>,
}

impl<'a> CallJson<'a> {
    fn new(call: &'a Call, calls: &CallText, text: &'a str) -> Self {
        let invocation = &call.invocation;
        Self {
            time: seconds(call.time),
            pid: call.pid,
            tid: call.tid,
            comm: call.comm.to_string(),
            name: Name(invocation.abi, invocation.number).to_string(),
            args: invocation.args.map(|arg| arg as i64),
            decoded: calls.arguments(text),
            ret: invocation.ret,
            duration: call.duration.map(|duration| duration as f64 / 1e9),
            ip: call.ip,
            abi: if invocation.abi == Abi::I386 { "i386" } else { "x86_64" },
            trapped: call.source == Source::Trapped,
            text,
            origin: origin::OriginJson::of(call),
        }
    }
}

/// Appends a call's line to `out`. `text` is an empty buffer to work in.
pub fn call(call: &Call, calls: &mut CallText, text: &mut String, out: &mut Vec<u8>) {
    calls.ended(call, text);
    JsonLine::Syscall(CallJson::new(call, calls, text)).write(out);
}

/// The same for a call that its thread was waiting in when watching began.
pub fn blocked(call: &Call, calls: &mut CallText, text: &mut String, out: &mut Vec<u8>) {
    calls.unfinished(call, text);
    JsonLine::Blocked(CallJson::new(call, calls, text)).write(out);
}

/// Appends a file operation's line to `out`.
pub fn file_operation(op: &FileOp, pid: u32, out: &mut Vec<u8>) {
    JsonLine::FileOperation {
        time: seconds(op.time),
        pid,
        kind: op.kind.into_str(),
        path: Escaped(&op.path).to_string(),
        new_path: (op.kind == OpKind::Rename).then(|| Escaped(&op.new_path).to_string()),
        size: op.size,
        offset: op.offset,
        truncates: op.truncates,
        entropy: op.content.map(|content| content.entropy),
    }
    .write(out);
}

/// Appends the line of a process's end to `out`.
pub fn exit(exit: &Exit, out: &mut Vec<u8>) {
    JsonLine::Exit { time: seconds(exit.time), pid: exit.pid, status: exit.status }.write(out);
}
