//! The kernel's circular lists, read without their locks.

use std::collections::HashSet;

use crate::memory::Memory;
use crate::{ReadError, VirtAddr};

/// Far more tasks than a guest can hold in practice.
pub const MAX_ENTRIES: usize = 1 << 19;
const STRICT_TRIES: usize = 4;
const LENIENT_TRIES: usize = 2;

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

fn walk(memory: &Memory, head: u64, strict: bool) -> Result<Vec<u64>, ReadError> {
    let mut links = Vec::new();
    let mut seen = HashSet::new();
    let mut link = memory.field(head, 0)?;
    while link != head {
        let [next, previous] = memory.fields(link, [0, 8])?;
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
