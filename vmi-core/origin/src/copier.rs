//! Copies what tells a call's origin out of its process, without allocating.

use uw_guest::{AddressSpace, Area, AreaBacking, Scratch, Task, VirtAddr};
use uw_record::Invocation;

use crate::site::{CODE, CallSite, HEADER};

/// How much of the stack is copied. The frames of glibc's and musl's stubs fit in it.
const STACK: usize = 192;
/// `PATH_MAX`, and room for the mark of a deleted file.
const PATH: usize = 4096 + 16;
const PAGE: u64 = 4096;
/// The vDSO's `__kernel_vsyscall` has pushed three registers below its return address.
const GATE_FRAME: usize = 12;
const I386_SIGRETURNS: [u32; 2] = [119, 173];

/// How far a call is checked. Each method includes those before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Method {
    /// The call returns to a file's code, which the process cannot write to.
    Address,
    /// That code is as the file has it, and issues this number.
    Number,
    /// It was called from a file's code too.
    Caller,
}

/// A call, as the thread's saved registers have it.
#[derive(Clone, Copy, Debug, Default)]
pub struct CallEntry {
    pub invocation: Invocation,
    pub ip: u64,
    /// The thread runs 64-bit code, whichever table the call is from.
    pub wide: bool,
}

/// Copies a call's stack, code and mapping.
pub struct Copier {
    method: Method,
    /// The call that is being copied and its address space, between `begin` and `finish`.
    entry: Option<(CallEntry, u64)>,
    stack: [u8; STACK],
    stacked: usize,
    scratch: Scratch,
    encoded: Vec<u8>,
}

impl Copier {
    /// Copies as much as `method` needs.
    pub fn new(method: Method) -> Self {
        let encoded = Vec::with_capacity(HEADER + CODE + STACK + PATH);
        let scratch = Scratch::new();
        Self { method, entry: None, stack: [0; STACK], stacked: 0, scratch, encoded }
    }

    /// Copies the stack, which the process changes as soon as the call returns. It is kept only
    /// if `in_progress` says, both before and after, that the call has not.
    pub fn begin(&mut self, task: Task<'_>, entry: CallEntry, in_progress: impl Fn() -> bool) {
        (self.entry, self.stacked) = (task.space_id().ok().map(|space_id| (entry, space_id)), 0);
        let wanted = match self.method {
            Method::Caller => STACK,
            _ if entry.wide => return,
            _ => GATE_FRAME + 4,
        };
        // `sysenter` saves no stack pointer, so the vDSO passes it in `bp`.
        let Invocation { sp, args: [.., bp], .. } = entry.invocation;
        let sp = VirtAddr(if sp == 0 { bp } else { sp });
        if let Some(space) = task.user_space().ok().filter(|_| in_progress()) {
            let length = space.read_some(sp, &mut self.stack[..wanted]);
            self.stacked = if in_progress() { length } else { 0 };
        }
    }

    /// Copies the code and the mapping of the call that was begun. Unlike the stack, they stay as
    /// they are until the process changes its mappings. Gives nothing if the task has another
    /// address space by now, since another program can have the same stub at the same address.
    pub fn finish(&mut self, task: Task<'_>) -> Option<&[u8]> {
        let (CallEntry { invocation, ip, wide }, space_id) = self.entry.take()?;
        let space = task.user_space().ok()?;
        let stack = &self.stack[..self.stacked];
        let mut site = CallSite { address: ip, wide, stack, ..CallSite::default() };
        // A 32-bit stub has the vDSO make its call. `sysenter` saves no address either.
        let is_vdso = |area: Area<'_>| area.backing == AreaBacking::Kernel && !area.has_copies;
        let gated = !wide
            && !I386_SIGRETURNS.contains(&invocation.number)
            && (ip == 0 || is_vdso(task.area(ip, &mut self.scratch).ok()?));
        if gated {
            site.address = site.stacked(GATE_FRAME)?;
            site.stack = site.stack.get(GATE_FRAME + 4..)?;
        }
        let mut code = [0; CODE];
        site.code = code_before(space, site.address, &mut code);
        // The last byte of the instruction: the next one may lie in another area.
        site.area = task.area(site.address.wrapping_sub(1), &mut self.scratch).ok()?;
        site.area.offset = site.area.offset.wrapping_add(1);
        // Otherwise the program has been replaced since, or the registers are of two calls.
        let is_call = gated || site.code.ends_with(&invocation.abi.opcode());
        if site.area.space != space_id || !site.area.executable || !is_call {
            return None;
        }
        self.encoded.clear();
        site.encode(&mut self.encoded);
        Some(&self.encoded)
    }
}

/// As many of the bytes that end at `address` as fit and can be read.
pub(crate) fn code_before<'a>(
    space: AddressSpace<'_>,
    address: u64,
    buffer: &'a mut [u8],
) -> &'a [u8] {
    let in_page = (address.wrapping_sub(1) % PAGE + 1) as usize;
    let length = [buffer.len(), in_page.min(buffer.len())].into_iter().find(|&length| {
        space.read(VirtAddr(address.wrapping_sub(length as u64)), &mut buffer[..length]).is_ok()
    });
    &buffer[..length.unwrap_or(0)]
}
