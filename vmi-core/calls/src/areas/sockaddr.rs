//! Socket addresses.

use std::net::{Ipv4Addr, Ipv6Addr};

use crate::constants::socket::FAMILY;
use crate::data::Data;
use crate::printer::Printer;
use crate::quote::Quoted;

/// The size of `sockaddr_storage`.
const LARGEST: usize = 128;

/// Shows the socket address at `address`, or the pointer if it is too short.
pub fn socket_address(p: &mut Printer<'_>, address: u64, length: i32) {
    match usize::try_from(length) {
        Ok(length @ 2..) => p.with(address, length.min(LARGEST), show),
        _ => p.address(address),
    }
}

/// An address that the call fills in. The next register points to the room for it, which the call
/// changes to the address's full length.
pub fn address_out(p: &mut Printer<'_>, address: u64) {
    let pointer = p.near(1);
    let room = p.read_int(pointer);
    match p.at_exit().read_int(pointer) {
        Some(length) => socket_address(p, address, length.min(room.unwrap_or(length))),
        None => p.address(address),
    }
}

/// A length that the call may change: `[128 => 16]`.
pub fn length_in_out(p: &mut Printer<'_>, pointer: u64) {
    match (p.read_int(pointer), p.at_exit().read_int(pointer)) {
        (Some(before), Some(after)) if before != after => put!(p, "[{before} => {after}]"),
        (Some(length), _) | (_, Some(length)) => put!(p, "[{length}]"),
        (None, None) => p.address(pointer),
    }
}

fn show(p: &mut Printer<'_>, d: Data<'_>) {
    let (family, port) = (d.u16(0), d.u16(2).swap_bytes());
    let (rest, hex) = (d.part(2, LARGEST).bytes, p.notation.hex);
    put!(p, "{{sa_family={}", FAMILY.one(family));
    match (family, d.bytes.len()) {
        (_, 2) => {}
        (1, _) => match d.part(2, 108).bytes {
            [0, name @ ..] => put!(p, ", sun_path=@{}", Quoted(name, hex)),
            path => put!(p, ", sun_path={}", Quoted::until_nul(path, hex)),
        },
        (2, 16..) => {
            let host = Ipv4Addr::from_bits(d.u32(4).swap_bytes());
            put!(p, ", sin_port=htons({port}), sin_addr=inet_addr(\"{host}\")");
        }
        (10, length @ 24..) => {
            let bits = u128::from(d.u64(8)) | u128::from(d.u64(16)) << 64;
            let host = Ipv6Addr::from_bits(bits.swap_bytes());
            put!(p, ", sin6_port=htons({port}), sin6_flowinfo=htonl({})", d.u32(4).swap_bytes());
            put!(p, ", inet_pton(AF_INET6, \"{host}\", &sin6_addr)");
            if length > 24 {
                put!(p, ", sin6_scope_id={}", d.u32(24));
            }
        }
        (16, 12..) => match d.u32(8) {
            0 => put!(p, ", nl_pid={}, nl_groups=00000000", d.i32(4)),
            groups => put!(p, ", nl_pid={}, nl_groups={groups:#08x}", d.i32(4)),
        },
        _ => put!(p, ", sa_data={}", Quoted(rest, hex)),
    }
    put!(p, "}}");
}
