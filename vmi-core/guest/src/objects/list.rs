//! The kernel's circular lists, read without their locks.

use std::collections::{BTreeSet, HashSet};

use crate::memory::Memory;
use crate::{ReadError, VirtAddr};

/// The longest list that is read: far more tasks than a guest can hold in practice.
pub const MAX_ENTRIES: usize = 1 << 19;
const STRICT_TRIES: usize = 4;
const LENIENT_TRIES: usize = 2;
const COLLECTING_TRIES: usize = 8;
/// The offset of a link's forward pointer.
pub const NEXT: u64 = 0;
/// The offset of a link's backward pointer.
pub const PREVIOUS: u64 = 8;

/// The objects on the list at `head`, whose links lie `offset` bytes into them.
pub fn entries(memory: &Memory, head: u64, offset: u64) -> Result<Vec<u64>, ReadError> {
    // A link that does not point back shows that an entry came or went under us. But a guest that
    // was paused halfway through such a change stays so, and its forward links are still whole.
    let mut links = walk(memory, head, true);
    for attempt in 1..STRICT_TRIES + LENIENT_TRIES {
        links = links.or_else(|_| walk(memory, head, attempt < STRICT_TRIES));
    }
    Ok(links?.into_iter().map(|link| link.wrapping_sub(offset)).collect())
}

/// The objects on a list, one at a time along `direction`. It also takes an `hlist_head`, which
/// ends in null. The walk may stray or never end, so bound it.
pub fn unchecked(
    memory: &Memory,
    head: u64,
    offset: u64,
    direction: u64,
) -> impl Iterator<Item = u64> {
    let step =
        move |&link: &u64| memory.field(link, direction).ok().filter(|&to| to != 0 && to != head);
    std::iter::successors(step(&head), step).map(move |link| link.wrapping_sub(offset))
}

/// Reads lists that change too fast to be seen whole at one moment, within one limit for them all.
pub struct ListCollector<'a> {
    memory: &'a Memory,
    steps_left: usize,
    /// Whether each walk so far has reached its list's end.
    pub is_whole: bool,
}

impl<'a> ListCollector<'a> {
    /// Makes one that follows at most `steps` links.
    pub fn new(memory: &'a Memory, steps: usize) -> Self {
        Self { memory, steps_left: steps, is_whole: true }
    }

    /// Adds the objects on a list or an hlist to `found`.
    ///
    /// An entry that is moved or removed under the walk leads it into a cycle, and it starts again.
    /// What it met on the way is kept, so the caller must check each object.
    pub fn collect(&mut self, head: u64, offset: u64, found: &mut BTreeSet<u64>) {
        for _ in 0..COLLECTING_TRIES {
            let (mut link, mut seen) = (head, HashSet::new());
            while self.steps_left > 0 {
                self.steps_left -= 1;
                link = match self.memory.field(link, NEXT) {
                    Ok(next) if next == head || next == 0 => return,
                    Ok(next) if seen.insert(next) => next,
                    _ => break,
                };
                found.insert(link.wrapping_sub(offset));
            }
        }
        self.is_whole = false;
    }
}

fn walk(memory: &Memory, head: u64, strict: bool) -> Result<Vec<u64>, ReadError> {
    let mut links = Vec::new();
    let mut seen = HashSet::new();
    let mut link = memory.field(head, NEXT)?;
    while link != head {
        let [next, previous] = memory.fields(link, [NEXT, PREVIOUS])?;
        let sound =
            if strict { previous == *links.last().unwrap_or(&head) } else { seen.insert(link) };
        if !sound || links.len() == MAX_ENTRIES {
            return Err(ReadError::Inconsistent(VirtAddr(link)));
        }
        links.push(link);
        link = next;
    }
    Ok(links)
}
