//! The originals that a process or family destroyed last, and what it left in their place.
//!
//! Only another loss pushes a loss out, so neither a pause nor harmless work makes us forget.

use std::collections::VecDeque;

use uw_record::ProcessKey;

use super::names;
use super::written::OutputClass;
use crate::features::{LOSS, Mean, UNKNOWN};

const KEPT: usize = 32;
const RECENT: usize = 8;
/// An older loss fades by this much with each one after it.
const FADING: f32 = 1.0 - 1.0 / 512.0;

/// Each stretch of a large file that is overwritten is a loss, as a small file is.
pub const STRETCH: u64 = 512 << 10;
/// The most that a header, padding and a wrapped key add to a file.
const ENVELOPE: u64 = 1024;
/// A rise in density that no edit explains: 1.2 bits a byte.
const RISE: f32 = 0.15;

/// What was read of an original.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossInput {
    pub bytes: u64,
    pub file_size: u64,
    /// It was ciphertext already.
    pub already_encrypted: bool,
    /// It was text, or in a keyless format.
    pub formatted: bool,
    pub density: Option<f32>,
}

/// What was written for an original.
#[derive(Clone, Copy, Debug, Default)]
pub struct LossOutput {
    pub class: OutputClass,
    pub bytes: u64,
    /// It starts as neither text nor a keyless format.
    pub foreign: bool,
    /// Density and chi-square fit.
    pub statistics: Option<(f32, f32)>,
    /// The length of the file that holds it.
    pub file_size: u64,
    /// The density of its first bytes, if they have noise in them.
    pub noise: Option<f32>,
    /// As far as polling saw, it starts with the bytes that it overwrote.
    pub start_unchanged: bool,
}

impl LossOutput {
    /// The output, with its class corrected by comparing it with the original.
    ///
    /// A compressor makes data denser by making it shorter. What got denser and kept its length is
    /// ciphertext, also behind a signature, in stripes or from a weak cipher.
    pub fn compared_with(self, input: Option<LossInput>) -> Self {
        let encrypted = input.zip(self.noise).is_some_and(|(input, density)| {
            input.density.is_some_and(|before| density - before >= RISE)
                && self.file_size.checked_sub(input.file_size).is_some_and(|more| more <= ENVELOPE)
                && self.bytes >= input.file_size.clamp(ENVELOPE, STRETCH) / 2
        });
        if encrypted { Self { class: OutputClass::Random, ..self } } else { self }
    }
}

/// The destruction of an original, or of one stretch of a large one.
#[derive(Clone, Copy, Debug, Default)]
pub struct Loss {
    /// Not a further part of a file that was counted before.
    pub new_file: bool,
    pub input: Option<LossInput>,
    pub output: LossOutput,
    /// The very bytes that were read were then written over.
    pub in_place: bool,
    /// Later writes only wipe the original; its ciphertext is elsewhere.
    pub wiped: bool,
    /// It stands for a further stretch of the loss before it, and shares its output.
    pub follows: bool,
    pub folder: u8,
    /// The child, or the parent itself, whose own file history shows this loss as fully.
    pub branch: Option<ProcessKey>,
}

impl Loss {
    fn already_encrypted(&self) -> bool {
        self.input.is_some_and(|input| input.already_encrypted)
    }

    /// Whether random data replaced an original that was not already encrypted.
    pub fn encrypted(&self) -> bool {
        self.output.class == OutputClass::Random && !self.already_encrypted()
    }

    /// Like `encrypted`, but doubtful output counts too.
    pub fn suspect(&self) -> bool {
        matches!(self.output.class, OutputClass::Random | OutputClass::Doubtful)
            && !self.already_encrypted()
    }

    /// Whether the original was read as well as encrypted.
    pub fn read_and_encrypted(&self) -> bool {
        self.input.is_some() && self.encrypted()
    }

    /// Whether the output is readable. An unchanged start does not count, since it says nothing of
    /// what was written behind it.
    fn readable(&self) -> bool {
        self.output.class == OutputClass::Readable && !self.output.start_unchanged
    }

    fn replaced(&self) -> bool {
        self.output.bytes > 0
    }

    /// Whether the original had a format, and the output's head is foreign.
    pub fn format_lost(&self) -> bool {
        self.input.is_some_and(|input| input.formatted) && self.output.foreign
    }

    /// One bit for having been read, one for having been replaced.
    fn completeness(&self) -> u8 {
        u8::from(self.input.is_some()) | u8::from(self.replaced()) << 1
    }
}

/// A subject's latest losses, with their paths.
#[derive(Clone, Default)]
pub struct Losses {
    kept: VecDeque<(Loss, Vec<u8>)>,
    /// What their paths have allocated.
    name_bytes: usize,
    /// How many there have ever been; also the number of the next.
    total: u64,
    /// How many of the evicted losses were read and encrypted, with older ones counting less.
    faded: f32,
    /// How many files the evicted losses reached since the present run of suspect losses began.
    earlier_files: Option<u64>,
}

impl Losses {
    /// How many losses there have ever been.
    #[inline]
    pub fn total(&self) -> u64 {
        self.total
    }

    pub(super) fn newest(&self) -> Option<&Loss> {
        self.iter().next_back()
    }

    /// Whether the newest loss is a suspect one of the file at this path.
    #[inline]
    pub fn is_suspect_at(&self, path: &[u8]) -> bool {
        self.kept.back().is_some_and(|(loss, lost)| loss.suspect() && lost == path)
    }

    /// About how many bytes it has allocated.
    #[inline]
    pub fn memory_size(&self) -> usize {
        self.kept.capacity() * size_of::<(Loss, Vec<u8>)>() + self.name_bytes
    }

    pub(super) fn push(&mut self, mut loss: Loss, path: &[u8]) -> u64 {
        let mut name = if self.kept.len() == KEPT { self.evict_oldest() } else { Vec::new() };
        self.name_bytes = self.name_bytes.saturating_sub(name.capacity());
        name.clear();
        name.extend_from_slice(path);
        self.name_bytes += name.capacity();
        loss.output = loss.output.compared_with(loss.input);
        loss.folder = (names::key(names::folder(path)) % 128) as u8;
        self.kept.push_back((loss, name));
        self.total += 1;
        self.total - 1
    }

    /// Counts the newest loss once more.
    pub(super) fn repeat(&mut self, path: &[u8]) {
        if let Some(&loss) = self.newest() {
            self.push(Loss { new_file: false, follows: true, ..loss }, path);
        }
    }

    fn evict_oldest(&mut self) -> Vec<u8> {
        let Some((loss, name)) = self.kept.pop_front() else { return Vec::new() };
        self.faded = self.faded * FADING + f32::from(loss.read_and_encrypted());
        let running = self.earlier_files.is_some() && self.iter().any(Loss::suspect);
        self.earlier_files = (running || loss.suspect())
            .then(|| self.earlier_files.unwrap_or(0) + u64::from(loss.new_file));
        name
    }

    /// Says what has been written for a loss so far.
    pub(super) fn set_output(&mut self, number: u64, output: LossOutput) {
        let Some(at) = self.kept.len().checked_sub((self.total - number) as usize) else { return };
        let from = self.kept.range_mut(at..).map(|(loss, _)| loss).enumerate();
        for (_, loss) in from.take_while(|(after, loss)| *after == 0 || loss.follows) {
            loss.output = match loss.wiped {
                true => LossOutput { bytes: output.bytes, ..loss.output },
                false => output.compared_with(loss.input),
            };
        }
    }

    /// Gives an output to the newest losses that have none: an archiver deletes what it has read
    /// while its output is still in a buffer.
    pub(super) fn fill_outputs(&mut self, output: LossOutput) {
        let waiting = self.kept.iter_mut().rev().map(|(loss, _)| loss);
        for loss in waiting.take_while(|loss| loss.output.bytes == 0) {
            if loss.input.is_some_and(|input| output.bytes >= input.bytes / 64) {
                loss.output = output;
            }
        }
    }

    fn iter(&self) -> impl DoubleEndedIterator<Item = &Loss> + Clone {
        self.kept.iter().map(|(loss, _)| loss)
    }

    /// Attributes the newest `count` losses to `branch`, unless they show more than the branch saw
    /// by itself. `known` and the result are the `Loss::completeness` that the branch and this
    /// subject saw.
    #[inline]
    pub fn attribute(&mut self, count: u64, branch: ProcessKey, known: Option<u8>) -> Option<u8> {
        let mut completeness = None;
        for (loss, _) in self.kept.iter_mut().rev().take(count as usize) {
            let reported = *completeness.insert(loss.completeness());
            loss.branch = known.is_some_and(|known| reported & !known == 0).then_some(branch);
        }
        completeness
    }

    /// Whether one branch accounts for four fifths of the losses, or of the suspect ones.
    pub fn are_mostly_from_one_branch(&self, by_content: bool) -> bool {
        let only_suspect = by_content && self.iter().any(Loss::suspect);
        let branches = self.iter().filter(|l| !only_suspect || l.suspect()).map(|l| l.branch);
        // Boyer and Moore's vote finds the only branch that can have a majority.
        let (leader, _) = branches.clone().fold((None, 0), |(leader, lead), branch| match lead {
            0 => (branch, 1),
            _ => (leader, if branch == leader { lead + 1 } else { lead - 1 }),
        });
        let own = branches.clone().filter(|branch| branch.is_some() && *branch == leader).count();
        own * 5 >= branches.count() * 4
    }

    /// Drops the evidence, once somebody else has been blamed for it.
    pub fn clear(&mut self) {
        *self = Self { total: self.total, ..Self::default() };
    }

    /// The losses from the first suspect one on, or all if none is.
    fn run(&self) -> impl Iterator<Item = &(Loss, Vec<u8>)> {
        let first = self.iter().position(Loss::suspect).filter(|_| self.earlier_files.is_none());
        self.kept.iter().skip(first.unwrap_or(0))
    }

    /// How many distinct files the present run of losses has reached, and the last of their paths.
    pub fn damage(&self) -> (u64, Vec<Vec<u8>>) {
        let mut paths: Vec<_> = self.run().map(|(_, path)| path.clone()).collect();
        paths.dedup();
        let files = self.run().filter(|(loss, _)| loss.new_file).count() as u64;
        let mut distinct = paths.clone();
        distinct.sort();
        distinct.dedup();
        ((self.earlier_files.unwrap_or(0) + files).max(distinct.len() as u64), paths)
    }

    /// How many of the kept losses are of a kind.
    pub fn count(&self, kind: impl Fn(&Loss) -> bool) -> u32 {
        self.iter().filter(|loss| kind(loss)).count() as u32
    }

    /// About how many folders the kept losses lie in.
    pub fn folders(&self) -> u32 {
        self.iter().fold(0u128, |folders, loss| folders | 1 << loss.folder).count_ones()
    }

    fn mean(&self, value: impl Fn(&Loss) -> Option<f32>) -> Option<f32> {
        let mut mean = Mean::default();
        self.iter().filter_map(value).for_each(|value| mean.shift(value, 1));
        mean.get()
    }

    /// The mean density of what was read and of what was written, where both are known.
    pub fn densities(&self) -> Option<(f32, f32)> {
        let both = |loss: &Loss| Some((loss.input?.density?, loss.output.statistics?.0));
        Some((self.mean(|loss| Some(both(loss)?.0))?, self.mean(|loss| Some(both(loss)?.1))?))
    }

    /// The features that the kept losses give.
    pub fn features(&self) -> [f32; LOSS] {
        let read_and_encrypted = self.count(Loss::read_and_encrypted) as f32;
        let ratio = |loss: &Loss| {
            let read = loss.input.filter(|input| input.bytes > 0)?.bytes;
            Some((loss.output.bytes as f32 / read as f32).min(1.0))
        };
        [
            self.count(|loss| loss.new_file) as f32,
            self.folders() as f32,
            self.count(Loss::replaced) as f32,
            self.count(|loss| loss.input.is_some() && loss.replaced()) as f32,
            self.count(|loss| loss.in_place) as f32,
            self.mean(ratio).unwrap_or(UNKNOWN),
            self.count(Loss::encrypted) as f32,
            read_and_encrypted,
            self.iter().rev().take(RECENT).filter(|loss| loss.encrypted()).count() as f32,
            self.faded + read_and_encrypted,
            self.count(Loss::suspect) as f32,
            self.count(|loss| loss.input.is_some() && loss.suspect()) as f32,
            self.count(Loss::readable) as f32,
            self.count(Loss::already_encrypted) as f32,
            self.count(Loss::format_lost) as f32,
            self.densities().map_or(UNKNOWN, |(read, written)| written - read),
            self.mean(|loss| Some(loss.output.statistics?.1)).unwrap_or(UNKNOWN),
            self.count(|loss| loss.output.start_unchanged) as f32,
        ]
    }
}
