//! What is known of one file: where it came from, what was read from it and what was written.

use super::echo::Echo;
use super::head::Head;
use super::losses::{Loss, Output};
use super::reading::Reading;
use super::sign::Seal;
use super::signature::CONTAINER_HEADER;
use super::tally::{Class, Tally};
use super::texture::Texture;
use super::{Step, names};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Origin {
    /// It holds data that is not the subject's own scratch work.
    #[default]
    Original,
    Own,
    /// An original whose bytes are being written over.
    Overwritten,
    /// An original that was emptied, or what took an original's place.
    Successor,
    Deleted,
}

#[derive(Clone, Copy, Debug, Default)]
pub struct File {
    pub origin: Origin,
    /// Whether its name dates from before its present content, and so says nothing of it.
    pub emptied: bool,
    pub size: u64,
    pub reading: Option<Reading>,
    pub written: Tally,
    pub head: Head,
    /// Density and fit of the last write that was long enough to have them.
    pub last_write: Option<(f32, f32)>,
    /// The file that is named after this one, as `a.txt.gz` is after `a.txt`.
    pub heir: Option<u64>,
    /// The loss that this file's content makes good, or fails to.
    pub loss: Option<u64>,
    /// Which stretches have been overwritten, modulo 64.
    pub stretches: u64,
}

impl File {
    pub fn own() -> Self {
        Self { origin: Origin::Own, ..Self::default() }
    }

    pub fn read_at(mark: Tally) -> Self {
        Self { reading: Some(Reading::since(mark)), ..Self::default() }
    }

    /// The loss that its end is, with nothing in its place yet.
    pub fn lost(&self) -> Loss {
        let input = self.reading.map(|reading| reading.input());
        Loss { new_file: self.loss.is_none(), input, ..Loss::default() }
    }

    pub fn output(&self) -> Output {
        Output {
            outcome: self.written.outcome(48),
            bytes: self.written.total(),
            foreign: matches!(self.head, Head::Foreign | Head::Random),
            statistics: self.last_write,
        }
    }

    pub fn seal(&self) -> Seal {
        let [random, doubtful, readable, copied, _] = self.written.0;
        match self.head {
            _ if self.origin == Origin::Overwritten => Seal::None,
            Head::Container if self.written.total() <= CONTAINER_HEADER => Seal::Pending,
            Head::Random => Seal::Head,
            _ if random | doubtful > 0 && readable | copied == 0 => Seal::Body,
            _ => Seal::None,
        }
    }

    pub fn write(&mut self, step: &Step, echo: Echo) -> Class {
        let first = self.written.total() == 0 && self.origin != Origin::Overwritten;
        if self.head == Head::Unseen && step.op.path.ends_with(b".7z") {
            self.head = Head::Container;
        }
        // A head that is written back unchanged vouches for nothing behind it.
        let unchanged = echo.copied && self.origin == Origin::Overwritten;
        if let Some(data) = step.data.as_ref().filter(|_| !unchanged) {
            self.head = self.head.after(data, step.op.offset.or(first.then_some(0)));
            if echo.copied && self.head == Head::Random && step.op.offset == Some(0) {
                self.head = Head::Foreign;
            }
            if data.sampled >= 128 {
                self.last_write = Some((data.density, data.fit));
            }
        }
        let class = self.classify(step, echo);
        self.written.add(class, step.op.size);
        class
    }

    fn classify(&self, step: &Step, echo: Echo) -> Class {
        let texture = step.data.map_or(Texture::Short, |data| data.texture);
        let named_keyless = || {
            let new = self.origin != Origin::Overwritten && !self.emptied;
            new && names::promise_no_key(&step.op.path)
        };
        match (self.head, texture) {
            (Head::Keyless, _) => Class::Readable,
            (Head::Random, _) => Class::Random,
            _ if echo.copied => Class::Copied,
            // One missed write must not turn a whole ordinary archive into evidence.
            (Head::Container, _) | (_, Texture::Short) => Class::Unseen,
            (_, Texture::Text | Texture::Structured) => Class::Readable,
            (Head::Text | Head::Foreign, Texture::Random) => Class::Random,
            (_, Texture::Random) if echo.over.is_some_and(|old| !old.sealed) => Class::Random,
            (Head::Unseen, _) if named_keyless() => Class::Readable,
            _ => Class::Doubtful,
        }
    }
}
