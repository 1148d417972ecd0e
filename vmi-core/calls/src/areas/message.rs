//! `sendmsg`, `recvmsg` and their batched forms.

use super::io::vector;
use super::sockaddr::socket_address;
use super::socket::credentials;
use super::time::TIMESPEC;
use crate::constants::socket::{CONTROL, LEVEL, MESSAGE};
use crate::data::Data;
use crate::numerals::Hex;
use crate::printer::{Printer, Separator};
use crate::signature::Arg::*;

calls! { CALLS:
    sendmsg(Fd, Memory(sent), Flags(&MESSAGE));
    recvmsg(Fd, Memory(received), Flags(&MESSAGE));
    sendmmsg(Fd, Memory(sent_batch), Uint, Flags(&MESSAGE));
    recvmmsg | recvmmsg_time64(Fd, Memory(received_batch), Uint, Flags(&MESSAGE), In(&TIMESPEC));
}

/// The words of a `msghdr`. An `mmsghdr` has one more.
const WORDS: usize = 7;

fn sent(p: &mut Printer<'_>, address: u64) {
    p.with(address, WORDS * p.word(), |p, d| header(p, d, None, u64::MAX));
}

fn received(p: &mut Printer<'_>, address: u64) {
    let (room, size) = (name_room(p, address), WORDS * p.word());
    match (p.success(), room) {
        (Some(filled), _) => p.at_exit().with(address, size, |p, d| header(p, d, room, filled)),
        (None, Some(room)) => put!(p, "{{msg_namelen={room}}}"),
        (None, None) => p.address(address),
    }
}

/// The `msg_namelen` that the call was given.
fn name_room(p: &mut Printer<'_>, address: u64) -> Option<i32> {
    let word = p.word();
    p.at_entry().read(address, 2 * word).map(|block| block.data().i32(word))
}

fn sent_batch(p: &mut Printer<'_>, address: u64) {
    let (count, size) = (p.near(1) & 0xffff_ffff, (WORDS + 1) * p.word());
    let (done, mut index) = (p.success().unwrap_or(0), 0);
    // Sending leaves the messages as they were, and adds the length of each one that went.
    p.at_exit_if(p.call.ret.is_some()).array(address, count, size, |p, d| {
        put!(p, "{{msg_hdr=");
        header(p, d, None, u64::MAX);
        if index < done {
            put!(p, ", msg_len={}", d.u32(WORDS * d.word));
        }
        put!(p, "}}");
        index += 1;
    });
}

fn received_batch(p: &mut Printer<'_>, address: u64) {
    let size = (WORDS + 1) * p.word();
    let shown = (p.near(1) & 0xffff_ffff).min(p.style.string_limit as u64);
    p.elements(address, shown, size, |_, _| true);
    let Some(count) = p.success() else { return p.address(address) };
    let mut next = address;
    p.at_exit().array(address, count, size, |p, d| {
        let (room, length) = (name_room(p, next), d.u32(WORDS * d.word));
        put!(p, "{{msg_hdr=");
        header(p.at_exit(), d, room, length.into());
        put!(p, ", msg_len={length}}}");
        next = next.wrapping_add(size as u64);
    });
}

fn header(p: &mut Printer<'_>, d: Data<'_>, room: Option<i32>, filled: u64) {
    let length = d.i32(d.word);
    put!(p, "{{msg_name=");
    socket_address(p, d.word(0), length.min(room.unwrap_or(length)));
    match room.filter(|room| *room != length) {
        Some(room) => put!(p, ", msg_namelen={room} => {length}, msg_iov="),
        None => put!(p, ", msg_namelen={length}, msg_iov="),
    }
    vector(p, d.word(2), d.word(3), filled);
    put!(p, ", msg_iovlen={}", d.word(3));
    if d.word(5) != 0 {
        put!(p, ", msg_control=");
        p.with(d.word(4), d.word(5) as usize, control_messages);
    }
    put!(p, ", msg_controllen={}, msg_flags={}}}", d.word(5), MESSAGE.flags(d.u32(6 * d.word)));
}

fn control_messages(p: &mut Printer<'_>, mut rest: Data<'_>) {
    let (head, mut comma) = (rest.word + 8, Separator::new(", "));
    put!(p, "[");
    while rest.bytes.len() >= head {
        let (length, level, kind) = (rest.word(0), rest.u32(rest.word), rest.u32(rest.word + 4));
        let size = (length as usize).clamp(head, rest.bytes.len());
        comma.put(p);
        put!(p, "{{cmsg_len={length}, cmsg_level={}, cmsg_type=", LEVEL.one(level));
        match level {
            1 => socket_control(p, kind, rest.part(head, size - head)),
            _ => put!(p, "{}", Hex(kind.into())),
        }
        put!(p, "}}");
        rest = rest.part(size.next_multiple_of(rest.word), usize::MAX);
    }
    put!(p, "]");
}

fn socket_control(p: &mut Printer<'_>, kind: u32, d: Data<'_>) {
    put!(p, "{}", CONTROL.one(kind));
    match (kind, d.bytes.len()) {
        (1, length @ 4..) => {
            for index in 0..length / 4 {
                put!(p, "{}", if index == 0 { ", cmsg_data=[" } else { ", " });
                if index == p.style.string_limit {
                    put!(p, "...");
                    break;
                }
                p.descriptor(d.i32(4 * index));
            }
            put!(p, "]");
        }
        (2, 12..) => {
            put!(p, ", cmsg_data=");
            credentials(p, d);
        }
        _ => {}
    }
}
