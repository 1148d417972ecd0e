//! What is known of one file: where it came from, what was read from it and what was written.

use uw_content::{Analysis, ContentClass, HeadClass};
use uw_record::Source;

use super::analysed::AnalysedOp;
use super::losses::{Loss, LossOutput};
use super::names;
use super::reading::ReadState;
use super::rewrite::Rewrite;
use super::written::{WriteClass, WrittenBytes};

/// The density of ciphertext with a short header before it.
const CIPHERTEXT: f32 = 0.98;
/// The length of a tar header, which is mostly zeros.
const TAR_HEADER: u16 = 512;

/// Whether a file holds original data, or what became of that.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Provenance {
    /// It holds data that is not the subject's own scratch work.
    #[default]
    Original,
    Scratch,
    /// An original whose bytes are being written over.
    Overwritten,
    /// An original that was emptied, or what took an original's place.
    Replacement,
    Deleted,
}

/// What a subject has done to one file.
#[derive(Clone, Copy, Debug, Default)]
pub struct FileState {
    pub provenance: Provenance,
    /// Whether its name dates from before its present content, and so says nothing of it.
    pub emptied: bool,
    pub size: u64,
    pub reading: Option<ReadState>,
    pub written: WrittenBytes,
    pub head: HeadClass,
    /// Density and fit of the last write that was long enough to have them.
    pub last_write: Option<(f32, f32)>,
    /// The density of the first write, if that had noise in it and can be compared with a read.
    pub noise: Option<f32>,
    /// Polling saw its first write put back the bytes that had been read there.
    pub start_unchanged: bool,
    /// The file that is named after this one, as `a.txt.gz` is after `a.txt`.
    pub derived: Option<u64>,
    /// The number of the loss whose output this file is.
    pub loss: Option<u64>,
    /// Which stretches have been overwritten, modulo 64.
    pub stretches: u64,
}

impl FileState {
    /// A file of which nothing is known but where its data comes from, and the loss that it is for.
    pub fn new(provenance: Provenance, loss: Option<u64>) -> Self {
        Self { provenance, loss, ..Self::default() }
    }

    /// A file whose reading begins at `mark`.
    pub fn read_at(mark: WrittenBytes) -> Self {
        Self { reading: Some(ReadState::since(mark)), ..Self::default() }
    }

    /// The loss that destroying this file amounts to, with no output yet.
    pub fn lost(&self) -> Loss {
        let input = self.reading.map(|reading| reading.input());
        Loss { new_file: self.loss.is_none(), input, ..Loss::default() }
    }

    /// What was written, as the output of a loss.
    pub fn output(&self) -> LossOutput {
        LossOutput {
            class: self.written.output_class(48),
            bytes: self.written.total(),
            foreign: matches!(self.head, HeadClass::Foreign | HeadClass::Random),
            statistics: self.last_write,
            file_size: self.size,
            start_unchanged: self.start_unchanged,
            // Behind a signature, less than ciphertext is what the format holds anyway.
            noise: self.noise.filter(|&it| self.head != HeadClass::Keyless || it >= CIPHERTEXT),
        }
    }

    /// Counts one write, and returns its class.
    pub fn write(&mut self, analysed: &AnalysedOp, rewrite: Rewrite) -> WriteClass {
        let first = self.written.total() == 0 && self.provenance != Provenance::Overwritten;
        if self.head == HeadClass::Unseen && analysed.op.path.ends_with(b".7z") {
            self.head = HeadClass::Container;
        }
        // A head that is written back unchanged says nothing of what is behind it.
        let unchanged = rewrite.copied && self.provenance == Provenance::Overwritten;
        if let Some(data) = analysed.data.as_ref().filter(|_| !unchanged) {
            self.head = self.head.after(data, analysed.op.offset.or(first.then_some(0)));
            if rewrite.copied && self.head == HeadClass::Random && analysed.op.offset == Some(0) {
                self.head = HeadClass::Foreign;
            }
            if rewrite.brotli || self.begins_tar(analysed, data) {
                self.head = HeadClass::Keyless;
            }
            let comparable = analysed.op.offset == Some(0) || rewrite.over.is_some();
            if self.written.total() == 0 && comparable && data.noisy && !rewrite.copied {
                self.noise = Some(data.density);
            }
            if data.sampled >= 128 {
                self.last_write = Some((data.density, data.fit));
            }
        }
        if self.written.total() == 0 {
            // The change then lies past the sample, or the read was copied too late. A trap tells.
            self.start_unchanged = rewrite.onto_itself && analysed.op.source == Source::Polled;
        }
        let class = self.classify(analysed, rewrite);
        self.written.add(class, analysed.op.size);
        let end = analysed.op.offset.unwrap_or(self.size).saturating_add(analysed.op.size);
        self.size = end.max(analysed.op.file_size.unwrap_or(self.size));
        class
    }

    /// Whether a write starts a tar archive, whose members are as dense as their files. Its magic
    /// number lies past the bytes that a sample keeps, so its name stands in.
    fn begins_tar(&self, analysed: &AnalysedOp, data: &Analysis) -> bool {
        analysed.op.offset == Some(0)
            && self.is_named_for_its_content()
            && names::extension(&analysed.op.path) == b"tar"
            && data.sampled >= TAR_HEADER
            && data.class != ContentClass::Random
            && data.density < CIPHERTEXT
    }

    /// Whether its name was chosen for what is being written, and not for what it held before.
    fn is_named_for_its_content(&self) -> bool {
        self.provenance != Provenance::Overwritten && !self.emptied
    }

    fn classify(&self, analysed: &AnalysedOp, rewrite: Rewrite) -> WriteClass {
        let class = analysed.data.map_or(ContentClass::Short, |data| data.class);
        let named_keyless =
            || self.is_named_for_its_content() && names::promise_no_key(&analysed.op.path);
        match (self.head, class) {
            (HeadClass::Keyless, _) => WriteClass::Readable,
            (HeadClass::Random, _) => WriteClass::Random,
            _ if rewrite.copied => WriteClass::Copied,
            // One missed write must not turn a whole ordinary archive into evidence.
            (HeadClass::Container, _) | (_, ContentClass::Short) => WriteClass::Unseen,
            (_, ContentClass::Text | ContentClass::Structured) => WriteClass::Readable,
            (HeadClass::Text | HeadClass::Foreign, ContentClass::Random) => WriteClass::Random,
            (_, ContentClass::Random) if rewrite.over.is_some_and(|old| !old.already_encrypted) => {
                WriteClass::Random
            }
            (HeadClass::Unseen, _) if named_keyless() => WriteClass::Readable,
            _ => WriteClass::Doubtful,
        }
    }
}
