//! Which breakpoints the watches need, and which of their hits matter.
//!
//! Every task hits a breakpoint, so most hits are of no interest and are answered at once.

use std::collections::{HashMap, HashSet};

use super::custody::Spot;
use crate::{Crossing, Hit, Meaning, Site, Watch};

/// Lifting the exit's breakpoint pauses the guest, so it first has to be hit in vain this often.
const VAIN_EXITS: u32 = 64;

#[derive(Debug, Default)]
pub struct Aim {
    sites: Vec<Site>,
    /// The watched word of each task that has one.
    tasks: HashMap<u64, u64>,
    /// The words that are watched for any task.
    words: HashSet<u64>,
    /// The tasks whose call's exit is wanted.
    awaited: HashSet<u64>,
    /// How many more exits may be hit in vain.
    patience: u32,
    /// The hits of no interest, until someone takes the count.
    pub strays: u32,
    pub crossings: HashMap<u64, Crossing>,
}

impl Aim {
    pub fn new(sites: &[Site]) -> Self {
        Self { sites: sites.to_vec(), ..Default::default() }
    }

    pub fn site_at(&self, address: u64) -> Option<Site> {
        self.sites.iter().find(|site| site.address == address).copied()
    }

    fn has(&self, meaning: Meaning) -> bool {
        self.sites.iter().any(|site| site.meaning == meaning)
    }

    /// False if no site can stand in for it.
    pub fn watch(&mut self, Watch { address, task, .. }: Watch) -> bool {
        let can = self.has(if task.is_some() { Meaning::Entry } else { Meaning::Word(address) });
        match task {
            Some(task) if can => drop(self.tasks.insert(task, address)),
            None if can => drop(self.words.insert(address)),
            _ => {}
        }
        can
    }

    pub fn unwatch(&mut self, Watch { address, task, .. }: Watch) {
        match task {
            Some(task) => drop((self.tasks.remove(&task), self.awaited.remove(&task))),
            None => drop(self.words.remove(&address)),
        }
    }

    pub fn await_exit(&mut self, task: u64) {
        if self.has(Meaning::Exit) && self.tasks.contains_key(&task) {
            self.awaited.insert(task);
            self.patience = VAIN_EXITS;
        }
    }

    /// Adds to `hit` if `task` has done something that is watched, and says whether it has.
    pub fn judge(&mut self, meaning: Meaning, task: u64, hit: &mut Hit) -> bool {
        let address = match (meaning, self.tasks.get(&task)) {
            (Meaning::Word(word), _) if self.words.contains(&word) => word,
            (Meaning::Entry, Some(&address)) => {
                let before_exit = self.awaited.contains(&task);
                self.crossings.insert(task, Crossing::Entry { before_exit });
                address
            }
            (Meaning::Exit, Some(&address)) if self.awaited.remove(&task) => {
                self.crossings.insert(task, Crossing::Exit);
                address
            }
            _ => {
                self.patience = self.patience.saturating_sub((meaning == Meaning::Exit).into());
                self.strays = self.strays.saturating_add(1);
                return false;
            }
        };
        hit.addresses.push(address);
        hit.tasks.get_or_insert_default().push(task);
        true
    }

    pub fn spots(&self) -> impl Iterator<Item = Spot> {
        let wanted = |site: &&Site| match site.meaning {
            Meaning::Word(word) => self.words.contains(&word),
            _ if self.tasks.is_empty() => false,
            Meaning::Entry => true,
            Meaning::Exit => !self.awaited.is_empty() || self.patience > 0,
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

    fn aim() -> Aim {
        let site = |(address, meaning)| Site {
            address,
            physical: PhysAddr(address),
            code: [0; 16],
            meaning,
        };
        Aim::new(&[(ENTRY, Meaning::Entry), (EXIT, Meaning::Exit)].map(site))
    }

    fn watch(task: u64) -> Watch {
        Watch { address: 0x1000 * task, access: Access::Write, task: Some(task), value: 0 }
    }

    fn is_planted(aim: &Aim, site: u64) -> bool {
        aim.spots().any(|(address, _)| address == site)
    }

    #[test]
    fn a_word_that_no_site_stands_for_cannot_be_watched() {
        assert!(!aim().watch(Watch { task: None, ..watch(1) }));
    }

    #[test]
    fn the_exit_is_lifted_once_only_others_hit_it() {
        let mut aim = aim();
        aim.watch(watch(1));
        aim.await_exit(1);
        assert!(aim.judge(Meaning::Exit, 1, &mut Hit::default()));
        for _ in 0..VAIN_EXITS {
            assert!(is_planted(&aim, EXIT));
            assert!(!aim.judge(Meaning::Exit, 2, &mut Hit::default()));
        }
        assert!(!is_planted(&aim, EXIT) && is_planted(&aim, ENTRY));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn watched_tasks_and_no_others_show_each_entry_and_exit(
            steps in proptest::collection::vec(0..8u64, 0..600),
        ) {
            let (mut aim, mut in_call) = (aim(), [false; 8]);
            aim.watch(watch(0));
            for task in steps {
                let leaves = in_call[task as usize];
                in_call[task as usize] = !leaves;
                let (site, meaning) = if leaves { (EXIT, Meaning::Exit) } else { (ENTRY, Meaning::Entry) };
                let shown = is_planted(&aim, site) && aim.judge(meaning, task, &mut Hit::default());
                prop_assert_eq!(shown, task == 0);
                if shown && !leaves {
                    aim.await_exit(task);
                }
            }
            aim.unwatch(watch(0));
            prop_assert_eq!(aim.spots().count(), 0);
        }
    }
}
