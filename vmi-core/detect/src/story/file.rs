//! What is known of one file: where it came from, what was read from it and what was written.

use super::echo::Echo;
use super::losses::{Input, Outcome, Output};
use super::sign::Seal;
use super::signature::{CONTAINER_HEADER, Signature};
use super::texture::Texture;
use super::{Data, Step, names};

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

/// What the first bytes of a file were.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Head {
    #[default]
    Unseen,
    Keyless,
    Text,
    /// Neither text nor a format that we know.
    Foreign,
    Random,
    Container,
}

impl Head {
    fn of(data: &Data) -> Self {
        match (data.signature, data.texture) {
            (Signature::Keyless | Signature::Faint, _) => Self::Keyless,
            (Signature::Keyed, _) => Self::Random,
            (Signature::Container, _) => Self::Container,
            // Zeros hold the place of a header that is written last.
            _ if data.sampled < 4 || data.head == [0; 8] && data.sampled <= 512 => Self::Unseen,
            (_, Texture::Random) if data.sampled >= 256 => Self::Random,
            (_, Texture::Text) => Self::Text,
            _ => Self::Foreign,
        }
    }

    /// What is known after a read or write.
    fn after(self, data: &Data, offset: Option<u64>) -> Self {
        match (self, data.signature, offset) {
            (_, _, Some(0)) | (_, Signature::Keyed, _) | (Self::Unseen, Signature::Keyless, _) => {
                Self::of(data)
            }
            // An LZMA stream starts with 0, and an LZMA2 stream that stores its input with 1.
            (Self::Container, _, Some(CONTAINER_HEADER)) if data.head[0] <= 1 => Self::Keyless,
            (Self::Container, _, Some(CONTAINER_HEADER)) => Self::of(data),
            _ => self,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    Random,
    /// Random or nearly so, but it may be compressed data.
    Doubtful,
    Readable,
    /// The very bytes that had just been read.
    Copied,
    Unseen,
}

/// Bytes written, by [`Class`].
#[derive(Clone, Copy, Debug, Default)]
pub struct Tally([u64; 5]);

impl Tally {
    pub fn add(&mut self, class: Class, bytes: u64) {
        self.0[class as usize] = self.0[class as usize].wrapping_add(bytes.min(1 << 40));
    }

    pub fn since(self, mark: Self) -> Self {
        Self(std::array::from_fn(|class| self.0[class].wrapping_sub(mark.0[class])))
    }

    pub fn total(self) -> u64 {
        self.0.iter().fold(0, |sum, bytes| sum.saturating_add(*bytes))
    }

    /// Fewer than `least` random bytes are a key or a checksum, not a file's content.
    pub fn outcome(self, least: u64) -> Outcome {
        let [random, doubtful, readable, copied, unseen] = self.0;
        // A ransom note or a log line must not outweigh the ciphertext beside it.
        if random >= least && random >= readable / 4 {
            Outcome::Random
        } else if doubtful >= least && doubtful >= readable.saturating_add(copied) {
            Outcome::Doubtful
        } else if readable.saturating_add(copied) > unseen / 8 {
            Outcome::Readable
        } else if self.total() > 0 {
            Outcome::Unseen
        } else {
            Outcome::Nothing
        }
    }
}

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
