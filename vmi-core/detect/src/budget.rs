//! Bounds the memory of all subjects together, however many processes a guest starts.
//!
//! Tables of files and the rest have a limit each, so that noise of one kind cannot push out the
//! other. Past a limit the subjects in the lowest stages are evicted first, and among them those
//! with the fewest suspect losses.

use uw_record::ProcessKey;

use crate::Scope;
use crate::files::Loss;
use crate::subject::Subject;
use crate::tree::ProcessTree;

const MAX_FILE_TABLE_BYTES: usize = 12 << 20;
const MAX_OTHER_BYTES: usize = 6 << 20;
/// All subjects are measured again after this much growth.
const SLACK: usize = 1 << 20;

/// Tracks how much the subjects have grown.
#[derive(Default)]
pub(crate) struct MemoryBudget {
    grown: usize,
    clock: u64,
}

impl MemoryBudget {
    /// Notes the size of a subject that may have grown.
    #[inline]
    pub fn charge(&mut self, subject: &mut Subject) {
        let size = subject.memory_size() + subject.history.size_of_files();
        self.grown += size.saturating_sub(subject.peak_size);
        subject.peak_size = size.max(subject.peak_size);
        subject.last_active = self.clock;
    }

    /// Evicts what is over the limits. Call it between events.
    pub fn enforce(&mut self, tree: &mut ProcessTree) {
        self.clock += 1;
        if self.grown < SLACK {
            return;
        }
        self.grown = 0;
        tree.revision += 1;
        for (key, scope) in
            subjects_to_evict(MAX_FILE_TABLE_BYTES, tree, |it| it.history.size_of_files())
        {
            tree.subject(key, scope).into_iter().flatten().for_each(|it| it.history.forget_files());
        }
        for (key, scope) in subjects_to_evict(MAX_OTHER_BYTES, tree, Subject::memory_size) {
            tree.subject(key, scope).map(Option::take);
        }
        tree.subjects_mut()
            .for_each(|it| it.peak_size = it.memory_size() + it.history.size_of_files());
    }
}

/// The subjects to evict for the sum of `size` to fall well under `limit`, if it is over.
fn subjects_to_evict(
    limit: usize,
    tree: &ProcessTree,
    size: fn(&Subject) -> usize,
) -> Vec<(ProcessKey, Scope)> {
    let mut total: usize = tree.subjects().map(|(.., subject)| size(subject)).sum();
    if total <= limit {
        return Vec::new();
    }
    let mut order: Vec<_> = tree.subjects().collect();
    // Of one line of ancestors, which are all as active, the oldest tells least.
    order.sort_by_cached_key(|&(who, scope, it)| {
        let suspect = it.history.losses.count(Loss::suspect);
        (it.state.stage, suspect, it.last_active, who.process, scope == Scope::Process)
    });
    let needed = order.into_iter().take_while(|(.., subject)| {
        let is_over = total > limit / 4 * 3;
        total -= size(subject);
        is_over
    });
    needed.map(|(who, scope, _)| (who.process, scope)).collect()
}
