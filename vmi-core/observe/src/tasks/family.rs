//! Which processes descend from which.

use rustc_hash::FxHashSet;
use uw_record::ProcessKey;

use super::{ProcessEntry, ProcessSet, TaskTable, ThreadKey, ThreadSnapshot};

/// How many of its nearest ancestors a process remembers.
const GENERATIONS: usize = 32;
/// It bounds the walk through parents that a hostile kernel has made up.
const MAX_NEW_ANCESTORS: usize = 32_768;

impl TaskTable<'_> {
    /// The ancestors of a thread, nearest first, up to one that is known or is exiting.
    pub(super) fn new_ancestors(&self, who: &ThreadSnapshot) -> Vec<ThreadSnapshot> {
        let mut seen = FxHashSet::from_iter([who.task]);
        std::iter::successors(self.parent_thread(who), |it| self.parent_thread(it))
            .take_while(|it| !it.identity.exiting && self.process_key(it).is_none())
            .take_while(|it| seen.insert(it.task))
            .take(MAX_NEW_ANCESTORS)
            .collect()
    }

    fn parent_thread(&self, who: &ThreadSnapshot) -> Option<ThreadSnapshot> {
        ThreadSnapshot::of(self.kernel.task(who.parent?))
    }

    /// The key of a thread's parent process. One whose first thread has ended is looked up by its
    /// PID.
    pub(super) fn parent(&self, who: &ThreadSnapshot) -> Option<ProcessKey> {
        let parent = self.parent_thread(who)?;
        let by_pid = || self.by_pid.get(&parent.identity.pid).filter(|_| parent.identity.exiting);
        self.process_key(&parent).or_else(|| by_pid().copied())
    }

    /// The ancestors that a new child of this process remembers.
    pub(super) fn ancestors_of_child(&self, parent: &ProcessEntry) -> Vec<ProcessKey> {
        let all = [&parent.info.key].into_iter().chain(&parent.ancestors).enumerate();
        let kept = all.filter(|&(at, key)| at < GENERATIONS || self.followed.contains(key));
        kept.map(|(_, key)| *key).collect()
    }

    /// Has every descendant of a process remember it, however far down, and those yet to be born.
    fn follow(&mut self, root: ProcessKey) {
        if self.followed.contains(&root) {
            return;
        }
        let mut followed = std::mem::take(&mut self.followed);
        followed.retain(|it| self.is_live(ProcessSet::Family(*it)));
        followed.insert(root);
        self.followed = followed;
        // A process has a higher key than its ancestors.
        let mut oldest_first: Vec<_> = self.processes.values_mut().collect();
        oldest_first.sort_unstable_by_key(|it| it.info.key);
        let mut family = FxHashSet::from_iter([root]);
        for entry in oldest_first {
            if entry.ancestors.iter().any(|it| family.contains(it)) {
                family.insert(entry.info.key);
                if !entry.ancestors.contains(&root) {
                    entry.ancestors.push(root);
                }
            }
        }
    }

    /// The live threads of a process and, if asked, of its descendants.
    pub fn threads_of(&mut self, process: ProcessKey, descendants: bool) -> Vec<ThreadKey> {
        if descendants {
            self.follow(process);
        }
        let set =
            if descendants { ProcessSet::Family(process) } else { ProcessSet::Process(process) };
        let live = self.threads.iter().filter(|(_, thread)| !thread.has_ended());
        live.filter(|(_, thread)| self.covers(set, thread.process)).map(|(key, _)| *key).collect()
    }
}
