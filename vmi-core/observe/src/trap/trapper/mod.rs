//! Keeps a watchpoint on every thread that should have one.

mod hits;

use rustc_hash::{FxHashMap, FxHashSet};
use uw_driver::{Access, Error, PhysAddr, Traps, Watchpoint};
use uw_guest::VirtAddr;
use uw_record::ProcessKey;

use super::current_task::CurrentTaskWords;
use super::forks;
use super::watchpoint::KernelWatchpoint;
use crate::assembler::CallAssembler;
use crate::frame::{AX_OFFSET, ENOSYS, Frame};
use crate::plan::{CapturePlan, Gatherer};
use crate::tasks::{ProcessSet, ThreadKey};

#[derive(Clone, Copy, Debug)]
struct Armed {
    at: u64,
    physical: PhysAddr,
    ax: i64,
}

/// Sets, lifts and serves one guest's traps.
pub struct Trapper {
    pub traps: Box<dyn Traps>,
    plan: CapturePlan,
    gatherer: Gatherer,
    armed: FxHashMap<ThreadKey, Armed>,
    /// Threads that are polled for want of a watchpoint.
    waiting: FxHashSet<ThreadKey>,
    /// Trapped threads that are in `clone`.
    forking: FxHashSet<ThreadKey>,
    forks: KernelWatchpoint,
    execs: KernelWatchpoint,
    task_words: CurrentTaskWords,
    /// The processes that the last hit held up.
    pub held: Vec<ProcessKey>,
    /// Whether something has had to go without a watchpoint.
    pub ran_short: bool,
    /// A new set may cover threads that have not been seen yet.
    pub needs_scan: bool,
}

impl Trapper {
    /// A trapper with no watchpoints yet.
    pub fn new(traps: Box<dyn Traps>, assembler: &CallAssembler<'_>, plan: CapturePlan) -> Self {
        let kernel = assembler.tasks.kernel;
        Self {
            traps,
            gatherer: Gatherer::for_traps(plan.clone()),
            plan,
            armed: FxHashMap::default(),
            waiting: FxHashSet::default(),
            forking: FxHashSet::default(),
            forks: KernelWatchpoint::new(kernel, forks::fork_word(kernel), Access::Write),
            execs: KernelWatchpoint::new(kernel, forks::exec_word(kernel), Access::ReadOrWrite),
            task_words: CurrentTaskWords::new(kernel),
            held: Vec::new(),
            ran_short: false,
            needs_scan: false,
        }
    }

    /// Whether no hit can come.
    pub fn is_idle(&self) -> bool {
        self.armed.is_empty() && !self.forks.set && !self.execs.set
    }

    /// Asks for a scan if a CPU came or went, since the hypervisor can be told of it only during a
    /// halt.
    pub fn notice_new_cpus(&mut self, assembler: &CallAssembler<'_>) {
        self.needs_scan |= self.task_words.refresh(assembler.tasks.kernel);
    }

    /// Whether the hit that was just served calls for a watchpoint, or ends the need for one.
    pub fn has_watchpoints_to_move(&self, assembler: &CallAssembler<'_>) -> bool {
        (self.forks.set, self.execs.set) != self.watchpoints_wanted(assembler)
    }

    /// Whether the watchpoint for forks is wanted, and whether that for execs is.
    fn watchpoints_wanted(&self, assembler: &CallAssembler<'_>) -> (bool, bool) {
        let by_name = !assembler.tasks.selection.comms.is_empty() && self.waiting.is_empty();
        (!self.forking.is_empty(), by_name && assembler.tasks.is_trapping(ProcessSet::Selected))
    }

    /// Sets and lifts watchpoints in the halted guest.
    pub fn apply_changes(&mut self, assembler: &mut CallAssembler<'_>) -> Result<(), Error> {
        let mut lifted = false;
        for key in std::mem::take(&mut assembler.tasks.trap_changes) {
            let thread = assembler.tasks.threads.get(&key);
            let wanted = thread.is_some_and(|thread| assembler.tasks.wants_trap(thread));
            if !(wanted && thread.is_some_and(|thread| thread.is_trapped())) {
                lifted |= self.lift(key, assembler)?;
                if wanted {
                    self.arm(key, assembler)?;
                }
            }
        }
        if lifted {
            for key in std::mem::take(&mut self.waiting) {
                let thread = assembler.tasks.threads.get(&key);
                if thread.is_some_and(|it| assembler.tasks.wants_trap(it) && !it.is_trapped()) {
                    self.arm(key, assembler)?;
                }
            }
        }
        self.traps.follow(&self.task_words.words);
        let (forks, execs) = self.watchpoints_wanted(assembler);
        let had_all = self.forks.set_wanted(&mut *self.traps, forks)?
            & self.execs.set_wanted(&mut *self.traps, execs)?;
        self.ran_short |= !had_all;
        Ok(())
    }

    fn lift(&mut self, key: ThreadKey, assembler: &mut CallAssembler<'_>) -> Result<bool, Error> {
        self.forking.remove(&key);
        self.waiting.remove(&key);
        let Some(armed) = self.armed.remove(&key) else { return Ok(false) };
        self.traps.unwatch(watch_on(key, armed.at))?;
        if let Some(thread) = assembler.tasks.threads.get_mut(&key).filter(|it| it.is_trapped()) {
            thread.polled_from = crate::now();
            thread.pending.iter_mut().for_each(|pending| pending.adopted = true);
        }
        Ok(true)
    }

    fn arm(&mut self, key: ThreadKey, assembler: &mut CallAssembler<'_>) -> Result<(), Error> {
        let kernel = assembler.tasks.kernel;
        let task = kernel.task(key);
        let (Ok((VirtAddr(at), physical)), Some(frame)) =
            (task.registers(), Frame::of(kernel, key))
        else {
            return Ok(());
        };
        if !assembler.check_alive(key) {
            return Ok(());
        }
        // Stock KVM has four debug registers, and a thread needs one more than an exec does.
        if !self.traps.watch(watch_on(key, at))? {
            self.ran_short = true;
            self.execs.set_wanted(&mut *self.traps, false)?;
            if !self.traps.watch(watch_on(key, at))? {
                self.waiting.insert(key);
                return Ok(());
            }
        }
        self.armed.insert(key, Armed { at, physical, ax: frame.ax() });
        self.take_over(key, frame, assembler);
        Ok(())
    }

    /// Reports what polling missed, and adopts the call that the thread is in.
    fn take_over(&mut self, key: ThreadKey, frame: Frame, assembler: &mut CallAssembler<'_>) {
        let pending = assembler.tasks.pending(key);
        let continues = pending.is_some_and(|pending| pending.frame.continues_as(&frame));
        if !continues {
            assembler.end(key, None, &[], None);
            if frame.in_progress() {
                self.enter(key, frame, assembler);
            }
        } else if frame.ax() != ENOSYS {
            self.exit(key, Some(&frame), assembler);
        } else {
            self.await_exit(key, &frame);
        }
        assembler.reconcile(key, assembler.tasks.kernel.task(key).io().ok());
        if let Some(thread) = assembler.tasks.threads.get_mut(&key) {
            thread.polled_from = u64::MAX;
            if thread.has_ended() {
                assembler.tasks.trap_changes.push(key);
            }
        }
    }
}

fn watch_on(key: ThreadKey, frame_at: u64) -> Watchpoint {
    Watchpoint { address: frame_at + AX_OFFSET, access: Access::Write, task: Some(key.0), value: 0 }
}
