//! Copies what the mapping will need while the call still runs. Nothing here allocates.

use uw_record::{Fetch, FileKind, Invocation, Phase, ROOT};

use crate::buffer::Buffer;
use crate::group::{CallGroup, Direction};
use crate::path::PATH_MAX;
use crate::queue;
use crate::request::{At, FilePosition, FileRequest, PathArgument};

/// How many writes of one batch have their data sampled.
const SAMPLED_WRITES: usize = 8;

/// Asks for the call data that [`Mapper::map`](crate::Mapper::map) needs of one phase of a call.
pub fn fetch(invocation: &Invocation, phase: Phase, fetch: &mut impl Fetch) {
    let Some(group) = CallGroup::of(invocation.abi, invocation.number) else { return };
    if invocation.ret.is_some_and(|ret| ret < 0) {
        return;
    }
    if group.is_queued() {
        if phase == Phase::Entry {
            batch(group, invocation, fetch);
        }
    } else if let Some(request) = FileRequest::of(group, invocation, fetch) {
        match (phase, invocation.ret) {
            (Phase::Entry, _) => {
                if let Some(data) = entry(request, fetch) {
                    data.fetch(u64::MAX, fetch);
                }
            }
            (Phase::Exit, Some(ret)) => exit(request, ret as u64, fetch),
            (Phase::Exit, None) => {}
        }
    }
}

/// Fetches for a batch of requests. Written bytes come last, so that they cannot crowd out the
/// later requests.
fn batch(group: CallGroup, invocation: &Invocation, fetch: &mut impl Fetch) {
    let mut writes = [None; SAMPLED_WRITES];
    let mut free = writes.iter_mut();
    queue::visit(group, invocation, fetch, |fetch, request| {
        if let Some(data) = request.ok().and_then(|request| entry(request, fetch))
            && let Some(slot) = free.next()
        {
            *slot = Some(data);
        }
    });
    for data in writes.into_iter().flatten() {
        data.fetch(u64::MAX, fetch);
    }
}

/// Fetches what a request needs at the call's entry. Returns the buffer that it writes to a regular
/// file, which is still to be fetched.
fn entry(request: FileRequest, fetch: &mut impl Fetch) -> Option<Buffer> {
    match request {
        FileRequest::Transfer { direction, position, buffer } => {
            if is_regular(position.fd, fetch) {
                // Copies the vector, which gives the size of a call whose result is not seen.
                buffer.length(fetch);
                return (direction == Direction::Write).then_some(buffer);
            }
        }
        FileRequest::Copy { from, to, .. } | FileRequest::Reflink { from, to, .. } => {
            descriptor_and_offset(from, fetch);
            descriptor_and_offset(to, fetch);
        }
        FileRequest::Ftruncate { fd, .. }
        | FileRequest::Erase { fd, .. }
        | FileRequest::List { fd }
        | FileRequest::Map { fd, .. } => {
            fetch.descriptor(fd);
        }
        FileRequest::Open { name: None, .. } | FileRequest::Unprotect { .. } => {}
        FileRequest::Open { name: Some(only), .. }
        | FileRequest::Create(only)
        | FileRequest::Truncate { name: only, .. }
        | FileRequest::Unlink(only) => name(only, fetch),
        FileRequest::Rename { from, to, .. } => {
            name(from, fetch);
            name(to, fetch);
        }
        FileRequest::Flush { address, length, .. } => {
            return fetch.shared_mapping(address).then_some(Buffer::Flat { address, length });
        }
    }
    None
}

fn exit(request: FileRequest, ret: u64, fetch: &mut impl Fetch) {
    match request {
        FileRequest::Transfer { .. } | FileRequest::Copy { .. } if ret == 0 => {}
        FileRequest::Transfer { direction: Direction::Read, position, buffer } => {
            if !is_regular(position.fd, fetch) {
                return;
            }
            buffer.fetch(ret, fetch);
        }
        FileRequest::Transfer {
            position: FilePosition { fd, at: At::Position | At::End }, ..
        } => {
            fetch.descriptor(fd);
        }
        FileRequest::Copy { from, to, .. } => {
            descriptor_and_offset(from, fetch);
            descriptor_and_offset(to, fetch);
        }
        FileRequest::Open { .. } => {
            fetch.descriptor(ret as i32);
        }
        FileRequest::Unprotect { address, .. } => {
            fetch.shared_mapping(address);
        }
        // A name on a page that was absent at entry has been faulted in by now.
        FileRequest::Create(only)
        | FileRequest::Truncate { name: only, .. }
        | FileRequest::Unlink(only) => {
            fetch.string(only.address, PATH_MAX);
        }
        FileRequest::Rename { from, to, .. } => {
            fetch.string(from.address, PATH_MAX);
            fetch.string(to.address, PATH_MAX);
        }
        _ => {}
    }
}

fn is_regular(fd: i32, fetch: &mut impl Fetch) -> bool {
    fetch.descriptor(fd) == Some(FileKind::Regular)
}

fn descriptor_and_offset(position: FilePosition, fetch: &mut impl Fetch) {
    if let (true, At::Pointer { address, size }) = (is_regular(position.fd, fetch), position.at) {
        fetch.memory(address, size);
    }
}

fn name(name: PathArgument, fetch: &mut impl Fetch) {
    let (relative, needs_root) = match fetch.string(name.address, PATH_MAX) {
        Some([b'/', ..]) => (false, true),
        Some(text @ [.., 0]) => (true, text.windows(2).any(|pair| pair == b"..")),
        _ => (true, true),
    };
    if relative {
        fetch.descriptor(name.folder);
    }
    if needs_root {
        fetch.descriptor(ROOT);
    }
}
