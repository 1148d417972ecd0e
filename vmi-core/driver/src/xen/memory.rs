//! A domain's RAM, through foreign mappings.

use std::io;
use std::ops::Range;
use std::sync::Arc;

use super::api::check;
use super::domain::XenDomain;
use crate::error::xen::Error;
use crate::mmap::Mmap;
use crate::ram::ExternalRam;
use crate::{Backing, PhysAddr, Ram, Region};

/// The size of a guest frame, in bytes.
pub const PAGE: u64 = 4096;
/// Xen's toolstack puts no RAM between these frames.
const PCI_HOLE: Range<u64> = 0xf_0000..0x10_0000;

/// Pages of a domain in our address space. They keep a destroyed domain from being freed.
#[derive(Debug)]
struct ForeignMapping {
    domain: XenDomain,
    first: u64,
    memory: Mmap,
    /// Touching a frame that the domain did not have would end in SIGBUS.
    present: Vec<bool>,
}

impl ForeignMapping {
    fn map(domain: XenDomain, frames: Range<u64>, access: i32) -> Result<Self, Error> {
        let (first, frames) = (frames.start, Vec::from_iter(frames));
        let (count, mut errors) = (frames.len(), vec![0; frames.len()]);
        let (map, handle) = (domain.host.api.xenforeignmemory_map, domain.host.memory);
        // SAFETY: both arrays have `count` entries, and the result is a new mapping of as many
        // pages.
        let memory = unsafe {
            let base = map(handle, domain.id, access, count, frames.as_ptr(), errors.as_mut_ptr());
            Mmap::adopt(base, count * PAGE as usize)
        };
        let memory = memory.ok_or_else(|| Error::last("map the domain's RAM"))?;
        Ok(Self { domain, first, memory, present: errors.iter().map(|&it| it == 0).collect() })
    }

    #[inline]
    fn at(&self, offset: u64, length: usize) -> Option<*mut u8> {
        let end = offset.checked_add(length as u64)?.div_ceil(PAGE);
        let pages = self.present.get((offset / PAGE) as usize..end as usize)?;
        self.memory.at(offset, length).filter(|_| !pages.contains(&false))
    }
}

impl ExternalRam for ForeignMapping {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        self.at(offset, buffer.len()).and_then(|_| self.memory.read(offset, buffer))
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let address = PhysAddr(self.first * PAGE + offset);
        self.domain
            .change(address, bytes.len(), |to| to.copy_from_slice(bytes))
            .map_err(io::Error::other)
    }

    fn is_mapped(&self) -> bool {
        true
    }
}

impl XenDomain {
    /// The frames that may hold RAM: those below the PCI hole, and any above it.
    pub fn frames(&self) -> Result<Vec<Range<u64>>, crate::Error> {
        let (api, handle, most) = (&self.host.api, self.host.control, self.info()?.max_pages);
        let [mut end, mut pages, mut reserve, mut promised] = [0; 4];
        // SAFETY: each pointer is to one word.
        unsafe {
            check((api.xc_domain_nr_gpfns)(handle, self.id, &mut end), "size the domain's RAM")?;
            let get_target = api.xc_domain_get_pod_target;
            let status = get_target(handle, self.id, &mut pages, &mut reserve, &mut promised);
            check(status, "see how the domain's RAM is populated")?;
        }
        // A mapping populates its frame, and Xen crashes a domain whose reserve runs out.
        if promised > reserve {
            return Err(Error::OnDemand.into());
        }
        let above = PCI_HOLE.end..end.min(PCI_HOLE.end.saturating_add(most));
        Ok([0..most.min(PCI_HOLE.start), above].into_iter().filter(|it| !it.is_empty()).collect())
    }

    pub(super) fn map(&self) -> Result<Ram, crate::Error> {
        let mut regions = Vec::new();
        for frames in self.frames()? {
            let pages = ForeignMapping::map(*self, frames, libc::PROT_READ)?;
            let Some(last) = pages.present.iter().rposition(|&present| present) else { continue };
            let (start, length) = (PhysAddr(pages.first * PAGE), (last as u64 + 1) * PAGE);
            let backing = Backing::external(Arc::new(pages));
            regions.push(Region { start, length, backing, offset: 0 });
        }
        Ok(Ram::new(regions))
    }

    /// Writes the bytes that `edit` changes, through a mapping of their own.
    pub(super) fn change(
        &self,
        address: PhysAddr,
        length: usize,
        edit: impl FnOnce(&mut [u8]),
    ) -> Result<(), Error> {
        let frames = address.0 / PAGE..address.0.saturating_add(length as u64).div_ceil(PAGE);
        let pages = ForeignMapping::map(*self, frames, libc::PROT_READ | libc::PROT_WRITE)?;
        let absent = || Error::Refused("write to the domain", io::ErrorKind::NotFound.into());
        let at = pages.at(address.0 % PAGE, length).ok_or_else(absent)?;
        let mut before = vec![0; length];
        pages.read(address.0 % PAGE, &mut before).ok_or_else(absent)?;
        let mut after = before.clone();
        edit(&mut after);
        for index in (0..length).filter(|&index| before[index] != after[index]) {
            // SAFETY: `at` checked that the whole range is mapped, and the mapping is writable.
            unsafe { at.add(index).write_volatile(after[index]) };
        }
        Ok(())
    }
}
