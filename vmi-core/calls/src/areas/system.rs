//! The machine and its kernel, and the numbers that no longer or never did anything.

use crate::constants::process::*;
use crate::data::{Data, Size};
use crate::printer::Printer;
use crate::quote::Quoted;
use crate::shape::Shape;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    uname(Out(&SYSTEM_NAME));
    _sysctl(Pointer);
    sysinfo(Out(&SYSTEM_INFO));
    sethostname | setdomainname(Sent, Uint);
    getrandom(Memory(random), Ulong, Flags(&RANDOM));
    syslog(Scalar(log_action), Choose(2, log_operands));
    reboot(Named(&REBOOT_MAGIC), Named(&REBOOT_MAGIC), Named(&REBOOT), Choose(1, boot_command));
    init_module(Pointer, Ulong, Text);
    finit_module(Fd, Text, Flags(&MODULE_INIT));
    delete_module(Text, Flags(&MODULE_DELETE));
    kexec_load(Pointer, Ulong, Pointer, HexLong);
    kexec_file_load(Fd, Fd, Ulong, Text, HexLong);
    bpf(Named(&BPF), Pointer, Uint);
    add_key(Text, Text, Sent, Ulong, Int);
    request_key(Text, Text, Text, Int);
    keyctl(Named(&KEYCTL), HexLong, HexLong, HexLong, HexLong);
    iopl(Int);
    ioperm(HexLong, HexLong, Int);
    modify_ldt(Int, Pointer, Ulong);
    lookup_dcookie(UnsignedWide, Received, Ulong);
    vhangup | uretprobe | uprobe | break | ftime | prof | lock | mpx | idle();
    get_kernel_syms | vm86old | olduname | oldolduname(HexLong);
    create_module(HexLong, HexLong) -> Location;
    stty | gtty | ulimit | bdflush(HexLong, HexLong);
    sysfs | nfsservctl | tuxcall | security(HexLong, HexLong, HexLong);
    profil | epoll_ctl_old | epoll_wait_old(HexLong, HexLong, HexLong, HexLong);
    query_module | getpmsg | putpmsg | afs_syscall | vserver | vm86(
        HexLong, HexLong, HexLong, HexLong, HexLong);
}

const SYSTEM_NAME: Shape = Shape {
    size: Size::Bytes(2 * 65),
    show: |p, d| {
        let [system, node] =
            [d.halves().0, d.halves().1].map(|f| Quoted::until_nul(f.bytes, p.notation.hex));
        put!(p, "{{sysname={system}, nodename={node}, ...}}");
    },
};
const SYSTEM_INFO: Shape = Shape { size: Size::ByAbi(108, 56), show: system_info };

fn system_info(p: &mut Printer<'_>, d: Data<'_>) {
    put!(p, "{{uptime={}, loads=[", d.word(0));
    for (index, end) in [", ", ", ", "]"].iter().enumerate() {
        if index == p.style.string_limit {
            put!(p, "...]");
            break;
        }
        put!(p, "{}{end}", d.word(1 + index));
    }
    let names = ["totalram", "freeram", "sharedram", "bufferram", "totalswap", "freeswap"];
    for (index, name) in names.iter().enumerate() {
        put!(p, ", {name}={}", d.word(4 + index));
    }
    put!(p, ", procs={}, totalhigh={}, freehigh={}", d.u16(10 * d.word), d.word(11), d.word(12));
    put!(p, ", mem_unit={}}}", d.u32(13 * d.word));
}

fn log_action(p: &mut Printer<'_>, action: u64) {
    let name = SYSLOG.name(action & 0xffff_ffff).unwrap_or("SYSLOG_ACTION_???");
    put!(p, "{} /* {name} */", action as i32);
}

fn log_operands(p: &Printer<'_>) -> &'static [Arg] {
    match p.near(-1) as u32 {
        2..=4 => &[Received, Int],
        0 | 1 | 5..=7 | 9 | 10 => &[],
        _ => &[Pointer, Int],
    }
}

fn boot_command(p: &Printer<'_>) -> &'static [Arg] {
    const RESTART2: u32 = 0xa1b2_c3d4;
    if p.near(-1) as u32 == RESTART2 { &[Text] } else { &[] }
}

fn random(p: &mut Printer<'_>, address: u64) {
    let length = p.success().unwrap_or(0);
    p.at_exit().hex_buffer(address, length);
}
