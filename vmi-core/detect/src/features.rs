//! What a forest is told about a window.

use uw_record::OpKind::{self, *};

use crate::Levels;
use crate::level::Level::{self, *};

/// One input of a forest. Model files store its name.
#[derive(Clone, Copy, Debug)]
pub struct Feature {
    pub name: &'static str,
    /// `paper` or `extended`.
    pub set: &'static str,
    /// The least monitoring that gives it.
    pub needs: Levels,
    /// 1 if more of it may never lower a score, -1 if it may never raise one, otherwise 0.
    pub trend: i8,
}

/// One value for each of [`FEATURES`].
pub type Features = [f32; MIX + LOSS];

/// The value of a mean over nothing, which is not zero.
pub(crate) const UNKNOWN: f32 = -1.0;
pub(crate) const MIX: usize = 12;
pub(crate) const LOSS: usize = 18;

const fn paper(name: &'static str, kind: OpKind, level: Level) -> Feature {
    Feature { name, set: "paper", needs: Levels::NONE.with(kind, level), trend: 0 }
}

const fn extended(name: &'static str, data: Level, trend: i8) -> Feature {
    let needs = Levels([data, data, Detailed, Detailed, Detailed, Off]);
    Feature { name, set: "extended", needs, trend }
}

/// The call mix, in the order of `Mix::features`, then the losses, in that of `Losses::features`.
///
/// Most of the second kind count the window's losses of which their name is true: `locked` stands
/// for encrypted, and `sealed` for an original that was ciphertext. `locked_lately` covers the last
/// eight, and `locked_ever` adds the faded older ones. `written_per_read`, `entropy_change` and
/// `chi_square_fit` are means.
pub const FEATURES: [Feature; MIX + LOSS] = [
    paper("read_share", Read, Monitored),
    paper("write_share", Write, Monitored),
    paper("create_share", Create, Monitored),
    paper("delete_share", Delete, Monitored),
    paper("rename_share", Rename, Monitored),
    paper("listing_share", Listing, Monitored),
    paper("read_size", Read, Detailed),
    paper("read_types", Read, Detailed),
    paper("read_entropy", Read, Content),
    paper("write_size", Write, Detailed),
    paper("write_types", Write, Detailed),
    paper("write_entropy", Write, Content),
    extended("files", Detailed, 1),
    extended("folders", Detailed, 1),
    extended("replaced", Detailed, 1),
    extended("read_and_replaced", Detailed, 1),
    extended("overwrote_what_it_read", Detailed, 1),
    extended("written_per_read", Detailed, 1),
    extended("locked", Content, 1),
    extended("read_and_locked", Content, 1),
    extended("locked_lately", Content, 1),
    extended("locked_ever", Content, 1),
    extended("suspect", Content, 1),
    extended("read_and_suspect", Content, 1),
    extended("readable", Content, -1),
    extended("already_sealed", Content, -1),
    extended("format_lost", Content, 1),
    extended("entropy_change", Content, 1),
    extended("chi_square_fit", Content, 1),
    extended("start_unchanged", Content, 1),
];

/// A running mean.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Mean {
    sum: f64,
    count: i32,
}

impl Mean {
    /// Adds a value with a `sign` of 1, and takes it out again with -1.
    pub fn shift(&mut self, value: f32, sign: i32) {
        self.sum += f64::from(value) * f64::from(sign);
        self.count += sign;
    }

    /// The mean, if there were any values.
    pub fn get(self) -> Option<f32> {
        (self.count > 0).then(|| (self.sum / f64::from(self.count)) as f32)
    }
}
