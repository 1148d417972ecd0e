//! The parts of the guest's kernel that only a response or a sandbox needs.
//!
//! Each is looked up when a watch begins and may be missing, which costs that part alone.

mod cgroup;
mod clock;
mod core_dump;
mod files;
mod names;
mod signals;

pub use cgroup::cgroup;
pub use clock::Clock;
pub use core_dump::core_dump;
pub use files::{Cached, Files};
pub use names::{Mount, Names, Survey};
pub use signals::Signals;

use uw_guest::{Kernel, Task, VirtAddr};

/// A thread that a trap holds is still on its vCPU.
pub fn held(kernel: &Kernel, tid: u32) -> Option<Task<'_>> {
    kernel.running().find(|task| task.identity().is_ok_and(|it| it.tid == tid))
}

fn word(kernel: &Kernel, object: u64, offset: u64) -> Option<u64> {
    kernel.space().read_u64(VirtAddr(object.wrapping_add(offset))).ok()
}

/// Follows a pointer at each offset in turn.
fn follow(kernel: &Kernel, object: u64, offsets: &[u64]) -> Option<u64> {
    offsets.iter().try_fold(object, |object, &offset| word(kernel, object, offset))
}

fn offsets<const N: usize>(kernel: &Kernel, members: [&str; N]) -> Option<[u64; N]> {
    let found: Option<Vec<_>> = members.iter().map(|member| kernel.offset_of(member)).collect();
    found?.try_into().ok()
}
