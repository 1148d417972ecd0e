//! Mapping, protecting and advising on memory.

use super::io::{RANGES, VECTOR_IN, VECTOR_OUT};
use crate::constants::memory::*;
use crate::numerals::Hex;
use crate::printer::Printer;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    brk(Pointer) -> Location;
    mmap(Pointer, Ulong, LongFlags(&PROTECTION), Scalar(map_flags), Fd, HexLong) -> Location;
    mmap2(Pointer, Ulong, LongFlags(&PROTECTION), Scalar(map_flags), Fd, PAGE_OFFSET) -> Location;
    munmap | mlock | munlock(Pointer, Ulong);
    mprotect(Pointer, Ulong, LongFlags(&PROTECTION));
    pkey_mprotect(Pointer, Ulong, LongFlags(&PROTECTION), Int);
    pkey_alloc(HexLong, LongFlags(&PKEY));
    pkey_free(Int);
    mremap(Pointer, Ulong, Ulong, LongFlags(&MREMAP), Choose(1, destination)) -> Location;
    msync(Pointer, Ulong, Flags(&MSYNC));
    mincore(Pointer, Ulong, Memory(residence));
    madvise(Pointer, Ulong, Named(&MADVISE));
    process_madvise(Fd, RANGES, Ulong, Named(&MADVISE), HexInt);
    process_mrelease(Fd, HexInt);
    process_vm_readv(Int, VECTOR_OUT, Ulong, RANGES, Ulong, Ulong);
    process_vm_writev(Int, VECTOR_IN, Ulong, RANGES, Ulong, Ulong);
    mlock2(Pointer, Ulong, Flags(&MLOCK));
    mlockall(Flags(&MLOCKALL));
    munlockall();
    mseal(Pointer, Ulong, HexLong);
    map_shadow_stack(Pointer, Ulong, HexInt) -> Location;
    remap_file_pages(Pointer, Ulong, LongFlags(&PROTECTION), Ulong, Scalar(map_flags));
    mbind(Pointer, Ulong, Named(&POLICY), Pointer, Ulong, Flags(&MBIND));
    set_mempolicy(Named(&POLICY), Pointer, Ulong);
    get_mempolicy(Pointer, Pointer, Ulong, Pointer, LongFlags(&GET_POLICY));
    set_mempolicy_home_node(Pointer, Ulong, Ulong, HexLong);
    migrate_pages(Int, Ulong, Pointer, Pointer);
    move_pages(Int, Ulong, Pointer, Pointer, Pointer, Flags(&MOVE_PAGES));
    membarrier(Named(&MEMBARRIER), Flags(&MEMBARRIER_FLAGS), Choose(1, processor));
    memfd_secret(HexInt) -> Descriptor;
    userfaultfd(Flags(&USERFAULTFD)) -> Descriptor;
}

calls! { I386:
    mmap(Memory(old_mmap)) -> Location;
}

const PAGE_OFFSET: Arg = Scalar(|p, pages| put!(p, "{}", Hex(pages << 12)));

fn map_flags(p: &mut Printer<'_>, flags: u64) {
    const HUGE: u64 = 0x3f << 26;
    put!(p, "{}{}", MAP_TYPE.one(flags & 0xf), MAP.more(flags & !0xf & !HUGE));
    if flags & HUGE != 0 {
        put!(p, "|{}<<MAP_HUGE_SHIFT", (flags & HUGE) >> 26);
    }
}

fn destination(p: &Printer<'_>) -> &'static [Arg] {
    const MAY_MOVE_AND_FIXED: u64 = 3;
    if p.near(-1) & MAY_MOVE_AND_FIXED == MAY_MOVE_AND_FIXED { &[Pointer] } else { &[] }
}

fn processor(p: &Printer<'_>) -> &'static [Arg] {
    if p.near(-1) & 1 == 0 { &[] } else { &[Int] }
}

fn residence(p: &mut Printer<'_>, address: u64) {
    let pages = p.near(-1).div_ceil(4096);
    p.at_exit().array(address, pages, 1, |p, d| put!(p, "{}", d.number() & 1));
}

/// i386's first `mmap` takes its six arguments from memory.
fn old_mmap(p: &mut Printer<'_>, address: u64) {
    p.with(address, 24, |p, d| {
        p.address(d.word(0));
        put!(p, ", {}, {}, ", d.word(1), PROTECTION.flags(d.word(2)));
        map_flags(p, d.word(3));
        put!(p, ", ");
        p.descriptor(d.i32(16));
        put!(p, ", {}", Hex(d.word(5)));
    });
}
