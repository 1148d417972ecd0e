//! The judgement of what became of files: whether their old content is still there.
//!
//! `compare` judges two versions, and `pairing` finds the two when a file's name has changed.

#![forbid(unsafe_code)]

mod archives;
mod compare;
mod decode;
mod difference;
pub(crate) mod format;
mod noise;
mod open;
mod pairing;
mod profile;
mod suspicion;
mod version;

use std::ops::Range;

use profile::VersionProfile;
pub use suspicion::{is_begun_archive, may_be_damage};
use version::{VersionReader, VersionRef};

/// Reads `(index of the change, is_new, offset, length)`. `None` if that cannot be read.
pub type ReadFn<'a> = dyn FnMut(usize, bool, u64, usize) -> Option<Vec<u8>> + 'a;

/// What is known of a version without reading it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct FileId {
    pub size: u64,
    pub inode: u64,
}

/// A path whose file was added, removed or written to.
#[derive(Clone, Debug)]
pub struct Change {
    pub path: Vec<u8>,
    pub old: Option<FileId>,
    pub new: Option<FileId>,
    /// The parts of the new version that may differ from the old, if they are known.
    pub written: Option<Vec<Range<u64>>>,
    /// False for an earlier change, which is given only so that a fresh one can pair with it.
    pub is_fresh: bool,
}

/// What became of a file's old content.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Outcome {
    Same,
    Edited,
    Converted,
    Encrypted,
    Wiped,
    Unreadable,
    /// The new version never existed: its size reached the disk before its data.
    Unwritten,
    Deleted,
    Added,
}

/// The judgement of one change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Verdict {
    pub outcome: Outcome,
    /// One sentence, with nothing from the guest in it.
    pub reason: &'static str,
    /// The index of the change whose new version took the place of this one's old version.
    pub partner: Option<usize>,
    /// Whether the change cannot be told from damage, or may be its beginning.
    ///
    /// With `Encrypted`, the partner is a guess: it lies elsewhere, only its name or size fits, and
    /// the two did not change at once. The caller knows how far apart they changed.
    pub is_doubtful: bool,
}

impl Verdict {
    fn guessed_if(self, is_guess: bool) -> Self {
        Self { is_doubtful: is_guess && self.outcome == Outcome::Encrypted, ..self }
    }
}

impl Outcome {
    fn because(self, reason: &'static str) -> Verdict {
        Verdict { outcome: self, reason, partner: None, is_doubtful: false }
    }

    fn is_damage(self) -> bool {
        matches!(self, Self::Encrypted | Self::Wiped)
    }
}

/// What one version is, with no other to compare it with.
#[derive(Clone, Copy, Debug, PartialEq, Eq, strum::IntoStaticStr)]
#[strum(serialize_all = "lowercase")]
pub enum Description {
    Plain,
    /// Random bytes that do not open, or an archive that needs a password.
    Ciphertext,
    /// NULs where data is due.
    Unwritten,
    Empty,
    Unreadable,
}

/// Judges each change.
pub fn judge(changes: &[Change], read: &mut ReadFn) -> Vec<Verdict> {
    pairing::Pairing::new(changes, VersionReader::new(read, changes.len())).run()
}

/// Describes one version. `read` is given an offset and a length.
pub fn describe(
    path: &[u8],
    size: u64,
    read: &mut dyn FnMut(u64, usize) -> Option<Vec<u8>>,
) -> Description {
    let mut read = |_, _, offset, length| read(offset, length);
    let mut reader = VersionReader::new(&mut read, 1);
    let Some(mut version) = reader.sample(VersionRef { index: 0, is_new: true, size }) else {
        return Description::Unreadable;
    };
    if size == 0 {
        Description::Empty
    } else if profile::is_unwritten(&version, path) {
        Description::Unwritten
    } else if VersionProfile::of(&mut version, &mut reader).is_opaque {
        Description::Ciphertext
    } else {
        Description::Plain
    }
}
