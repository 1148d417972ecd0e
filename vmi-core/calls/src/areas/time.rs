//! Clocks, sleeping and timers.

use std::fmt::Display;

use crate::constants::event::TIMERFD;
use crate::constants::process::{ADJUSTMENT, CLOCK, ITIMER, TIMER};
use crate::data::{Data, Size};
use crate::errors::{EINTR, ERESTART_RESTARTBLOCK};
use crate::numerals::lazy;
use crate::printer::Printer;
use crate::shape::Shape;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    time(Out(&SECONDS)) -> Noted(now);
    stime(In(&SECONDS));
    gettimeofday(Out(&TIMEVAL), Out(&ZONE));
    settimeofday(In(&TIMEVAL), In(&ZONE));
    clock_gettime | clock_gettime64 | clock_getres | clock_getres_time64(CLOCK_ID, Out(&TIMESPEC));
    clock_settime | clock_settime64(CLOCK_ID, In(&TIMESPEC));
    adjtimex(In(&TIMEX));
    clock_adjtime | clock_adjtime64(CLOCK_ID, In(&TIMEX));
    nanosleep(In(&TIMESPEC), Memory(remaining));
    clock_nanosleep | clock_nanosleep_time64(
        CLOCK_ID, Flags(&TIMER), In(&TIMESPEC), Memory(remaining));
    alarm(Uint);
    getitimer(Named(&ITIMER), Out(&ITIMERVAL));
    setitimer(Named(&ITIMER), In(&ITIMERVAL), Out(&ITIMERVAL));
    timer_settime | timer_settime64(Int, Flags(&TIMER), In(&ITIMERSPEC), Out(&ITIMERSPEC));
    timer_gettime | timer_gettime64(Int, Out(&ITIMERSPEC));
    timer_getoverrun | timer_delete(Int);
    timerfd_create(Named(&CLOCK), Flags(&TIMERFD)) -> Descriptor;
    timerfd_settime | timerfd_settime64(Fd, Flags(&TIMERFD), In(&ITIMERSPEC), Out(&ITIMERSPEC));
    timerfd_gettime | timerfd_gettime64(Fd, Out(&ITIMERSPEC));
}

/// A negative id is the clock of a process, a thread or a device.
pub const CLOCK_ID: Arg = Scalar(|p, id| match id as i32 {
    ..0 => put!(p, "{:#x}", id as u32),
    _ => put!(p, "{}", CLOCK.one(id as u32)),
});

/// A `struct timespec`.
pub const TIMESPEC: Shape = Shape { size: Size::Times(2), show: |p, d| put!(p, "{}", timespec(d)) };
/// A `struct timeval`.
pub const TIMEVAL: Shape = Shape { size: Size::Words(2), show: |p, d| put!(p, "{}", timeval(d)) };
/// A file's access and modification times, as two `timespec`s.
pub const FILE_TIMESPECS: Shape = Shape { size: Size::Times(4), show: |p, d| file_times(p, d, 9) };
/// A file's access and modification times, as two `timeval`s.
pub const FILE_TIMEVALS: Shape = Shape { size: Size::Words(4), show: |p, d| file_times(p, d, 6) };
/// A `struct utimbuf`.
pub const UTIMBUF: Shape = Shape {
    size: Size::Words(2),
    show: |p, d| {
        let (accessed, modified) = d.halves();
        put!(p, "{{actime={}, modtime={}}}", dated(accessed.number()), dated(modified.number()));
    },
};
const SECONDS: Shape =
    Shape { size: Size::Words(1), show: |p, d| put!(p, "[{}]", dated(d.number())) };
const ZONE: Shape = Shape {
    size: Size::Bytes(8),
    show: |p, d| put!(p, "{{tz_minuteswest={}, tz_dsttime={}}}", d.i32(0), d.i32(4)),
};
/// Of a `struct timex`, only the field that says what is to be set.
const TIMEX: Shape = Shape {
    size: Size::Bytes(4),
    show: |p, d| put!(p, "{{modes={}, ...}}", ADJUSTMENT.flags(d.u32(0))),
};
const ITIMERSPEC: Shape = Shape {
    size: Size::Times(4),
    show: |p, d| {
        let (interval, value) = d.halves();
        put!(p, "{{it_interval={}, it_value={}}}", timespec(interval), timespec(value));
    },
};
const ITIMERVAL: Shape = Shape {
    size: Size::Words(4),
    show: |p, d| {
        let (interval, value) = d.halves();
        put!(p, "{{it_interval={}, it_value={}}}", timeval(interval), timeval(value));
    },
};

/// Seconds and their fraction. The fraction is a `long` even where the seconds are wider.
fn parts(d: Data<'_>) -> (i64, u64) {
    let (seconds, fraction) = d.halves();
    (seconds.number(), fraction.word(0))
}

fn timespec(d: Data<'_>) -> impl Display {
    let (seconds, fraction) = parts(d);
    lazy(move |f| write!(f, "{{tv_sec={seconds}, tv_nsec={fraction}}}"))
}

/// Clock ticks, of which Linux shows programs a hundred a second.
pub fn ticks(count: u64) -> impl Display {
    lazy(move |f| match count {
        0 => f.write_str("0"),
        _ => write!(f, "{count} /* {}.{:02} s */", count / 100, count % 100),
    })
}

/// Shows a `struct timeval`.
pub fn timeval(d: Data<'_>) -> impl Display {
    let (seconds, fraction) = parts(d);
    lazy(move |f| write!(f, "{{tv_sec={seconds}, tv_usec={fraction}}}"))
}

/// Shows the time that is left of a sleep, which the kernel writes only when a relative one is
/// interrupted.
fn remaining(p: &mut Printer<'_>, address: u64) {
    let interrupted = matches!(p.error(), Some(EINTR | ERESTART_RESTARTBLOCK));
    p.at_exit_if(interrupted).shape(address, &TIMESPEC);
}

fn now(p: &mut Printer<'_>, seconds: u64) {
    put!(p, "{seconds}");
    if let Some(date) = date(seconds as i64, 0, 0) {
        put!(p, " ({date})");
    }
}

fn dated(seconds: i64) -> impl Display {
    lazy(move |f| match date(seconds, 0, 0) {
        Some(date) => write!(f, "{seconds} /* {date} */"),
        None => write!(f, "{seconds}"),
    })
}

/// The times of access and of modification, whose fractions have so many `digits`.
fn file_times(p: &mut Printer<'_>, d: Data<'_>, digits: usize) {
    let (accessed, modified) = d.halves();
    for (before, time) in [("[", accessed), (", ", modified)] {
        let (seconds, fraction) = parts(time);
        match (digits, fraction) {
            (9, 0x3fff_ffff) => put!(p, "{before}UTIME_NOW"),
            (9, 0x3fff_fffe) => put!(p, "{before}UTIME_OMIT"),
            (9, _) => put!(p, "{before}{}", timespec(time)),
            _ => put!(p, "{before}{}", timeval(time)),
        }
        if let Some(date) = date(seconds, fraction, digits) {
            put!(p, " /* {date} */");
        }
    }
    put!(p, "]");
}

/// Shows a time as a date in UTC, since the guest's zone is not known. Zero and invalid times have
/// no date.
fn date(seconds: i64, fraction: u64, digits: usize) -> Option<impl Display> {
    let valid = (seconds != 0 || fraction != 0) && fraction < 10u64.pow(digits as u32);
    let time = time::OffsetDateTime::from_unix_timestamp(seconds).ok().filter(|_| valid)?;
    Some(lazy(move |f| {
        let (hour, minute, second) = time.to_hms();
        write!(f, "{}-{:02}-{:02}", time.year(), time.month() as u8, time.day())?;
        write!(f, "T{hour:02}:{minute:02}:{second:02}")?;
        if fraction != 0 {
            write!(f, ".{fraction:0digits$}")?;
        }
        f.write_str("+0000")
    }))
}
