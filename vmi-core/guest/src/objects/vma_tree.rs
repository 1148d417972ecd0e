//! The tree of a process's memory areas: a maple tree from Linux 6.1, a red-black tree before.

use std::ops::RangeInclusive;

use crate::bytes::u64_at;
use crate::layout::{Maple, RedBlack, VmaTree};
use crate::{Kernel, ReadError, VirtAddr};

const MAX_DEPTH: u32 = 48;
/// Maple nodes have this size and alignment. A pointer to one has its type in the low bits.
const NODE: usize = 256;
const LEAF: u64 = 1;
const BRANCH: u64 = 2;
const BRANCH_WITH_GAPS: u64 = 3;

/// A walk over the areas that overlap a range of addresses, in order.
pub struct Walk<'a, F> {
    pub kernel: &'a Kernel,
    pub wanted: RangeInclusive<u64>,
    /// How many more nodes and areas may be looked at.
    pub steps: u32,
    /// Takes the address of a `vm_area_struct`.
    pub visit: F,
}

impl<F: FnMut(u64) -> Result<(), ReadError>> Walk<'_, F> {
    pub fn run(mut self, mm: u64) -> Result<(), ReadError> {
        let memory = &self.kernel.memory;
        match &self.kernel.layout.vma_tree {
            VmaTree::RedBlack(at) => self.red_black(at, memory.field(mm, at.root)?, MAX_DEPTH),
            VmaTree::Maple(at) => match memory.field(mm, at.root)? {
                root if root & 3 == 2 => self.maple(at, root, 0..=u64::MAX, MAX_DEPTH),
                // A root that is not a node covers address 0 alone, which no area does.
                _ => Ok(()),
            },
        }
    }

    fn spend(&mut self, node: u64, depth: u32) -> Result<(), ReadError> {
        let left = self.steps.checked_sub(1).filter(|_| depth > 0);
        self.steps = left.ok_or(ReadError::Inconsistent(VirtAddr(node)))?;
        Ok(())
    }

    fn red_black(&mut self, at: &RedBlack, node: u64, depth: u32) -> Result<(), ReadError> {
        if node == 0 {
            return Ok(());
        }
        self.spend(node, depth)?;
        let (area, vma) = (node.wrapping_sub(at.node), &self.kernel.layout.vma);
        let [start, end, left, right] =
            self.kernel.memory.fields(area, [vma.start, vma.end, at.left, at.right])?;
        let (first, last) = (*self.wanted.start(), *self.wanted.end());
        if first < start {
            self.red_black(at, left, depth - 1)?;
        }
        if first < end && last >= start {
            (self.visit)(area)?;
        }
        if last >= end {
            self.red_black(at, right, depth - 1)?;
        }
        Ok(())
    }

    /// Slot `i` of a node covers the addresses above pivot `i - 1`, up to pivot `i`.
    fn maple(
        &mut self,
        at: &Maple,
        pointer: u64,
        covers: RangeInclusive<u64>,
        depth: u32,
    ) -> Result<(), ReadError> {
        self.spend(pointer, depth)?;
        let damaged = ReadError::Inconsistent(VirtAddr(pointer));
        let kind = pointer >> 3 & 0xf;
        let (pivots, slots) = match kind {
            LEAF | BRANCH => (at.pivots as usize, at.slots as usize),
            BRANCH_WITH_GAPS => (at.gap_pivots as usize, at.gap_slots as usize),
            _ => return Err(damaged),
        };
        let mut node = [0; NODE];
        self.kernel.memory.read(pointer & !(NODE as u64 - 1), &mut node)?;
        let pivots = node.get(pivots..slots).ok_or(damaged)?;
        let (mut low, limit) = covers.into_inner();
        for index in 0..=pivots.len() / 8 {
            // The last slot in use may have no pivot of its own.
            let pivot = u64_at(pivots, index * 8).filter(|&pivot| pivot != 0 || index == 0);
            let high = pivot.unwrap_or(limit).min(limit);
            let slot = u64_at(&node, slots + index * 8).ok_or(damaged)?;
            if high >= *self.wanted.start() && slot != 0 {
                if kind != LEAF {
                    self.maple(at, slot, low..=high, depth - 1)?;
                } else if slot & 3 == 0 {
                    self.spend(slot, depth)?;
                    (self.visit)(slot)?;
                }
            }
            if high >= limit.min(*self.wanted.end()) {
                break;
            }
            low = high + 1;
        }
        Ok(())
    }
}
