//! Reads a version of a file: a small one whole, and a large one in samples.

use std::ops::Range;
use std::rc::Rc;
use std::time::{Duration, Instant};

use super::ReadFn;
use super::format::Format;
use super::open::{self, Depth, Opened};

/// Up to this size, one read of everything costs no more than the reads of samples.
const WHOLE: u64 = 512 << 10;
const EDGE: u64 = 16 << 10;
const WINDOWS: u64 = 16;
/// The unit in which written parts are known. A stripe may lie anywhere in it.
const CLUSTER: u64 = 64 << 10;
/// The most that is read to open a file to its end.
const MAX_OPENED: u64 = 8 << 20;

/// The old or new version of a change.
#[derive(Clone, Copy, Debug)]
pub struct VersionRef {
    pub index: usize,
    pub is_new: bool,
    pub size: u64,
}

/// What has been read of a version.
pub struct Version {
    side: VersionRef,
    pub size: u64,
    pub format: Format,
    /// Offsets and bytes, in order. The first starts the file, and the last ends it.
    pub parts: Vec<(u64, Vec<u8>)>,
    opened: Option<(Depth, Rc<Opened>)>,
}

impl Version {
    pub fn head(&self) -> &[u8] {
        self.parts.first().map_or(&[], |it| &it.1)
    }

    pub fn tail(&self) -> &[u8] {
        self.parts.last().map_or(&[], |it| &it.1)
    }

    pub fn slices(&self) -> impl Iterator<Item = &[u8]> + Clone {
        self.parts.iter().map(|it| it.1.as_slice())
    }

    /// Whether all of a range was read.
    pub fn covers(&self, range: &Range<u64>) -> bool {
        let end = range.end.min(self.size);
        range.start >= end
            || self.parts.iter().any(|(at, it)| *at <= range.start && end <= at + it.len() as u64)
    }

    /// The offset from which all is NUL, as far as the tail shows.
    pub fn end_of_data(&self) -> u64 {
        let last = |(at, bytes): &(u64, Vec<u8>)| {
            bytes.iter().rposition(|&byte| byte != 0).map(|it| at + it as u64 + 1)
        };
        self.parts.iter().rev().find_map(last).unwrap_or(0)
    }
}

/// Reads and opens versions, and keeps count of the time that is left for decoders.
pub struct VersionReader<'a> {
    read: &'a mut ReadFn<'a>,
    decoding_time: Duration,
}

impl<'a> VersionReader<'a> {
    pub fn new<'b: 'a>(read: &'a mut ReadFn<'b>, changes: usize) -> Self {
        let decoding_time = Duration::from_millis(20_000 + 2 * changes as u64);
        Self { read, decoding_time }
    }

    /// Reads enough to tell what a version is.
    pub fn sample(&mut self, side: VersionRef) -> Option<Version> {
        self.version(side, &spread(std::slice::from_ref(&(0..side.size)), 3, EDGE))
    }

    /// Reads the first KiB, and the last KiB of a 7z archive, which says there whether it has a
    /// password.
    pub fn read_start(&mut self, side: VersionRef) -> Option<Version> {
        const KIB: u64 = 1024;
        let mut version = self.parts(side, std::iter::once(0..KIB))?;
        if side.size > KIB && version.format == Format::SevenZip {
            let start = (side.size - KIB).max(KIB);
            version.parts.push((start, self.bytes(side, start..side.size)?));
        }
        Some(version)
    }

    /// Reads two versions at the same offsets.
    pub fn both(
        &mut self,
        old: VersionRef,
        new: VersionRef,
        written: Option<&[Range<u64>]>,
    ) -> Option<(Version, Version)> {
        let common = old.size.min(new.size);
        let mut windows = match written {
            Some(written) => {
                let clipped = written.iter().map(|it| it.start..it.end.min(common));
                spread(&merged(clipped.collect()), WINDOWS, CLUSTER)
            }
            None => spread(std::slice::from_ref(&(0..common)), WINDOWS, 2 * EDGE),
        };
        windows.push(common.saturating_sub(EDGE)..common.saturating_add(EDGE));
        Some((self.version(old, &windows)?, self.version(new, &windows)?))
    }

    /// Opens a version as the format that it claims. It may read more of the file for that.
    pub fn open(&mut self, version: &mut Version, depth: Depth) -> Rc<Opened> {
        if let Some((_, opened)) = version.opened.as_ref().filter(|it| it.0 >= depth) {
            return opened.clone();
        }
        let is_all = depth == Depth::Whole && version.size <= MAX_OPENED;
        let wanted = if is_all { version.size } else { version.format.first_block() };
        let has_time = !self.decoding_time.is_zero();
        let longer = (has_time && version.format.has_decoder() && !version.covers(&(0..wanted)))
            .then(|| self.bytes(version.side, 0..wanted.min(version.size)))
            .flatten();
        let start = Instant::now();
        let head = longer.as_deref().unwrap_or(version.head());
        let opened = Rc::new(open::open(version, head, depth, start + self.decoding_time));
        self.decoding_time = self.decoding_time.saturating_sub(start.elapsed());
        version.opened = Some((depth, opened.clone()));
        opened
    }

    fn version(&mut self, side: VersionRef, windows: &[Range<u64>]) -> Option<Version> {
        let size = side.size;
        let edge = if size <= WHOLE { size } else { EDGE };
        let ranges = [0..edge, size - edge..size].into_iter().chain(windows.iter().cloned());
        self.parts(side, ranges)
    }

    fn parts(
        &mut self,
        side: VersionRef,
        ranges: impl IntoIterator<Item = Range<u64>>,
    ) -> Option<Version> {
        let size = side.size;
        let parts = merged(ranges.into_iter().map(|it| it.start..it.end.min(size)).collect())
            .into_iter()
            .map(|range| Some((range.start, self.bytes(side, range)?)))
            .collect::<Option<Vec<_>>>()?;
        let format = Format::of(parts.first().map_or(&[], |it| &it.1));
        Some(Version { side, size, format, parts, opened: None })
    }

    fn bytes(&mut self, side: VersionRef, range: Range<u64>) -> Option<Vec<u8>> {
        let length = (range.end - range.start) as usize;
        (self.read)(side.index, side.is_new, range.start, length).filter(|it| it.len() == length)
    }
}

/// Sorts ranges, joins those that touch, and drops the empty ones.
fn merged(mut ranges: Vec<Range<u64>>) -> Vec<Range<u64>> {
    ranges.retain(|it| !it.is_empty());
    ranges.sort_unstable_by_key(|it| it.start);
    ranges.dedup_by(|next, last| {
        let touches = next.start <= last.end;
        if touches {
            last.end = last.end.max(next.end);
        }
        touches
    });
    ranges
}

/// Chooses up to `count` windows of `width` bytes across disjoint ranges. They are unevenly spaced,
/// so that a regular pattern of stripes cannot miss them all.
fn spread(ranges: &[Range<u64>], count: u64, width: u64) -> Vec<Range<u64>> {
    let total: u64 = ranges.iter().map(|it| it.end - it.start).sum();
    if total <= count * width && ranges.len() as u64 <= count {
        return ranges.to_vec();
    }
    let step = total / count;
    let (mut windows, mut passed, mut number) = (Vec::new(), 0, 0);
    for range in ranges {
        let length = range.end - range.start;
        while number < count {
            let at = number * step + step / 256 * (number * 158 % 256) - passed;
            if at >= length {
                break;
            }
            let start = range.start + at / width * width;
            windows.push(start..start.saturating_add(width).min(range.end));
            number += 1;
        }
        passed += length;
    }
    windows
}
