//! Which breakpoints the watches need, and which of their hits matter.
//!
//! Every task hits a breakpoint, so most hits are of no interest and are answered at once.

use std::collections::{HashMap, HashSet};

use crate::watchdog::protocol::Patch;
use crate::{CallBoundary, Hit, Site, SiteKind, Watchpoint};

/// How many unwanted hits the breakpoint on exits takes before it is lifted, since lifting it
/// pauses the guest.
const SPARE_EXITS: u32 = 64;

/// The sites that can have a breakpoint, and the watchpoints that they stand in for.
#[derive(Debug, Default)]
pub struct BreakpointSet {
    sites: Vec<Site>,
    /// The watched word of each task that has one.
    tasks: HashMap<u64, u64>,
    /// The words that are watched for any task.
    words: HashSet<u64>,
    /// The tasks whose call's exit is wanted.
    awaited: HashSet<u64>,
    /// How many more exits may be hit in vain.
    spare_exits: u32,
    /// The hits of no interest, until someone takes the count.
    pub strays: u32,
    pub boundaries: HashMap<u64, CallBoundary>,
}

impl BreakpointSet {
    /// Starts with no watchpoint.
    pub fn new(sites: &[Site]) -> Self {
        Self { sites: sites.to_vec(), ..Default::default() }
    }

    /// The site at an address.
    pub fn site_at(&self, address: u64) -> Option<Site> {
        self.sites.iter().find(|site| site.address == address).copied()
    }

    fn has(&self, kind: SiteKind) -> bool {
        self.sites.iter().any(|site| site.kind == kind)
    }

    /// Adds a watchpoint. False if no site can stand in for it.
    pub fn watch(&mut self, Watchpoint { address, task, .. }: Watchpoint) -> bool {
        let can = self.has(if task.is_some() { SiteKind::Entry } else { SiteKind::Word(address) });
        match task {
            Some(task) if can => drop(self.tasks.insert(task, address)),
            None if can => drop(self.words.insert(address)),
            _ => {}
        }
        can
    }

    /// Removes a watchpoint.
    pub fn unwatch(&mut self, Watchpoint { address, task, .. }: Watchpoint) {
        match task {
            Some(task) => {
                self.tasks.remove(&task);
                self.awaited.remove(&task);
            }
            None => drop(self.words.remove(&address)),
        }
    }

    /// Asks for a hit at the end of a task's current call.
    pub fn await_exit(&mut self, task: u64) {
        if self.has(SiteKind::Exit) && self.tasks.contains_key(&task) {
            self.awaited.insert(task);
            self.spare_exits = SPARE_EXITS;
        }
    }

    /// Adds to `hit` if `task` has done something that is watched, and says whether it has.
    pub fn record_hit(&mut self, kind: SiteKind, task: u64, hit: &mut Hit) -> bool {
        let address = match (kind, self.tasks.get(&task)) {
            (SiteKind::Word(word), _) if self.words.contains(&word) => word,
            (SiteKind::Entry, Some(&address)) => {
                let before_exit = self.awaited.contains(&task);
                self.boundaries.insert(task, CallBoundary::Entry { before_exit });
                address
            }
            (SiteKind::Exit, Some(&address)) if self.awaited.remove(&task) => {
                self.boundaries.insert(task, CallBoundary::Exit);
                address
            }
            _ => {
                self.spare_exits = self.spare_exits.saturating_sub((kind == SiteKind::Exit).into());
                self.strays = self.strays.saturating_add(1);
                return false;
            }
        };
        hit.addresses.push(address);
        hit.tasks.get_or_insert_default().push(task);
        true
    }

    /// The breakpoints that are needed now.
    pub fn patches(&self) -> impl Iterator<Item = Patch> {
        let wanted = |site: &&Site| match site.kind {
            SiteKind::Word(word) => self.words.contains(&word),
            _ if self.tasks.is_empty() => false,
            SiteKind::Entry => true,
            SiteKind::Exit => !self.awaited.is_empty() || self.spare_exits > 0,
        };
        self.sites.iter().filter(wanted).map(|site| (site.physical.0, site.code[0]))
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;
    use crate::{Access, PhysAddr};

    const ENTRY: u64 = 1;
    const EXIT: u64 = 2;

    fn set() -> BreakpointSet {
        let site =
            |(address, kind)| Site { address, physical: PhysAddr(address), code: [0; 16], kind };
        BreakpointSet::new(&[(ENTRY, SiteKind::Entry), (EXIT, SiteKind::Exit)].map(site))
    }

    fn watch(task: u64) -> Watchpoint {
        Watchpoint { address: 0x1000 * task, access: Access::Write, task: Some(task), value: 0 }
    }

    fn is_inserted(set: &BreakpointSet, site: u64) -> bool {
        set.patches().any(|(address, _)| address == site)
    }

    #[test]
    fn a_word_that_no_site_stands_for_cannot_be_watched() {
        assert!(!set().watch(Watchpoint { task: None, ..watch(1) }));
    }

    #[test]
    fn the_exit_is_lifted_once_only_others_hit_it() {
        let mut set = set();
        set.watch(watch(1));
        set.await_exit(1);
        assert!(set.record_hit(SiteKind::Exit, 1, &mut Hit::default()));
        for _ in 0..SPARE_EXITS {
            assert!(is_inserted(&set, EXIT));
            assert!(!set.record_hit(SiteKind::Exit, 2, &mut Hit::default()));
        }
        assert!(!is_inserted(&set, EXIT) && is_inserted(&set, ENTRY));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn watched_tasks_and_no_others_show_each_entry_and_exit(
            steps in proptest::collection::vec(0..8u64, 0..600),
        ) {
            let (mut set, mut in_call) = (set(), [false; 8]);
            set.watch(watch(0));
            for task in steps {
                let leaves = in_call[task as usize];
                in_call[task as usize] = !leaves;
                let (site, kind) = if leaves { (EXIT, SiteKind::Exit) } else { (ENTRY, SiteKind::Entry) };
                let shown = is_inserted(&set, site) && set.record_hit(kind, task, &mut Hit::default());
                prop_assert_eq!(shown, task == 0);
                if shown && !leaves {
                    set.await_exit(task);
                }
            }
            set.unwatch(watch(0));
            prop_assert_eq!(set.patches().count(), 0);
        }
    }
}
