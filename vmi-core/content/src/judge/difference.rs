//! Lays one version over another, and collects the bytes that were overwritten.

use std::ops::Range;

use memchr::memmem;

use super::noise::{self, MIN_LENGTH, PieceClass};
use super::version::Version;

/// A run shorter than this is a field, such as a counter or a pointer.
const FIELD: usize = 8;
const PROBE: usize = 16;

/// The runs of bytes in which two versions differ.
#[derive(Default)]
pub struct Difference {
    /// What the runs held, joined.
    pub lost: Vec<u8>,
    /// What they hold now.
    pub fresh: Vec<u8>,
    pub runs: usize,
    /// How many runs were too short to be ciphertext. Those are in neither `lost` nor `fresh`.
    pub fields: usize,
    /// From the first byte that differs to the last, in the old version.
    pub span: Option<Range<u64>>,
    pub compared: usize,
    /// Where the old version ends, in the new one.
    end: u64,
}

/// What the overwritten pieces were, and are.
pub struct PieceStatistics {
    /// Whether all that overwrote data is noise, but for a header and a footer.
    pub is_noise: bool,
    /// Whether that noise is in a text encoding.
    pub is_encoded: bool,
    /// Whether the noise took the place of something that was far from random.
    pub was_plain: bool,
    /// The share of the overwritten data that is now one repeated byte.
    pub blanked: f32,
}

impl Difference {
    /// Compares each old byte with the new one that lies `shift` bytes further on.
    pub fn of(old: &Version, new: &Version, shift: u64) -> Self {
        let mut difference = Self { end: old.size + shift, ..Self::default() };
        for (old_at, old) in &old.parts {
            for (new_at, new) in &new.parts {
                let moved = old_at.saturating_add(shift);
                let start = moved.max(*new_at);
                let rest =
                    old.get((start - moved) as usize..).zip(new.get((start - new_at) as usize..));
                if let Some((old, new)) = rest {
                    let length = old.len().min(new.len());
                    difference.add(start - shift, &old[..length], &new[..length]);
                }
            }
        }
        difference
    }

    /// Collects the runs in which two slices differ. A run ends at 8 aligned bytes that are equal,
    /// which does not happen by chance.
    fn add(&mut self, offset: u64, old: &[u8], new: &[u8]) {
        self.compared += old.len();
        let (old_words, new_words) = (old.as_chunks::<8>().0, new.as_chunks::<8>().0);
        let next = |from: usize, is_equal: bool| {
            let mut pairs = old_words[from..].iter().zip(&new_words[from..]);
            pairs.position(|(a, b)| (a == b) == is_equal).map(|it| from + it)
        };
        let mut from = Some(0);
        while let Some(word) = from {
            let first = next(word, false).unwrap_or(old_words.len());
            from = next(first, true);
            let mut run = first * 8..from.map_or(old.len(), |it| it * 8);
            let differs = |at: &usize| old[*at] != new[*at];
            let Some(start) = run.find(differs) else { continue };
            let end = run.rfind(differs).unwrap_or(start) + 1;
            let first = self.span.as_ref().map_or(offset + start as u64, |it| it.start);
            self.span = Some(first..offset + end as u64);
            // The edge of a sample may cut a long run short.
            if end - start < FIELD && (start > 0 || offset == 0) && end < old.len() {
                self.fields += 1;
            } else {
                self.runs += 1;
                self.lost.extend_from_slice(&old[start..end]);
                self.fresh.extend_from_slice(&new[start..end]);
            }
        }
    }

    pub fn statistics(&self) -> PieceStatistics {
        // Nothing is lost where the old version was blank, unless that is all there is to go by.
        let mut ranges: Vec<_> = noise::pieces(self.lost.len(), 48).collect();
        ranges.retain(|it| !noise::is_blank(&self.lost[it.clone()]));
        let mut pieces = Vec::with_capacity(ranges.len());
        let mut plain = 0;
        for range in &ranges {
            let piece = PieceClass::of(&self.fresh[range.clone()]);
            pieces.push(piece);
            plain += usize::from(piece == PieceClass::Plain);
            if 2 * plain > ranges.len() {
                break;
            }
        }
        let is_noise = self.fresh.len() >= MIN_LENGTH && noise::is_all_noise(&pieces);
        let blank = pieces.iter().filter(|it| **it == PieceClass::Blank).count();
        PieceStatistics {
            is_noise,
            is_encoded: is_noise && pieces.contains(&PieceClass::Encoded),
            was_plain: is_noise && self.was_plain(&ranges, &pieces),
            blanked: blank as f32 / ranges.len().max(1) as f32,
        }
    }

    fn was_plain(&self, ranges: &[Range<usize>], pieces: &[PieceClass]) -> bool {
        let noise = || ranges.iter().zip(pieces).filter(|it| it.1.is_noise());
        let was_plain = |it: &(&Range<usize>, &PieceClass)| {
            PieceClass::of(&self.lost[it.0.clone()]) == PieceClass::Plain
        };
        // Keys and certificates are partly plain, and so may line up with noise by chance.
        let needed =
            noise().count().div_ceil(if pieces.contains(&PieceClass::Encoded) { 2 } else { 4 });
        let starts_file = self.span.as_ref().is_some_and(|it| it.start < FIELD as u64);
        (starts_file && pieces[0] == PieceClass::Random && was_plain(&(&ranges[0], &pieces[0])))
            || noise().filter(was_plain).nth(needed - 1).is_some()
    }

    /// Whether the new bytes are the old ones combined with a short key, again and again.
    pub fn has_repeating_key(&self) -> bool {
        self.windows().any(|(lost, fresh)| {
            has_key(lost, fresh, |old, new| old ^ new)
                || has_key(lost, fresh, |old, new| new.wrapping_sub(old))
        })
    }

    /// Whether each old byte has always become the same other one, and no two have become one.
    pub fn is_substitution(&self) -> bool {
        self.windows().any(|(lost, fresh)| {
            let (mut forward, mut back, mut values) = ([None; 256], [None; 256], 0);
            let is_consistent = lost.iter().zip(fresh).all(|(&old, &new)| {
                values += usize::from(forward[usize::from(old)].is_none());
                *forward[usize::from(old)].get_or_insert(new) == new
                    && *back[usize::from(new)].get_or_insert(old) == old
            });
            let unchanged = || lost.iter().zip(fresh).filter(|(old, new)| old == new).count();
            // Only a value that comes again can contradict it.
            let is_shown = values >= PROBE && lost.len() >= values + MIN_LENGTH;
            is_consistent && is_shown && unchanged() <= lost.len() / 4
        })
    }

    /// What was lost and what took its place, in the middle and at the start.
    fn windows(&self) -> impl Iterator<Item = (&[u8], &[u8])> {
        let length = self.lost.len().min(2048);
        let starts = [(self.lost.len() - length) / 2, 0].into_iter();
        starts.map(move |at| (&self.lost[at..][..length], &self.fresh[at..][..length]))
    }

    /// Whether half of the overwritten bytes are found among those that are new in a version.
    pub fn is_found_in(&self, version: &Version) -> bool {
        let added = version
            .parts
            .iter()
            .filter_map(|(at, it)| it.get(self.end.saturating_sub(*at) as usize..));
        let places = added.chain([self.fresh.as_slice()]);
        let Some(room) = self.lost.len().checked_sub(PROBE) else { return false };
        let probes = (0..8).map(|number| &self.lost[room * (2 * number + 1) / 16..][..PROBE]);
        let (mut found, mut missed) = (0, 0);
        for probe in probes.filter(|it| !noise::is_blank(it)) {
            let is_found = places.clone().any(|it| memmem::find(it, probe).is_some());
            *(if is_found { &mut found } else { &mut missed }) += 1;
            if found.max(missed) > 4 {
                break;
            }
        }
        found > missed
    }
}

fn has_key(lost: &[u8], fresh: &[u8], key_of: impl Fn(u8, u8) -> u8) -> bool {
    let length = lost.len();
    let key: Vec<u8> = lost.iter().zip(fresh).map(|(old, new)| key_of(*old, *new)).collect();
    let repeats = |bytes: &[u8], period: usize| bytes[period..] == bytes[..length - period];
    length >= MIN_LENGTH
        && key.iter().filter(|it| **it == 0).count() <= length / 4
        && memmem::find(&key[1..], &key[..length / 2])
            .is_some_and(|it| repeats(&key, it + 1) && !repeats(lost, it + 1))
}
