//! Follows the stack pointer from a call instruction to the `ret` of its function.
//!
//! Unwind tables would say the same, but no program reads them, so they are seldom in memory.

use std::collections::{HashSet, VecDeque};

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::listing::{Listing, is_nop, register, writes};

const MAX_STEPS: usize = 512;
/// The stack is aligned to this at each call of a function.
const ALIGNMENT: i64 = 16;

#[derive(Clone, Copy)]
struct Walk {
    at: usize,
    /// How far the stack pointer has risen.
    risen: i64,
    /// The same at the first call of a function.
    at_call: Option<i64>,
}

/// Where the return address lies, if some path leads to a `ret` and all such paths agree.
pub fn after(listing: &Listing, call: usize) -> Option<usize> {
    let word = if listing.wide { 8 } else { 4 };
    let mut open = VecDeque::from([Walk { at: call + 1, risen: 0, at_call: None }]);
    let (mut seen, mut slots) = (HashSet::new(), Vec::new());
    while let Some(walk) = open.pop_front().filter(|_| seen.len() < MAX_STEPS) {
        let Some(instruction) = listing.instructions.get(walk.at) else { continue };
        if !seen.insert(walk.at) {
            continue;
        }
        let next = Walk { at: walk.at + 1, ..walk };
        let target = listing.target(instruction).map(|at| Walk { at, ..walk });
        match instruction.flow_control() {
            // A function that never returns is followed by another, whose frame is not ours.
            FlowControl::Return
                if walk.at_call.is_none_or(|it| (walk.risen - it + word) % ALIGNMENT == 0) =>
            {
                slots.push(walk.risen);
            }
            FlowControl::Call | FlowControl::IndirectCall if calls_function(instruction) => {
                let at_call = walk.at_call.unwrap_or(walk.risen);
                if (walk.risen - at_call) % ALIGNMENT == 0 && !may_not_return(listing, walk) {
                    open.push_back(Walk { at_call: Some(at_call), ..next });
                }
            }
            FlowControl::ConditionalBranch => open.extend(target.into_iter().chain([next])),
            FlowControl::UnconditionalBranch => open.extend(target),
            FlowControl::Next => {
                open.extend(rise(instruction).map(|by| Walk { risen: walk.risen + by, ..next }));
            }
            _ => {}
        }
    }
    slots.dedup();
    let [slot] = slots[..] else { return None };
    slot.try_into().ok()
}

/// Whether an instruction calls a function. 32-bit code makes system calls with `call gs:[0x10]`,
/// which does not count, since it may be `exit`.
fn calls_function(instruction: &Instruction) -> bool {
    instruction.mnemonic() == Mnemonic::Call && instruction.segment_prefix() != Register::GS
}

/// Whether a call may be one of `abort` and its like. Behind those comes padding, or a block that
/// is reached from elsewhere, and nothing takes their arguments off the stack.
fn may_not_return(listing: &Listing, call: Walk) -> bool {
    let leads_behind = |it| listing.target(it) == Some(call.at + 1);
    listing.instructions.get(call.at + 1).is_none_or(is_nop)
        || (call.risen < 0 && listing.instructions.iter().any(leads_behind))
}

/// How far an instruction raises the stack pointer. `None` if it ends the path, or moves the
/// pointer by an unknown amount.
fn rise(instruction: &Instruction) -> Option<i64> {
    let moves_it = register(instruction, 0) == Some(Register::RSP);
    let constant = || instruction.try_immediate(1).ok().map(|it| i64::from(it as i32));
    match instruction.mnemonic() {
        Mnemonic::Hlt => None,
        Mnemonic::Add if moves_it => constant(),
        Mnemonic::Sub if moves_it => constant().map(|by| -by),
        Mnemonic::Push | Mnemonic::Pop if !moves_it => {
            Some(instruction.stack_pointer_increment().into())
        }
        _ => (!writes(instruction, Register::RSP)).then_some(0),
    }
}
