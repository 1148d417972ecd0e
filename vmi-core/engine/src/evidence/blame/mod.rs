//! Finds the living process or family that its own calls or open files tie to damaged files.
//!
//! A wrong kill is the worst result, and the real attacker may not have been seen at all. So having
//! been seen to change a damaged file proves nothing. A process is tied to a file in three ways:
//!
//! - It created a file that holds the ciphertext.
//! - It wrote mostly random bytes, as its calls or its open files showed, and the file still has
//!   them. An editor's are gone by then. This does not count while its program keeps the file open,
//!   as a database does.
//! - It was the last to remove a damaged file, and is tied to some file in another way too.
//!
//! It takes several files, or one archive that stands for several and that it is still writing.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use uw_detect::Scope;
use uw_record::{Escaped, OpKind, Process, ProcessKey};

use super::guest_files::{GuestFiles, Holder};
use super::process_log::LoggedOp;

const SEVERAL: usize = 3;
/// How many of the latest writes are looked for in their files.
const MAX_CHECKED: usize = 256;
/// As many as the detector of calls counts an operation for.
const MAX_ANCESTORS: usize = 12;

type Paths<'a> = HashSet<&'a [u8]>;

/// A process, living or not, with the changes that it was seen to make.
pub struct Actor {
    pub process: Process,
    pub is_alive: bool,
    /// Whether an alarm covers it already.
    pub has_alarm: bool,
    pub changes: Vec<Arc<LoggedOp>>,
}

/// A process or family that is tied to damage.
#[derive(Debug)]
pub struct Blame {
    pub process: Process,
    pub scope: Scope,
    /// How many files tie it.
    pub files: usize,
    /// What ties it, in words.
    pub reason: String,
}

/// The files that tie one process or family.
#[derive(Default)]
struct Ties<'a> {
    overwritten: Paths<'a>,
    made: Paths<'a>,
    removed: Paths<'a>,
    archive: Option<Vec<u8>>,
}

impl<'a> Ties<'a> {
    fn add_written(&mut self, path: &'a [u8], damaged: &Paths<'_>, made: &Paths<'_>) {
        if damaged.contains(path) {
            self.overwritten.insert(path);
        } else if made.contains(path) {
            self.made.insert(path);
        }
    }

    /// How many files there are, and the words for them. One file can be in each set.
    fn strongest(&self) -> (usize, String) {
        let has_written = !self.overwritten.is_empty() || !self.made.is_empty();
        let removed = if has_written { self.removed.len() } else { 0 };
        let (overwritten, made) = (self.overwritten.len(), self.made.len());
        let archive = self.archive.as_deref().map(|path| {
            (SEVERAL, format!("is writing {}, which holds the ciphertext", Escaped(path)))
        });
        let counted = [
            (removed, format!("wrote ciphertext, and removed {removed} of the damaged files")),
            (made, format!("made {made} of the files that hold the ciphertext")),
            (overwritten, format!("wrote the ciphertext that {overwritten} damaged files hold")),
        ];
        counted.into_iter().chain(archive).max_by_key(|(files, _)| *files).unwrap_or_default()
    }
}

/// Finds who is tied most strongly to `damaged` files, whose ciphertext is in them or in `made`.
pub fn find(
    actors: &[Actor],
    damaged: &[Vec<u8>],
    made: &[Vec<u8>],
    guest: &impl GuestFiles,
) -> Option<Blame> {
    let [damaged, made]: [Paths<'_>; 2] = [damaged, made]
        .map(|all| all.iter().map(Vec::as_slice).filter(|it| !it.is_empty()).collect());
    let holders = guest.holders(&(&damaged | &made))?;
    let by_key: HashMap<_, _> = actors.iter().map(|it| (it.process.key, it)).collect();
    let writers = guest.last_writers();
    let mut ties = ties_by_calls(actors, &damaged, &made, &holders, guest);
    let mut oldest_first: Vec<_> = actors.iter().map(|it| &it.process).collect();
    oldest_first.sort_unstable_by_key(|it| it.key);
    let by_pid: HashMap<_, _> = oldest_first.into_iter().map(|it| (it.pid, it)).collect();
    for (writer, path) in writers.iter().filter_map(|(pid, it)| Some((by_pid.get(pid)?, &it[..]))) {
        if !holders.iter().any(|it| it.file.path == path && it.comm == writer.comm) {
            ties.entry(writer.key).or_default().add_written(path, &damaged, &made);
        }
    }
    for (writer, path) in archive_writers(actors, &damaged, &made, &holders) {
        ties.entry(writer).or_default().archive = Some(path);
    }
    ties.retain(|key, _| !by_key[key].has_alarm);
    let own = ties.iter().map(|(key, ties)| (by_key[key], Scope::Process, ties.strongest()));
    let families = families(&ties, &by_key);
    let families =
        families.iter().map(|(key, ties)| (by_key[key], Scope::Family, ties.strongest()));
    let may_be_blamed = |it: &Actor| it.is_alive && !it.has_alarm && it.process.pid > 1;
    let tied =
        own.chain(families).filter(|(it, _, (files, _))| may_be_blamed(it) && *files >= SEVERAL);
    // Of those that are tied as strongly, the youngest is the narrowest.
    let (actor, scope, (files, words)) = tied
        .max_by_key(|(it, scope, (files, _))| (*files, it.process.key, *scope == Scope::Process))?;
    let who = if scope == Scope::Family { "its family" } else { "it" };
    Some(Blame { process: actor.process.clone(), scope, files, reason: format!("{who} {words}") })
}

/// Gives each file to the last process that was seen to tie itself to it.
fn ties_by_calls<'a>(
    actors: &'a [Actor],
    damaged: &Paths<'a>,
    made: &Paths<'a>,
    holders: &[Holder],
    guest: &impl GuestFiles,
) -> HashMap<ProcessKey, Ties<'a>> {
    let all = actors.iter().flat_map(|it| it.changes.iter().map(move |op| (&it.process, &**op)));
    let mut latest_first: Vec<_> = all.collect();
    latest_first.sort_unstable_by_key(|(_, logged)| Reverse(logged.last));
    let held: HashSet<_> =
        holders.iter().map(|it| (&it.file.path[..], it.comm.as_bytes())).collect();
    let mut ties: HashMap<_, Ties<'_>> = HashMap::new();
    let (mut moved_to, mut taken, mut checks) = (HashMap::new(), HashSet::new(), 0..MAX_CHECKED);
    for (process, logged) in latest_first {
        let (kind, path) = (logged.op.kind, &logged.op.path[..]);
        // Since the latest come first, this knows only the renames that followed the operation.
        let present = moved_to.get(path).copied().unwrap_or(path);
        let among = |paths: &Paths<'_>| [path, present].into_iter().find(|it| paths.contains(it));
        match kind {
            OpKind::Delete | OpKind::Rename => {
                if damaged.contains(path) && taken.insert((OpKind::Delete, path)) {
                    ties.entry(process.key).or_default().removed.insert(path);
                }
                if kind == OpKind::Rename {
                    let next = &logged.op.new_path[..];
                    moved_to.insert(path, moved_to.get(next).copied().unwrap_or(next));
                }
            }
            // Its later name does not count, since the attack may have renamed an editor's new file.
            OpKind::Create if made.contains(path) && taken.insert((kind, path)) => {
                ties.entry(process.key).or_default().made.insert(path);
            }
            OpKind::Write if logged.random_excess > 0 => {
                let Some((offset, head)) = logged.last_random else { continue };
                let Some(file) = among(damaged).or(among(made)) else { continue };
                if taken.insert((kind, file))
                    && !held.contains(&(present, process.comm.as_bytes()))
                    && checks.next().is_some()
                    && guest.has_bytes(present, offset, &head)
                {
                    ties.entry(process.key).or_default().add_written(file, damaged, made);
                }
            }
            _ => {}
        }
    }
    ties
}

/// Who created an archive of the damaged files, and still has it open.
///
/// A database or a logger whose file the attack has renamed holds one of `made` too. But then each
/// damaged file has one of its own, which is most often named after it.
fn archive_writers(
    actors: &[Actor],
    damaged: &Paths<'_>,
    made: &Paths<'_>,
    holders: &[Holder],
) -> Vec<(ProcessKey, Vec<u8>)> {
    let has_archives = made.len() * SEVERAL <= damaged.len();
    let living = actors.iter().filter(|it| has_archives && it.is_alive);
    let living: HashMap<_, _> = living.map(|it| (it.process.pid, it.process.key)).collect();
    let is_archive = |path: &[u8]| {
        let name = path.iter().rposition(|&byte| byte == b'/').unwrap_or(0);
        made.contains(path) && !(name..=path.len()).any(|end| damaged.contains(&path[..end]))
    };
    let writers = holders.iter().filter(|it| it.file.created && !it.file.appends);
    let writers = writers.filter_map(|it| Some((*living.get(&it.pid)?, it.file.path.clone())));
    writers.filter(|(_, path)| is_archive(path)).collect()
}

/// The ties of each family in which several children have written ciphertext, or their descendants.
///
/// A login shell or a daemon answers only for children that are too small to be blamed themselves.
fn families<'a>(
    ties: &HashMap<ProcessKey, Ties<'a>>,
    actors: &HashMap<ProcessKey, &Actor>,
) -> HashMap<ProcessKey, Ties<'a>> {
    let mut branches: HashMap<_, HashMap<_, Ties<'_>>> = HashMap::new();
    for (&key, own) in ties.iter().filter(|(_, it)| it.overwritten.len() + it.made.len() > 0) {
        let mut child = key;
        for ancestor in ancestors(&actors[&key].process, actors) {
            let branch = branches.entry(ancestor).or_default().entry(child).or_default();
            branch.overwritten.extend(&own.overwritten);
            branch.made.extend(&own.made);
            child = ancestor;
        }
    }
    let join = |(root, mut children): (ProcessKey, HashMap<_, Ties<'a>>)| {
        children
            .retain(|_, it| !actors[&root].process.session_leader || it.strongest().0 < SEVERAL);
        let mut all = Ties::default();
        for branch in children.values() {
            all.overwritten.extend(&branch.overwritten);
            all.made.extend(&branch.made);
        }
        (children.len() >= SEVERAL).then_some((root, all))
    };
    branches.into_iter().filter_map(join).collect()
}

/// The ancestors whose family a process counts for, as the detector of calls has it: never init,
/// nor a daemon such as sshd or cron that leads one session and starts others.
fn ancestors(process: &Process, actors: &HashMap<ProcessKey, &Actor>) -> Vec<ProcessKey> {
    let parent = |it: &Process| Some(&actors.get(&it.parent?)?.process);
    let serves_sessions = |it: &Process| {
        it.session_leader || parent(it).is_some_and(|up| up.session_leader && up.uid != it.uid)
    };
    let mut past_leader = false;
    let line = std::iter::successors(Some(process), |it| {
        past_leader |= it.session_leader;
        parent(it).filter(|up| up.pid != 1 && !(past_leader && serves_sessions(up)))
    });
    line.skip(1).take(MAX_ANCESTORS).map(|it| it.key).collect()
}

#[cfg(test)]
mod tests;
