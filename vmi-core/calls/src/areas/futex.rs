//! Futexes.

use super::time::{CLOCK_ID, TIMESPEC};
use crate::constants::process::{FUTEX, FUTEX_COMPARISON, FUTEX_OPERATION};
use crate::numerals::Hex;
use crate::printer::Printer;
use crate::signature::Arg::{self, *};

calls! { CALLS:
    futex | futex_time64(Pointer, Scalar(operation), Choose(4, operands));
    futex_waitv(Pointer, Uint, HexInt, In(&TIMESPEC), CLOCK_ID);
    futex_wake(Pointer, HexLong, Int, HexInt);
    futex_wait(Pointer, Ulong, HexLong, HexInt, In(&TIMESPEC), CLOCK_ID);
    futex_requeue(Pointer, HexInt, Int, Int);
}

const PRIVATE: u32 = 128;
const REALTIME: u32 = 256;

const BITSET: Arg = Scalar(|p, bits| match bits as u32 {
    u32::MAX => put!(p, "FUTEX_BITSET_MATCH_ANY"),
    bits => put!(p, "{}", Hex(bits.into())),
});

fn operation(p: &mut Printer<'_>, value: u64) {
    let value = value as u32;
    let command = value & !(PRIVATE | REALTIME);
    let timed = matches!(command, 0 | 9 | 11 | 13);
    match FUTEX.name(command.into()).filter(|_| timed || value & REALTIME == 0) {
        Some(name) => {
            let private = if command == 2 { "|FUTEX_PRIVATE_FLAG" } else { "_PRIVATE" };
            put!(p, "{name}{}", if value & PRIVATE == 0 { "" } else { private });
            put!(p, "{}", if value & REALTIME == 0 { "" } else { "|FUTEX_CLOCK_REALTIME" });
        }
        None => put!(p, "{}", FUTEX.one(value)),
    }
}

fn operands(p: &Printer<'_>) -> &'static [Arg] {
    match p.near(-1) & 0x7f {
        0 => &[Uint, In(&TIMESPEC)],
        1 | 2 => &[Uint],
        3 => &[Uint, Uint, Pointer],
        4 | 12 => &[Uint, Uint, Pointer, Uint],
        5 => &[Uint, Uint, Pointer, Scalar(wake_operation)],
        6 | 13 => &[Skip, In(&TIMESPEC)],
        7 | 8 => &[],
        9 => &[Uint, In(&TIMESPEC), Skip, BITSET],
        10 => &[Uint, Skip, Skip, BITSET],
        11 => &[Uint, In(&TIMESPEC), Pointer],
        _ => &[Uint, Pointer, Pointer, HexInt],
    }
}

fn wake_operation(p: &mut Printer<'_>, code: u64) {
    if code >> 31 & 1 != 0 {
        put!(p, "FUTEX_OP_OPARG_SHIFT<<28|");
    }
    put!(p, "{}<<28|{}<<12|", FUTEX_OPERATION.one(code >> 28 & 7), Hex(code >> 12 & 0xfff));
    put!(p, "{}<<24|{}", FUTEX_COMPARISON.one(code >> 24 & 0xf), Hex(code & 0xfff));
}
