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
pub(super) struct SharedCell<T>(Arc<Mutex<T>>);

impl<T> Clone for SharedCell<T> {
    fn clone(&self) -> Self {
        Self(self.0.clone())
    }
}

impl<T> SharedCell<T> {
    /// A cell with one holder so far.
    pub fn new(value: T) -> Self {
        Self(Arc::new(Mutex::new(value)))
    }

    /// Borrows the value, and panics if it is already borrowed.
    pub fn get(&self) -> MutexGuard<'_, T> {
        self.0.try_lock().expect("one thread reads a log, and it borrows a value once at a time")
    }
}

/// A file, whichever names and descriptors lead to it.
#[derive(Default)]
pub(super) struct LoggedFile {
    pub path: Vec<u8>,
    pub kind: FileKind,
    pub size: Option<u64>,
}

/// An open file, which `dup` and `fork` share.
#[derive(Default)]
pub(super) struct FileDescription {
    pub node: SharedCell<LoggedFile>,
    pub flags: u64,
    pub created: bool,
    pub position: Option<u64>,
}

#[derive(Clone)]
pub(super) struct Descriptor {
    pub file: SharedCell<FileDescription>,
    pub closes_on_exec: bool,
}

#[derive(Default)]
pub(super) struct DescriptorTable {
    pub descriptors: BTreeMap<i32, Descriptor>,
    /// Shared, writable mappings by their start: their end, offset and file.
    pub mappings: BTreeMap<u64, (u64, u64, SharedCell<LoggedFile>)>,
}

#[derive(Clone)]
pub(super) struct Folders {
    pub root: Vec<u8>,
    /// `.` until the log shows it.
    pub working: Vec<u8>,
}

/// What one thread sees.
pub(super) struct ThreadView {
    pub table: SharedCell<DescriptorTable>,
    pub folders: SharedCell<Folders>,
}

impl Default for ThreadView {
    fn default() -> Self {
        let folders = Folders { root: b"/".into(), working: b".".into() };
        Self { table: SharedCell::default(), folders: SharedCell::new(folders) }
    }
}

impl ThreadView {
    /// A child's view, which shares or copies the descriptors and folders.
    pub fn fork(&self, shares_table: bool, shares_folders: bool) -> Self {
        let table = if shares_table { self.table.clone() } else { self.copy_table(|_| true) };
        let folders = if shares_folders {
            self.folders.clone()
        } else {
            SharedCell::new(self.folders.get().clone())
        };
        Self { table, folders }
    }

    /// Closes the descriptors that an exec closes.
    pub fn execute(&mut self) {
        self.table = self.copy_table(|descriptor| !descriptor.closes_on_exec);
    }

    fn copy_table(&self, keep: fn(&Descriptor) -> bool) -> SharedCell<DescriptorTable> {
        let table = self.table.get();
        let kept = table.descriptors.iter().take(INHERITED).filter(|(_, entry)| keep(entry));
        let descriptors = kept.map(|(fd, entry)| (*fd, entry.clone())).collect();
        SharedCell::new(DescriptorTable { descriptors, mappings: BTreeMap::new() })
    }

    /// The open file behind a descriptor.
    pub fn file(&self, fd: u64) -> Option<SharedCell<FileDescription>> {
        Some(self.table.get().descriptors.get(&(fd as i32))?.file.clone())
    }

    /// The file that a descriptor has open.
    pub fn node(&self, fd: u64) -> Option<SharedCell<LoggedFile>> {
        Some(self.file(fd)?.get().node.clone())
    }

    /// Sets the file behind a descriptor. Without a file, the descriptor becomes unknown.
    pub fn set(&self, fd: u64, file: Option<SharedCell<FileDescription>>, closes_on_exec: bool) {
        let descriptors = &mut self.table.get().descriptors;
        match file {
            Some(file) => descriptors.insert(fd as i32, Descriptor { file, closes_on_exec }),
            None => descriptors.remove(&(fd as i32)),
        };
    }

    /// Notes a mapping of a file, if there is room.
    pub fn map(&self, start: u64, length: u64, offset: u64, node: SharedCell<LoggedFile>) {
        let mappings = &mut self.table.get().mappings;
        if mappings.len() < MAPPINGS {
            mappings.insert(start, (start.saturating_add(length), offset, node));
        }
    }

    /// The whole path of a name within the descriptor `folder`.
    pub fn resolve(&self, folder: u64, name: &[u8]) -> Option<Vec<u8>> {
        let folder = if name.starts_with(b"/") { ROOT } else { folder as i32 };
        let start = self.describe(folder, |folder| folder.path.to_vec())?;
        Some(resolve(&self.folders.get().root, &start, name)).filter(|path| path.len() <= MAX_PATH)
    }

    /// Hands `show` what is known of a descriptor, `CWD` or `ROOT`.
    pub fn describe<T>(&self, fd: i32, show: impl FnOnce(OpenFile) -> T) -> Option<T> {
        if fd == CWD || fd == ROOT {
            let folders = self.folders.get();
            let path = if fd == CWD { &folders.working } else { &folders.root };
            return Some(show(OpenFile { kind: FileKind::Directory, path, ..OpenFile::default() }));
        }
        let file = self.file(fd as u64)?;
        let FileDescription { ref node, flags, created, position } = *file.get();
        let LoggedFile { ref path, kind, size } = *node.get();
        Some(show(OpenFile { kind, created, flags: flags as u32, size, position, path }))
    }

    /// Hands `show` the mapping that holds `address`.
    pub fn describe_mapping<T>(&self, address: u64, show: impl FnOnce(Mapping) -> T) -> Option<T> {
        let table = self.table.get();
        let (&start, &(end, offset, ref node)) = table.mappings.range(..=address).next_back()?;
        let LoggedFile { ref path, kind, size } = *node.get();
        let file = OpenFile { kind, size, path, ..OpenFile::default() };
        (address < end).then(|| show(Mapping { start, end, offset, file }))
    }
}

/// What lies at each path that the log has shown: a file, or nothing.
#[derive(Default)]
pub(super) struct Disk {
    paths: HashMap<Vec<u8>, Option<SharedCell<LoggedFile>>>,
    bytes: usize,
}

impl Disk {
    /// Whether there is a file at a path. `None` when the log has not shown.
    pub fn exists(&self, path: &[u8]) -> Option<bool> {
        self.paths.get(path).map(Option::is_some)
    }

    /// The file at a path where there must be one. It is taken for regular until a `stat` says not.
    pub fn node(&mut self, path: &[u8]) -> SharedCell<LoggedFile> {
        if let Some(Some(node)) = self.paths.get(path) {
            return node.clone();
        }
        let kind = if is_kernel_path(path) { FileKind::Other } else { FileKind::Regular };
        let node = SharedCell::new(LoggedFile { kind, ..LoggedFile::default() });
        self.put(path, Some(node.clone()));
        node
    }

    /// Records what lies at a path.
    pub fn put(&mut self, path: &[u8], node: Option<SharedCell<LoggedFile>>) {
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

    /// Updates a file's size after a write.
    pub fn resize(&mut self, op: &FileOp) {
        if let (OpKind::Write, Some(Some(node))) = (op.kind, self.paths.get(&op.path)) {
            let size = &mut node.get().size;
            let end = op.offset.map(|offset| offset.saturating_add(op.size));
            *size = if op.truncates { end } else { size.zip(end).map(|(size, end)| size.max(end)) };
        }
    }
}
