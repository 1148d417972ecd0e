//! Mounts and file handles.

use super::file::OPEN_FLAGS;
use crate::constants::mount::*;
use crate::printer::Printer;
use crate::signature::Arg::{self, *};
use crate::signature::Returns::*;

calls! { CALLS:
    mount(Path, Path, Choose(3, mount_details));
    umount(Path);
    umount2(Path, Flags(&UMOUNT));
    open_tree(DirFd, Path, Flags(&OPEN_TREE)) -> Descriptor;
    open_tree_attr(DirFd, Path, Flags(&OPEN_TREE), Pointer, Ulong) -> Descriptor;
    move_mount(DirFd, Path, DirFd, Path, Flags(&MOVE_MOUNT));
    fsopen(Text, Flags(&FSOPEN)) -> Descriptor;
    fsconfig(Fd, Named(&FSCONFIG), Choose(2, setting), Int);
    fsmount(Fd, Flags(&FSMOUNT), Flags(&MOUNT_ATTR)) -> Descriptor;
    fspick(DirFd, Path, Flags(&FSPICK)) -> Descriptor;
    mount_setattr(DirFd, Path, Flags(&SETATTR_AT), Pointer, Ulong);
    statmount | listmount(Pointer, Pointer, Ulong, HexInt);
    name_to_handle_at(DirFd, Path, Pointer, Pointer, Flags(&HANDLE_AT));
    open_by_handle_at(DirFd, Pointer, OPEN_FLAGS) -> Descriptor;
    quotactl(HexInt, Path, Id, Pointer);
    quotactl_fd(Fd, HexInt, Id, Pointer);
    swapon(Path, Int);
}

const FLAGS: Arg = Scalar(|p, flags| match (flags >> 16, flags & 0xffff) {
    (MAGIC, rest) => put!(p, "MS_MGC_VAL{}", MOUNT.more(rest)),
    _ => put!(p, "{}", MOUNT.flags(flags)),
});
const MAGIC: u64 = 0xc0ed;
const REMOUNT: u64 = 0x20;
/// Binding, moving and changing propagation take neither a type nor options.
const REARRANGE: u64 = 0x1000 | 0x2000 | 0x1e_0000;

fn mount_details(p: &Printer<'_>) -> &'static [Arg] {
    let flags = if p.near(1) >> 16 == MAGIC { p.near(1) & 0xffff } else { p.near(1) };
    if flags & REMOUNT != 0 {
        &[Pointer, FLAGS, Text]
    } else if flags & REARRANGE != 0 {
        &[Pointer, FLAGS, Pointer]
    } else {
        &[Text, FLAGS, Text]
    }
}

fn setting(p: &Printer<'_>) -> &'static [Arg] {
    const WORD: Arg = Memory(|p, address| p.string(address, 256));
    match p.near(-1) as u32 {
        0 | 2 | 5 => &[WORD, Pointer],
        1 => &[WORD, WORD],
        3 | 4 => &[WORD, Path],
        _ => &[Pointer, Pointer],
    }
}
