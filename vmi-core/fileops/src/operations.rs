//! The file operations that one request amounts to.

use uw_record::{Call, Content, Event, FileKind, FileOp, OpKind, OpenFile, Phase, Source};

use crate::buffer::Buffer;
use crate::group::Direction;
use crate::path::{is_kernel_path, is_runtime, undeleted};
use crate::recorded::Recorded;
use crate::request::{FilePosition, FileRequest, O_CREAT, O_EXCL, O_TRUNC, PathArgument};
use crate::transfer::TransferSide;

/// The most that Linux moves in one call.
const MAX_RW_COUNT: u64 = 0x7fff_f000;
/// What a pipe holds by default, and so the likely most that a splice from one moves.
const PIPE_CAPACITY: u64 = 65536;

/// Collects the file operations of one call.
pub(crate) struct Operations<'a> {
    pub call: &'a Call,
    /// The request's result; `None` when it was not seen, and the request is taken to have worked.
    pub ret: Option<u64>,
    /// Whether even the entry data is from after the call.
    pub late: bool,
    pub out: &'a mut Vec<Event>,
}

impl<'a> Operations<'a> {
    /// Adds the operations of one request.
    pub fn push(&mut self, request: FileRequest) {
        let entry = self.entry();
        match request {
            FileRequest::Transfer { direction, position, buffer } => {
                self.transfer(direction, position, buffer);
            }
            FileRequest::Copy { from, to, length } => {
                self.copy(from, to, length.min(MAX_RW_COUNT), self.ret)
            }
            FileRequest::Reflink { from, to, length } => self.copy(from, to, length, None),
            FileRequest::Open { name, flags } => self.open(name, flags),
            FileRequest::Create(name) => self.emit(self.op(OpKind::Create, entry.path(name))),
            FileRequest::Unlink(name) => self.emit(self.op(OpKind::Delete, entry.path(name))),
            FileRequest::Truncate { name, length } => self.truncate(entry.path(name), length, None),
            FileRequest::Ftruncate { fd, length } => {
                let Some(file) = entry.regular(fd) else { return };
                let before = file.size.filter(|_| !self.late);
                if before.is_none_or(|before| length < before) {
                    self.truncate(undeleted(file.path).to_vec(), length, before);
                }
            }
            FileRequest::Erase { fd, offset, length } => {
                self.range(Direction::Write, entry.regular(fd), offset, length, None);
            }
            FileRequest::Rename { from, to, exchange } => {
                self.rename(from, to);
                if exchange {
                    self.rename(to, from);
                }
            }
            FileRequest::List { fd } => self.list(fd),
            FileRequest::Map { writes, fd, offset, length } => {
                // On x86, whatever can be written can be read.
                let file = entry.regular(fd).filter(|file| writes || !is_runtime(file.path));
                self.range(Direction::Read, file, offset, length, None);
                self.range(Direction::Write, file.filter(|_| writes), offset, length, None);
            }
            FileRequest::Unprotect { address, length } => self.mapped(Phase::Exit, address, length),
            FileRequest::Flush { address, length, .. } => {
                self.mapped(Phase::Entry, address, length)
            }
        }
    }

    fn transfer(&mut self, direction: Direction, position: FilePosition, buffer: Buffer) {
        let mut entry = self.entry();
        let Some(side) = TransferSide::of(entry, position, direction, self.late) else { return };
        let (phase, available) = match direction {
            Direction::Read => (Phase::Exit, side.remaining().unwrap_or(u64::MAX)),
            Direction::Write => (Phase::Entry, u64::MAX),
        };
        let size =
            self.ret.unwrap_or_else(|| buffer.length(&mut entry).min(available).min(MAX_RW_COUNT));
        if size > 0 {
            let content = self.content(phase, buffer, size);
            self.emit(FileOp { content, ..self.moved(direction, &side, size) });
        }
    }

    fn copy(&mut self, from: FilePosition, to: FilePosition, length: u64, moved: Option<u64>) {
        let source = TransferSide::of(self.entry(), from, Direction::Read, self.late);
        let target = TransferSide::of(self.entry(), to, Direction::Write, self.late);
        let available = source.as_ref().and_then(TransferSide::remaining).unwrap_or(PIPE_CAPACITY);
        let size = moved.unwrap_or(length.min(available));
        for (direction, side) in [(Direction::Read, source), (Direction::Write, target)] {
            if let (Some(side), 1..) = (side, size) {
                self.emit(self.moved(direction, &side, size));
            }
        }
    }

    fn open(&mut self, name: Option<PathArgument>, flags: u64) {
        let exit = self.entry().at(Phase::Exit);
        let fd = self.ret.map(|fd| fd as i32);
        let fd = fd.filter(|&fd| exit.data.descriptor(Phase::Exit, fd).is_some());
        let (path, created) = if let Some(fd) = fd {
            let Some(file) = exit.regular(fd) else { return };
            (undeleted(file.path).to_vec(), file.created)
        } else {
            let path = name.map(|name| exit.path(name)).unwrap_or_default();
            if is_kernel_path(&path) {
                return;
            }
            // O_CREAT alone is how logs and databases are reopened; with O_TRUNC it mostly creates.
            (path, flags & O_CREAT != 0 && flags & (O_EXCL | O_TRUNC) != 0)
        };
        if created {
            self.emit(self.op(OpKind::Create, path));
        } else if flags & O_TRUNC != 0 {
            self.truncate(path, 0, None);
        }
    }

    fn truncate(&mut self, path: Vec<u8>, length: u64, file_size: Option<u64>) {
        let op = self.op(OpKind::Write, path);
        self.emit(FileOp { offset: Some(length), file_size, truncates: true, ..op });
    }

    fn rename(&mut self, from: PathArgument, to: PathArgument) {
        let op = self.op(OpKind::Rename, self.entry().path(from));
        self.emit(FileOp { new_path: self.entry().path(to), ..op });
    }

    fn list(&mut self, fd: i32) {
        let folder = self.call.data.descriptor(Phase::Entry, fd);
        let Some(folder) = folder.filter(|it| it.kind == FileKind::Directory) else { return };
        let inside = [undeleted(folder.path), b"/"].concat();
        if self.ret != Some(0) && !is_kernel_path(&inside) {
            self.emit(self.op(OpKind::Listing, undeleted(folder.path).to_vec()));
        }
    }

    fn mapped(&mut self, phase: Phase, address: u64, length: u64) {
        let Some(mapping) = self.entry().at(phase).mapping(address) else { return };
        let offset = mapping.offset.saturating_add(address - mapping.start);
        let length = length.min(mapping.end - address);
        let data = (phase == Phase::Entry).then_some(Buffer::Flat { address, length });
        self.range(Direction::Write, Some(mapping.file), offset, length, data);
    }

    /// An operation on the part of a range that lies within the file.
    fn range(
        &mut self,
        direction: Direction,
        file: Option<OpenFile<'_>>,
        offset: u64,
        length: u64,
        data: Option<Buffer>,
    ) {
        let Some(file) = file else { return };
        let size = file.size.map_or(length, |size| length.min(size.saturating_sub(offset)));
        if size > 0 {
            let content = data.and_then(|data| self.content(Phase::Entry, data, size));
            let op = self.op(direction.kind(), undeleted(file.path).to_vec());
            self.emit(FileOp { size, offset: Some(offset), file_size: file.size, content, ..op });
        }
    }

    fn content(&self, phase: Phase, buffer: Buffer, size: u64) -> Option<Content> {
        match self.call.source {
            Source::Polled => self.entry().at(phase).content(buffer, size),
            Source::Trapped | Source::Logged => self.entry().at(phase).content_across(buffer, size),
        }
    }

    fn moved(&self, direction: Direction, side: &TransferSide<'_>, size: u64) -> FileOp {
        let (offset, file_size) = side.span(size);
        let op = self.op(direction.kind(), undeleted(side.file.path).to_vec());
        FileOp { size, offset, file_size, ..op }
    }

    fn op(&self, kind: OpKind, path: Vec<u8>) -> FileOp {
        let Call { time, process, source, .. } = *self.call;
        FileOp { time, process, source, kind, path, ..FileOp::default() }
    }

    fn emit(&mut self, op: FileOp) {
        self.out.push(Event::FileOp(op));
    }

    fn entry(&self) -> Recorded<'a> {
        Recorded { data: &self.call.data, phase: Phase::Entry }
    }
}
