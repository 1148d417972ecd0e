//! Where breakpoints go, on a hypervisor that has no watchpoints.
//!
//! - The dispatcher and the entries for i386 have one while a thread is trapped. With a filter, the
//!   handlers of the wanted calls take the dispatcher's place.
//! - `syscall_exit_to_user_mode` has one while a trapped thread is in a call whose result is
//!   wanted.
//! - `wake_up_new_task` has one while a trapped thread is in `clone`, and `begin_new_exec` while
//!   `--comm` waits for a program.
//!
//! While no thread is trapped, the guest's code is untouched.

use uw_driver::{Site, SiteKind};
use uw_guest::{Kernel, VirtAddr};
use uw_record::{Abi, Invocation};

use super::forks;
use crate::frame::Role;
use crate::plan::CapturePlan;

const DISPATCHER: &str = "do_syscall_64";
const I386_ENTRIES: [&str; 2] = ["do_int80_syscall_32", "do_fast_syscall_32"];
/// With more calls than this, few others are left to run free.
const MOST_HANDLERS: usize = 200;
const NUMBERS: u32 = 512;
/// What opens a function, and may be patched by the guest: `endbr64`, the two things that it
/// becomes, and the no-ops that hold a place for ftrace and for static branches.
const PREAMBLES: [&[u8]; 7] = [
    &[0xf3, 0x0f, 0x1e, 0xfa],
    &[0x66, 0x0f, 0x1f, 0x00],
    &[0x0f, 0x1f, 0x40, 0xd6],
    &[0x0f, 0x1f, 0x44, 0x00, 0x00],
    &[0x66, 0x66, 0x66, 0x66, 0x90],
    &[0x0f, 0x1f, 0x00],
    &[0x66, 0x90],
];
const CALL: u8 = 0xe8;
const INT3: u8 = 0xcc;
const SHORT_JUMP: u8 = 0xeb;
const JUMP: u8 = 0xe9;
/// The size of a `jump_entry`, which begins with the distance from itself to its branch.
const JUMP_ENTRY: usize = 16;
const MOST_JUMP_ENTRIES: usize = 1 << 17;

/// The breakpoints that a plan needs. `baseline` traps only `do_syscall_64`, forks and execs.
pub fn sites(kernel: &Kernel, plan: &CapturePlan, baseline: bool) -> Vec<Site> {
    let named = |name: &str, kind| site(kernel, kernel.symbol(name)?.0, kind);
    let handlers = if baseline { None } else { handlers(kernel, plan) };
    let mut sites =
        handlers.or_else(|| Some(vec![named(DISPATCHER, SiteKind::Entry)?])).unwrap_or_default();
    if !baseline && !sites.is_empty() {
        // Where the first exists, `int 0x80` gets its number into the frame only just before it.
        match named("ia32_sys_call", SiteKind::Entry) {
            Some(site) => sites.push(site),
            None => sites.extend(I386_ENTRIES.iter().filter_map(|it| named(it, SiteKind::Entry))),
        }
        sites.extend(named("syscall_exit_to_user_mode", SiteKind::Exit));
    }
    let fork = forks::fork_word(kernel).map(SiteKind::Word);
    sites.extend(fork.and_then(|word| named("wake_up_new_task", word)));
    let exec = forks::exec_word(kernel).map(SiteKind::Word);
    sites.extend(exec.and_then(|it| named("begin_new_exec", it).or(named("flush_old_exec", it))));
    sites
}

/// Whether the plan, or the task table, needs a call's result.
pub fn needs_exit(plan: &CapturePlan, abi: Abi, number: u32) -> bool {
    plan.file_operations || plan.calls.contains(abi, number) || Role::of(abi, number) != Role::Plain
}

/// The handlers of the calls that the plan needs, so that no other call is trapped.
fn handlers(kernel: &Kernel, plan: &CapturePlan) -> Option<Vec<Site>> {
    let abi = Abi::X86_64;
    // Reads and writes would otherwise count as missed.
    let is_counted =
        |number| uw_fileops::counted(&Invocation { abi, number, ..Default::default() }) != (0, 0);
    let known = (0..NUMBERS).filter(|&number| uw_calls::name(abi, number).is_some());
    let needed: Vec<_> = known.filter(|&it| needs_exit(plan, abi, it) || is_counted(it)).collect();
    let table = kernel.symbol_range("sys_call_table").filter(|_| needed.len() <= MOST_HANDLERS)?;
    let text = kernel.symbol("_stext")?.0..kernel.symbol("_etext")?.0;
    let entries = needed.iter().map(|&number| table.start + 8 * u64::from(number));
    let mut handlers: Vec<_> = entries
        .filter(|entry| table.contains(entry))
        .filter_map(|entry| kernel.space().read_u64(VirtAddr(entry)).ok())
        .filter(|handler| text.contains(handler))
        .collect();
    handlers.sort_unstable();
    handlers.dedup();
    handlers.into_iter().map(|handler| site(kernel, handler, SiteKind::Entry)).collect()
}

fn site(kernel: &Kernel, function: u64, kind: SiteKind) -> Option<Site> {
    let mut start = [0; 48];
    kernel.space().read(VirtAddr(function), &mut start).ok()?;
    let skipped = first_instruction(&start)?;
    let address = function.wrapping_add(skipped as u64);
    if start[skipped] == JUMP && is_static_branch(kernel, address)? {
        return None;
    }
    let physical = kernel.space().translate(VirtAddr(address)).ok()?;
    Some(Site { address, physical, code: *start[skipped..].first_chunk()?, kind })
}

/// Whether the jump at an address is a static branch, and not a tail call. The guest checks a
/// static branch before it patches it, so no breakpoint may go there.
fn is_static_branch(kernel: &Kernel, address: u64) -> Option<bool> {
    let table = kernel.symbol("__start___jump_table")?.0..kernel.symbol("__stop___jump_table")?.0;
    let mut entries = table.step_by(JUMP_ENTRY).take(MOST_JUMP_ENTRIES);
    entries.try_fold(false, |found, entry| {
        let distance = kernel.space().read_u64(VirtAddr(entry)).ok()? as i32;
        Some(found || entry.wrapping_add_signed(distance.into()) == address)
    })
}

/// The offset of the first instruction that the guest leaves alone.
fn first_instruction(code: &[u8]) -> Option<usize> {
    let mut at = 0;
    loop {
        let rest = code.get(at..)?;
        at += match (PREAMBLES.iter().find(|it| rest.starts_with(it)), *rest.first()?) {
            (Some(preamble), _) => preamble.len(),
            // ftrace is on.
            (None, CALL) if at <= 4 => 5,
            // Someone else's breakpoint, or a static branch that is taken.
            (None, INT3 | SHORT_JUMP) => return None,
            (None, _) => return Some(at),
        };
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    #[test]
    fn a_breakpoint_goes_behind_what_ftrace_patches_whether_it_is_on_or_off() {
        assert_eq!(first_instruction(&[0x55, 0x48]), Some(0));
        assert_eq!(first_instruction(b"\xf3\x0f\x1e\xfa\x0f\x1f\x44\x00\x00\x41\x57"), Some(9));
        assert_eq!(first_instruction(b"\xf3\x0f\x1e\xfa\xe8\x01\x02\x03\x04\x41\x57"), Some(9));
    }

    #[test]
    fn no_breakpoint_goes_on_anothers() {
        assert_eq!(first_instruction(b"\x0f\x1f\x44\x00\x00\xcc\x57"), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn any_code_gives_a_byte_within_it_or_none(skipped in any::<Vec<u8>>(), tail in any::<Vec<u8>>()) {
            let preambles = skipped.iter().flat_map(|&it| PREAMBLES[it as usize % PREAMBLES.len()]);
            let code: Vec<_> = preambles.chain(&tail).copied().collect();
            if let Some(at) = first_instruction(&code) {
                prop_assert!(at >= code.len() - tail.len() && code[at] != INT3);
            }
        }
    }
}
