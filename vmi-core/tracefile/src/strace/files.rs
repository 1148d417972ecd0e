//! The files, descriptors and folders that a log has revealed so far.

use std::collections::{BTreeMap, HashMap};
use std::sync::{Arc, Mutex, MutexGuard};

use uw_fileops::{is_kernel_path, resolve};
use uw_record::{CWD, FileKind, FileOp, Mapping, OpKind, OpenFile, ROOT};

/// Past this many bytes of paths, what is known of closed files is forgotten.
const DISK_BYTES: usize = 64 << 20;
/// A child inherits this many descriptors, so that forking costs little whatever its parent holds.
const INHERITED: usize = 1024;
const MAPPINGS: usize = 1024;
const MAX_PATH: usize = 16 << 10;

/// What several descriptors or threads share, as they do in the kernel.
#[derive(Default)]
pub(super) struct Shared<T>(Arc<Mutex<T>>);

impl<T> Clone for Shared<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> Shared<T> {
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().expect("one thread reads a log, and it borrows a value once at a time")
    }
}

#[derive(Default)]
pub(super) struct Node {
    pub path: Vec<u8>,
    pub kind: FileKind,
    pub size: Option<u64>,
}

/// An open file, which `dup` and `fork` share.
#[derive(Default)]
pub(super) struct Opened {
    pub node: Shared<Node>,
    pub flags: u64,
    pub created: bool,
    pub position: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Descriptor {
    pub file: Shared<Opened>,
    pub closes_on_exec: bool,
}

#[derive(Default)]
pub(super) struct Table {
    pub descriptors: BTreeMap<i32, Descriptor>,
    /// Shared, writable mappings by their start: their end, offset and file.
    pub mappings: BTreeMap<u64, (u64, u64, Shared<Node>)>,
}

#[derive(Clone)]
pub(super) struct Folders {
    pub root: Vec<u8>,
    /// `.` until the log shows it.
    pub working: Vec<u8>,
}

/// What one thread sees.
pub(super) struct View {
    pub table: Shared<Table>,
    pub folders: Shared<Folders>,
}

impl Default for View {
    fn default() -> Self {
        let folders = Folders { root: b"/".into(), working: b".".into() };
        Self { table: Shared::default(), folders: Shared::new(folders) }
    }
}

impl View {
    pub fn fork(&self, shares_table: bool, shares_folders: bool) -> Self {
        let table = if shares_table { self.table.clone() } else { self.copy_table(|_| true) };
        let folders = if shares_folders {
            self.folders.clone()
        } else {
            Shared::new(self.folders.get().clone())
        };
        Self { table, folders }
    }

    pub fn execute(&mut self) {
        self.table = self.copy_table(|descriptor| !descriptor.closes_on_exec);
    }

    fn copy_table(&self, keep: fn(&Descriptor) -> bool) -> Shared<Table> {
        let table = self.table.get();
        let kept = table.descriptors.iter().take(INHERITED).filter(|(_, entry)| keep(entry));
        let descriptors = kept.map(|(fd, entry)| (*fd, entry.clone())).collect();
        Shared::new(Table { descriptors, mappings: BTreeMap::new() })
    }

    pub fn file(&self, fd: u64) -> Option<Shared<Opened>> {
        Some(self.table.get().descriptors.get(&(fd as i32))?.file.clone())
    }

    pub fn node(&self, fd: u64) -> Option<Shared<Node>> {
        Some(self.file(fd)?.get().node.clone())
    }

    /// Without a file, the descriptor becomes unknown.
    pub fn set(&self, fd: u64, file: Option<Shared<Opened>>, closes_on_exec: bool) {
        let descriptors = &mut self.table.get().descriptors;
        match file {
            Some(file) => descriptors.insert(fd as i32, Descriptor { file, closes_on_exec }),
            None => descriptors.remove(&(fd as i32)),
        };
    }

    pub fn map(&self, start: u64, length: u64, offset: u64, node: Shared<Node>) {
        let mappings = &mut self.table.get().mappings;
        if mappings.len() < MAPPINGS {
            mappings.insert(start, (start.saturating_add(length), offset, node));
        }
    }

    pub fn resolve(&self, folder: u64, name: &[u8]) -> Option<Vec<u8>> {
        let folder = if name.starts_with(b"/") { ROOT } else { folder as i32 };
        let start = self.describe(folder, |folder| folder.path.to_vec())?;
        Some(resolve(&self.folders.get().root, &start, name)).filter(|path| path.len() <= MAX_PATH)
    }

    pub fn describe<T>(&self, fd: i32, show: impl FnOnce(OpenFile) -> T) -> Option<T> {
        if fd == CWD || fd == ROOT {
            let folders = self.folders.get();
            let path = if fd == CWD { &folders.working } else { &folders.root };
            return Some(show(OpenFile { kind: FileKind::Directory, path, ..OpenFile::default() }));
        }
        let file = self.file(fd as u64)?;
        let Opened { ref node, flags, created, position } = *file.get();
        let Node { ref path, kind, size } = *node.get();
        Some(show(OpenFile { kind, created, flags: flags as u32, size, position, path }))
    }

    pub fn describe_mapping<T>(&self, address: u64, show: impl FnOnce(Mapping) -> T) -> Option<T> {
        let table = self.table.get();
        let (&start, &(end, offset, ref node)) = table.mappings.range(..=address).next_back()?;
        let Node { ref path, kind, size } = *node.get();
        let file = OpenFile { kind, size, path, ..OpenFile::default() };
        (address < end).then(|| show(Mapping { start, end, offset, file }))
    }
}

/// What lies at each path that the log has shown: a file, or nothing.
#[derive(Default)]
pub(super) struct Disk {
    paths: HashMap<Vec<u8>, Option<Shared<Node>>>,
    bytes: usize,
}

impl Disk {
    /// `None` when the log has not shown.
    pub fn exists(&self, path: &[u8]) -> Option<bool> {
        self.paths.get(path).map(Option::is_some)
    }

    /// The file at a path where there must be one. It is taken for regular until a `stat` says not.
    pub fn node(&mut self, path: &[u8]) -> Shared<Node> {
        if let Some(Some(node)) = self.paths.get(path) {
            return node.clone();
        }
        let kind = if is_kernel_path(path) { FileKind::Other } else { FileKind::Regular };
        let node = Shared::new(Node { kind, ..Node::default() });
        self.put(path, Some(node.clone()));
        node
    }

    pub fn put(&mut self, path: &[u8], node: Option<Shared<Node>>) {
        if self.bytes > DISK_BYTES {
            *self = Self::default();
        }
        if let Some(node) = &node {
            node.get().path = path.to_vec();
        }
        if self.paths.insert(path.to_vec(), node).is_none() {
            self.bytes += 2 * path.len() + 160;
        }
    }

    pub fn resize(&mut self, op: &FileOp) {
        if let (OpKind::Write, Some(Some(node))) = (op.kind, self.paths.get(&op.path)) {
            let size = &mut node.get().size;
            let end = op.offset.map(|offset| offset.saturating_add(op.size));
            *size = if op.truncates { end } else { size.zip(end).map(|(size, end)| size.max(end)) };
        }
    }
}
