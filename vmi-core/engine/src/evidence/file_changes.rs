//! From a family's operations to the paths whose originals are wanted.

use std::collections::{HashMap, HashSet};

use uw_proto::vault;
use uw_record::{FileOp, OpKind};

use super::message::signed;
use ChangeKind::{Deleted, Overwritten, Renamed, Replaced, Truncated};

/// The kind of a change to a path.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum ChangeKind {
    Truncated,
    Overwritten,
    Deleted,
    Renamed,
    /// Another file was renamed to it.
    Replaced,
}

impl ChangeKind {
    /// The word that the vault stores, and that `recover` shows.
    fn name(self) -> &'static str {
        match self {
            Truncated => "truncated",
            Overwritten => "overwritten",
            Deleted => "deleted",
            Renamed => "renamed",
            Replaced => "replaced",
        }
    }
}

/// The first thing that a family did to a path.
pub struct FileChange {
    pub message: vault::FileChange,
    how: ChangeKind,
}

impl FileChange {
    /// Describes a change by `op`. `read` is the path's first read, if that came before.
    fn new(path: &[u8], how: ChangeKind, op: &FileOp, read: Option<&FileOp>) -> Self {
        let from_start = how == Overwritten && op.offset == Some(0);
        let size = read.or((from_start || op.truncates).then_some(op));
        let size = size.and_then(|op| op.file_size).unwrap_or(0);
        let message = vault::FileChange {
            path: path.to_vec(),
            how: how.name().into(),
            // Polling may have missed the call that made the file.
            existed: read.is_some() || (size > 0 && !from_start),
            size: signed(size),
            moved_from: if how == Replaced { op.path.clone() } else { Vec::new() },
            ..Default::default()
        };
        Self { message, how }
    }
}

/// The paths that operations changed. `ops` are in order.
pub fn file_changes<'a>(ops: impl IntoIterator<Item = &'a FileOp>) -> Vec<FileChange> {
    let (mut changes, mut indexes) = (Vec::new(), HashMap::new());
    let (mut reads, mut former) = (HashMap::new(), HashMap::new());
    let mut deleted = HashSet::new();
    for op in ops {
        let path = &op.path[..];
        let steps: &[_] = match op.kind {
            OpKind::Listing => &[],
            OpKind::Read => {
                reads.entry(path).or_insert(op);
                &[]
            }
            // When polling misses the result, it takes an open that truncates for one that creates.
            OpKind::Create => &[(path, Truncated)],
            OpKind::Write if op.truncates => &[(path, Truncated)],
            OpKind::Write => &[(path, Overwritten)],
            OpKind::Delete => &[(path, Deleted)],
            OpKind::Rename => &[(path, Renamed), (&op.new_path[..], Replaced)],
        };
        for &(path, how) in steps {
            if path.is_empty() {
                continue;
            }
            let index = *indexes.entry(path).or_insert_with(|| {
                changes.push(FileChange::new(path, how, op, reads.get(path).copied()));
                changes.len() - 1
            });
            let FileChange { message, how: first, .. } = &mut changes[index];
            // A name that is deleted time and again, as a lock's is, was likely the family's own.
            if how == Deleted && !deleted.insert(path) && *first == how {
                message.existed = false;
            }
            // If the first thing that happened to it was a rename, it may be read at its new path.
            let moves = how == Renamed && *first == how;
            if moves && message.moved_to.is_empty() && !reads.contains_key(&op.new_path[..]) {
                message.moved_to = op.new_path.clone();
                former.insert(&op.new_path[..], index);
            } else if matches!(how, Overwritten | Truncated) {
                for index in [index].into_iter().chain(former.get(path).copied()) {
                    let message = &mut changes[index].message;
                    if message.written_at == 0 {
                        message.written_at = signed(op.time);
                    }
                }
            }
        }
    }
    changes
}

#[cfg(test)]
mod tests {
    use super::*;
    use OpKind::*;

    fn outcome(script: &[(OpKind, &str, &str)]) -> Vec<(String, ChangeKind, bool)> {
        let op = |&(kind, path, to): &(OpKind, &str, &str)| FileOp {
            kind,
            path: path.into(),
            new_path: to.into(),
            ..FileOp::default()
        };
        let ops: Vec<_> = script.iter().map(op).collect();
        let found = file_changes(&ops);
        found
            .iter()
            .map(|it| {
                (String::from_utf8_lossy(&it.message.path).into(), it.how, it.message.existed)
            })
            .collect()
    }

    #[test]
    fn what_the_family_made_itself_is_no_loss() {
        let script = [(Read, "a", ""), (Create, "t", ""), (Write, "t", ""), (Rename, "t", "a")];
        assert_eq!(
            outcome(&script),
            [("t".into(), Truncated, false), ("a".into(), Replaced, true)]
        );
    }

    #[test]
    fn a_renamed_file_is_wanted_under_its_first_name() {
        let script = [(Rename, "a", "b"), (Read, "b", ""), (Write, "b", "")];
        assert_eq!(outcome(&script), [("a".into(), Renamed, false), ("b".into(), Replaced, false)]);
    }

    #[test]
    fn a_file_that_is_deleted_and_made_again_was_deleted() {
        let script = [(Read, "a", ""), (Delete, "a", ""), (Create, "a", ""), (Write, "a", "")];
        assert_eq!(outcome(&script), [("a".into(), Deleted, true)]);
    }

    #[test]
    fn a_file_that_is_deleted_unread_or_twice_may_have_been_made_unseen() {
        let script = [(Delete, "t", ""), (Read, "l", ""), (Delete, "l", ""), (Delete, "l", "")];
        assert_eq!(outcome(&script), [("t".into(), Deleted, false), ("l".into(), Deleted, false)]);
    }
}
