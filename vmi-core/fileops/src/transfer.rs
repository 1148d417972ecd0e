//! Where a read or write began and how long the file was, from snapshots of uncertain timing.
//!
//! A poller reads the "entry" data while the call runs, so it may already show the call's effect.

use uw_record::{OpenFile, Phase};

use crate::buffer::word;
use crate::group::Direction;
use crate::recorded::Recorded;
use crate::request::{At, FilePosition};

const O_APPEND: u32 = 0o2000;

/// One end of a transfer that is a regular file.
pub(crate) struct TransferSide<'a> {
    pub file: OpenFile<'a>,
    direction: Direction,
    appends: bool,
    /// Whether `first` is known to be from after the call.
    late: bool,
    /// Whether the call advances the two readings below.
    advances: bool,
    first: Option<u64>,
    last: Option<u64>,
}

impl<'a> TransferSide<'a> {
    /// One side of a transfer, if its descriptor is a regular file.
    pub fn of(
        entry: Recorded<'a>,
        position: FilePosition,
        direction: Direction,
        late: bool,
    ) -> Option<Self> {
        let exit = entry.at(Phase::Exit);
        let (file, late) = match entry.data.descriptor(Phase::Entry, position.fd) {
            Some(_) => (entry.regular(position.fd)?, late),
            None => (exit.regular(position.fd)?, true),
        };
        // By then the descriptor may have been closed and opened again.
        let after = exit.regular(position.fd).filter(|after| after.path == file.path);
        // Linux appends to an O_APPEND file even when it is given an offset.
        let appends =
            direction == Direction::Write && (position.at == At::End || file.flags & O_APPEND != 0);
        let (advances, first, last) = match position.at {
            At::Position if !appends => (true, file.position, after.and_then(|file| file.position)),
            At::Offset(offset) if !appends => (false, Some(offset), None),
            At::Pointer { address, size } if !appends => {
                (true, word(&mut { entry }, address, size), word(&mut { exit }, address, size))
            }
            _ => (true, file.size, after.and_then(|file| file.size)),
        };
        Some(Self { file, direction, appends, late, advances, first, last })
    }

    /// How much there was to read, where that is known.
    pub fn remaining(&self) -> Option<u64> {
        Some(self.file.size?.saturating_sub(self.first?))
    }

    /// The offset of `moved` bytes, and the file's length before they moved.
    pub fn span(&self, moved: u64) -> (Option<u64>, Option<u64>) {
        let rewound = |end: Option<u64>| end?.checked_sub(moved);
        let offset = match (self.advances, self.late) {
            (false, _) => self.first,
            (true, true) => rewound(self.last.or(self.first)),
            (true, false) => rewound(self.last).or(self.first),
        };
        let end = offset.map(|offset| offset.saturating_add(moved));
        let after = self.late || (self.advances && end.is_some() && self.first == end);
        let file_size = match self.direction {
            Direction::Write if self.appends => offset,
            // A file that ends where the write did may have been shorter before it.
            Direction::Write if after => {
                self.file.size.filter(|&size| end.is_some_and(|e| size > e))
            }
            _ => self.file.size,
        };
        (offset, file_size)
    }
}
