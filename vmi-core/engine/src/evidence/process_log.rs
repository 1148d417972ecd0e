//! What the journal holds of one process.

use std::collections::HashMap;
use std::sync::Arc;

use uw_content::ContentClass;
use uw_proto::events::alarm::Source;
use uw_record::{FileOp, OpKind, Process, ProcessKey};

/// The first operation of one kind that one process made on one path.
#[derive(Clone, Debug, Default)]
pub struct LoggedOp {
    pub op: FileOp,
    /// When the last such operation was made.
    pub last: u64,
    /// How many more of the written bytes looked random than did not.
    pub random_excess: i64,
    /// The offset and the first bytes of the last write that looked random.
    pub last_random: Option<(u64, [u8; 8])>,
}

impl LoggedOp {
    /// Adds what one such operation wrote.
    pub fn add_content(&mut self, op: &FileOp) {
        let size = op.size.min(u32::MAX.into()) as i64;
        if writes_random(op) {
            self.random_excess = self.random_excess.saturating_add(size);
            self.last_random = op.offset.zip(op.content.map(|it| it.head)).or(self.last_random);
        } else if op.kind == OpKind::Write && op.content.is_some() {
            self.random_excess = self.random_excess.saturating_sub(size);
        }
    }
}

/// Whether an operation is a write of data that passes for ciphertext.
pub fn writes_random(op: &FileOp) -> bool {
    op.kind == OpKind::Write
        && op.content.is_some_and(|content| ContentClass::of(&content) == ContentClass::Random)
}

/// One process and its file operations.
#[derive(Default)]
pub struct ProcessLog {
    pub process: Process,
    pub ancestors: Vec<ProcessKey>,
    pub ops: HashMap<u64, Arc<LoggedOp>>,
    /// When it was first and last found to change files, by its calls or by the guest's counters.
    pub changed: Option<(u64, u64)>,
    /// The time of its latest alarm, and the detector that raised it.
    pub alarm: Option<(u64, Source)>,
    pub ended: Option<u64>,
}

impl ProcessLog {
    /// Whether it is `root` or a descendant of it.
    pub fn is_of(&self, root: ProcessKey) -> bool {
        self.process.key == root || self.ancestors.contains(&root)
    }

    /// The operations that changed files.
    pub fn changes(&self) -> impl Iterator<Item = &Arc<LoggedOp>> {
        self.ops.values().filter(|logged| logged.op.kind.changes_files())
    }

    /// Notes that it changed some file at this time.
    pub fn note_change(&mut self, time: u64) {
        let (first, last) = self.changed.unwrap_or((time, time));
        self.changed = Some((first.min(time), last.max(time)));
    }

    /// Roughly how many bytes of memory it takes.
    pub fn footprint(&self) -> usize {
        let own = size_of::<Self>() + size_of_val(&self.ancestors[..]);
        own + self.ops.values().map(|logged| footprint(&logged.op)).sum::<usize>()
    }
}

/// Roughly how many bytes of memory a logged operation takes.
pub fn footprint(op: &FileOp) -> usize {
    size_of::<LoggedOp>() + 48 + op.path.len() + op.new_path.len()
}
