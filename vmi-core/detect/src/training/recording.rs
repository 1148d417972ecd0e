//! One labelled run, and the ways in which it can be varied.

use rustc_hash::FxHashSet;
use uw_record::{Event, FileOp, Gap, OpKind, ProcessKey};

use crate::story::{Ledger, Step};

pub struct Recording {
    entries: Vec<Entry>,
    /// The workload's processes; `None` if all are.
    workload: Option<FxHashSet<ProcessKey>>,
}

struct Entry {
    event: Event,
    /// How many documents, or stretches of one, the workload destroys with this event.
    losses: u32,
    /// How many distinct documents it has damaged, this event included.
    files: u32,
}

/// The true state of the run at an event.
#[derive(Clone, Copy, Default)]
pub(super) struct Truth {
    pub files: u32,
    /// Of the losses, those whose event was not dropped.
    pub shown_losses: u32,
}

#[derive(Clone, Copy)]
pub struct Variation<'a> {
    pub seed: u64,
    /// The share of operations that polling is taken to miss, on top of what it did miss.
    pub dropped: f32,
    /// How many times faster the run goes.
    pub speed: f64,
    /// A run whose operations the workload's processes perform too, and how many for each of theirs.
    pub diluted: Option<(&'a Recording, u32)>,
}

impl Default for Variation<'_> {
    fn default() -> Self {
        Self { seed: 0, dropped: 0.0, speed: 1.0, diluted: None }
    }
}

impl Recording {
    /// `root` is the PID of the workload's first process, and `documents` the folder at stake.
    pub fn new(
        events: impl IntoIterator<Item = Event>,
        root: Option<u32>,
        documents: &[u8],
    ) -> Self {
        let mut workload = FxHashSet::default();
        let mut ledger = Ledger::default();
        let mut damaged = FxHashSet::default();
        let mut entries = Vec::new();
        for event in events {
            let before = ledger.losses.total();
            match &event {
                Event::Call(_) | Event::BlindSpot(_) => continue,
                Event::Process(process) => {
                    let inside = process.parent.is_some_and(|parent| workload.contains(&parent));
                    workload.extend((inside || Some(process.pid) == root).then_some(process.key));
                }
                Event::FileOp(op) if root.is_none() || workload.contains(&op.process) => {
                    ledger.observe(&Step::new(op));
                }
                _ => {}
            }
            let mut losses = 0;
            if let Event::FileOp(op) = &event {
                let path = if op.kind == OpKind::Rename { &op.new_path } else { &op.path };
                if ledger.losses.total() > before && path.starts_with(documents) {
                    losses = (ledger.losses.total() - before) as u32;
                    damaged.insert(path.clone());
                }
            }
            entries.push(Entry { event, losses, files: damaged.len() as u32 });
        }
        Self { entries, workload: root.map(|_| workload) }
    }

    pub fn operations(&self) -> impl Iterator<Item = &FileOp> + Clone {
        self.entries.iter().filter_map(|entry| match &entry.event {
            Event::FileOp(op) => Some(op),
            _ => None,
        })
    }

    /// How many documents the whole run was seen to damage.
    pub fn files(&self) -> u32 {
        self.entries.last().map_or(0, |entry| entry.files)
    }

    pub(super) fn includes(&self, process: ProcessKey) -> bool {
        self.workload.as_ref().is_none_or(|workload| workload.contains(&process))
    }

    /// Plays the run to `take` until that returns false.
    pub(super) fn play(&self, variation: Variation, mut take: impl FnMut(&Event, Truth) -> bool) {
        // Harmless work comes in bursts, as it does when a process turns to another file.
        const BURST: u32 = 8;
        let mut rng = fastrand::Rng::with_seed(variation.seed);
        let mut truth = Truth::default();
        let start = self.operations().next().map_or(0, |op| op.time);
        let mut filler = variation.diluted.map(|(other, ratio)| (other.endless(), ratio * BURST));
        for entry in &self.entries {
            truth.files = entry.files;
            let Event::FileOp(op) = &entry.event else {
                take(&entry.event, truth);
                continue;
            };
            let going = if rng.f32() < variation.dropped {
                as_missed(op).is_none_or(|gap| take(&gap, truth))
            } else {
                truth.shown_losses += entry.losses;
                if variation.speed == 1.0 {
                    take(&entry.event, truth)
                } else {
                    let time = (op.time.saturating_sub(start) as f64 / variation.speed) as u64;
                    take(&Event::FileOp(FileOp { time, ..op.clone() }), truth)
                }
            };
            if !going {
                return;
            }
            let due = self.includes(op.process) && rng.u32(..BURST) == 0;
            if let Some((filler, burst)) = filler.as_mut().filter(|_| due) {
                for other in filler.take(*burst as usize) {
                    take(
                        &Event::FileOp(FileOp { process: op.process, time: op.time, ..other }),
                        truth,
                    );
                }
            }
        }
    }

    /// The operations again and again, each time in another folder.
    fn endless(&self) -> impl Iterator<Item = FileOp> {
        let rounds = if self.operations().next().is_some() { u32::MAX } else { 0 };
        (0..rounds).flat_map(move |round| {
            let folder = format!("/elsewhere/{round}");
            self.operations().map(move |op| FileOp {
                path: [folder.as_bytes(), &op.path].concat(),
                new_path: [folder.as_bytes(), &op.new_path].concat(),
                ..*op
            })
        })
    }
}

/// What the guest's counters would tell of an operation that polling missed.
fn as_missed(op: &FileOp) -> Option<Event> {
    let gap = Gap { time: op.time, process: op.process, ..Gap::default() };
    match op.kind {
        OpKind::Read => Some(Event::Gap(Gap { reads: 1, ..gap })),
        OpKind::Write if !op.truncates => {
            Some(Event::Gap(Gap { writes: 1, dirtied: op.size, ..gap }))
        }
        _ => None,
    }
}
