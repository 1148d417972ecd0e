//! The tree of a process's memory areas: a maple tree from Linux 6.1, a red-black tree before.

use crate::Kernel;
use crate::bytes::u64_at;
use crate::layout::{Maple, RedBlack, VmaTree};

const MAX_DEPTH: u32 = 48;
/// Maple nodes have this size and alignment. A pointer to one has its type in the low bits.
const NODE: usize = 256;
const LEAF: u64 = 1;
const BRANCH: u64 = 2;
const BRANCH_WITH_GAPS: u64 = 3;

impl Kernel {
    /// The `vm_area_struct` at an address. The tree may have changed meanwhile, so check that it
    /// covers that address and belongs to `mm`.
    pub(super) fn vma_at(&self, mm: u64, address: u64) -> Option<u64> {
        match &self.layout.vma_tree {
            VmaTree::RedBlack(at) => self.in_red_black(at, mm, address),
            VmaTree::Maple(at) => self.in_maple(at, mm, address),
        }
    }

    fn in_red_black(&self, at: &RedBlack, mm: u64, address: u64) -> Option<u64> {
        let (mut node, vma) = (self.memory.field(mm, at.root).ok()?, &self.layout.vma);
        for _ in 0..MAX_DEPTH {
            if node == 0 {
                break;
            }
            let area = node.wrapping_sub(at.node);
            let [start, end, left, right] =
                self.memory.fields(area, [vma.start, vma.end, at.left, at.right]).ok()?;
            if (start..end).contains(&address) {
                return Some(area);
            }
            node = if address < start { left } else { right };
        }
        None
    }

    fn in_maple(&self, at: &Maple, mm: u64, address: u64) -> Option<u64> {
        // A root that is not a node covers address 0 alone, which no area does.
        let mut pointer = self.memory.field(mm, at.root).ok().filter(|root| root & 3 == 2)?;
        for _ in 0..MAX_DEPTH {
            let kind = pointer >> 3 & 0xf;
            let (pivots, slots) = match kind {
                LEAF | BRANCH => (at.pivots as usize, at.slots as usize),
                BRANCH_WITH_GAPS => (at.gap_pivots as usize, at.gap_slots as usize),
                _ => break,
            };
            let mut node = [0; NODE];
            self.memory.read(pointer & !(NODE as u64 - 1), &mut node).ok()?;
            let index = slot_of(node.get(pivots..slots)?, address);
            pointer = u64_at(&node, slots + index * 8).filter(|&slot| slot != 0)?;
            if kind == LEAF {
                return (pointer & 3 == 0).then_some(pointer);
            }
        }
        None
    }
}

/// Slot `i` of a maple node covers the addresses above pivot `i - 1`, up to pivot `i`. The last
/// slot in use may have no pivot of its own.
fn slot_of(pivots: &[u8], address: u64) -> usize {
    let is_below = |&index: &usize| {
        u64_at(pivots, index * 8).is_some_and(|pivot| pivot < address && (pivot != 0 || index == 0))
    };
    (0..pivots.len() / 8).take_while(is_below).count()
}
