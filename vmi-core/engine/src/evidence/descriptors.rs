//! What a family had open at its alarm.

use std::time::Duration;

use uw_guest::{Budget, Endpoint, OpenDescriptor, ReadError, Socket, Task};
use uw_proto::{Message, vault};
use uw_record::FileKind;

/// For all of a family's sockets, and as much again for its files. They are kept in the index.
const BYTES: usize = 256 << 10;
/// The guest is stopped meanwhile.
const TIME: Duration = Duration::from_millis(100);

/// The descriptors of each of a family's processes, in their order.
pub fn read(processes: &[(u32, Task<'_>)]) -> Vec<vault::Descriptors> {
    let mut all = vec![vault::Descriptors::default(); processes.len()];
    // Sockets go first, so that a process with very many files cannot crowd them out.
    let mut budget = Budget::new(BYTES, TIME);
    for (it, (_, task)) in all.iter_mut().zip(processes) {
        let found = budget.spend(0).and_then(|()| task.live_thread().sockets());
        let rows = found.map(|all| all.map(|it| it.map(|it| it.map(socket))));
        it.is_partial |= !add_rows(rows, &mut budget, &mut it.sockets);
    }
    let mut budget = Budget::new(BYTES, TIME);
    for (it, (_, task)) in all.iter_mut().zip(processes) {
        let found = budget.spend(0).and_then(|()| task.live_thread().open_files());
        let rows = found.map(|all| all.map(|it| it.map(open_file)));
        it.is_partial |= !add_rows(rows, &mut budget, &mut it.files);
    }
    all
}

/// Adds rows to `kept` while the budget lasts, and says whether every row was added.
fn add_rows<R: Message>(
    rows: Result<impl Iterator<Item = Result<Option<R>, ReadError>>, ReadError>,
    budget: &mut Budget,
    kept: &mut Vec<R>,
) -> bool {
    let rows = match rows {
        Ok(rows) => rows,
        // A process that has ended has nothing open.
        Err(error) => return matches!(error, ReadError::Absent(_)),
    };
    let mut is_whole = true;
    for row in rows {
        is_whole &= row.is_ok();
        let row = row.ok().flatten();
        if budget.spend(row.as_ref().map_or(0, R::encoded_len)).is_err() {
            return false;
        }
        kept.extend(row);
    }
    is_whole
}

fn socket((fd, socket): (i32, Socket)) -> vault::Socket {
    let text = |end: Option<Endpoint>| end.map(|end| end.to_string());
    vault::Socket {
        fd: fd.into(),
        protocol: socket.protocol(),
        state: socket.state().into(),
        local: text(socket.local),
        remote: text(socket.remote),
    }
}

fn open_file(
    OpenDescriptor { fd, kind, path, access, .. }: OpenDescriptor,
) -> Option<vault::OpenFile> {
    (kind != FileKind::Socket).then(|| vault::OpenFile {
        fd: fd.into(),
        path,
        access: access.into(),
    })
}
