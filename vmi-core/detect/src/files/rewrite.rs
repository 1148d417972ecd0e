//! How a write relates to the reads just before it.

use uw_content::{Analysis, BrotliHeader, ContentClass};
use uw_record::Source;

use super::analysed::AnalysedOp;
use super::losses::LossInput;
use super::names;
use super::reading::ReadState;

/// What a write repeats or replaces of the recent reads.
#[derive(Clone, Copy, Default)]
pub struct Rewrite {
    /// It writes the very bytes that were read.
    pub copied: bool,
    /// It writes them to where they were read.
    pub onto_itself: bool,
    /// The read of the bytes that it overwrites.
    pub over: Option<LossInput>,
    /// The file whose polled read turns out to have shown this ciphertext, not its own content.
    pub torn: Option<u64>,
    /// It begins a brotli stream of a file that was read.
    pub brotli: bool,
}

#[derive(Clone, Copy, Default)]
struct RecentRead {
    key: u64,
    start: u64,
    end: u64,
    file_size: Option<u64>,
    data: Option<Analysis>,
    polled: bool,
    input: LossInput,
}

/// A subject's last eight reads.
#[derive(Clone, Default)]
pub struct RecentReads {
    reads: [RecentRead; 8],
    next: usize,
}

impl RecentReads {
    /// Remembers a read in place of the oldest.
    pub fn add(&mut self, analysed: &AnalysedOp) {
        let mut alone = ReadState::default();
        alone.add(analysed);
        let start = analysed.op.offset.unwrap_or(0);
        self.next = (self.next + 1) % self.reads.len();
        self.reads[self.next] = RecentRead {
            key: analysed.key,
            start,
            end: start.saturating_add(analysed.op.size),
            file_size: analysed.op.file_size,
            data: analysed.data,
            polled: analysed.op.source == Source::Polled,
            input: alone.input(),
        };
    }

    /// How this write relates to the remembered reads.
    pub fn match_write(&self, write: &AnalysedOp, overwrites: bool) -> Rewrite {
        let offset = write.op.offset.unwrap_or(0);
        let covers = |it: &&RecentRead| it.key == write.key && (it.start..it.end).contains(&offset);
        let over = self.reads.iter().filter(|_| overwrites).find(covers).map(|read| read.input);
        let Some(data) = write.data else { return Rewrite { over, ..Rewrite::default() } };

        // Nobody copies random bytes onto themselves, or to the same name with a suffix. Equal
        // first bytes are enough, except at the start of a file, where they may be a signature.
        let torn = |read: &&RecentRead| {
            let Some(seen) = read.data.filter(|_| read.polled) else { return false };
            (seen.fingerprint == data.fingerprint || offset > 0 && seen.head == data.head)
                && (read.key == write.key && read.start == offset
                    || names::stem(&write.op.path).map(names::key) == Some(read.key))
        };
        match self.reads.iter().filter(|_| data.class == ContentClass::Random).find(torn) {
            Some(read) => {
                let plain = |input| LossInput { already_encrypted: false, density: None, ..input };
                Rewrite { over: over.map(plain), torn: Some(read.key), ..Rewrite::default() }
            }
            None => {
                let same =
                    |it: &&RecentRead| it.data.is_some_and(|it| it.fingerprint == data.fingerprint);
                let brotli = offset == 0 && self.begins_brotli(write, &data);
                let mut sources = self.reads.iter().filter(same);
                let copied = sources.clone().next().is_some();
                let onto_itself = over.is_some() && sources.any(|it| covers(&it));
                Rewrite { copied, onto_itself, over, torn: None, brotli }
            }
        }
    }

    /// Whether a write begins a brotli stream, whose header must state the length of a file that
    /// was read. A name that ends in `.br` is believed only if that read was missed.
    fn begins_brotli(&self, write: &AnalysedOp, data: &Analysis) -> bool {
        let Some(header) = BrotliHeader::parse(data.head) else { return false };
        let mut inputs = self.reads.iter().filter_map(|read| Some((read.key, read.file_size?)));
        inputs.clone().any(|(_, size)| header.fits(size))
            || (write.op.path.strip_suffix(b".br").map(names::key))
                .is_some_and(|source| inputs.all(|(key, _)| key != source))
    }
}
