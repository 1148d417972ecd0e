//! Sending SIGKILL from outside, by setting the bits that the kernel itself would.

use std::io;

use uw_guest::{Kernel, Task, VirtAddr};

use super::{offsets, word};

/// SIGKILL is signal 9: the lowest bit of the set's second byte.
const KILL: (u64, u8) = (1, 1);
/// `TIF_SIGPENDING` is bit 2 in x86's own numbering and bit 1 in the generic one. The other of
/// the two only makes the thread look for work that is not there.
const PENDING: u8 = 0b110;
/// Where `orig_ax` lies in `pt_regs`.
const CALL_NUMBER: u64 = 15 * 8;
/// `clone`, `fork`, `vfork` and `clone3`, then the first three for i386.
const FORKS: [u64; 7] = [56, 57, 58, 435, 120, 2, 190];

#[derive(Clone, Copy, Debug)]
pub struct Signals {
    pending: u64,
    flags: u64,
    task_list_lock: Option<VirtAddr>,
}

impl Signals {
    pub fn find(kernel: &Kernel) -> Option<Self> {
        let members = ["task_struct.pending.signal", "task_struct.thread_info.flags"];
        let [pending, flags] = offsets(kernel, members)?;
        Some(Self { pending, flags, task_list_lock: kernel.symbol("tasklist_lock") })
    }

    fn bits(&self, task: Task<'_>) -> [(VirtAddr, u8); 2] {
        let at = |offset| VirtAddr(task.address().0.wrapping_add(offset));
        [(at(self.pending + KILL.0), KILL.1), (at(self.flags), PENDING)]
    }

    pub fn is_doomed(&self, kernel: &Kernel, task: Task<'_>) -> bool {
        let has =
            |(address, bits): (VirtAddr, u8)| byte(kernel, address).is_ok_and(|it| it & bits != 0);
        self.bits(task).into_iter().all(has)
    }

    /// A fork looks for SIGKILL with the task list locked. One that is past that point would leave
    /// a child that nobody knows of, so it has to finish first.
    pub fn is_giving_birth(&self, kernel: &Kernel, task: Task<'_>) -> bool {
        let locked =
            self.task_list_lock.is_some_and(|lock| byte(kernel, lock).is_ok_and(|it| it != 0));
        let call = task.registers().ok().and_then(|(at, _)| word(kernel, at.0, CALL_NUMBER));
        locked && call.is_some_and(|call| FORKS.contains(&call))
    }

    /// The guest must be stopped. A vCPU that was stopped halfway through changing one of these
    /// words undoes this, so look again afterwards.
    pub fn doom(&self, kernel: &Kernel, task: Task<'_>) -> io::Result<()> {
        self.bits(task).into_iter().try_for_each(|(address, bits)| {
            let physical = kernel.space().translate(address).map_err(io::Error::other)?;
            kernel.ram().write(physical, &[byte(kernel, address)? | bits])
        })
    }
}

fn byte(kernel: &Kernel, address: VirtAddr) -> io::Result<u8> {
    let mut byte = [0];
    kernel.space().read(address, &mut byte).map_err(io::Error::other)?;
    Ok(byte[0])
}
