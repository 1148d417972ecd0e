//! `fcntl` and its commands.

use super::file::{OPEN_FLAGS, open_flags};
use super::signal::{SIGNAL, signal};
use crate::constants::file::*;
use crate::data::{Data, Size};
use crate::numerals::Hex;
use crate::printer::Printer;
use crate::shape::Shape;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    fcntl | fcntl64(Fd, Named(&FCNTL), Choose(1, operand)) -> Noted(result);
}

const FCNTL64: u32 = 221;

const LOCK: Shape = Shape { size: Size::ByAbi(28, 16), show: |p, d| lock(p, d, d.word) };
const LOCK64: Shape = Shape { size: Size::ByAbi(28, 24), show: |p, d| lock(p, d, 8) };
const OWNER: Shape = Shape {
    size: Size::Bytes(8),
    show: |p, d| put!(p, "{{type={}, pid={}}}", OWNER_TYPE.one(d.u32(0)), d.i32(4)),
};

fn operand(p: &Printer<'_>) -> &'static [Arg] {
    let large = p.call.number == FCNTL64;
    match p.near(-1) as u32 {
        0 | 8 | 1030 | 1031 => &[Long],
        1 | 3 | 9 | 11 | 1025 | 1032 | 1034 => &[],
        2 => &[Flags(&FD_FLAGS)],
        4 => &[OPEN_FLAGS],
        5 => &[Out(&LOCK)],
        6 | 7 => &[In(&LOCK)],
        10 => &[SIGNAL],
        12 if large => &[Out(&LOCK64)],
        13 | 14 if large => &[In(&LOCK64)],
        15 => &[In(&OWNER)],
        16 => &[Out(&OWNER)],
        36 => &[Out(&LOCK64)],
        37 | 38 => &[In(&LOCK64)],
        1024 => &[Named(&LOCK_TYPE)],
        1026 => &[LongFlags(&NOTIFY)],
        1033 => &[LongFlags(&SEALS)],
        _ => &[HexLong],
    }
}

fn result(p: &mut Printer<'_>, value: u64) {
    match p.call.args[1] as u32 {
        0 | 1030 => p.descriptor(value as i32),
        1 if value != 0 => put!(p, "{value:#x} (flags {})", FD_FLAGS.flags(value)),
        3 => put!(p, "{} (flags {})", Hex(value), open_flags(value)),
        11 if value != 0 => put!(p, "{value} ({})", signal(value)),
        1025 => put!(p, "{} ({})", Hex(value), LOCK_TYPE.one(value)),
        1034 if value != 0 => put!(p, "{value:#x} (seals {})", SEALS.flags(value)),
        _ => put!(p, "{value}"),
    }
}

/// Shows a `struct flock`. `offset` is the size of an `off_t`.
fn lock(p: &mut Printer<'_>, d: Data<'_>, offset: usize) {
    put!(p, "{{l_type={}, l_whence={}", LOCK_TYPE.one(d.u16(0)), WHENCE.one(d.u16(2)));
    put!(p, ", l_start={}, l_len={}", d.signed(d.word, offset), d.signed(d.word + offset, offset));
    if matches!(p.call.args[1] as u32, 5 | 12 | 36) {
        put!(p, ", l_pid={}", d.i32(d.word + 2 * offset));
    }
    put!(p, "}}");
}
