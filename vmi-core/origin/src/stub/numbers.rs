//! Follows `eax` back from a call instruction, along every path, to the constants that it can hold.

use std::collections::{BTreeSet, HashSet};

use iced_x86::{FlowControl, Instruction, Mnemonic, Register};

use super::listing::{Listing, is_nop, register, writes};

const MAX_STEPS: usize = 2048;

enum NumberSource {
    Constant(u32),
    /// The value that this register had before the instruction.
    Register(Register),
}

/// The numbers that a call can issue. `None` if any path leaves it open.
pub fn issued(listing: &Listing, call: usize) -> Option<Vec<u32>> {
    let instructions = &listing.instructions;
    let mut branches: Vec<_> = (0..instructions.len())
        .filter_map(|from| Some((listing.target(&instructions[from])?, from)))
        .collect();
    branches.sort_unstable();
    let (mut numbers, mut seen) = (BTreeSet::new(), HashSet::new());
    let mut open = vec![(call, Register::RAX)];
    while let Some((at, wanted)) = open.pop() {
        if !seen.insert((at, wanted)) {
            continue;
        } else if seen.len() > MAX_STEPS {
            return None;
        }
        for from in predecessors(listing, &branches, at, wanted)? {
            match source(&instructions[from], wanted, listing.wide)? {
                NumberSource::Constant(number) => drop(numbers.insert(number)),
                NumberSource::Register(register) => open.push((from, register)),
            }
        }
    }
    Some(numbers.into_iter().collect())
}

/// The instructions that can run just before the one at `at`, or `None` where a function may begin.
/// `branches` has each target with what leads there.
fn predecessors(
    listing: &Listing,
    branches: &[(usize, usize)],
    at: usize,
    wanted: Register,
) -> Option<Vec<usize>> {
    let instructions = &listing.instructions;
    let leading_to = |to: usize| {
        let first = branches.partition_point(|branch| branch.0 < to);
        branches[first..].iter().take_while(move |branch| branch.0 == to).map(|branch| branch.1)
    };
    let mut found: Vec<_> = leading_to(at).collect();
    let is_padding = |at: usize| is_nop(&instructions[at]) && leading_to(at).next().is_none();
    let above = (0..at).rev().find(|&above| !is_padding(above))?;
    let first_argument = if listing.wide { Register::RDI } else { Register::RAX };
    if found.iter().any(|&from| instructions[from].mnemonic() == Mnemonic::Call) {
        return None;
    } else if falls_through(&instructions[above]) {
        found.push(above);
    } else if found.is_empty() || wanted == first_argument {
        // The jumps may be tail calls, and other callers out of sight.
        return None;
    }
    Some(found)
}

fn falls_through(instruction: &Instruction) -> bool {
    use FlowControl::*;
    !matches!(instruction.mnemonic(), Mnemonic::Int3 | Mnemonic::Hlt)
        && !matches!(
            instruction.flow_control(),
            UnconditionalBranch | IndirectBranch | Return | Exception
        )
}

/// Where `wanted` has its value from after this instruction.
fn source(instruction: &Instruction, wanted: Register, wide: bool) -> Option<NumberSource> {
    use Register::{R11, R12, R13, R14, R15, RAX, RBP, RBX, RCX, RDI, RSI};
    let is_set = register(instruction, 0) == Some(wanted);
    let kept = match instruction.mnemonic() {
        Mnemonic::Mov if is_set => {
            let constant = instruction.try_immediate(1).map(|it| NumberSource::Constant(it as u32));
            return constant.ok().or_else(|| register(instruction, 1).map(NumberSource::Register));
        }
        Mnemonic::Xor if is_set && register(instruction, 1) == Some(wanted) => {
            return Some(NumberSource::Constant(0));
        }
        Mnemonic::Syscall | Mnemonic::Int => ![RAX, RCX, R11].contains(&wanted),
        Mnemonic::Call if wide => [RBX, RBP, R12, R13, R14, R15].contains(&wanted),
        // The one that a thunk loads the program counter into is then added to.
        Mnemonic::Call => [RBX, RBP, RSI, RDI].contains(&wanted),
        _ => !writes(instruction, wanted),
    };
    kept.then_some(NumberSource::Register(wanted))
}
