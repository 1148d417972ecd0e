//! The three methods, applied in turn to what a copier saw.

use std::sync::Arc;

use uw_guest::{Area, AreaBacking, Kernel, Task};
use uw_record::{Abi, Invocation, Origin, OriginClass, OriginFlaw};

use crate::caller::Callers;
use crate::copier::Method;
use crate::site::CallSite;
use crate::stub::CallStub;
use crate::table::{KnownStub, StubTable};

const SYSTEM_FOLDERS: [&[u8]; 6] =
    [b"/usr/lib/", b"/usr/lib32/", b"/usr/lib64/", b"/lib/", b"/lib32/", b"/lib64/"];

/// Judges where calls came from.
pub struct Inspector<'k> {
    method: Method,
    table: StubTable<'k>,
    callers: Callers,
}

impl<'k> Inspector<'k> {
    /// Checks as far as `method` goes.
    pub fn new(kernel: &'k Kernel, method: Method) -> Self {
        // The decoder builds its tables at first use, which takes longer than many calls.
        std::hint::black_box(CallStub::read(&Abi::X86_64.opcode(), 2, true));
        Self { method, table: StubTable::new(kernel), callers: Callers::default() }
    }

    /// Finds a call's origin from what [`Copier::finish`](crate::Copier::finish) gave for it.
    pub fn inspect(
        &mut self,
        task: Task<'_>,
        call: &Invocation,
        copied: &[u8],
    ) -> Option<Arc<Origin>> {
        let site = CallSite::decode(copied)?;
        let flagged =
            |flaw: OriginFlaw| Origin { class: flaw.class(), flaw: Some(flaw), ..locate(&site) };
        let Area { backing, writable, has_copies, .. } = site.area;
        let compares = self.method >= Method::Number;
        let known = match backing {
            AreaBacking::Anonymous => return Some(flagged(OriginFlaw::Anonymous).into()),
            AreaBacking::Kernel if compares && has_copies => {
                return Some(flagged(OriginFlaw::Patched).into());
            }
            AreaBacking::File(file) if compares => self.table.stub(file, &site),
            _ => None,
        };
        if let Some((flaw, expected)) = known.as_ref().and_then(|it| misuse(it, &site, call)) {
            return Some(Origin { expected, ..flagged(flaw) }.into());
        } else if writable {
            return Some(flagged(OriginFlaw::Writable).into());
        }
        let Some(KnownStub { stub, normal, .. }) = known else {
            // Code that has been written to, and cannot be compared, is not known to be normal.
            return (!(compares && has_copies)).then(|| locate(&site).into());
        };
        normal.take_if(|it| it.object != site.area.path || it.class != class(&site.area));
        let normal = normal.get_or_insert_with(|| locate(&site).into()).clone();
        let slot = stub.return_slot.filter(|_| self.method >= Method::Caller && returns(call));
        let caller = slot.and_then(|slot| site.stacked(slot));
        let flaw = caller.and_then(|caller| self.callers.flaw(task, &self.table, &site, caller));
        Some(flaw.map_or(normal, |flaw| Origin { caller, ..flagged(flaw) }.into()))
    }
}

/// Applies `Method::Number`: compares the code and the call's number with the stub in the file. A
/// flaw may come with the number that was expected.
fn misuse(
    known: &KnownStub,
    site: &CallSite<'_>,
    call: &Invocation,
) -> Option<(OriginFlaw, Option<u32>)> {
    let numbers = &known.stub.numbers;
    // The kernel itself puts `restart_syscall` in place of an interrupted sleep, and `sigreturn`
    // loads the saved address with that of whatever the signal interrupted.
    let is_the_kernels = || {
        let name = uw_calls::name(call.abi, call.number);
        name == Some("restart_syscall") || (name == Some("rt_sigreturn") && site.stack.is_empty())
    };
    let expected = numbers.first().filter(|_| !numbers.contains(&call.number) && !is_the_kernels());
    let flaw = match expected {
        _ if !known.matches(site.code) => OriginFlaw::Patched,
        _ if known.stub.absent => OriginFlaw::NoStub,
        Some(_) => OriginFlaw::Number,
        None => return None,
    };
    Some((flaw, expected.copied()))
}

/// Whether a call returns, as `exit` and `sigreturn` do not. Behind one that does not may lie
/// another function.
fn returns(call: &Invocation) -> bool {
    let ends: &[u32] = if call.abi == Abi::X86_64 { &[15, 60, 231] } else { &[1, 119, 173, 252] };
    !ends.contains(&call.number)
}

fn locate(site: &CallSite<'_>) -> Origin {
    let area = &site.area;
    let (object, offset) = match area.backing {
        AreaBacking::Kernel => (&b"[vdso]"[..], area.offset),
        AreaBacking::Anonymous if area.path.is_empty() => (&b"[anonymous]"[..], site.address),
        _ => (area.path, area.offset),
    };
    Origin { class: class(area), object: object.to_vec(), offset, ..Origin::default() }
}

fn class(area: &Area<'_>) -> OriginClass {
    let is_system = || SYSTEM_FOLDERS.iter().any(|folder| area.path.starts_with(folder));
    if area.backing == AreaBacking::Kernel || (!area.main && is_system()) {
        OriginClass::Libc
    } else {
        OriginClass::Executable
    }
}
