//! The stubs of each file, read from the guest's page cache the first time that each is used.
//!
//! A process that writes to its code gets a copy of the page, so the cache still has the file's.
//!
//! DAX mounts use no page cache. There, code that was never written to passes, and a call from
//! other code has no origin.

use std::collections::hash_map::{Entry, HashMap};
use std::sync::Arc;

use uw_guest::{FileId, Kernel};
use uw_record::Origin;

use crate::site::{CODE, CallSite};
use crate::stub::CallStub;

const PAGE: u64 = 4096;
/// How far on either side of a call instruction its function is looked for.
const REACH: u64 = 4096;
/// A guest has a few hundred stubs in use. One that makes more starts the table afresh.
const MAX_STUBS: usize = 1 << 13;
const BREAKPOINT: u8 = 0xcc;

/// A stub as its file has it.
pub struct KnownStub {
    file: FileId,
    wide: bool,
    pub stub: CallStub,
    /// The file's bytes that end at the site.
    code: Vec<u8>,
    /// The verdict on the last call from here that was normal, for the next to share.
    pub normal: Option<Arc<Origin>>,
}

impl KnownStub {
    /// Whether `code` ends as this stub's does.
    pub fn matches(&self, code: &[u8]) -> bool {
        end_alike(code, &self.code)
    }
}

/// Whether the live code ends as the file's does. Breakpoints are ignored, since debuggers and
/// uprobes plant them.
fn end_alike(live: &[u8], file: &[u8]) -> bool {
    let same = |(live, file): (&u8, &u8)| live == file || *live == BREAKPOINT;
    live == file || live.iter().rev().zip(file.iter().rev()).all(same)
}

/// The cache of stubs, by file and offset.
pub struct StubTable<'k> {
    kernel: &'k Kernel,
    /// A guest chooses the keys, hence the standard, keyed hash.
    stubs: HashMap<(u64, u64), KnownStub>,
}

impl<'k> StubTable<'k> {
    /// An empty table.
    pub fn new(kernel: &'k Kernel) -> Self {
        Self { kernel, stubs: HashMap::new() }
    }

    /// Whether the file has `code` before offset `end`. `None` if that page is not in the cache.
    pub fn has(&self, file: FileId, end: u64, code: &[u8]) -> Option<bool> {
        let (bytes, _) = read(self.kernel, file, end, code.len() as u64, 0)?;
        Some(end_alike(code, &bytes))
    }

    /// The stub at a site. `None` if its page is not cached, or the file has changed since.
    pub fn stub(&mut self, file: FileId, site: &CallSite<'_>) -> Option<&mut KnownStub> {
        if self.stubs.len() >= MAX_STUBS {
            self.stubs.clear();
        }
        let (kernel, end) = (self.kernel, site.area.offset);
        let around = |before, after| read(kernel, file, end, before, after);
        let fresh = || {
            let (mut code, end) = around(REACH, REACH)?;
            let stub = CallStub::read(&code, end, site.wide);
            code.truncate(end);
            let code = code[end.saturating_sub(CODE)..].to_vec();
            Some(KnownStub { file, wide: site.wide, stub, code, normal: None })
        };
        let known = match self.stubs.entry((file.pages, end)) {
            Entry::Vacant(entry) => entry.insert(fresh()?),
            Entry::Occupied(entry) => entry.into_mut(),
        };
        // A file that is written in place keeps its identity. One whose page has left the cache,
        // as a process that has its own copy can arrange, is as we knew it.
        let is_unchanged = || around(CODE as u64, 0).is_none_or(|(code, _)| code == known.code);
        let is_current = (known.file, known.wide) == (file, site.wide)
            && (known.matches(site.code) || is_unchanged());
        if !is_current {
            *known = fresh()?;
        }
        (site.area.has_copies || known.matches(site.code)).then_some(known)
    }
}

/// The cached bytes on either side of `end`, as far as they are asked for and in one piece, and
/// where in them `end` lies.
fn read(
    kernel: &Kernel,
    file: FileId,
    end: u64,
    before: u64,
    after: u64,
) -> Option<(Vec<u8>, usize)> {
    let (mut start, limit) = (end.saturating_sub(before), end.checked_add(after)?);
    let (mut bytes, mut at) = (Vec::new(), start);
    while at < limit {
        let length = (PAGE - at % PAGE).min(limit - at);
        let mut page = [0; PAGE as usize];
        let frame = kernel.cached_page(file.pages, at / PAGE);
        if frame.is_some_and(|frame| kernel.ram().read(frame, &mut page).is_ok()) {
            bytes.extend_from_slice(&page[(at % PAGE) as usize..][..length as usize]);
        } else if at >= end {
            break;
        } else {
            bytes.clear();
            start = at + length;
        }
        at += length;
    }
    let is_same_file = kernel.file_id(file.pages) == Ok(file);
    (start < end && is_same_file).then(|| (bytes, (end - start) as usize))
}
