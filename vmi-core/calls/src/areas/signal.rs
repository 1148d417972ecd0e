//! Sending, handling, blocking and waiting for signals.

use std::fmt::Display;

use super::time::{CLOCK_ID, TIMESPEC, ticks};
use crate::constants::process::*;
use crate::data::{Data, Size};
use crate::numerals::{Hex, HexAddress, lazy};
use crate::printer::Printer;
use crate::shape::{INT, Shape};
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    kill | tkill(Int, SIGNAL);
    tgkill(Int, Int, SIGNAL);
    pidfd_send_signal(Fd, SIGNAL, In(&INFO), HexInt);
    rt_sigqueueinfo(Int, SIGNAL, In(&INFO));
    rt_tgsigqueueinfo(Int, Int, SIGNAL, In(&INFO));
    rt_sigaction(SIGNAL, In(&DISPOSITION), Out(&DISPOSITION), Ulong);
    rt_sigprocmask(Named(&SIGMASK_HOW), Memory(|p, set| mask(p, set, p.near(2))), MASK_OUT, Ulong);
    rt_sigpending(MASK_OUT, Ulong);
    rt_sigsuspend(MASK_IN, Ulong);
    rt_sigtimedwait | rt_sigtimedwait_time64(
        Memory(|p, set| mask(p, set, p.near(3))), Out(&INFO), In(&TIMESPEC), Ulong)
        -> Noted(|p, number| put!(p, "{number} ({})", signal(number)));
    rt_sigreturn | sigreturn(Choose(0, |_| FRAME));
    sigaltstack(In(&STACK), Out(&STACK));
    timer_create(CLOCK_ID, In(&EVENT), Out(&INT));
    pause | sgetmask();
    restart_syscall(Choose(0, |_| RESUMING));
    signal(SIGNAL, Scalar(|p, address| put!(p, "{}", handler(p.long(address), address))))
        -> Location;
    sigaction(SIGNAL, In(&OLD_DISPOSITION), Out(&OLD_DISPOSITION));
    sigprocmask(Named(&SIGMASK_HOW), In(&OLD_MASK), Out(&OLD_MASK));
    sigpending(Out(&OLD_MASK));
    sigsuspend(Skip, Skip, OLD_MASK_VALUE);
    ssetmask(OLD_MASK_VALUE);
}

/// An argument that is a signal's number.
pub const SIGNAL: Arg = Scalar(|p, number| put!(p, "{}", signal(number)));
/// A set of signals whose size is in the next register.
pub const MASK_IN: Arg = Memory(|p, address| mask(p, address, p.near(1)));
const MASK_OUT: Arg = Memory(|p, address| {
    let size = p.near(1);
    mask(p.at_exit(), address, size);
});
const OLD_MASK_VALUE: Arg = Scalar(|p, bits| put!(p, "{}", set(bits & 0xffff_ffff, 32)));
const FRAME: &[Arg] = &[Memory(restored_mask)];
/// One call alone does not tell which call was interrupted.
const RESUMING: &[Arg] = &[Scalar(|p, _| put!(p, "<... resuming interrupted system call ...>"))];

/// A `siginfo_t`.
pub const INFO: Shape = Shape { size: Size::Bytes(48), show: info };
/// A `sigevent`.
pub const EVENT: Shape = Shape { size: Size::Bytes(32), show: event };
const OLD_MASK: Shape =
    Shape { size: Size::Bytes(4), show: |p, d| put!(p, "{}", set(d.word(0), 32)) };
const DISPOSITION: Shape = Shape {
    size: Size::ByAbi(32, 20),
    show: |p, d| action(p, d.word(0), set(d.u64(3 * d.word), 64), d.word(1), d.word(2)),
};
const OLD_DISPOSITION: Shape = Shape {
    size: Size::Words(4),
    show: |p, d| action(p, d.word(0), set(d.word(1), 32), d.word(2), d.word(3)),
};
const STACK: Shape = Shape {
    size: Size::Words(3),
    show: |p, d| {
        let flags = SIGNAL_STACK.flags(d.u32(d.word));
        put!(p, "{{ss_sp={}, ss_flags={flags}, ss_size={}}}", HexAddress(d.word(0)), d.word(2));
    },
};

const NAMES: [&str; 32] = [
    "HUP", "INT", "QUIT", "ILL", "TRAP", "ABRT", "BUS", "FPE", "KILL", "USR1", "SEGV", "USR2",
    "PIPE", "ALRM", "TERM", "STKFLT", "CHLD", "CONT", "STOP", "TSTP", "TTIN", "TTOU", "URG",
    "XCPU", "XFSZ", "VTALRM", "PROF", "WINCH", "IO", "PWR", "SYS", "RTMIN",
];

/// Shows `SIGTERM`, or the number if no signal has it.
#[derive(Clone, Copy, Debug)]
pub struct Signal(pub i32);

impl Display for Signal {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.0 {
            number @ 1..=64 => write!(f, "SIG{}", short_name(number as usize)),
            number => write!(f, "{number}"),
        }
    }
}

/// The signal that a register holds.
pub fn signal(register: u64) -> Signal {
    Signal(register as i32)
}

fn short_name(number: usize) -> impl Display {
    lazy(move |f| match NAMES.get(number - 1) {
        Some(name) => f.write_str(name),
        None => write!(f, "RT_{}", number - 32),
    })
}

/// `[INT TERM]`, or what is left out, `~[KILL STOP]`, when two thirds are in.
fn set(bits: u64, size: u32) -> impl Display {
    lazy(move |f| {
        let inverted = bits.count_ones() >= size * 2 / 3;
        f.write_str(if inverted { "~[" } else { "[" })?;
        let listed = (0..size as usize).filter(|bit| (bits >> bit & 1 != 0) != inverted);
        for (index, bit) in listed.enumerate() {
            write!(f, "{}{}", if index == 0 { "" } else { " " }, short_name(bit + 1))?;
        }
        f.write_str("]")
    })
}

/// Shows a set of signals of `size` bytes.
pub fn mask(p: &mut Printer<'_>, address: u64, size: u64) {
    if size != 8 {
        return p.address(address);
    }
    p.with(address, 8, |p, d| put!(p, "{}", set(d.u64(0), 64)));
}

/// Shows the mask that `sigreturn` restores, from the signal frame on the stack.
fn restored_mask(p: &mut Printer<'_>, _: u64) {
    const SIGRETURN: u32 = 119;
    let (low, high) = match (p.is_i386(), p.call.number) {
        (false, _) => (296, 300),
        (true, SIGRETURN) => (80, 712),
        (true, _) => (248, 252),
    };
    let stack = p.call.sp;
    let mut half = |at| p.read_int(if stack == 0 { 0 } else { stack.wrapping_add(at) });
    match half(low).zip(half(high)) {
        Some((low, high)) => {
            put!(p, "{{mask={}}}", set(u64::from(low as u32) | (high as u64) << 32, 64));
        }
        None => put!(p, "{{mask=?}}"),
    }
}

fn handler(signed: i64, address: u64) -> impl Display {
    lazy(move |f| match signed {
        -1 => f.write_str("SIG_ERR"),
        0 => f.write_str("SIG_DFL"),
        1 => f.write_str("SIG_IGN"),
        _ => write!(f, "{address:#x}"),
    })
}

fn action(p: &mut Printer<'_>, address: u64, mask: impl Display, flags: u64, restorer: u64) {
    const SA_RESTORER: u64 = 0x400_0000;
    put!(p, "{{sa_handler={}, sa_mask={mask}", handler(p.long(address), address));
    put!(p, ", sa_flags={}", ACTION.flags(flags));
    if flags & SA_RESTORER != 0 {
        put!(p, ", sa_restorer={}", HexAddress(restorer));
    }
    put!(p, "}}");
}

fn info(p: &mut Printer<'_>, d: Data<'_>) {
    const SIGCHLD: u32 = 17;
    const SI_TIMER: i32 = -2;
    const SI_TKILL: i32 = -6;
    let (number, code) = (d.u32(0), d.i32(8));
    if number == 0 {
        return put!(p, "{{}}");
    }
    let body = d.part(if p.is_i386() { 12 } else { 16 }, 32);
    let of_child = number == SIGCHLD && (1..=6).contains(&code);
    let codes = if of_child { &CHILD_EVENT } else { &SIGNAL_ORIGIN };
    put!(p, "{{si_signo={}, si_code={}", signal(number.into()), codes.one(code as u32));
    if code == SI_TIMER {
        put!(p, ", si_timerid={}, si_overrun={}", Hex(body.unsigned(0, 4)), body.i32(4));
    } else if code <= 0 || of_child {
        put!(p, ", si_pid={}, si_uid={}", body.i32(0), body.u32(4));
    }
    let value = body.unsigned(8, d.word);
    if of_child {
        match code {
            1 => put!(p, ", si_status={}", body.i32(8)),
            _ => put!(p, ", si_status={}", signal(value)),
        }
        let times = body.part(8 + d.word, 2 * d.word);
        put!(p, ", si_utime={}, si_stime={}", ticks(times.word(0)), ticks(times.word(1)));
    } else if code == SI_TIMER || (code < 0 && code != SI_TKILL && value != 0) {
        put!(p, ", si_int={}, si_ptr={}", value as i32, HexAddress(value));
    }
    put!(p, "}}");
}

fn event(p: &mut Printer<'_>, d: Data<'_>) {
    let (value, number, how) = (d.word(0), d.u32(d.word), d.u32(d.word + 4));
    put!(p, "{{");
    if value != 0 {
        put!(p, "sigev_value={{sival_int={}, sival_ptr={value:#x}}}, ", value as i32);
    }
    match how {
        0 | 2 | 4 => put!(p, "sigev_signo={}", signal(number.into())),
        _ => put!(p, "sigev_signo={number}"),
    }
    put!(p, ", sigev_notify={}", NOTIFICATION.one(how));
    if how == 4 {
        put!(p, ", sigev_notify_thread_id={}", d.i32(d.word + 8));
    }
    put!(p, "}}");
}
