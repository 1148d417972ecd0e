//! The ELF core files of QEMU's `dump-guest-memory`.

use std::fs::File;
use std::os::unix::fs::FileExt;

use uw_driver::{Backing, PhysAddr, Ram, Region, VcpuState};

use super::{Dump, DumpFault, MAX_PHYSICAL};
use crate::bytes::{notes, u16_at, u32_at, u64_at};

const ET_CORE: u16 = 4;
const EM_X86_64: u16 = 62;
const PT_LOAD: u32 = 1;
const PT_NOTE: u32 = 4;
const SEGMENT_SIZE: usize = 56;
/// With this many segments or more, the count is in the first section header.
const PN_XNUM: u16 = 0xffff;
const MAX_SEGMENTS: u32 = 1 << 18;
/// Every read searches the regions in turn.
const MAX_REGIONS: usize = 256;
const MAX_NOTES: u64 = 8 << 20;

const DAMAGED: DumpFault = DumpFault::Unsupported("an ELF file with damaged headers");

#[derive(Clone, Copy)]
struct Segment {
    kind: u32,
    offset: u64,
    physical: u64,
    length: u64,
}

pub(super) fn open(file: &File, size: u64, backing: &Backing) -> Result<Dump, DumpFault> {
    let read = |offset: u64, length: u64| {
        require_within(size, offset, length)?;
        let mut bytes = vec![0; length as usize];
        file.read_exact_at(&mut bytes, offset)?;
        Ok(bytes)
    };
    let segments = segments(read)?;
    let mut vcpus = Vec::new();
    if let Some(segment) = segments.iter().find(|segment| segment.kind == PT_NOTE) {
        let bytes = read(segment.offset, segment.length.min(MAX_NOTES))?;
        vcpus.extend(notes(&bytes, b"QEMU", 0).filter_map(vcpu));
    }
    let mut loads: Vec<_> =
        segments.into_iter().filter(|load| load.kind == PT_LOAD && load.length > 0).collect();
    let last = loads.iter().max_by_key(|load| load.offset.saturating_add(load.length));
    let last = last.ok_or(DumpFault::Unsupported("an ELF dump that holds no memory"))?;
    require_within(size, last.offset, last.length)?;
    loads.sort_by_key(|load| load.physical);
    Ok(Dump { ram: Ram::new(regions(&loads, backing)?), vcpus })
}

fn require_within(size: u64, offset: u64, length: u64) -> Result<(), DumpFault> {
    match offset.checked_add(length).ok_or(DAMAGED)? {
        expected if expected > size => Err(DumpFault::CutOff { size, expected }),
        _ => Ok(()),
    }
}

fn segments(
    read: impl Fn(u64, u64) -> Result<Vec<u8>, DumpFault>,
) -> Result<Vec<Segment>, DumpFault> {
    let header = read(0, 64)?;
    if u16_at(&header, 16) != Some(ET_CORE) {
        return Err(DumpFault::Unsupported("an ELF file, but not a memory dump"));
    }
    if header[4..6] != [2, 1] || u16_at(&header, 18) != Some(EM_X86_64) {
        return Err(DumpFault::Unsupported("a dump of a guest that was not running x86-64 code"));
    }
    let word = |at| u64_at(&header, at).ok_or(DAMAGED);
    let count = match u16_at(&header, 56).ok_or(DAMAGED)? {
        PN_XNUM => u32_at(&read(word(40)?, 64)?, 44).ok_or(DAMAGED)?,
        count => count.into(),
    };
    if count > MAX_SEGMENTS || u16_at(&header, 54) != Some(SEGMENT_SIZE as u16) {
        return Err(DAMAGED);
    }
    let table = read(word(32)?, u64::from(count) * SEGMENT_SIZE as u64)?;
    let segments = table.chunks_exact(SEGMENT_SIZE).map(|entry| {
        let (kind, offset) = (u32_at(entry, 0)?, u64_at(entry, 8)?);
        Some(Segment { kind, offset, physical: u64_at(entry, 24)?, length: u64_at(entry, 32)? })
    });
    segments.collect::<Option<_>>().ok_or(DAMAGED)
}

/// Joins segments that adjoin or overlap into regions. A dump taken with paging lists each piece of
/// RAM once for every place where it is mapped.
fn regions(sorted: &[Segment], backing: &Backing) -> Result<Vec<Region>, DumpFault> {
    let mut regions: Vec<Region> = Vec::new();
    for &Segment { offset, physical, length, .. } in sorted {
        if physical >= MAX_PHYSICAL {
            return Err(DAMAGED);
        }
        let continued = regions.last_mut().filter(|last| {
            let into = physical - last.start.0;
            into <= last.length && last.offset + into == offset
        });
        if let Some(last) = continued {
            last.length = last.length.max(physical - last.start.0 + length);
        } else if regions.len() < MAX_REGIONS {
            let backing = backing.clone();
            regions.push(Region { start: PhysAddr(physical), length, backing, offset });
        } else {
            return Err(DumpFault::Unsupported("an ELF dump whose memory is in over 256 pieces"));
        }
    }
    Ok(regions)
}

/// Version 1 of QEMU's `QEMUCPUState`.
fn vcpu(note: &[u8]) -> Option<VcpuState> {
    let control = |number: usize| u64_at(note, 392 + number * 8);
    let idt_base = u64_at(note, 384).filter(|_| u32_at(note, 0) == Some(1))?;
    Some(VcpuState { cr0: control(0)?, cr3: control(3)?, cr4: control(4)?, idt_base })
}
