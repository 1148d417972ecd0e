//! Events other than file operations, to and from their protobuf messages.

use uw_record::{
    Abi, BlindSpot, Call, CallData, Comm, Event, Exit, FileKind, Gap, Invocation, Item, Mapping,
    OpenFile, Origin, OriginClass, OriginFlaw, Phase, Process, ProcessKey,
};

use super::columns::{SOURCES, code};
use super::format::proto::{self, item::What, record::Event as Stored};

const FILE_KINDS: [FileKind; 6] = {
    use FileKind::*;
    [Other, Regular, Directory, Socket, Pipe, Device]
};

const CLASSES: [OriginClass; 4] = {
    use OriginClass::*;
    [Libc, Executable, Anonymous, Mismatch]
};
const FLAWS: [OriginFlaw; 7] = {
    use OriginFlaw::*;
    [Anonymous, Writable, Number, Patched, NoStub, AnonymousCaller, NoCall]
};

/// An event's time and process, which go in columns, and the rest unless it is a file operation.
pub(super) fn store(event: &Event) -> (u64, ProcessKey, Option<Stored>) {
    let (time, process, stored) = match *event {
        Event::FileOp(ref op) => return (op.time, op.process, None),
        Event::Process(Process { time, key, parent, pid, ppid, uid, comm, session_leader }) => {
            let (parent, comm) = (parent.map(|parent| parent.0), comm.as_bytes().to_vec());
            let stored = proto::Process { parent, pid, ppid, uid, comm, session_leader };
            (time, key, Stored::Process(stored))
        }
        Event::Exit(Exit { time, process, pid, status }) => {
            (time, process, Stored::Exit(proto::Exit { pid, status }))
        }
        Event::Call(ref call) => (call.time, call.process, Stored::Call(store_call(call))),
        Event::Gap(Gap { time, process, reads, writes, dirtied, skipped }) => {
            (time, process, Stored::Gap(proto::Gap { reads, writes, dirtied, skipped }))
        }
        Event::BlindSpot(BlindSpot { time, process, pid, comm, ref reason }) => {
            let (comm, reason) = (comm.as_bytes().to_vec(), reason.clone());
            (time, process, Stored::BlindSpot(proto::BlindSpot { pid, comm, reason }))
        }
    };
    (time, process, Some(stored))
}

/// Rebuilds an event from a message of `size` bytes. `None` if no writer makes such a one.
pub(super) fn load(stored: Stored, size: usize, time: u64, process: ProcessKey) -> Option<Event> {
    Some(match stored {
        Stored::Process(proto::Process { parent, pid, ppid, uid, comm, session_leader }) => {
            let (key, parent, comm) = (process, parent.map(ProcessKey), Comm::new(&comm));
            Event::Process(Process { time, key, parent, pid, ppid, uid, comm, session_leader })
        }
        Stored::Exit(proto::Exit { pid, status }) => {
            Event::Exit(Exit { time, process, pid, status })
        }
        Stored::Call(call) => Event::Call(load_call(&call, size, time, process)?),
        Stored::Gap(proto::Gap { reads, writes, dirtied, skipped }) => {
            Event::Gap(Gap { time, process, reads, writes, dirtied, skipped })
        }
        Stored::BlindSpot(proto::BlindSpot { pid, comm, reason }) => {
            // The reason is shown as it is, and a trace may come from anyone.
            let reason = reason.replace(char::is_control, " ");
            Event::BlindSpot(BlindSpot { time, process, pid, comm: Comm::new(&comm), reason })
        }
    })
}

fn store_call(call: &Call) -> proto::Call {
    let Invocation { abi, number, args, ret, sp } = call.invocation;
    proto::Call {
        duration: call.duration,
        pid: call.pid,
        tid: call.tid,
        comm: call.comm.as_bytes().to_vec(),
        source: code(&SOURCES, call.source) as i32,
        i386: abi == Abi::I386,
        number,
        args: args.map(|arg| arg as i64).to_vec(),
        ret,
        sp,
        ip: call.ip,
        evidence: call.data.items().filter_map(store_item).collect(),
        origin: call.origin.as_deref().map(store_origin),
    }
}

fn load_call(call: &proto::Call, size: usize, time: u64, process: ProcessKey) -> Option<Call> {
    let room = call.evidence.len() * CallData::ITEM_OVERHEAD + size;
    let mut data = CallData::with_capacity(if call.evidence.is_empty() { 0 } else { room });
    for item in &call.evidence {
        if let Some(what) = &item.what {
            data.push(if item.at_exit { Phase::Exit } else { Phase::Entry }, load_item(what)?);
        }
    }
    Some(Call {
        time,
        duration: call.duration,
        process,
        pid: call.pid,
        tid: call.tid,
        comm: Comm::new(&call.comm),
        source: *SOURCES.get(call.source as usize)?,
        invocation: Invocation {
            abi: if call.i386 { Abi::I386 } else { Abi::X86_64 },
            number: call.number,
            args: <[i64; 6]>::try_from(&call.args[..]).ok()?.map(|arg| arg as u64),
            ret: call.ret,
            sp: call.sp,
        },
        ip: call.ip,
        data,
        origin: match &call.origin {
            Some(origin) => Some(load_origin(origin)?.into()),
            None => None,
        },
    })
}

fn store_origin(origin: &Origin) -> proto::Origin {
    let Origin { class, ref object, offset, flaw, expected, caller } = *origin;
    let (class, flaw) = (code(&CLASSES, class) as i32, flaw.map(|it| code(&FLAWS, it) as i32));
    proto::Origin { class, object: object.clone(), offset, flaw, expected, caller }
}

pub(super) fn load_origin(origin: &proto::Origin) -> Option<Origin> {
    let proto::Origin { class, ref object, offset, flaw, expected, caller } = *origin;
    let flaw = match flaw {
        Some(flaw) => Some(*FLAWS.get(flaw as usize)?),
        None => None,
    };
    let class = *CLASSES.get(class as usize)?;
    Some(Origin { class, object: object.clone(), offset, flaw, expected, caller })
}

fn store_item((phase, item): (Phase, Item<'_>)) -> Option<proto::Item> {
    let what = match item {
        Item::Memory { address, bytes } => {
            What::Memory(proto::Memory { address, data: bytes.to_vec().into() })
        }
        Item::Descriptor { fd, file } => {
            What::Descriptor(proto::Descriptor { fd, file: Some(store_file(file)) })
        }
        Item::Mapping(Mapping { start, end, offset, file }) => {
            What::Mapping(proto::Mapping { start, end, offset, file: Some(store_file(file)) })
        }
        Item::Submission(entry) => What::Submission(entry.to_vec()),
        Item::Site(_) | Item::Detail { .. } => return None,
    };
    Some(proto::Item { at_exit: phase == Phase::Exit, what: Some(what) })
}

fn load_item(what: &What) -> Option<Item<'_>> {
    Some(match *what {
        What::Memory(proto::Memory { address, ref data }) => Item::Memory { address, bytes: data },
        What::Descriptor(proto::Descriptor { fd, ref file }) => {
            Item::Descriptor { fd, file: load_file(file.as_ref()?)? }
        }
        What::Mapping(proto::Mapping { start, end, offset, ref file }) => {
            Item::Mapping(Mapping { start, end, offset, file: load_file(file.as_ref()?)? })
        }
        What::Submission(ref entry) => Item::Submission(entry[..].try_into().ok()?),
    })
}

fn store_file(file: OpenFile<'_>) -> proto::OpenFile {
    let OpenFile { kind, created, flags, size, position, path } = file;
    let kind = code(&FILE_KINDS, kind) as i32;
    proto::OpenFile { kind, created, flags, size, position, path: path.to_vec().into() }
}

fn load_file(file: &proto::OpenFile) -> Option<OpenFile<'_>> {
    let proto::OpenFile { kind, created, flags, size, position, ref path } = *file;
    Some(OpenFile { kind: *FILE_KINDS.get(kind as usize)?, created, flags, size, position, path })
}
