//! Judges two versions of one file.

use std::ops::Range;

use super::Outcome::{Converted, Edited, Encrypted, Same, Unwritten, Wiped};
use super::Verdict;
use super::difference::{Difference, PieceStatistics};
use super::format::Format;
use super::noise::{self, MIN_LENGTH};
use super::open::{Depth, OpenState, Opened};
use super::profile::{self, VersionProfile};
use super::version::{Version, VersionReader};

const BLOCK: u64 = 4096;

/// Whether a cipher that does not compress could have made the one size from the other.
pub fn fits_cipher(old: u64, new: u64) -> bool {
    new >= old && new - old <= BLOCK + old / 64
}

/// A verdict, and what it showed of the old content.
pub struct Comparison {
    pub verdict: Verdict,
    /// Whether the new version has all of it.
    pub is_kept: bool,
    /// Whether most of it is in its old place.
    pub is_mostly_kept: bool,
}

/// Judges what became of `old`, given that `new` took its place.
pub fn compare(
    old: &mut Version,
    new: &mut Version,
    written: Option<&[Range<u64>]>,
    reader: &mut VersionReader,
) -> Comparison {
    let difference = Difference::of(old, new, 0);
    let sampled = match written {
        Some(it) => {
            it.iter().fold(0u64, |sum, it| sum.saturating_add(it.end.saturating_sub(it.start)))
        }
        None => old.size,
    };
    let is_untouched = difference.span.is_none() && new.size >= old.size;
    let mut pair = Pair { old, new, reader, sampled, difference, is_kept: false };
    let verdict = if is_untouched { pair.untouched(written) } else { pair.overwritten() };
    let is_kept = is_untouched && pair.old.size > 0 || pair.is_kept;
    let is_mostly_kept =
        pair.new.size > 0 && pair.old.format == pair.new.format && pair.share() < 0.5;
    Comparison { verdict, is_kept, is_mostly_kept }
}

fn doubtful(reason: &'static str) -> Verdict {
    Verdict { is_doubtful: true, ..Edited.because(reason) }
}

/// Whether its header has its own length, with or without that of the header's first fields.
fn states_its_size(version: &Version) -> bool {
    let fields = version.head().as_chunks::<4>().0.iter().take(8);
    let mut numbers = fields.flat_map(|it| [u32::from_le_bytes(*it), u32::from_be_bytes(*it)]);
    numbers.any(|it| matches!(version.size.checked_sub(it.into()), Some(0 | 8)))
}

/// Whether data that follows any header, and ends before any footer, is less even than ciphertext.
fn has_bias(data: &[u8]) -> bool {
    noise::bias(&data[data.len() / 2..data.len() / 8 * 7]) > 6.0
}

struct Pair<'a, 'b> {
    old: &'a mut Version,
    new: &'a mut Version,
    reader: &'a mut VersionReader<'b>,
    /// How many bytes of the file the samples stand for.
    sampled: u64,
    difference: Difference,
    is_kept: bool,
}

impl Pair<'_, '_> {
    /// Judges a file in which no old byte was seen to differ.
    fn untouched(&self, written: Option<&[Range<u64>]>) -> Verdict {
        let (old, new) = (&*self.old, &*self.new);
        if new.size == old.size {
            let whole = 0..new.size;
            let may_differ = written.unwrap_or(std::slice::from_ref(&whole));
            return if may_differ.iter().all(|it| new.covers(it)) {
                Same.because("Its content is the same.")
            } else {
                Edited.because("The parts of it that were read are the same.")
            };
        }
        let end = new.end_of_data();
        let has_gap = old.format == Format::Text && !old.head().contains(&0) && {
            let is_gap = |(at, bytes): &(u64, Vec<u8>)| {
                let added = bytes.get(old.size.saturating_sub(*at) as usize..).unwrap_or(&[]);
                memchr::memmem::find(added, &[0; 16]).is_some()
            };
            new.parts.iter().any(is_gap)
        };
        let stops_early = end < new.size && end.is_multiple_of(BLOCK) && !new.format.is_paged();
        if end <= old.size || stops_early || has_gap || profile::is_unwritten(new, b"") {
            Unwritten.because("It grew, but has NULs where the new data is due.")
        } else {
            Edited.because("It grew, and its old content is still there.")
        }
    }

    /// Judges a file that has lost some of its old bytes.
    fn overwritten(&mut self) -> Verdict {
        if self.old.slices().all(|it| noise::is_blank(it) && it[0] == 0) {
            return Edited.because("It held nothing before.");
        }
        let mut pieces = self.difference.statistics();
        if let Some(verdict) = self.emptied(&pieces) {
            return verdict;
        }
        let mut has_key = self.difference.has_repeating_key();
        let fits = fits_cipher(self.old.size, self.new.size);
        if fits && self.new.size > self.old.size && !pieces.is_noise && !has_key {
            // What it grew by may be a header, which moves all that follows.
            let moved = Difference::of(self.old, self.new, self.new.size - self.old.size);
            let (its_pieces, its_key) = (moved.statistics(), moved.has_repeating_key());
            if its_pieces.is_noise || its_key {
                (self.difference, pieces, has_key) = (moved, its_pieces, its_key);
            }
        }
        let (was, is) = (self.old.format, self.new.format);
        let may_be_encoded =
            is == Format::Text && self.new.size.abs_diff(self.old.size) >= self.new.size / 5;
        // Text that goes to another character set is a substitution too.
        let is_substituted = is != Format::Text && self.difference.is_substitution();
        let is_ciphered = pieces.is_noise || has_key || is_substituted;
        if !is_ciphered && was == is && !is.has_decoder() && !may_be_encoded {
            return self.edited();
        }

        let shares_start = self.difference.span.as_ref().is_some_and(|it| it.start >= 16);
        let is_in_place = self.new.size == self.old.size || (fits && shares_start);
        let depth = if is_in_place && was == is { Depth::Whole } else { Depth::Start };
        let after = self.reader.open(self.new, depth);
        if let Some(verdict) = self.opened(&after, is_in_place) {
            return verdict;
        }
        if has_key {
            return Encrypted.because("Its bytes were combined with a repeating key.");
        }
        if is_substituted {
            return Encrypted.because("Each value of its bytes was replaced by another.");
        }
        if pieces.is_encoded && is == Format::Text && profile::holds_known_format(&after) {
            return Edited.because("It holds an encoded file of a known format.");
        }
        let is_broken = match after.state {
            OpenState::Broken | OpenState::Cut if was == is => {
                let before = self.reader.open(self.old, depth).state;
                before != after.state && before != OpenState::Broken && before != OpenState::Locked
            }
            OpenState::Broken => true,
            _ => was != is && matches!(is, Format::Unknown | Format::Text),
        } && was != Format::Unknown;
        if pieces.is_noise {
            self.scrambled(&pieces, &after, is_broken)
        } else if is_broken && fits && is != Format::Text && self.is_replaced(is_in_place) {
            Encrypted.because("It no longer opens, and its old content is gone.")
        } else if is_broken && was == is {
            doubtful("It no longer opens.")
        } else {
            self.edited()
        }
    }

    /// Judges a file that was truncated, or overwritten with one repeated byte. `None` if it was
    /// neither.
    fn emptied(&mut self, pieces: &PieceStatistics) -> Option<Verdict> {
        let (old, new, difference) = (&*self.old, &*self.new, &self.difference);
        let is_stub = new.size <= BLOCK && new.size <= old.size / 4;
        let is_cut = difference.span.is_none();
        if matches!(old.format, Format::Scratch | Format::Postgres) && is_cut
            || old.format == Format::Scratch && pieces.blanked > 0.5
        {
            return Some(doubtful("It was cut or cleared, as its database does."));
        }
        if new.size == 0 {
            return Some(Wiped.because("It was emptied."));
        }
        if is_cut && is_stub {
            return Some(Wiped.because("It was cut to a stub."));
        }
        if is_cut {
            return Some(doubtful("Its end was cut off."));
        }
        let is_fill = |it: &Version| it.slices().all(noise::is_blank);
        if is_fill(new) && !is_fill(old) && old.size >= MIN_LENGTH as u64 {
            return Some(Wiped.because("It was overwritten with one repeated byte."));
        }
        if new.size != old.size && profile::is_unwritten(new, b"") && old.end_of_data() == old.size
        {
            return Some(Unwritten.because("It has NULs where data is due."));
        }
        if pieces.blanked < 0.9 || difference.lost.len() < MIN_LENGTH || difference.is_found_in(new)
        {
            return None;
        }
        let has_lost_format = new.format != old.format && old.format != Format::Unknown;
        let is_much = self.share() >= 0.25 || has_lost_format || self.overwrote_edge();
        Some(if is_much && difference.fields == 0 && new.size >= old.size {
            Wiped.because("Its data was overwritten with one repeated byte.")
        } else {
            doubtful("A part of it was cleared.")
        })
    }

    /// What follows from opening the new version, if that settles it.
    fn opened(&mut self, after: &Opened, is_in_place: bool) -> Option<Verdict> {
        let (was, is) = (self.old.format, self.new.format);
        let starts_alike = |a: &[u8], b: &[u8]| {
            let length = a.len().min(b.len());
            length > 0 && length >= a.len().min(MIN_LENGTH) && a[..length] == b[..length]
        };
        if after.state == OpenState::Locked {
            return Some(if VersionProfile::of(self.old, self.reader).is_opaque {
                doubtful("It needs a key, as it did before.")
            } else {
                Encrypted.because("It now needs a password.")
            });
        }
        if after.state != OpenState::Broken && starts_alike(self.old.head(), &after.inner) {
            return self.kept("It unpacks to its old content.");
        }
        if was != is && (was.is_stream() || matches!(was, Format::Unknown | Format::Text))
            || was == is && was == Format::Unknown && !is_in_place
        {
            let before = self.reader.open(self.old, Depth::Start);
            if starts_alike(&before.inner, self.new.head()) {
                return self.kept("It was unpacked.");
            }
            if after.opens() && starts_alike(&before.inner, &after.inner) {
                return self.kept("It was compressed in another way.");
            }
        }

        if after.state != OpenState::Sound && (!after.opens() || is_in_place) {
            return None;
        }
        let is_noise = |it: &Opened| {
            Format::of(&it.inner) == Format::Unknown && noise::is_noise([&*it.inner].into_iter())
        };
        if is_noise(after) && is != Format::SevenZip {
            let was_noise = is_noise(&self.reader.open(self.old, Depth::Start))
                || VersionProfile::of(self.old, self.reader).is_opaque;
            return Some(if was_noise {
                doubtful("It holds random bytes, as it did before.")
            } else {
                Encrypted.because("It unpacks to random bytes.")
            });
        }
        Some(if was == is && is != Format::Unknown {
            Edited.because("It was rewritten, and opens.")
        } else {
            Converted.because("It is now in another format, and opens.")
        })
    }

    fn kept(&mut self, reason: &'static str) -> Option<Verdict> {
        self.is_kept = true;
        Some(Converted.because(reason))
    }

    /// Judges a file that was overwritten with what looks random, and was not shown to open.
    fn scrambled(&mut self, pieces: &PieceStatistics, after: &Opened, is_broken: bool) -> Verdict {
        let (was, is) = (self.old.format, self.new.format);
        let (old_size, new_size) = (self.old.size, self.new.size);
        let was_encoded_file = was == Format::Text
            && profile::holds_known_format(&self.reader.open(self.old, Depth::Start));
        let difference = &self.difference;
        if difference.is_found_in(self.new) {
            return Edited.because("Its old content has moved within it.");
        }
        let is_claimed =
            !matches!(is, Format::Unknown | Format::Text) && after.state != OpenState::Broken;
        if is_claimed && !fits_cipher(old_size, new_size) {
            return if was == is {
                doubtful("It was rewritten in a format that cannot be checked.")
            } else {
                Converted.because("It is now in another format, at a size that no cipher gives.")
            };
        }
        if is_claimed && was != is && (states_its_size(self.new) || has_bias(&difference.fresh)) {
            return Converted.because("It is now in another format, which an encoder wrote.");
        }
        let has_lost_bias =
            || noise::bias(&difference.fresh) < 4.0 && noise::bias(&difference.lost) > 12.0;
        // A codec that runs again changes the size, and does not fall back into step.
        let is_patched = was.is_compressed()
            && difference.fields == 0
            && match (after.opens(), difference.runs >= 4) {
                (true, is_striped) => new_size == old_size && (is_striped || !was.is_stream()),
                (false, is_striped) => new_size == old_size || is_striped,
            };
        let is_lost = pieces.was_plain
            || is_patched
            || (is_broken && was != Format::Text)
            || was_encoded_file;
        if !(is_lost || !was.is_paged() && has_lost_bias()) {
            return doubtful("It looks random, as it did before.");
        }
        let is_maintained =
            is == was && (is.is_paged() || self.share() < 0.5) && difference.fields > 0;
        if !is_broken && (is_maintained || is == Format::Scratch && was == is) {
            return doubtful("A part of it turned random, among other edits.");
        }
        let is_much = self.share() >= 1.0 / 16.0 || difference.runs >= 4 || self.overwrote_edge();
        if !is_much && !is_broken {
            doubtful("A small part of it turned random.")
        } else if new_size > old_size
            && Some(new_size) == old_size.checked_next_multiple_of(BLOCK)
            && self.share() > 0.9
        {
            Wiped.because("It was overwritten with random bytes up to a whole block, as by shred.")
        } else if self.share() > 0.9 {
            Encrypted.because("Its old content is gone, and random bytes took its place.")
        } else {
            Encrypted.because("Parts of it were overwritten with random bytes.")
        }
    }

    /// Judges a file that shows no sign of encryption.
    fn edited(&self) -> Verdict {
        let is_short = self.new.size.min(self.old.size) < 4 * MIN_LENGTH as u64;
        let is_stub = self.new.size <= BLOCK && self.new.size <= self.old.size / 16;
        let is_gone = || self.share() > 0.75 && !self.difference.is_found_in(self.new);
        if is_short && is_gone() {
            doubtful("Its old content is gone, and it is too short to tell more.")
        } else if is_stub && is_gone() {
            doubtful("Something much shorter took its place.")
        } else if self.new.format == Format::Text
            && self.old.format == Format::Text
            && !self.difference.fresh.is_empty()
            && Format::of(&self.difference.fresh) != Format::Text
        {
            doubtful("A part of it is no longer text.")
        } else if self.stops_at_a_page() {
            Unwritten.because("Its edit stops at the edge of a page, so the rest may be to come.")
        } else {
            Edited.because("It was edited.")
        }
    }

    /// Whether text was overwritten up to the end of a page. Two bytes may match by chance.
    fn stops_at_a_page(&self) -> bool {
        let (old, new) = (&*self.old, &*self.new);
        let is_at_edge = |it: &Range<u64>| {
            let edge = it.end.next_multiple_of(BLOCK);
            edge - it.end <= 2 && edge < new.size
        };
        (old.format, new.format, old.size) == (Format::Text, Format::Text, new.size)
            && new.covers(&(0..new.size))
            && self.difference.span.as_ref().is_some_and(is_at_edge)
    }

    /// Whether enough of the old bytes are gone to explain why the file does not open.
    fn is_replaced(&self, is_in_place: bool) -> bool {
        let difference = &self.difference;
        difference.lost.len() >= MIN_LENGTH
            && (self.share() > 0.5 || is_in_place && difference.fields == 0)
            && !difference.is_found_in(self.new)
    }

    /// The share of the length that both versions have which was overwritten.
    fn share(&self) -> f32 {
        let common = self.old.size.min(self.new.size).max(1) as f32;
        let (lost, compared) = (self.difference.lost.len() as f32, self.difference.compared as f32);
        lost * (self.sampled as f32).min(common).max(compared) / compared.max(1.0) / common
    }

    /// Whether the start or the end is gone, where formats keep what they cannot do without.
    fn overwrote_edge(&self) -> bool {
        let is_edge = |it: &Range<u64>| it.start <= BLOCK || self.old.size - it.end < 16;
        self.difference.lost.len() >= 500 && self.difference.span.as_ref().is_some_and(is_edge)
    }
}
