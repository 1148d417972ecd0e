//! How a write relates to the reads just before it.

use uw_record::Source;

use super::losses::Input;
use super::reading::Reading;
use super::texture::Texture;
use super::{Data, Step, names};

#[derive(Clone, Copy, Default)]
pub struct Echo {
    /// It writes the very bytes that were read.
    pub copied: bool,
    /// The read of the bytes that it overwrites.
    pub over: Option<Input>,
    /// The file whose polled read turns out to have shown this ciphertext, not its own content.
    pub torn: Option<u64>,
}

#[derive(Clone, Copy, Default)]
struct Read {
    key: u64,
    start: u64,
    end: u64,
    data: Option<Data>,
    polled: bool,
    input: Input,
}

#[derive(Clone, Default)]
pub struct RecentReads {
    reads: [Read; 8],
    next: usize,
}

impl RecentReads {
    pub fn add(&mut self, step: &Step) {
        let mut alone = Reading::default();
        alone.add(step);
        let start = step.op.offset.unwrap_or(0);
        self.next = (self.next + 1) % self.reads.len();
        self.reads[self.next] = Read {
            key: step.key,
            start,
            end: start.saturating_add(step.op.size),
            data: step.data,
            polled: step.op.source == Source::Polled,
            input: alone.input(),
        };
    }

    pub fn echo(&self, write: &Step, overwrites: bool) -> Echo {
        let offset = write.op.offset.unwrap_or(0);
        let covers = |it: &&Read| it.key == write.key && (it.start..it.end).contains(&offset);
        let over = self.reads.iter().filter(|_| overwrites).find(covers).map(|read| read.input);
        let Some(data) = write.data else { return Echo { over, ..Echo::default() } };

        // Nobody copies random bytes onto themselves, or to the same name with a suffix. Equal
        // first bytes are enough, except at the start of a file, where they may be a signature.
        let torn = |read: &&Read| {
            let Some(seen) = read.data.filter(|_| read.polled) else { return false };
            (seen.fingerprint == data.fingerprint || offset > 0 && seen.head == data.head)
                && (read.key == write.key && read.start == offset
                    || names::stem(&write.op.path).map(names::key) == Some(read.key))
        };
        match self.reads.iter().filter(|_| data.texture == Texture::Random).find(torn) {
            Some(read) => {
                let over = over.map(|input| Input { sealed: false, density: None, ..input });
                Echo { copied: false, over, torn: Some(read.key) }
            }
            None => {
                let same = |it: &Read| it.data.is_some_and(|it| it.fingerprint == data.fingerprint);
                Echo { copied: self.reads.iter().any(same), over, torn: None }
            }
        }
    }
}
