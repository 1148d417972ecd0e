//! Tells the calls that qemu-user makes for itself from those that it makes for its program.

use rustc_hash::FxHashMap;
use uw_record::{Call, FileOp, ProcessKey};

/// The emulator answers these calls itself when its program makes them.
const NEVER_PASSED_ON: [&str; 6] =
    ["arch_prctl", "brk", "rseq", "rt_sigprocmask", "set_robust_list", "set_tid_address"];
/// The emulator looks for each absolute path among the program's libraries first.
const LIBRARY_SEARCH: &str = "access(\"/etc/qemu-binfmt/";
/// The emulator's last call before the program's first instruction, which handles the last signal.
const LAST_OF_START: &str = "rt_sigaction(SIGRT_32, {";

/// Whose call it is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Caller {
    Native,
    /// A program that runs under the emulator.
    Emulated,
    Emulator,
}

#[derive(Default)]
struct EmulatorState {
    is_starting: bool,
    /// The first thread that it makes, also after a fork, is its own.
    helper: Option<i64>,
}

/// Follows the emulator in each process that has not ended.
#[derive(Default)]
pub struct Emulators {
    processes: FxHashMap<ProcessKey, EmulatorState>,
    /// The sample has changed a file with an emulator's name, so that name no longer proves anything.
    is_replaced: bool,
}

fn is_emulator_path(path: &[u8]) -> bool {
    path.starts_with(b"/usr/bin/qemu-") && path.ends_with(b"-static")
}

impl Emulators {
    /// Says whose a call is. It must be given every call in order, with its text.
    pub fn caller(&mut self, call: &Call, text: &str) -> Caller {
        let origin = call.origin.as_ref().filter(|it| it.flaw.is_none());
        let is_emulator = origin.is_some_and(|it| is_emulator_path(&it.object));
        self.follow(call.process, call.tid, call.invocation.ret, text, is_emulator)
    }

    /// Takes every file operation, so that a sample cannot hide its calls by posing as the emulator.
    pub fn observe(&mut self, op: &FileOp) {
        self.is_replaced |= op.kind.changes_files()
            && (is_emulator_path(&op.path) || is_emulator_path(&op.new_path));
    }

    /// Forgets a process that has ended.
    pub fn end(&mut self, process: ProcessKey) {
        self.processes.remove(&process);
    }

    fn follow(
        &mut self,
        process: ProcessKey,
        tid: u32,
        ret: Option<i64>,
        text: &str,
        is_emulator: bool,
    ) -> Caller {
        let name = text.split('(').next().unwrap_or_default();
        if name.starts_with("execve") && ret == Some(0) {
            self.processes.insert(process, EmulatorState { is_starting: true, helper: None });
            return if is_emulator { Caller::Emulated } else { Caller::Native };
        }
        if !is_emulator || self.is_replaced {
            return Caller::Native;
        }
        let state = self.processes.entry(process).or_default();
        let makes_helper = name == "clone3" && state.helper.is_none();
        if makes_helper {
            state.helper = ret;
        }
        // If it gives up before the program starts, its complaint and its exit are worth showing.
        let is_start = state.is_starting && !matches!(name, "write" | "exit_group");
        state.is_starting &= !text.starts_with(LAST_OF_START);
        let is_own = is_start
            || makes_helper
            || state.helper == Some(tid.into())
            || NEVER_PASSED_ON.contains(&name)
            || text.starts_with(LIBRARY_SEARCH);
        if is_own { Caller::Emulator } else { Caller::Emulated }
    }
}

#[cfg(test)]
mod tests {
    use super::Caller::*;
    use super::*;

    #[test]
    fn a_sample_that_takes_the_emulators_name_hides_nothing() {
        let (mut emulators, process) = (Emulators::default(), ProcessKey::default());
        let (kind, path) = (uw_record::OpKind::Create, b"/usr/bin/qemu-x-static".to_vec());
        emulators.observe(&FileOp { kind, path, ..Default::default() });
        emulators.follow(process, 7, Some(0), "execve(\"/usr/bin/qemu-x-static\")", false);
        assert_eq!(emulators.follow(process, 7, Some(0), "connect(3)", true), Native);
    }

    #[test]
    fn only_the_programs_calls_are_left_between_one_exec_and_the_next() {
        let mut emulators = Emulators::default();
        for (tid, text, ret, is_emulator, expected) in [
            (7, "execve(\"/bot\")", 0, false, Native),
            (7, "clone3({})", 8, true, Emulator),
            (7, "openat(AT_FDCWD, \"/proc/self/maps\")", 4, true, Emulator),
            (7, "rt_sigaction(SIGRT_32, {})", 0, true, Emulator),
            (7, "openat(AT_FDCWD, \"/proc/self/maps\")", 4, true, Emulated),
            (8, "futex(0x1)", 0, true, Emulator),
            (7, "clone3({})", 9, true, Emulated),
            (9, "futex(0x1)", 0, true, Emulated),
            (7, "execve(\"/bin/sh\")", 0, true, Emulated),
            (7, "brk(NULL)", 0, false, Native),
        ] {
            let found = emulators.follow(ProcessKey::default(), tid, Some(ret), text, is_emulator);
            assert_eq!(found, expected, "{text}");
        }
    }
}
