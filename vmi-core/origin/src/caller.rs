//! Whether the return address on a stub's stack is one that a function call would have left.
//!
//! Only the nearest caller is checked, and only if the stub's frame has a fixed size within the
//! part of the stack that was copied. One that has passed is not looked at again until its process
//! executes another program.

use iced_x86::Mnemonic;
use rustc_hash::FxHashSet;
use uw_guest::{Area, AreaBacking, Scratch, Task, VirtAddr};
use uw_record::OriginFlaw;

use crate::copier::code_before;
use crate::site::CallSite;
use crate::stub::decoder;
use crate::table::StubTable;

const MAX_CALLERS: usize = 1 << 14;
const LONGEST_CALL: usize = 8;
/// Code that functions return to without its having called them: libc's ways back from a signal
/// handler (64-bit in two forms, then 32-bit in two), and from the function of `makecontext`.
const TRAMPOLINES: [&[u8]; 6] = [
    &[0x48, 0xc7, 0xc0, 0x0f, 0, 0, 0, 0x0f, 0x05],
    &[0xb8, 0x0f, 0, 0, 0, 0x0f, 0x05],
    &[0x58, 0xb8, 0x77, 0, 0, 0],
    &[0xb8, 0xad, 0, 0, 0],
    &[0x48, 0x89, 0xdc],
    &[0x8d, 0x24, 0x9c],
];

/// Checks return addresses.
#[derive(Default)]
pub struct Callers {
    /// Address spaces, each with a return address that was found plausible.
    plausible: FxHashSet<(u64, u64)>,
    scratch: Scratch,
}

impl Callers {
    /// What is wrong with the return address `caller`, if anything.
    pub fn flaw(
        &mut self,
        task: Task<'_>,
        table: &StubTable<'_>,
        site: &CallSite<'_>,
        caller: u64,
    ) -> Option<OriginFlaw> {
        let key = (site.area.space, caller);
        if self.plausible.contains(&key) {
            return None;
        }
        // A word that points to no code is not a return address at all.
        let area = task.area(caller, &mut self.scratch).ok();
        let area = area.filter(|area| area.executable && area.space == site.area.space)?;
        let verdict = judge(task, table, &area, caller, site.wide)?;
        // What was read is of another program if the thread has ended or executed one since.
        if task.space_id() != Ok(site.area.space) {
            return None;
        } else if let Err(flaw) = verdict {
            return Some(flaw);
        }
        if self.plausible.len() >= MAX_CALLERS {
            self.plausible.clear();
        }
        self.plausible.extend((!area.has_copies).then_some(key));
        None
    }
}

/// Whether a return address is plausible, or else its flaw. `None` if that cannot be told.
fn judge(
    task: Task<'_>,
    table: &StubTable<'_>,
    area: &Area<'_>,
    caller: u64,
    wide: bool,
) -> Option<Result<(), OriginFlaw>> {
    let (space, mut before, mut after) = (task.user_space().ok()?, [0; LONGEST_CALL], [0; 16]);
    let before = code_before(space, caller, &mut before);
    let is_injected = match area.backing {
        _ if area.writable => true,
        AreaBacking::Anonymous => true,
        AreaBacking::Kernel => area.has_copies,
        AreaBacking::File(file) => area.has_copies && !table.has(file, area.offset, before)?,
    };
    if is_injected {
        return Some(Err(OriginFlaw::AnonymousCaller));
    } else if area.backing == AreaBacking::Kernel || ends_in_call(before, wide) {
        return Some(Ok(()));
    }
    space.read(VirtAddr(caller), &mut after).ok().filter(|()| before.len() == LONGEST_CALL)?;
    let is_trampoline = TRAMPOLINES.iter().any(|code| after.starts_with(code));
    Some(if is_trampoline { Ok(()) } else { Err(OriginFlaw::NoCall) })
}

fn ends_in_call(code: &[u8], wide: bool) -> bool {
    (0..code.len()).map(|start| &code[start..]).any(|tail| {
        let instruction = decoder(tail, wide).decode();
        instruction.mnemonic() == Mnemonic::Call && instruction.len() == tail.len()
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn direct_and_indirect_calls_leave_a_return_address_and_jumps_do_not() {
        let calls: [&[u8]; 4] = [
            &[0x90, 0xe8, 1, 2, 3, 4],
            &[0x90, 0xff, 0xd0],
            &[0xff, 0x15, 1, 2, 3, 4],
            &[0x41, 0xff, 0x94, 0x24, 1, 2, 3, 4],
        ];
        assert!(calls.iter().all(|code| ends_in_call(code, true)));
        let others: [&[u8]; 3] = [&[0xe9, 1, 2, 3, 4], &[0xe8, 1, 2, 3, 4, 0x90], &[]];
        assert!(!others.iter().any(|code| ends_in_call(code, true)));
    }
}
