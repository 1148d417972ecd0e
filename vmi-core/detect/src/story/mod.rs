//! What became of each file that existed before a process or family touched it.

mod file;
mod ledger;
mod losses;
pub(crate) mod names;
mod signature;
mod table;
mod texture;

use uw_record::{Content, FileOp};

pub(crate) use ledger::Ledger;
pub(crate) use losses::{Counts, Losses};
use signature::Signature;
use texture::Texture;

/// An operation, with all that is worked out once however many families it counts for.
#[derive(Clone, Copy)]
pub(crate) struct Step<'a> {
    pub op: &'a FileOp,
    key: u64,
    data: Option<Data>,
}

#[derive(Clone, Copy)]
struct Data {
    texture: Texture,
    signature: Signature,
    sampled: u16,
    /// Entropy as a share of what as many random bytes have.
    density: f32,
    /// 1 where chi-square is that of random bytes, falling towards 0.
    fit: f32,
    /// Equal for equal bytes, and all but never for others.
    fingerprint: u64,
}

impl<'a> Step<'a> {
    pub fn new(op: &'a FileOp) -> Self {
        Self { op, key: names::key(&op.path), data: op.content.as_ref().map(Data::of) }
    }

    pub fn without_content(self) -> Self {
        Self { data: None, ..self }
    }
}

impl Data {
    fn of(content: &Content) -> Self {
        let texture = Texture::of(content);
        let statistics = u64::from(content.chi_square.to_bits()) << 16 | u64::from(content.sampled);
        Self {
            texture,
            signature: Signature::of(content),
            sampled: content.sampled,
            density: texture::density(content),
            fit: if texture == Texture::Random { 1.0 } else { texture::fit(content) },
            fingerprint: u64::from_le_bytes(content.head) ^ statistics,
        }
    }
}
