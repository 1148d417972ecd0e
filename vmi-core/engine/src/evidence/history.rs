//! A family's part of the journal.

use std::collections::HashSet;
use std::sync::Arc;

use uw_record::{Process, ProcessKey};

use super::journal::Journal;
use super::process_log::{LoggedOp, ProcessLog};

/// A shell's programs that changed files within this time of each other worked together.
const TOGETHER: u64 = 5_000_000_000;

/// What a family was seen to do in its attack.
pub struct History {
    /// Each with whether it is of the family, or only an ancestor.
    pub processes: Vec<(Process, bool)>,
    pub ops: Vec<Arc<LoggedOp>>,
    pub first_change: Option<u64>,
}

impl History {
    pub(super) fn of(journal: &Journal, root: ProcessKey, alarm: u64) -> Self {
        let mut family: Vec<_> = journal.family(root).collect();
        let blamed = journal.log(root);
        if blamed.is_some_and(|log| log.process.session_leader) {
            drop_earlier_programs(&mut family, alarm);
        }
        let below = family.iter().copied().filter(|log| log.process.key != root);
        let above = blamed.iter().flat_map(|log| &log.ancestors).filter_map(|&it| journal.log(it));
        let guilty = blamed.into_iter().chain(below).map(|log| (log.process.clone(), true));
        Self {
            processes: guilty.chain(above.map(|log| (log.process.clone(), false))).collect(),
            ops: family.iter().flat_map(|log| log.ops.values().cloned()).collect(),
            first_change: family.iter().filter_map(|log| Some(log.changed?.0)).min(),
        }
    }
}

/// Removes from a shell's family the programs that ran before the attack.
///
/// The attack is taken to be the programs that changed files just before the alarm or since. Their
/// earlier runs stay too, since a slow attack pauses between files.
fn drop_earlier_programs(family: &mut Vec<&ProcessLog>, alarm: u64) {
    let last_change = |log: &ProcessLog| log.changed.map(|(_, last)| last);
    let latest = family.iter().filter_map(|log| last_change(log)).max().unwrap_or(0).min(alarm);
    let at_work =
        family.iter().filter(|it| last_change(it) >= Some(latest.saturating_sub(TOGETHER)));
    let programs: HashSet<_> = at_work.map(|log| log.process.comm.as_bytes().to_vec()).collect();
    family.retain(|log| log.changed.is_none() || programs.contains(log.process.comm.as_bytes()));
}

#[cfg(test)]
mod tests {
    use uw_record::{Comm, Event, FileOp, OpKind};

    use super::*;

    const MINUTE: u64 = 60_000_000_000;
    const SHELL: ProcessKey = ProcessKey(2);

    /// An edit and then two turns of an attack, a minute apart, and the alarm a minute later.
    fn edit_then_slow_attack(session_leader: bool) -> (Vec<Vec<u8>>, Option<u64>) {
        let mut journal = Journal::default();
        journal.note(&Event::Process(Process { key: SHELL, session_leader, ..Default::default() }));
        for (n, program, path) in [(3, "vim", "/a"), (4, "openssl", "/b"), (5, "openssl", "/c")] {
            let (key, parent, comm) = (ProcessKey(n), Some(SHELL), Comm::new(program.as_bytes()));
            journal.note(&Event::Process(Process { key, comm, parent, ..Default::default() }));
            let (time, kind, path) = (n * MINUTE, OpKind::Write, path.into());
            journal.note(&Event::FileOp(FileOp {
                time,
                process: key,
                kind,
                path,
                ..Default::default()
            }));
        }
        let history = journal.history(SHELL, 6 * MINUTE);
        let mut paths: Vec<_> = history.ops.iter().map(|it| it.op.path.clone()).collect();
        paths.sort();
        (paths, history.first_change)
    }

    #[test]
    fn a_shell_s_earlier_programs_are_no_part_of_a_slow_attack() {
        assert_eq!(edit_then_slow_attack(true), (vec!["/b".into(), "/c".into()], Some(4 * MINUTE)));
    }

    #[test]
    fn a_script_answers_for_all_that_it_ran() {
        let (paths, began) = edit_then_slow_attack(false);
        assert_eq!((paths.len(), began), (3, Some(3 * MINUTE)));
    }
}
