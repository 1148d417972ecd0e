//! Making, connecting and configuring sockets.

use super::io::DESCRIPTOR_PAIR;
use super::sockaddr::{address_out, length_in_out, socket_address};
use crate::constants::Set;
use crate::constants::socket::*;
use crate::data::Data;
use crate::errors::errno_name;
use crate::printer::Printer;
use crate::shape::INT;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    socket(Named(&FAMILY), Scalar(kind), Choose(1, protocol)) -> Descriptor;
    socketpair(Named(&FAMILY), Scalar(kind), Int, Out(&DESCRIPTOR_PAIR));
    bind | connect(Fd, ADDRESS_IN, Int);
    listen(Fd, Int);
    accept(Fd, ADDRESS_OUT, LENGTH) -> Descriptor;
    accept4(Fd, ADDRESS_OUT, LENGTH, Flags(&SOCKET_FLAGS)) -> Descriptor;
    getsockname | getpeername(Fd, ADDRESS_OUT, LENGTH);
    shutdown(Fd, Named(&SHUTDOWN));
    send(Fd, Sent, Ulong, Flags(&MESSAGE));
    sendto(Fd, Sent, Ulong, Flags(&MESSAGE), ADDRESS_IN, Int);
    recv(Fd, Memory(datagram), Ulong, Flags(&MESSAGE));
    recvfrom(Fd, Memory(datagram), Ulong, Flags(&MESSAGE), ADDRESS_OUT, LENGTH);
    setsockopt(Fd, Named(&LEVEL), Scalar(option), Memory(value_in), Int);
    getsockopt(Fd, Named(&LEVEL), Scalar(option), Memory(value_out), LENGTH);
}

const ADDRESS_IN: Arg = Memory(|p, address| socket_address(p, address, p.near(1) as i32));
const ADDRESS_OUT: Arg = Memory(address_out);
const LENGTH: Arg = Memory(length_in_out);

fn kind(p: &mut Printer<'_>, value: u64) {
    put!(p, "{}{}", SOCKET_TYPE.one(value & 0xf), SOCKET_FLAGS.more(value as u32 & !0xf));
}

fn protocol(p: &Printer<'_>) -> &'static [Arg] {
    match p.near(-2) as u32 {
        2 | 10 => &[Named(&IP_PROTOCOL)],
        16 => &[Named(&NETLINK)],
        _ => &[Int],
    }
}

/// Shows received data. With `MSG_TRUNC` the result can be more than the buffer holds.
fn datagram(p: &mut Printer<'_>, address: u64) {
    let length = p.success().unwrap_or(0).min(p.near(1));
    p.at_exit().buffer(address, length);
}

fn option(p: &mut Printer<'_>, name: u64) {
    let names: &Set = match p.near(-1) as u32 {
        0 => &IP_OPTION,
        1 => &SOCKET_OPTION,
        6 => &TCP_OPTION,
        41 => &IPV6_OPTION,
        270 => &NETLINK_OPTION,
        _ => return put!(p, "{}", name as u32),
    };
    put!(p, "{}", names.one(name as u32));
}

fn value_in(p: &mut Printer<'_>, address: u64) {
    value(p, address, p.near(1) as i32);
}

fn value_out(p: &mut Printer<'_>, address: u64) {
    let pointer = p.near(1);
    match p.at_exit().read_int(pointer) {
        Some(length) => value(p, address, length),
        None => p.address(address),
    }
}

fn value(p: &mut Printer<'_>, address: u64, length: i32) {
    const SOL_SOCKET: u32 = 1;
    match (p.near(-2) as u32, p.near(-1) as u32, length) {
        (_, _, ..0) => p.address(address),
        (SOL_SOCKET, 4, 4) => p.with(address, 4, pending_error),
        (SOL_SOCKET, 13, 8) => p.with(address, 8, |p, d| {
            put!(p, "{{l_onoff={}, l_linger={}}}", d.i32(0), d.i32(4));
        }),
        (SOL_SOCKET, 17, 12) => p.with(address, 12, credentials),
        (_, _, 4) => p.shape(address, &INT),
        _ => p.buffer(address, length as u64),
    }
}

fn pending_error(p: &mut Printer<'_>, d: Data<'_>) {
    match errno_name(d.number()) {
        Some(name) => put!(p, "[{name}]"),
        None => put!(p, "[{}]", d.number()),
    }
}

/// Shows a `ucred`.
pub fn credentials(p: &mut Printer<'_>, d: Data<'_>) {
    put!(p, "{{pid={}, uid={}, gid={}}}", d.i32(0), d.i32(4), d.i32(8));
}
