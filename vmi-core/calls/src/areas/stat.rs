//! What is known of a file or a file system: the `stat` family.

use std::fmt::Display;

use crate::constants::file::*;
use crate::constants::mount::{FILE_SYSTEM, MOUNT_STATE};
use crate::data::{Data, Size};
use crate::numerals::{Hex, Octal, lazy};
use crate::printer::Printer;
use crate::shape::Shape;
use crate::signature::Arg::*;

calls! { CALLS:
    stat | lstat(Path, Out(&STAT));
    fstat(Fd, Out(&STAT));
    stat64 | lstat64(Path, Out(&STAT64));
    fstat64(Fd, Out(&STAT64));
    oldstat | oldlstat(Path, Out(&OLD_STAT));
    oldfstat(Fd, Out(&OLD_STAT));
    newfstatat(DirFd, Path, Out(&STAT), Flags(&AT));
    fstatat64(DirFd, Path, Out(&STAT64), Flags(&AT));
    statx(DirFd, Path, Scalar(statx_flags), Flags(&STATX_MASK), Out(&STATX));
    statfs(Path, Out(&STATFS));
    fstatfs(Fd, Out(&STATFS));
    statfs64(Path, Ulong, Out(&STATFS64));
    fstatfs64(Fd, Ulong, Out(&STATFS64));
    ustat(Scalar(|p, number| put!(p, "{}", device(number & 0xffff_ffff))), Pointer);
    cachestat(Fd, Pointer, Pointer, HexInt);
}

const STAT: Shape = Shape {
    size: Size::ByAbi(56, 24),
    show: |p, d| match p.is_i386() {
        false => stat(p, d.u32(24).into(), d.u64(40), d.u64(48)),
        true => stat(p, d.u16(8).into(), d.word(4), d.word(5)),
    },
};
const STAT64: Shape =
    Shape { size: Size::Bytes(52), show: |p, d| stat(p, d.u32(16).into(), d.u64(32), d.u64(44)) };
const OLD_STAT: Shape = Shape {
    size: Size::Bytes(20),
    show: |p, d| stat(p, d.u16(4).into(), d.u16(12).into(), d.u32(16).into()),
};
const STATX: Shape = Shape { size: Size::Bytes(48), show: statx };
const STATFS: Shape = Shape { size: Size::ByAbi(88, 48), show: |p, d| statfs(p, d, d.word) };
const STATFS64: Shape = Shape { size: Size::Bytes(68), show: |p, d| statfs(p, d, 8) };

/// Shows a file's type and permissions.
pub fn file_mode(mode: u64) -> impl Display {
    lazy(move |f| {
        let kind = mode & 0o170000;
        if kind != 0 {
            let Some(name) = FILE_TYPE.name(kind) else { return Octal(mode).fmt(f) };
            write!(f, "{name}|")?;
        }
        write!(f, "{}{}", SPECIAL_MODE.before(mode & 0o7000), Octal(mode & !0o177000))
    })
}

/// Shows a device number as `makedev(major, minor)`.
pub fn device(number: u64) -> impl Display {
    let major = (number >> 8 & 0xfff) | (number >> 32 & 0xffff_f000);
    let minor = (number & 0xff) | (number >> 12 & 0xffff_ff00);
    lazy(move |f| write!(f, "makedev({}, {})", Hex(major), Hex(minor)))
}

fn stat(p: &mut Printer<'_>, mode: u64, rdev: u64, size: u64) {
    put!(p, "{{st_mode={}, ", file_mode(mode));
    match mode & 0o170000 {
        0o20000 | 0o60000 => put!(p, "st_rdev={}, ...}}", device(rdev)),
        _ => put!(p, "st_size={size}, ...}}"),
    }
}

fn statx_flags(p: &mut Printer<'_>, flags: u64) {
    put!(p, "{}{}", STATX_SYNC.flags(flags & 0x6000), AT.more(flags as u32 & !0x6000));
}

fn statx(p: &mut Printer<'_>, d: Data<'_>) {
    let (mask, attributes) = (d.u32(0), STATX_ATTRIBUTES.flags(d.u64(8)));
    put!(p, "{{stx_mask={}, stx_attributes={attributes}", STATX_MASK.flags(mask));
    if mask & 0x3 != 0 {
        put!(p, ", stx_mode={}", file_mode(d.u16(28).into()));
    }
    if mask & 0x200 != 0 {
        put!(p, ", stx_size={}", d.u64(40));
    }
    put!(p, ", ...}}");
}

/// Shows a `struct statfs`. `count` is the size of the five counts in the middle.
fn statfs(p: &mut Printer<'_>, d: Data<'_>, count: usize) {
    put!(p, "{{f_type={}, f_bsize={}", FILE_SYSTEM.one(d.word(0)), d.word(1));
    for (index, name) in ["blocks", "bfree", "bavail", "files", "ffree"].iter().enumerate() {
        put!(p, ", f_{name}={}", d.unsigned(2 * d.word + index * count, count));
    }
    let id = d.part(2 * d.word + 5 * count, 8);
    let rest = d.part(2 * d.word + 5 * count + 8, 3 * d.word);
    put!(p, ", f_fsid={{val=[{}, {}]}}", Hex(id.unsigned(0, 4)), Hex(id.unsigned(4, 4)));
    put!(p, ", f_namelen={}, f_frsize={}", rest.word(0), rest.word(1));
    put!(p, ", f_flags={}}}", MOUNT_STATE.flags(rest.word(2)));
}
