//! Bounds the memory of all subjects together, however many processes a guest starts.
//!
//! Tables of files and the rest have a limit each, so that noise of one kind cannot push out the
//! other. Past a limit the lowest stages give way first, and among them those with least against them.

use uw_record::ProcessKey;

use crate::Scope;
use crate::lineage::Lineage;
use crate::subject::{Charge, Subject};

const FILES: usize = 12 << 20;
const REST: usize = 6 << 20;
/// Everything is weighed again after this much growth.
const SLACK: usize = 1 << 20;

#[derive(Default)]
pub(crate) struct Budget {
    grown: usize,
    clock: u64,
}

impl Budget {
    /// Call it whenever a subject may have grown.
    #[inline]
    pub fn charge(&mut self, subject: &mut Subject) {
        let weight = subject.weight() + subject.ledger.weight_of_files();
        self.grown += weight.saturating_sub(subject.charge.peak);
        subject.charge = Charge { peak: weight.max(subject.charge.peak), last_active: self.clock };
    }

    /// Call it between events.
    pub fn settle(&mut self, lineage: &mut Lineage) {
        self.clock += 1;
        if self.grown < SLACK {
            return;
        }
        self.grown = 0;
        lineage.revision += 1;
        for (key, scope) in beyond(FILES, lineage, |it| it.ledger.weight_of_files()) {
            lineage
                .subject(key, scope)
                .into_iter()
                .flatten()
                .for_each(|it| it.ledger.forget_files());
        }
        for (key, scope) in beyond(REST, lineage, Subject::weight) {
            lineage.subject(key, scope).map(Option::take);
        }
        lineage
            .subjects_mut()
            .for_each(|it| it.charge.peak = it.weight() + it.ledger.weight_of_files());
    }
}

/// The subjects that must give way for the sum of `weight` to fall well under `limit`, if it is over.
fn beyond(
    limit: usize,
    lineage: &Lineage,
    weight: fn(&Subject) -> usize,
) -> Vec<(ProcessKey, Scope)> {
    let mut total: usize = lineage.subjects().map(|(.., subject)| weight(subject)).sum();
    if total <= limit {
        return Vec::new();
    }
    let mut order: Vec<_> = lineage.subjects().collect();
    // Of one line of ancestors, which are all as active, the eldest tells least.
    order.sort_by_cached_key(|&(key, scope, it)| {
        let suspect = it.ledger.losses.counts().suspect;
        (it.standing.stage, suspect, it.charge.last_active, key, scope == Scope::Process)
    });
    let needed = order.into_iter().take_while(|(.., subject)| {
        let is_over = total > limit / 4 * 3;
        total -= weight(subject);
        is_over
    });
    needed.map(|(key, scope, _)| (key, scope)).collect()
}
