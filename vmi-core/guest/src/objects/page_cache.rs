//! `address_space`: a file's pages, as the kernel holds them for every process.

use std::ops::Range;

use uw_driver::PhysAddr;

use crate::address::PAGE;
use crate::layout::PageCache;
use crate::{Kernel, ReadError};

/// An XArray entry whose low bits are these is a node, or below 256 a sibling's slot.
pub(super) const INTERNAL: u64 = 0b10;
const BH_UPTODATE: u64 = 1;
const XFS_MAGIC: u64 = 0x5846_5342;
/// tmpfs, which also backs memfds and shared anonymous memory; ramfs; and hugetlbfs.
const DISKLESS_MAGICS: [u32; 3] = [0x0102_1994, 0x8584_58f6, 0x9584_58f6];
/// How many of a folio's blocks are looked at, if only some of them have content.
const MAX_BLOCKS: usize = 64;

/// A page of a file, which may not have been read or written yet.
#[derive(Clone, Copy)]
struct FilePage {
    frame: PhysAddr,
    folio: u64,
    /// Where in the folio it begins, in bytes.
    offset: u64,
    is_up_to_date: bool,
}

impl Kernel {
    /// Whether any page of the `address_space` at `pages` is dirty or under writeback.
    pub(super) fn has_unwritten_pages(&self, pages: u64) -> Result<bool, ReadError> {
        let (cache, marks) = (self.layout.page_cache?, self.layout.writeback?.marks);
        Ok(match self.memory.field(pages, cache.tree.head)? {
            // A node's first two marks tell those two states of all that is beneath it.
            node if node & 3 == INTERNAL => {
                self.memory.fields(node - INTERNAL, [marks, marks + 8])? != [0, 0]
            }
            page if page & 3 == 0 && page != 0 => {
                self.memory.field(page, 0)? & cache.unwritten != 0
            }
            _ => false,
        })
    }

    /// The offsets and bytes of what the `address_space` at `pages` holds of a range.
    pub(crate) fn cached_runs(&self, pages: u64, range: Range<u64>) -> Vec<(u64, Vec<u8>)> {
        let mut runs: Vec<(u64, Vec<u8>)> = Vec::new();
        let mut buffer = [0; PAGE as usize];
        for index in range.start / PAGE..range.end.div_ceil(PAGE) {
            let Some(page) = self.file_page(pages, index) else { continue };
            let parts = self.iomap_parts(pages, page).unwrap_or_else(|| self.valid_parts(page));
            // A page that was evicted during the copy may hold another file's bytes by now.
            let is_copied = self.memory.ram.read_once(page.frame, &mut buffer).is_ok()
                && self.file_page(pages, index).is_some_and(|now| now.frame == page.frame);
            let base = index * PAGE;
            let wanted = range.start.saturating_sub(base)..range.end - base;
            for part in parts.into_iter().filter(|_| is_copied) {
                let (start, end) = (part.start.max(wanted.start), part.end.min(wanted.end));
                let bytes = buffer.get(start as usize..end as usize).unwrap_or_default();
                match runs.last_mut() {
                    _ if bytes.is_empty() => {}
                    Some((at, run)) if *at + run.len() as u64 == base + start => run.extend(bytes),
                    _ => runs.push((base + start, bytes.to_vec())),
                }
            }
        }
        runs
    }

    /// The parts of a page that hold its file's content.
    ///
    /// Where blocks are smaller than pages, as on a small ext4 volume, a write fills only its own
    /// blocks, and their `buffer_head`s say which those are.
    fn valid_parts(&self, page: FilePage) -> Vec<Range<u64>> {
        let mut parts = Vec::from_iter(page.is_up_to_date.then_some(0..PAGE));
        let Some(at) = self.layout.buffer_head.filter(|_| parts.is_empty()) else { return parts };
        let (mut block, mut start) = (self.memory.field(page.folio, at.first).unwrap_or(0), 0);
        let within = |offset: u64| offset.saturating_sub(page.offset).min(PAGE);
        for _ in 0..MAX_BLOCKS {
            let fields = self.memory.fields(block, [at.folio, at.next, at.state, at.size]);
            let [folio, next, state, size] = fields.unwrap_or_default();
            if folio != page.folio || !(512..=PAGE).contains(&size) || within(start) == PAGE {
                break;
            }
            parts.extend((state & BH_UPTODATE != 0).then(|| within(start)..within(start + size)));
            (block, start) = (next, start + size);
        }
        parts
    }

    /// The parts of a page that hold content, if it is in a partly filled folio of XFS. Such a
    /// folio has a bit for each of its blocks.
    fn iomap_parts(&self, pages: u64, page: FilePage) -> Option<Vec<Range<u64>>> {
        let (memory, inode) = (&self.memory, &self.layout.inode);
        let at = self.layout.iomap_state.filter(|_| !page.is_up_to_date)?;
        let host = memory.field(pages, self.layout.inode_status.ok()?.host).ok()?;
        memory.follow(host, [inode.superblock, inode.magic]).ok().filter(|&it| it == XFS_MAGIC)?;
        let bits = memory
            .field(host, at.block_bits)
            .ok()
            .map(|it| it as u8)
            .filter(|it| (9..=16).contains(it))?;
        let state = memory.field(page.folio, at.of_folio).ok()?;
        let is_filled = |start: &u64| {
            let block = page.offset.wrapping_add(*start) >> bits;
            memory
                .field(state, at.filled + block / 64 * 8)
                .is_ok_and(|it| it >> (block % 64) & 1 == 1)
        };
        let step = PAGE.min(1 << bits);
        Some((0..PAGE).step_by(step as usize).filter(is_filled).map(|it| it..it + step).collect())
    }

    /// Where page `index` of the `address_space` at `pages` is, if it has been read or written.
    pub fn cached_page(&self, pages: u64, index: u64) -> Option<PhysAddr> {
        self.file_page(pages, index).filter(|page| page.is_up_to_date).map(|page| page.frame)
    }

    /// Where page `index` of the `address_space` at `pages` is, whether or not it has been filled.
    pub(super) fn page_frame(&self, pages: u64, index: u64) -> Option<PhysAddr> {
        self.file_page(pages, index).map(|page| page.frame)
    }

    /// Whether page `index` is known never to have been written. Only a file with no disk behind it
    /// shows this: its slot is then empty, where a page that is swapped out leaves an entry.
    pub(crate) fn is_hole(&self, pages: u64, index: u64) -> bool {
        let Ok(at) = self.layout.inode_status else { return false };
        let inode = &self.layout.inode;
        let magic = self.memory.follow(pages, [at.host, inode.superblock, inode.magic]);
        magic.is_ok_and(|magic| DISKLESS_MAGICS.contains(&(magic as u32)))
            && matches!(self.cache_entry(pages, index), Some((0, _)))
    }

    fn file_page(&self, pages: u64, index: u64) -> Option<FilePage> {
        let PageCache { vmemmap_base, page_struct_size, up_to_date, .. } =
            self.layout.page_cache.ok()?;
        let word = |object, offset| self.memory.field(object, offset).ok();
        let (folio, within) = self.cache_entry(pages, index).filter(|(it, _)| it & 3 == 0)?;
        let number = folio.checked_sub(word(vmemmap_base, 0)?)? / page_struct_size;
        Some(FilePage {
            frame: PhysAddr(number.checked_add(within)?.checked_mul(PAGE)?),
            folio,
            offset: within * PAGE,
            is_up_to_date: word(folio, 0)? & up_to_date != 0,
        })
    }

    /// The tree's entry for page `index`, or 0 if it has none, and which of the entry's pages it
    /// is.
    ///
    /// A large folio fills several slots, or one slot high in the tree. Kernels without folios
    /// repeat a huge page's head in each slot, and such a page counts as unreadable.
    fn cache_entry(&self, pages: u64, index: u64) -> Option<(u64, u64)> {
        let tree = self.layout.page_cache.ok()?.tree;
        let word = |object, offset| self.memory.field(object, offset).ok();
        let (mut entry, mut within) = (word(pages, tree.head)?, index);
        if entry & 3 != INTERNAL && index > 0 {
            return Some((0, 0));
        }
        for _ in 0..8 {
            if entry & 3 != INTERNAL {
                break;
            }
            let node = entry - INTERNAL;
            let shift = u32::from(word(node, tree.shift)? as u8);
            let mut slot = within.checked_shr(shift)?;
            if slot >= 64 {
                return Some((0, 0));
            }
            entry = word(node, tree.slots + slot * 8)?;
            if entry & 3 == INTERNAL && entry < 256 {
                slot = entry >> 2;
                entry = word(node, tree.slots + slot * 8)?;
            } else if entry != 0 && word(node, tree.slots + (slot ^ 1) * 8)? == entry {
                return None;
            }
            within = within.checked_sub(slot << shift)?;
        }
        Some((entry, within))
    }
}
