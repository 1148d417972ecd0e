//! Why a file that raised no alarm still cannot be called clean.

use std::hash::BuildHasher;

use rustc_hash::{FxBuildHasher, FxHashSet};
use uw_record::{Escaped, Event, FileOp, OpKind};

/// The detector raises no alarm for fewer lost files, however well it sees them.
const ENOUGH_TO_JUDGE: usize = 8;
const MAX_BLIND_SPOTS: usize = 100;
const MAX_CREATED: usize = 1 << 20;

/// Gathers the doubts that a file's events give, for `replay` and for reports alike.
#[derive(Default)]
pub struct Doubts {
    blind_spots: Vec<String>,
    /// Hashes of the paths that were made, and of the others that changed, until those are enough.
    created: FxHashSet<u64>,
    lost: FxHashSet<u64>,
}

impl Doubts {
    /// Looks at one event.
    #[inline]
    pub fn observe(&mut self, event: &Event) {
        match event {
            Event::FileOp(op) if self.lost.len() < ENOUGH_TO_JUDGE => self.operation(op),
            Event::BlindSpot(spot) if self.blind_spots.len() < MAX_BLIND_SPOTS => {
                let (pid, reason) = (spot.pid, Escaped(spot.reason.as_bytes()));
                let doubt = format!("Some file I/O of pid {pid} could not be followed: {reason}.");
                self.blind_spots.push(doubt);
            }
            _ => {}
        }
    }

    fn operation(&mut self, op: &FileOp) {
        // Each change to a file without a name may be to another.
        let file = || match op.path.is_empty() {
            true => op.time,
            false => FxBuildHasher.hash_one(&op.path),
        };
        match op.kind {
            OpKind::Create if self.created.len() < MAX_CREATED => _ = self.created.insert(file()),
            OpKind::Write | OpKind::Delete if !self.created.contains(&file()) => {
                self.lost.insert(file());
            }
            _ => {}
        }
    }

    /// A sentence for each doubt. `shortfalls` are what the detector lacked, if it raised no alarm.
    pub fn describe(&self, dropped: u64, shortfalls: &[(u8, &str)]) -> Vec<String> {
        let mut doubts = self.blind_spots.clone();
        if dropped > 0 {
            doubts.push(format!("Calls came faster than they could be recorded ({dropped})."));
        }
        // Only a shortfall that begins with "most" is a doubt. The others say that the trace has no
        // file I/O, which is also true of a program that does none.
        let thin = shortfalls.iter().find(|(_, why)| why.starts_with("most"));
        if let Some((_, why)) = thin.filter(|_| self.lost.len() >= ENOUGH_TO_JUDGE) {
            doubts.push(format!(
                "{ENOUGH_TO_JUDGE} files or more were changed or deleted, but the trace is too thin: {why}."
            ));
        }
        doubts
    }
}
