//! The tree of a process's memory areas: a maple tree from Linux 6.1, a red-black tree before.

use crate::bytes::u64_at;
use crate::layout::{MapleOffsets, RedBlackOffsets, VmaTree};
use crate::{Kernel, ReadError, VirtAddr};

const MAX_DEPTH: u32 = 48;
/// The limit on a walk of a whole tree. Some distributions let a process have half this many areas,
/// and each area can have a gap beside it.
const MAX_STEPS: usize = 1 << 22;
/// Maple nodes have this size and alignment. A pointer to one has its type in the low bits.
const NODE: usize = 256;
const LEAF: u64 = 1;
const BRANCH: u64 = 2;
const BRANCH_WITH_GAPS: u64 = 3;

/// What a walk of a whole tree has yet to look at.
enum Visit {
    Area(u64),
    /// With the last address that it covers, and its depth.
    Node(u64, u64, u32),
}

impl Kernel {
    /// The `vm_area_struct` at an address. The tree may have changed meanwhile, so check that it
    /// covers that address and belongs to `mm`.
    pub(super) fn vma_at(&self, mm: u64, address: u64) -> Option<u64> {
        match &self.layout.vma_tree {
            VmaTree::RedBlack(at) => self.in_red_black(at, mm, address),
            VmaTree::Maple(at) => self.in_maple(at, mm, address),
        }
    }

    /// Every `vm_area_struct` in the tree, lowest first. The tree may have changed meanwhile.
    pub(super) fn all_vmas(&self, mm: u64) -> Result<Vec<u64>, ReadError> {
        let root = match &self.layout.vma_tree {
            VmaTree::RedBlack(at) => self.memory.field(mm, at.root)?,
            VmaTree::Maple(at) => self.memory.field(mm, at.root)?,
        };
        let (mut waiting, mut areas) = (vec![Visit::Node(root, u64::MAX, 0)], Vec::new());
        for _ in 0..MAX_STEPS {
            match (waiting.pop(), &self.layout.vma_tree) {
                (None, _) => return Ok(areas),
                (Some(Visit::Area(0) | Visit::Node(0, ..)), _) => {}
                (Some(Visit::Area(area)), _) => areas.push(area),
                (Some(Visit::Node(.., MAX_DEPTH..)), _) => break,
                (Some(Visit::Node(node, last, depth)), VmaTree::RedBlack(at)) => {
                    let area = node.wrapping_sub(at.node);
                    let children = self.memory.fields(area, [at.left, at.right])?;
                    let [left, right] = children.map(|it| Visit::Node(it, last, depth + 1));
                    waiting.extend([right, Visit::Area(area), left]);
                }
                (Some(Visit::Node(pointer, last, depth)), VmaTree::Maple(at)) => {
                    let slots = self.maple_slots(at, pointer, last, depth);
                    waiting.extend(
                        slots.ok_or(ReadError::Inconsistent(VirtAddr(mm)))?.into_iter().rev(),
                    );
                }
            }
        }
        Err(ReadError::Inconsistent(VirtAddr(mm)))
    }

    /// The slots in use of a node that covers the addresses up to `last`.
    fn maple_slots(
        &self,
        at: &MapleOffsets,
        pointer: u64,
        last: u64,
        depth: u32,
    ) -> Option<Vec<Visit>> {
        let (node, pivots, slots) = self.maple_node(at, pointer)?;
        let pivots = node.get(pivots..slots)?;
        let visit = |index: usize| {
            let slot = u64_at(&node, slots + index * 8)?;
            let pivot = u64_at(pivots, index * 8).filter(|&pivot| pivot != 0 || index == 0);
            Some(match pointer >> 3 & 0xf {
                // The low bits mark a slot that is only reserved.
                LEAF => Visit::Area(if slot & 3 == 0 { slot } else { 0 }),
                _ => Visit::Node(slot, pivot.unwrap_or(last), depth + 1),
            })
        };
        (0..=slot_of(pivots, last)).map(visit).collect()
    }

    /// A node's bytes, and where in them its pivots and its slots begin.
    #[inline]
    fn maple_node(&self, at: &MapleOffsets, pointer: u64) -> Option<([u8; NODE], usize, usize)> {
        let (pivots, slots) = match pointer >> 3 & 0xf {
            LEAF | BRANCH => (at.pivots as usize, at.slots as usize),
            BRANCH_WITH_GAPS => (at.gap_pivots as usize, at.gap_slots as usize),
            _ => return None,
        };
        let mut node = [0; NODE];
        self.memory.read(pointer & !(NODE as u64 - 1), &mut node).ok()?;
        Some((node, pivots, slots))
    }

    fn in_red_black(&self, at: &RedBlackOffsets, mm: u64, address: u64) -> Option<u64> {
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

    fn in_maple(&self, at: &MapleOffsets, mm: u64, address: u64) -> Option<u64> {
        // A root that is not a node covers address 0 alone, which no area does.
        let mut pointer = self.memory.field(mm, at.root).ok().filter(|root| root & 3 == 2)?;
        for _ in 0..MAX_DEPTH {
            let kind = pointer >> 3 & 0xf;
            let (node, pivots, slots) = self.maple_node(at, pointer)?;
            let index = slot_of(node.get(pivots..slots)?, address);
            pointer = u64_at(&node, slots + index * 8).filter(|&slot| slot != 0)?;
            if kind == LEAF {
                return (pointer & 3 == 0).then_some(pointer);
            }
        }
        None
    }
}

/// The index of the slot that covers an address. Slot `i` of a maple node covers the addresses
/// above pivot `i - 1`, up to pivot `i`. The last slot in use may have no pivot of its own.
fn slot_of(pivots: &[u8], address: u64) -> usize {
    let is_below = |&index: &usize| {
        u64_at(pivots, index * 8).is_some_and(|pivot| pivot < address && (pivot != 0 || index == 0))
    };
    (0..pivots.len() / 8).take_while(is_below).count()
}
