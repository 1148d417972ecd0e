//! What became of each file, followed through its renames.

use rustc_hash::FxHashMap;
use serde_json::{Value, json};
use uw_record::{Escaped, FileOp, OpKind};

/// The limit on the memory of paths and their records.
const MAX_BYTES: usize = 64 << 20;

#[derive(Clone, Copy, Default)]
struct MeanEntropy {
    bits: f64,
    bytes: f64,
}

impl MeanEntropy {
    fn add(&mut self, op: &FileOp) {
        if let Some(content) = op.content {
            self.bits += f64::from(content.entropy) * f64::from(content.sampled);
            self.bytes += f64::from(content.sampled);
        }
    }

    fn mean(self) -> Option<f64> {
        (self.bytes > 0.0).then(|| (self.bits / self.bytes * 100.0).round() / 100.0)
    }
}

#[derive(Default)]
struct FileRecord {
    /// Its first name. `None` for a file that the trace saw being made.
    origin: Option<Vec<u8>>,
    /// The name under which it was made, if it has been renamed since.
    made_as: Option<Vec<u8>>,
    size_before: Option<u64>,
    size_after: Option<u64>,
    /// Whether any of its first content was read, even by a route that shows no data.
    was_read: bool,
    /// Whether it was cut short or replaced, as a program does that saves a new version.
    was_emptied: bool,
    read: MeanEntropy,
    written: MeanEntropy,
    /// Where the furthest write ended: what is read from there on is still the original.
    written_to: Option<u64>,
    /// When it was first changed, and by which PID.
    touched: Option<(f64, u32)>,
}

/// The files of a trace, by their present or last path.
#[derive(Default)]
pub struct FileChanges {
    present: FxHashMap<Vec<u8>, FileRecord>,
    deleted: Vec<(Vec<u8>, FileRecord)>,
    bytes: usize,
    pub left_out: u64,
}

impl FileChanges {
    /// Applies one operation to the file that it concerns.
    pub fn add(&mut self, op: &FileOp, time: f64, pid: u32) {
        if op.kind == OpKind::Listing || op.path.is_empty() {
            return;
        }
        if !self.present.contains_key(&op.path) {
            // Files that are only read must leave room for those that change.
            let is_read = op.kind == OpKind::Read;
            if self.bytes > MAX_BYTES >> u8::from(is_read) {
                self.left_out += u64::from(!is_read);
                return;
            }
            self.bytes += 2 * op.path.len() + size_of::<FileRecord>();
            let origin = (op.kind != OpKind::Create).then(|| op.path.clone());
            let size_before = op.file_size.filter(|_| origin.is_some());
            self.present.insert(
                op.path.clone(),
                FileRecord { origin, size_before, ..FileRecord::default() },
            );
        }
        let Some(record) = self.present.get_mut(&op.path) else { return };
        if op.kind != OpKind::Read {
            record.touched.get_or_insert((time, pid));
        }
        let offset = op.offset.unwrap_or(0);
        match op.kind {
            OpKind::Read if record.written_to.is_none_or(|end| offset >= end) => {
                record.was_read = true;
                record.read.add(op);
            }
            OpKind::Read | OpKind::Listing => {}
            OpKind::Create => record.size_after = Some(0),
            OpKind::Write => {
                let end = offset.saturating_add(op.size);
                let before = record.size_after.or(op.file_size).filter(|_| !op.truncates);
                record.size_after = Some(before.unwrap_or(0).max(end));
                record.written_to = record.written_to.max(Some(end));
                record.was_emptied |= op.truncates;
                record.written.add(op);
            }
            OpKind::Delete => self.deleted.extend(self.present.remove_entry(&op.path)),
            OpKind::Rename => self.rename(op),
        }
    }

    fn rename(&mut self, op: &FileOp) {
        // Files that are followed already go on past the limit, but their names cannot grow for ever.
        let growth = op.new_path.len().saturating_sub(op.path.len());
        if growth > 0 && self.bytes > 2 * MAX_BYTES {
            self.left_out += 1;
            return;
        }
        self.bytes += growth;
        let Some(mut record) = self.present.remove(&op.path) else { return };
        if record.origin.is_none() {
            record.made_as.get_or_insert_with(|| op.path.clone());
        }
        match self.present.remove(&op.new_path) {
            // A new file put in an old one's place is how that one is rewritten.
            Some(FileRecord { origin, size_before, was_read, read, .. })
                if record.origin.is_none() =>
            {
                let (was_emptied, written_to) = (true, Some(u64::MAX));
                record = FileRecord {
                    origin,
                    size_before,
                    was_read,
                    was_emptied,
                    read,
                    written_to,
                    ..record
                };
            }
            Some(replaced) => {
                self.deleted.push((
                    op.new_path.clone(),
                    FileRecord { touched: record.touched, ..replaced },
                ));
            }
            None => {}
        }
        self.present.insert(op.new_path.clone(), record);
    }

    /// The files that changed, in the order in which they first did.
    pub fn describe(&self) -> Value {
        let deleted = self.deleted.iter().map(|(path, record)| (path, record, true));
        let all = deleted.chain(self.present.iter().map(|(path, record)| (path, record, false)));
        let mut changed: Vec<_> = all.filter_map(|it| Some((it.1.touched?, it))).collect();
        changed.sort_by(|(a, x), (b, y)| a.0.total_cmp(&b.0).then(x.0.cmp(y.0)));
        let described = changed.into_iter().map(|((time, pid), (path, record, deleted))| {
            json!({
                "origin": record.origin.as_ref().map(|path| Escaped(path).to_string()),
                "path": Escaped(path).to_string(),
                "made_as": record.made_as.as_ref().map(|path| Escaped(path).to_string()),
                "deleted": deleted,
                "written": record.written_to.is_some(),
                "was_read": record.was_read,
                "was_emptied": record.was_emptied,
                "size_before": record.size_before,
                "size_after": record.size_after,
                "entropy_before": record.origin.as_ref().and(record.read.mean()),
                "entropy_after": record.written.mean(),
                "time": time,
                "pid": pid,
            })
        });
        described.collect()
    }
}

#[cfg(test)]
mod tests {
    use uw_record::Content;

    use super::*;

    fn after(steps: &[(OpKind, &str, &[u8])]) -> Value {
        let mut files = FileChanges::default();
        for &(kind, path, data) in steps {
            let (size, content) = (data.len() as u64, Content::of(data));
            let (path, new_path) = (path.into(), data.into());
            files.add(&FileOp { kind, path, new_path, size, content, ..FileOp::default() }, 0.0, 1);
        }
        files.describe()
    }

    #[test]
    fn a_file_keeps_its_first_name_and_entropy_through_a_write_and_a_rename() {
        use OpKind::*;
        let files = after(&[(Read, "/a", b"aa"), (Write, "/a", b"xy"), (Rename, "/a", b"/a.x")]);
        assert_eq!((&files[0]["origin"], &files[0]["path"]), (&json!("/a"), &json!("/a.x")));
        assert_eq!([&files[0]["entropy_before"], &files[0]["entropy_after"]], [0.0, 1.0]);
    }

    #[test]
    fn a_new_file_renamed_over_an_old_one_is_a_change_to_the_old_one() {
        use OpKind::*;
        let files = after(&[(Read, "/a", b"aa"), (Create, "/t", b""), (Rename, "/t", b"/a")]);
        assert_eq!(files.as_array().map(Vec::len), Some(1));
        assert_eq!((&files[0]["origin"], &files[0]["written"]), (&json!("/a"), &json!(true)));
    }

    #[test]
    fn renames_to_long_names_take_bounded_memory() {
        let mut files = FileChanges::default();
        for kind in [OpKind::Create, OpKind::Rename] {
            for number in 0..4000 {
                let path = format!("/{number}").into_bytes();
                let new_path = [&path[..], &[b'x'; 60_000]].concat();
                files.add(&FileOp { kind, path, new_path, ..FileOp::default() }, 0.0, 1);
            }
        }
        assert!(files.present.keys().map(Vec::len).sum::<usize>() <= 2 * MAX_BYTES + 60_000);
        assert!(files.left_out > 0);
    }
}
