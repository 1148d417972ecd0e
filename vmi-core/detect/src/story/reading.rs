//! What was read of one file.

use super::Step;
use super::head::Head;
use super::losses::Input;
use super::tally::Tally;
use super::texture::Texture;

#[derive(Clone, Copy, Debug, Default)]
pub struct Reading {
    /// What the subject had written when it began to read.
    pub mark: Tally,
    bytes: u64,
    /// Bytes that were not random, less those that were.
    plainness: i64,
    head: Head,
    density: Option<f32>,
    /// Polling saw the buffer too late, so its randomness says nothing of the file.
    pub torn: bool,
}

impl Reading {
    pub fn since(mark: Tally) -> Self {
        Self { mark, ..Self::default() }
    }

    pub fn add(&mut self, step: &Step) {
        self.bytes = self.bytes.saturating_add(step.op.size);
        self.torn |= step.torn;
        let Some(data) = step.data.as_ref().filter(|_| !step.torn) else { return };
        self.head = self.head.after(data, step.op.offset);
        let weight = step.op.size.min(1 << 30) as i64;
        self.plainness = self.plainness.saturating_add(match data.texture {
            Texture::Short => return,
            Texture::Random => -weight,
            _ => weight,
        });
        self.density.get_or_insert(data.density);
    }

    pub fn input(&self) -> Input {
        Input {
            bytes: self.bytes,
            sealed: self.head != Head::Keyless && self.plainness < 0 && !self.torn,
            formatted: matches!(self.head, Head::Keyless | Head::Text),
            density: self.density.filter(|_| !self.torn || self.head == Head::Keyless),
        }
    }
}
