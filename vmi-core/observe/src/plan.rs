//! What to copy out of a process while its call runs.

use uw_calls::{Filter, Style};
use uw_guest::{Fetcher, Scratch, Task};
use uw_origin::{Copier, Method};
use uw_record::{Abi, CallData, Fetch, FileKind, Invocation, Item, Phase};

use crate::frame::{Frame, Role};

/// The most that is copied for one phase of one call.
const CALL_DATA_LIMIT: usize = 128 << 10;

/// Which calls are reported, and what is copied for each.
#[derive(Clone)]
pub struct CapturePlan {
    /// The calls that become events.
    pub calls: Filter,
    /// Copy what it takes to show those calls as strace does.
    pub style: Option<Style>,
    /// With the paths of that style, copy the addresses of sockets and the numbers of devices.
    pub details: bool,
    pub file_operations: bool,
    /// Check the origin of every call that becomes an event.
    pub origin: Option<Method>,
}

/// The point in a call at which its memory is copied.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum CapturePoint {
    /// The call's entry.
    Entry,
    /// Its exit. `again` if something was unreadable at the entry: the call may have paged it in.
    Exit { again: bool },
    /// The exit of a call whose entry was not seen.
    Late,
}

/// What was copied at one point, and whether something was unreadable.
#[derive(Clone, Copy, Debug, Default)]
pub struct Gathered<'a> {
    /// Encoded [`CallData`].
    pub data: &'a [u8],
    pub lacking: bool,
}

/// Follows a plan without allocating.
pub struct Gatherer {
    plan: CapturePlan,
    data: CallData,
    scratch: Scratch,
    copier: Option<Copier>,
    /// See [`Fetch::reach`].
    reach: u64,
}

impl Gatherer {
    /// A gatherer with its buffers and tables ready.
    pub fn new(plan: CapturePlan) -> Self {
        // These tables are built at first use, which takes longer than many calls.
        let _ = (Frame::default().role(), uw_fileops::is_relevant(Default::default(), 0));
        let (data, copier) =
            (CallData::with_capacity(CALL_DATA_LIMIT), plan.origin.map(Copier::new));
        Self { plan, data, scratch: Scratch::new(), copier, reach: 0 }
    }

    /// A gatherer for threads that a trap holds, which samples their buffers from end to end.
    pub fn for_traps(plan: CapturePlan) -> Self {
        Self { reach: u64::MAX, ..Self::new(plan) }
    }

    /// Has the next [`gather`](Self::gather) copy where the call came from too, if that is wanted.
    /// `now` reads the thread's frame again.
    #[inline]
    pub fn copy_origin(&mut self, task: Task<'_>, call: &Frame, now: impl Fn() -> Option<Frame>) {
        let Some(copier) = &mut self.copier else { return };
        let entry = call.entry();
        if self.plan.calls.matches(&entry.invocation) {
            copier.begin(task, entry, || now().is_some_and(|now| call.is_still_in(&now)));
        }
    }

    /// Copies what the plan wants of a call at this point.
    pub fn gather(
        &mut self,
        task: Task<'_>,
        call: &Invocation,
        point: CapturePoint,
    ) -> Gathered<'_> {
        self.data.clear();
        let replaced = call.ret == Some(0) && Role::of(call.abi, call.number) == Role::Exec;
        let lacking = match point {
            // Through the vDSO, the kernel fetches a sixth i386 argument only after the entry.
            CapturePoint::Entry => {
                self.phase(task, call, Phase::Entry, true)
                    || (call.abi == Abi::I386
                        && uw_calls::argument_count(call.abi, call.number) == 6)
            }
            _ if replaced => false,
            CapturePoint::Exit { again: false } => self.phase(task, call, Phase::Exit, true),
            CapturePoint::Exit { again: true } | CapturePoint::Late => {
                self.phase(task, call, Phase::Entry, point == CapturePoint::Late);
                self.phase(task, call, Phase::Exit, true)
            }
        };
        let site = self.copier.as_mut().and_then(|copier| copier.finish(task));
        if let Some(site) = site.filter(|it| it.len() + CallData::ITEM_OVERHEAD <= self.data.room())
        {
            self.data.push(Phase::Entry, Item::Site(site));
        }
        Gathered { data: self.data.encoded(), lacking }
    }

    /// Copies the data of one phase, and says whether something was unreadable.
    fn phase(&mut self, task: Task<'_>, call: &Invocation, phase: Phase, buffers: bool) -> bool {
        let fetcher = Fetcher::new(task, phase, &mut self.data, &mut self.scratch);
        let mut paths = PathFetcher { fetcher, buffers, reach: self.reach, lacking: false };
        if self.plan.file_operations {
            uw_fileops::fetch(call, phase, &mut paths);
        }
        paths.fetcher.wants_details = self.plan.details;
        let style = self.plan.style.filter(|_| self.plan.calls.matches(call));
        style.is_some_and(|it| !uw_calls::fetch(call, phase, it, &mut paths.fetcher))
            || paths.lacking
    }
}

/// A fetcher that notes unreadable paths, so that they are tried again at the call's exit. Buffers
/// are not tried again: one that was never touched would then pass for zeros that the process meant
/// to write.
struct PathFetcher<'a> {
    fetcher: Fetcher<'a>,
    buffers: bool,
    reach: u64,
    lacking: bool,
}

impl Fetch for PathFetcher<'_> {
    fn memory(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        self.buffers.then(|| self.fetcher.memory(address, length)).flatten()
    }

    fn reach(&self, _address: u64) -> u64 {
        self.reach
    }

    fn string(&mut self, address: u64, limit: usize) -> Option<&[u8]> {
        let string = self.fetcher.string(address, limit);
        self.lacking |= string.is_none_or(|string| !string.ends_with(&[0]));
        string
    }

    fn descriptor(&mut self, fd: i32) -> Option<FileKind> {
        self.fetcher.descriptor(fd)
    }

    fn shared_mapping(&mut self, address: u64) -> bool {
        self.fetcher.shared_mapping(address)
    }

    fn submission(&mut self, fd: i32, index: u32) -> Option<[u8; 64]> {
        self.fetcher.submission(fd, index)
    }
}
