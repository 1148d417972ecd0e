//! Saves the memory of each traced process as it ends, and the files that it makes, which it may
//! delete again or keep in RAM alone.
//!
//! Everything is read while a trap holds the thread, and written when the session ends.

use std::collections::{HashMap, HashSet};
use std::fs;
use std::path::PathBuf;
use std::sync::Arc;

use serde::Serialize;
use uw_guest::{CachedFile, Kernel, Task, VirtAddr};
use uw_record::{Call, Comm, Escaped, Event, Item, OpKind, Source};

const MEMORY_BYTES: usize = 256 << 20;
const CORE_BYTES: usize = 64 << 20;
const MAX_CORES: usize = 64;
/// A loop that starts one program again and again must not use up the room.
const CORES_PER_NAME: usize = 4;
const FILE_BYTES: u64 = 16 << 20;
const KEPT_BYTES: usize = 128 << 20;
/// A file that is written in many small steps is copied after each.
const COPIED_BYTES: usize = 1 << 30;
const MAX_FILES: usize = 4096;
const IN_RAM: [&[u8]; 2] = [b"/memfd:", b"/dev/shm/"];

/// `index.json`, which tells the sandbox what each saved file is.
#[derive(Default, Serialize)]
struct ArtifactIndex {
    memory: Vec<SavedCore>,
    files: Vec<SavedFile>,
}

#[derive(Serialize)]
struct SavedCore {
    file: String,
    pid: u32,
    name: String,
}

#[derive(Serialize)]
struct SavedFile {
    file: String,
    path: String,
}

/// Gathers the sandbox's artifacts, and writes them to a folder when it is dropped.
pub struct ArtifactCollector {
    kernel: Arc<Kernel>,
    folder: PathBuf,
    /// The processes that have made a call and not ended.
    running: HashSet<u32>,
    first: Option<u32>,
    cores: Vec<(u32, Comm, Vec<u8>)>,
    created: HashSet<Vec<u8>>,
    /// The address of each inode that was written since the last call of another kind.
    unsaved: HashMap<Vec<u8>, VirtAddr>,
    files: HashMap<Vec<u8>, Vec<u8>>,
    copied: usize,
}

impl ArtifactCollector {
    /// Makes a collector that writes to `folder`.
    pub fn new(kernel: Arc<Kernel>, folder: PathBuf) -> Self {
        let (running, first, cores, created, unsaved, files, copied) = Default::default();
        Self { kernel, folder, running, first, cores, created, unsaved, files, copied }
    }

    /// Saves what these events call for, while traps still hold their threads.
    pub fn note(&mut self, events: &[Event]) {
        for event in events {
            match event {
                Event::Call(call) => self.call(call),
                Event::FileOp(op)
                    if op.kind == OpKind::Create && self.created.len() < MAX_FILES =>
                {
                    self.created.insert(op.path.clone());
                }
                Event::Exit(exit) => _ = self.running.remove(&exit.pid),
                _ => {}
            }
        }
    }

    fn call(&mut self, call: &Call) {
        self.first.get_or_insert(call.pid);
        self.running.insert(call.pid);
        let kernel = self.kernel.clone();
        let held = || kernel.running_thread(call.tid).filter(|_| call.source == Source::Trapped);
        let invocation = &call.invocation;
        let name = uw_calls::name(invocation.abi, invocation.number).unwrap_or_default();
        match uw_fileops::written_descriptor(invocation) {
            Some(fd) => _ = self.note_write(call, fd, held),
            None if matches!(name, "read" | "pread64" | "recvfrom" | "lseek") => return,
            None => self.save_files(),
        }
        let is_last = name == "exit_group" || (name == "exit" && call.tid == call.pid);
        if let Some(task) = is_last.then(held).flatten() {
            self.save_memory(call.pid, call.comm, task);
        }
    }

    fn note_write<'k>(
        &mut self,
        call: &Call,
        fd: i32,
        held: impl Fn() -> Option<Task<'k>>,
    ) -> Option<()> {
        let path = call.data.items().find_map(|(_, item)| match item {
            Item::Descriptor { fd: it, file } if it == fd => Some(file.path),
            _ => None,
        })?;
        let path = uw_fileops::undeleted(path);
        let is_new = self.created.contains(path) || IN_RAM.iter().any(|it| path.starts_with(it));
        if is_new && !self.unsaved.contains_key(path) && self.copied < COPIED_BYTES {
            let inode = held()?.open_inode(fd).ok()?.address();
            self.unsaved.insert(path.into(), inode);
        }
        Some(())
    }

    fn save_files(&mut self) {
        for (path, inode) in std::mem::take(&mut self.unsaved) {
            let file = self.kernel.inode(inode).copy(FILE_BYTES).ok();
            let Some(bytes) = file.and_then(CachedFile::into_content) else { continue };
            self.copied += bytes.len();
            // A file that is wiped before it is deleted is worth more as it was.
            if bytes.iter().any(|&byte| byte != 0) {
                self.files.remove(&path);
                let kept: usize = self.files.values().map(Vec::len).sum();
                if kept + bytes.len() <= KEPT_BYTES && self.files.len() < MAX_FILES {
                    self.files.insert(path, bytes);
                }
            }
        }
    }

    /// Saves a core file of a process if there is room. The first process usually ends last, and so
    /// is saved whatever the limits.
    fn save_memory(&mut self, pid: u32, comm: Comm, task: Task<'_>) {
        let used: usize = self.cores.iter().map(|(.., core)| core.len()).sum();
        let same_name = self.cores.iter().filter(|(_, name, _)| *name == comm).count();
        let has_room = self.cores.len() < MAX_CORES && same_name < CORES_PER_NAME;
        let is_new = self.cores.iter().all(|(it, ..)| *it != pid);
        if is_new && (self.first == Some(pid) || (has_room && used < MEMORY_BYTES)) {
            self.cores.extend(task.core_dump(CORE_BYTES).map(|it| (pid, comm, it)));
        }
    }

    fn save_running(&mut self) {
        let kernel = self.kernel.clone();
        for process in kernel.processes().unwrap_or_default() {
            let Ok(who) = process.identity() else { continue };
            // The first thread may have ended before the others.
            let mut threads = process.threads().unwrap_or_default().into_iter();
            let task = threads.find(|task| task.user_space().is_ok());
            if let Some(task) = task.filter(|_| self.running.contains(&who.pid)) {
                self.save_memory(who.pid, who.comm, task);
            }
        }
    }

    /// Writes the artifacts, and an `index.json` of those that could be written.
    fn write(&self) -> std::io::Result<()> {
        let mut index = ArtifactIndex::default();
        for (pid, comm, core) in &self.cores {
            let file = format!("memory-{pid}");
            if fs::write(self.folder.join(&file), core).is_ok() {
                index.memory.push(SavedCore { file, pid: *pid, name: comm.to_string() });
            }
        }
        for (number, (path, bytes)) in self.files.iter().enumerate() {
            let file = format!("file-{number}");
            if fs::write(self.folder.join(&file), bytes).is_ok() {
                index.files.push(SavedFile { file, path: Escaped(path).to_string() });
            }
        }
        fs::write(self.folder.join("index.json"), serde_json::to_vec(&index)?)
    }
}

impl Drop for ArtifactCollector {
    fn drop(&mut self) {
        self.save_files();
        self.save_running();
        // Whoever asked for the artifacts finds no index, and says so.
        let _ = self.write();
    }
}
