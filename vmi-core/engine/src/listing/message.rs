//! The kernel's objects as the messages of `guest.proto`.

use uw_guest::{
    Concealment, HiddenObject, Identity, MemoryArea, Module, ModuleState, OpenDescriptor,
    ReadError, Socket, Task,
};
use uw_proto::guest;
use uw_record::{Escaped, FileKind};

use super::container;
use super::words::WordBudget;

fn text(bytes: impl AsRef<[u8]>) -> String {
    Escaped(bytes.as_ref()).to_string()
}

fn thread_count(task: Task<'_>) -> u32 {
    task.threads().map_or(1, |threads| threads.len() as u32)
}

pub fn summary(task: Task<'_>, who: Identity) -> guest::ProcessSummary {
    guest::ProcessSummary {
        pid: who.pid,
        comm: who.comm.to_string(),
        threads: thread_count(task),
        kernel_thread: who.kernel_thread,
    }
}

pub fn process(
    task: Task<'_>,
    who: Identity,
    words: &mut WordBudget,
) -> Result<guest::Process, ReadError> {
    let live = task.live_thread();
    let (cgroup, namespace) = (live.cgroup().ok().map(text), task.pid_namespace().ok().flatten());
    let container = cgroup.as_deref().and_then(container::of_cgroup).map(String::from);
    let ppid = task.parent()?.identity()?.pid;
    // Any other failure means that there is none: a kernel thread, a zombie, or an exec under way.
    let arguments = live.command_line();
    if let Err(error @ ReadError::Swapped(_)) = arguments {
        words.cut.push((who.pid, error));
    }
    Ok(guest::Process {
        pid: who.pid,
        ppid,
        uid: task.uid().ok(),
        comm: who.comm.to_string(),
        threads: thread_count(task),
        kernel_thread: who.kernel_thread,
        argv: words.take(who.pid, &arguments.unwrap_or_default()),
        executable: live.executable().ok().map(text),
        container: container.or(namespace.map(|it| format!("pid:[{}]", it.number))),
        container_pid: namespace.map(|it| it.pid),
        cgroup,
    })
}

pub fn environment(who: Identity, variables: Vec<String>) -> guest::Environment {
    guest::Environment { pid: who.pid, comm: who.comm.to_string(), variables }
}

pub fn open_file(who: Identity, file: OpenDescriptor) -> guest::OpenFile {
    let kind = match file.kind {
        FileKind::Regular => "file",
        FileKind::Directory => "folder",
        FileKind::Socket => "socket",
        FileKind::Pipe => "pipe",
        FileKind::Device => "device",
        FileKind::Other => "other",
    };
    guest::OpenFile {
        pid: who.pid,
        comm: who.comm.to_string(),
        fd: file.fd,
        path: file.path.map(text),
        kind: kind.into(),
        access: file.access.into(),
        position: file.position,
        inode: file.inode,
    }
}

pub fn socket(owner: Option<(Identity, i32)>, socket: &Socket) -> guest::Socket {
    let known = |inode| (inode != 0).then_some(inode);
    guest::Socket {
        pid: owner.map(|(who, _)| who.pid),
        comm: owner.map(|(who, _)| who.comm.to_string()),
        fd: owner.map(|(_, fd)| fd),
        protocol: socket.protocol(),
        kind: socket.kind().into(),
        state: socket.state().into(),
        local: socket.local.map(|end| end.to_string()),
        remote: socket.remote.map(|end| end.to_string()),
        inode: known(socket.inode),
        peer_inode: known(socket.peer_inode),
        namespace: socket.namespace,
    }
}

pub fn mapping(who: Identity, area: MemoryArea) -> guest::Mapping {
    guest::Mapping {
        pid: who.pid,
        comm: who.comm.to_string(),
        start: area.start,
        end: area.end,
        permissions: area.permissions(),
        offset: area.offset,
        inode: area.inode,
        path: area.name.map(text),
    }
}

pub fn module(module: Module) -> guest::Module {
    let state = match module.state {
        ModuleState::Live => "live",
        ModuleState::Loading => "loading",
        ModuleState::Unloading => "unloading",
        ModuleState::Unformed => "unformed",
    };
    guest::Module {
        name: text(module.name),
        size: module.parts.iter().map(|part| part.end - part.start).sum(),
        address: module.parts.first().map_or(0, |code| code.start),
        state: state.into(),
        references: module.references,
        used_by: module.users.iter().map(text).collect(),
        taints: module.taints,
    }
}

pub fn hidden(HiddenObject { how, pid, name, reason, .. }: HiddenObject) -> guest::Hidden {
    let kind = match how {
        Concealment::UnlinkedTask => "unlinked_task",
        Concealment::FalseKernelThread => "false_kernel_thread",
        Concealment::CoveredByMount => "covered_by_mount",
        Concealment::UnlinkedModule => "unlinked_module",
        Concealment::CallTable => "call_table",
    };
    guest::Hidden { kind: kind.into(), pid, name, reason }
}
