//! Users, groups and capabilities.

use crate::constants::process::{CAPABILITY, CAPABILITY_VERSION};
use crate::data::{Data, Size};
use crate::printer::{Printer, Separator};
use crate::shape::Shape;
use crate::signature::Arg::{self, *};

calls! { CALLS:
    getuid | geteuid | getgid | getegid | getuid32 | geteuid32 | getgid32 | getegid32();
    setuid | setgid | setfsuid | setfsgid | setuid32 | setgid32 | setfsuid32 | setfsgid32(Id);
    setreuid | setregid | setreuid32 | setregid32(Id, Id);
    setresuid | setresgid | setresuid32 | setresgid32(Id, Id, Id);
    getresuid | getresgid | getresuid32 | getresgid32(ID_OUT, ID_OUT, ID_OUT);
    getgroups | getgroups32(Int, Memory(groups_out));
    setgroups | setgroups32(Int, Memory(|p, address| ids(p, address, p.near(-1) & 0xffff_ffff)));
    capget(In(&HEADER), Memory(|p, address| capabilities(p.at_exit(), address)));
    capset(In(&HEADER), Memory(capabilities));
}

const ID_OUT: Arg = Memory(|p, address| {
    let size = id_size(p);
    p.at_exit().with(address, size, |p, d| {
        put!(p, "[");
        id(p, d.number() as u64);
        put!(p, "]");
    });
});

const HEADER: Shape = Shape {
    size: Size::Bytes(8),
    show: |p, d| put!(p, "{{version={}, pid={}}}", CAPABILITY_VERSION.one(d.u32(0)), d.i32(4)),
};

/// The size of a user or group id. On i386, the calls before `lchown32` have ids of 16 bits.
fn id_size(p: &Printer<'_>) -> usize {
    if p.is_i386() && p.call.number < 198 && p.call.number != 131 { 2 } else { 4 }
}

/// Shows a user or group id.
pub fn id(p: &mut Printer<'_>, value: u64) {
    let nobody = (1 << (8 * id_size(p))) - 1;
    if value & nobody == nobody { put!(p, "-1") } else { put!(p, "{}", value & nobody) }
}

fn ids(p: &mut Printer<'_>, address: u64, count: u64) {
    p.array(address, count, id_size(p), |p, d| id(p, d.number() as u64));
}

fn groups_out(p: &mut Printer<'_>, address: u64) {
    match p.success() {
        Some(count) if count <= p.near(-1) & 0xffff_ffff => ids(p.at_exit(), address, count),
        _ => p.address(address),
    }
}

fn capabilities(p: &mut Printer<'_>, address: u64) {
    let size = match p.read_int(p.near(-1)) {
        Some(0x1998_0330) => 12,
        Some(0x2007_1026 | 0x2008_0522) => 24,
        _ => return p.address(address),
    };
    p.with(address, size, capability_sets);
}

fn capability_sets(p: &mut Printer<'_>, d: Data<'_>) {
    for (label, at) in [("{effective", 0), (", permitted", 4), (", inheritable", 8)] {
        let set = d.unsigned(at, 4) | d.unsigned(at + 12, 4) << 32;
        put!(p, "{label}={}", if set == 0 { "0" } else { "" });
        let (mut bar, mut unknown) = (Separator::new("|"), 0);
        for bit in (0..64).filter(|bit| set >> bit & 1 != 0) {
            match CAPABILITY.name(bit) {
                Some(name) => {
                    bar.put(p);
                    put!(p, "1<<{name}");
                }
                None => unknown |= 1u64 << (bit - 32),
            }
        }
        if unknown != 0 {
            bar.put(p);
            put!(p, "{unknown:#x}");
        }
    }
    put!(p, "}}");
}
