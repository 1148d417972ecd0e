//! Calls that name files: opening, linking, permissions and extended attributes.

use std::fmt::Display;

use super::stat::{device, file_mode};
use super::time::{FILE_TIMESPECS, FILE_TIMEVALS, UTIMBUF};
use crate::constants::file::*;
use crate::data::Data;
use crate::numerals::{Octal, lazy};
use crate::printer::Printer;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    open(Path, OPEN_FLAGS, Choose(1, creation_mode)) -> Descriptor;
    openat(DirFd, Path, OPEN_FLAGS, Choose(1, creation_mode)) -> Descriptor;
    openat2(DirFd, Path, Memory(open_how), Ulong) -> Descriptor;
    creat(Path, Mode) -> Descriptor;
    access(Path, Flags(&ACCESS));
    faccessat(DirFd, Path, Flags(&ACCESS));
    faccessat2(DirFd, Path, Flags(&ACCESS), Flags(&FACCESSAT));
    chdir | chroot | rmdir | unlink | acct | uselib | swapoff(Path);
    fchdir(Fd);
    getcwd(Memory(|p, address| p.at_exit().path(address)), Ulong);
    mkdir | chmod(Path, Mode);
    mkdirat | fchmodat(DirFd, Path, Mode);
    fchmodat2(DirFd, Path, Mode, Flags(&AT));
    fchmod(Fd, Mode);
    mknod(Path, Choose(2, node));
    mknodat(DirFd, Path, Choose(2, node));
    rename | link | symlink | pivot_root(Path, Path);
    renameat(DirFd, Path, DirFd, Path);
    renameat2(DirFd, Path, DirFd, Path, Flags(&RENAME));
    linkat(DirFd, Path, DirFd, Path, Flags(&AT));
    symlinkat(Path, DirFd, Path);
    unlinkat(DirFd, Path, Flags(&AT));
    readlink(Path, Received, Ulong);
    readlinkat(DirFd, Path, Received, Ulong);
    chown | lchown | chown32 | lchown32(Path, Id, Id);
    fchown | fchown32(Fd, Id, Id);
    fchownat(DirFd, Path, Id, Id, Flags(&AT));
    truncate(Path, Ulong);
    truncate64(Path, UnsignedWide);
    umask(Mode) -> Noted(|p, mask| put!(p, "{}", Octal(mask)));
    utime(Path, In(&UTIMBUF));
    utimes(Path, In(&FILE_TIMEVALS));
    futimesat(DirFd, Path, In(&FILE_TIMEVALS));
    utimensat | utimensat_time64(DirFd, Path, In(&FILE_TIMESPECS), Flags(&AT));
    getdents | getdents64(Fd, Memory(entries), Uint);
    readdir(Fd, Pointer, Uint);
    setxattr | lsetxattr(Path, Text, Memory(attribute_in), Ulong, Flags(&XATTR));
    fsetxattr(Fd, Text, Memory(attribute_in), Ulong, Flags(&XATTR));
    getxattr | lgetxattr(Path, Text, Memory(attribute_out), Ulong);
    fgetxattr(Fd, Text, Memory(attribute_out), Ulong);
    listxattr | llistxattr(Path, Choose(1, attribute_list), Ulong);
    flistxattr(Fd, Choose(1, attribute_list), Ulong);
    removexattr | lremovexattr(Path, Text);
    fremovexattr(Fd, Text);
    setxattrat | getxattrat(DirFd, Path, Flags(&AT), Text, Pointer, Ulong);
    listxattrat(DirFd, Path, Flags(&AT), Choose(1, attribute_list), Ulong);
    removexattrat(DirFd, Path, Flags(&AT), Text);
    file_getattr | file_setattr(DirFd, Path, Pointer, Ulong, Flags(&AT));
    memfd_create(Text, Flags(&MEMFD)) -> Descriptor;
}

/// The flags argument of `open`.
pub const OPEN_FLAGS: Arg = Scalar(|p, flags| put!(p, "{}", open_flags(flags & 0xffff_ffff)));

/// `O_CREAT` and `__O_TMPFILE`: without one, the mode is not used.
pub const CREATES: u64 = 0x40 | 0x40_0000;

/// Shows the access mode and the other flags of `open`.
pub fn open_flags(flags: u64) -> impl Display {
    lazy(move |f| write!(f, "{}{}", ACCESS_MODE.one(flags & 3), OPEN.more(flags & !3)))
}

fn creation_mode(p: &Printer<'_>) -> &'static [Arg] {
    if p.near(-1) & CREATES == 0 { &[] } else { &[Mode] }
}

fn open_how(p: &mut Printer<'_>, address: u64) {
    if p.near(1) < 24 {
        return p.address(address);
    }
    p.with(address, 24, |p, how| {
        put!(p, "{{flags={}", open_flags(how.u64(0)));
        if how.u64(0) & CREATES != 0 || how.u64(8) != 0 {
            put!(p, ", mode={}", Octal(how.u64(8)));
        }
        put!(p, ", resolve={}}}", RESOLVE.flags(how.u64(16)));
    });
}

fn node(p: &Printer<'_>) -> &'static [Arg] {
    const KIND: Arg = Scalar(|p, mode| put!(p, "{}", file_mode(mode & 0xffff)));
    const DEVICE: Arg = Scalar(|p, number| put!(p, "{}", device(number & 0xffff_ffff)));
    if matches!(p.near(0) & 0o170000, 0o20000 | 0o60000) { &[KIND, DEVICE] } else { &[KIND] }
}

fn entries(p: &mut Printer<'_>, address: u64) {
    p.address(address);
    let Some(length) = p.success().map(|length| length as usize) else { return };
    // `d_reclen` follows two numbers, which are narrow only in i386's old getdents.
    let field = if p.is_i386() && p.call.number == 141 { 8 } else { 16 };
    let Some(bytes) = p.at_exit().reader.memory(address, length, length) else { return };
    let data = Data { bytes, word: 0 };
    let (mut at, mut count) = (0, 0);
    while data.u16(at + field) != 0 {
        at += usize::from(data.u16(at + field));
        count += 1;
    }
    let more = if at < length { "+" } else { "" };
    put!(p, " /* {count}{more} entries */");
}

fn attribute_in(p: &mut Printer<'_>, address: u64) {
    attribute(p, address, p.near(1));
}

fn attribute_out(p: &mut Printer<'_>, address: u64) {
    let length = p.success().unwrap_or(0);
    // With no room given, the result is only the size that would be needed.
    let written = p.success().is_some() && length <= p.near(1);
    attribute(p.at_exit_if(written), address, length);
}

/// Shows an extended attribute's value, without its final NUL.
fn attribute(p: &mut Printer<'_>, address: u64, length: u64) {
    let size = (length as usize).min(p.style.string_limit.saturating_add(1));
    let value = p.reader.memory(address, size, size);
    let ended = value.is_some_and(|v| v.len() as u64 == length && v.last() == Some(&0));
    p.buffer(address, length - u64::from(ended));
}

fn attribute_list(p: &Printer<'_>) -> &'static [Arg] {
    if p.near(1) == 0 { &[Pointer] } else { &[Received] }
}
