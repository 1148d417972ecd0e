//! `address_space`: a file's pages, as the kernel holds them for every process.

use uw_driver::PhysAddr;

use crate::Kernel;
use crate::address::PAGE;

/// An XArray entry whose low bits are these is a node, or below 256 a sibling's slot.
const INTERNAL: u64 = 0b10;

#[derive(Clone, Copy, Debug)]
pub struct PageCache {
    head: u64,
    shift: u64,
    slots: u64,
    first_page: u64,
    page_size: u64,
    up_to_date: u64,
}

impl PageCache {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        Some(Self {
            head: kernel.offset_of("address_space.i_pages.xa_head")?,
            shift: kernel.offset_of("xa_node.shift")?,
            slots: kernel.offset_of("xa_node.slots")?,
            first_page: kernel.memory.field(kernel.symbol("vmemmap_base")?.0, 0).ok()?,
            page_size: kernel.size_of("page").filter(|&size| size > 0)?,
            up_to_date: 1u64.checked_shl(kernel.constant("PG_uptodate")?)?,
        })
    }

    /// Where page `index` of the `address_space` at `pages` is, if it has been read or written.
    ///
    /// A large folio fills several slots, or one slot high in the tree. Kernels without folios
    /// repeat a huge page's head in each slot, and such a page counts as absent.
    pub fn frame(&self, kernel: &Kernel, pages: u64, index: u64) -> Option<PhysAddr> {
        let word = |object, offset| kernel.memory.field(object, offset).ok();
        let (mut entry, mut within) = (word(pages, self.head)?, index);
        if entry & 3 != INTERNAL && index > 0 {
            return None;
        }
        for _ in 0..8 {
            if entry & 3 != INTERNAL {
                break;
            }
            let node = entry - INTERNAL;
            let shift = u32::from(word(node, self.shift)? as u8);
            let mut slot = within.checked_shr(shift).filter(|&slot| slot < 64)?;
            entry = word(node, self.slots + slot * 8)?;
            if entry & 3 == INTERNAL && entry < 256 {
                slot = entry >> 2;
                entry = word(node, self.slots + slot * 8)?;
            } else if word(node, self.slots + (slot ^ 1) * 8)? == entry {
                return None;
            }
            within = within.checked_sub(slot << shift)?;
        }
        let ready = entry & 3 == 0 && word(entry, 0)? & self.up_to_date != 0;
        let number = entry.checked_sub(self.first_page)? / self.page_size;
        ready.then_some(PhysAddr(number.checked_add(within)?.checked_mul(PAGE)?))
    }
}
