//! Follows files through reads, writes, renames and deletions, and notes each original that is lost.
//!
//! Any operation may have been missed, so no step relies on the one before it. Content decides
//! what a loss is taken for, and never whether or when there is one.

use uw_record::OpKind;

use super::analysed::AnalysedOp;
use super::indicator::{Indicator, Indicators};
use super::losses::{Loss, LossOutput, Losses, STRETCH};
use super::names;
use super::reading::ReadState;
use super::rewrite::RecentReads;
use super::state::{FileState, Provenance};
use super::table::FileTable;
use super::written::{OutputClass, WrittenBytes};

/// Overwriting a file's start counts as up to this many stretches, since a large file is of little
/// use without it.
const START_STRETCHES: u64 = 3;
/// A large file that is replaced whole counts as one loss for each this many bytes.
const BULK: u64 = 2 << 20;
/// The most losses that one replaced file counts as.
const MAX_BULK: u64 = 24;

/// The files that one subject has touched, and the originals that it has destroyed.
#[derive(Clone, Default)]
pub struct FileHistory {
    pub losses: Losses,
    files: FileTable,
    indicators: Indicators,
    written: WrittenBytes,
    /// What had been written at the last deletion.
    mark: WrittenBytes,
    last_output: LossOutput,
    recent: RecentReads,
    /// An original that was read and deleted before anything was written for it.
    awaiting_output: Option<u64>,
    /// Whether there has been one of those since the last write.
    needs_fill: bool,
}

impl FileHistory {
    /// The memory that its table of files takes.
    #[inline]
    pub fn size_of_files(&self) -> usize {
        self.files.memory_size()
    }

    /// Drops every file's state, and keeps the losses.
    pub fn forget_files(&mut self) {
        self.files = FileTable::default();
    }

    /// Applies one operation to the file that it concerns.
    #[inline]
    pub fn observe(&mut self, analysed: &AnalysedOp) {
        match analysed.op.kind {
            _ if analysed.op.path.is_empty() => {}
            OpKind::Read if analysed.op.size > 0 => self.read(analysed),
            OpKind::Write if analysed.op.truncates => self.truncate(analysed),
            OpKind::Write if analysed.op.size > 0 => self.write(analysed),
            OpKind::Create => self.create(analysed),
            OpKind::Delete => self.delete(analysed),
            OpKind::Rename => self.rename(analysed),
            OpKind::Read | OpKind::Write | OpKind::Listing => {}
        }
    }

    /// See [`Indicators::take`].
    #[inline]
    pub fn take_indicator(&mut self) -> Option<Indicator> {
        self.indicators.take(&self.losses)
    }

    fn read(&mut self, analysed: &AnalysedOp) {
        let op = analysed.op;
        let known = self.files.touch(analysed.key);
        let index = known.unwrap_or_else(|| self.files.put(analysed.key, FileState::default()));
        let file = &mut self.files.states[index];
        let afresh = op.offset == Some(0);
        // What took an original's place is as precious: it may be compressed first, then encrypted.
        if file.provenance == Provenance::Deleted
            || afresh && file.provenance != Provenance::Scratch
        {
            let FileState { head, loss, derived, .. } = *file;
            *file = FileState { head, loss, derived, ..FileState::default() };
        }
        file.reading.get_or_insert(ReadState::since(self.written)).add(analysed);
        file.size = op.file_size.unwrap_or(file.size.max(op.size));
        self.recent.add(analysed);
    }

    fn create(&mut self, analysed: &AnalysedOp) {
        let file = match self.files.take(analysed.key) {
            // Its deletion was missed, or a log cannot tell creating from emptying.
            Some(old) if old.provenance == Provenance::Original => self.empty(analysed, &old),
            old => self.new_file(analysed, old.as_ref()),
        };
        self.files.put(analysed.key, file);
    }

    fn truncate(&mut self, analysed: &AnalysedOp) {
        if analysed.op.offset.unwrap_or(0) > 0 {
            return;
        }
        let file = match self.files.take(analysed.key).unwrap_or_default() {
            old if old.provenance == Provenance::Original => self.empty(analysed, &old),
            old => FileState::new(old.provenance, old.loss),
        };
        self.files.put(analysed.key, file);
    }

    /// The file that a write goes to, which is a new one if the old one was emptied or deleted.
    fn target(&mut self, analysed: &AnalysedOp) -> usize {
        let op = analysed.op;
        let emptied =
            |file: &FileState| file.provenance == Provenance::Original && op.file_size == Some(0);
        let goes_on = |file: &FileState| file.provenance != Provenance::Deleted && !emptied(file);
        let known = self.files.touch(analysed.key);
        if let Some(index) = known.filter(|index| goes_on(&self.files.states[*index])) {
            return index;
        }
        let file = match known.and_then(|_| self.files.take(analysed.key)) {
            Some(old) if emptied(&old) => self.empty(analysed, &old),
            None if op.file_size.or(op.offset).unwrap_or(0) > 0 => {
                self.link_derived(analysed);
                FileState::default()
            }
            old => self.new_file(analysed, old.as_ref()),
        };
        self.files.put(analysed.key, file)
    }

    fn write(&mut self, analysed: &AnalysedOp) {
        let op = analysed.op;
        let offset = op.offset.unwrap_or(0);
        let index = self.target(analysed);
        let FileState { provenance, size, head, stretches, .. } = self.files.states[index];
        let overwrites = op.offset.is_some() && offset < op.file_size.unwrap_or(size);
        let rewrite = self.recent.match_write(analysed, overwrites);
        if let Some(source) = rewrite.torn.and_then(|key| self.files.get(key)) {
            source.reading.iter_mut().for_each(|it| it.torn = true);
        }
        // An output is often created before its original is first read.
        if provenance == Provenance::Scratch && self.files.states[index].written.total() < 4096 {
            self.link_derived(analysed);
        }
        let stretch = 1 << (offset / STRETCH % 64);
        if overwrites && provenance == Provenance::Original {
            let old = self.files.states[index];
            let loss = Some(self.lose_in_place(analysed, &old, rewrite.over.is_some()));
            let further = if offset == 0 { op.file_size.unwrap_or(size) / STRETCH } else { 0 };
            let mut stretches = stretch;
            for next in 1..further.min(START_STRETCHES) {
                self.losses.repeat(&op.path);
                stretches |= 1 << next;
            }
            let provenance = Provenance::Overwritten;
            self.files.states[index] =
                FileState { provenance, head, loss, size, stretches, ..FileState::default() };
        } else if overwrites && provenance == Provenance::Overwritten && stretches & stretch == 0 {
            let file = &mut self.files.states[index];
            let loss =
                Loss { input: rewrite.over, in_place: rewrite.over.is_some(), ..Loss::default() };
            file.loss = Some(self.losses.push(loss, &op.path));
            (file.written, file.noise) = (WrittenBytes::default(), None);
            file.stretches |= stretch;
            if file.stretches == u64::MAX {
                file.stretches = stretch;
            }
        }
        let file = &mut self.files.states[index];
        self.written.add(file.write(analysed, rewrite), op.size);
        self.last_output = file.output();
        if let Some(loss) = file.loss.filter(|_| file.provenance != Provenance::Original) {
            self.losses.set_output(loss, self.last_output);
        }
        if std::mem::take(&mut self.needs_fill) {
            self.losses.fill_outputs(LossOutput { bytes: op.size, ..self.last_output });
        }
    }

    fn delete(&mut self, analysed: &AnalysedOp) {
        let file = self.files.take(analysed.key).or_else(|| self.files.recall(analysed.key));
        let file = file.unwrap_or_default();
        if file.provenance == Provenance::Original {
            let number = match self.derived(&file) {
                Some((key, output)) => {
                    let number = self.replace(&analysed.op.path, &file, output);
                    if let Some(derived) = self.files.get(key) {
                        (derived.provenance, derived.loss) =
                            (Provenance::Replacement, Some(number));
                    }
                    number
                }
                None => self.lose_without_derived(analysed, &file),
            };
            if file.reading.is_some() {
                self.files.put(analysed.key, FileState::new(Provenance::Deleted, Some(number)));
            }
        }
        self.mark = self.written;
    }

    fn rename(&mut self, analysed: &AnalysedOp) {
        let target = names::key(&analysed.op.new_path);
        let moved = self.files.take(analysed.key);
        let (is_known, mut file) = (moved.is_some(), moved.unwrap_or_default());
        match self.files.take(target) {
            Some(old) if old.provenance == Provenance::Original => {
                file.loss = Some(self.replace(&analysed.op.new_path, &old, file.output()));
                file.provenance = Provenance::Replacement;
            }
            Some(FileState { provenance: Provenance::Deleted, loss: Some(loss), .. }) => {
                self.losses.set_output(loss, file.output());
                (file.provenance, file.loss) = (Provenance::Replacement, Some(loss));
            }
            _ if !is_known => return,
            _ => {}
        }
        self.files.put(target, file);
    }

    /// A new file, which may be what a deleted one turns into.
    fn new_file(&mut self, analysed: &AnalysedOp, old: Option<&FileState>) -> FileState {
        let same_name =
            old.filter(|old| old.provenance == Provenance::Deleted).and_then(|old| old.loss);
        match same_name.or(self.link_derived(analysed)).or(self.awaiting_output.take()) {
            None => FileState::new(Provenance::Scratch, None),
            loss => FileState::new(Provenance::Replacement, loss),
        }
    }

    /// Records this file as derived from the one that it is named after, as `a.txt.gz` is after
    /// `a.txt`. If that one has been deleted, returns the number of its loss.
    fn link_derived(&mut self, analysed: &AnalysedOp) -> Option<u64> {
        let source = self.files.get(names::key(names::stem(&analysed.op.path)?))?;
        source.derived = Some(analysed.key);
        source.loss.filter(|_| source.provenance == Provenance::Deleted)
    }

    fn derived(&mut self, file: &FileState) -> Option<(u64, LossOutput)> {
        let key = file.derived?;
        Some((key, self.files.get(key)?.output()))
    }

    fn empty(&mut self, analysed: &AnalysedOp, old: &FileState) -> FileState {
        let loss = Some(self.lose_in_place(analysed, old, old.reading.is_some()));
        FileState { emptied: true, ..FileState::new(Provenance::Replacement, loss) }
    }

    fn lose_in_place(&mut self, analysed: &AnalysedOp, file: &FileState, in_place: bool) -> u64 {
        // An original that is wiped after it was encrypted is lost to the ciphertext, not the wipe.
        let derived =
            self.derived(file).filter(|(key, _)| *key != analysed.key).map(|(_, output)| output);
        let derived = derived.map(|derived| derived.compared_with(file.lost().input));
        let wiped = derived.is_some_and(|derived| derived.class == OutputClass::Random);
        let output = derived.unwrap_or_default();
        self.losses.push(Loss { in_place, wiped, output, ..file.lost() }, &analysed.op.path)
    }

    fn replace(&mut self, path: &[u8], file: &FileState, output: LossOutput) -> u64 {
        let loss = Loss { output, ..file.lost() };
        let number = self.losses.push(loss, path);
        for _ in 1..(file.size.min(output.bytes) / BULK).min(MAX_BULK) {
            self.losses.push(Loss { new_file: false, ..loss }, path);
        }
        number
    }

    /// Whether the subject has made `a.bin` for this `a.bin.zst`.
    fn was_unpacked(&mut self, path: &[u8]) -> bool {
        let output = names::unpacked(path).and_then(|name| self.files.get(names::key(name)));
        output.is_some_and(|output| {
            matches!(output.provenance, Provenance::Scratch | Provenance::Replacement)
        })
    }

    /// Takes whatever was written between reading a file and deleting it as what became of it.
    fn lose_without_derived(&mut self, analysed: &AnalysedOp, file: &FileState) -> u64 {
        let since = self.written.since(file.reading.map_or(self.mark, |reading| reading.mark));
        let unpacked = self.was_unpacked(&analysed.op.path);
        let output = match since.total() {
            // What comes out of a compressor needs no key that it did not need before.
            bytes if unpacked => {
                LossOutput { class: OutputClass::Readable, bytes, ..LossOutput::default() }
            }
            0 => LossOutput::default(),
            bytes => {
                let class = since.output_class((file.size / 64).max(48));
                LossOutput { class, bytes, ..self.last_output }
            }
        };
        let number = self.losses.push(Loss { output, ..file.lost() }, &analysed.op.path);
        self.awaiting_output =
            (output.class == OutputClass::Nothing && file.reading.is_some()).then_some(number);
        self.needs_fill |= self.awaiting_output.is_some();
        number
    }
}
