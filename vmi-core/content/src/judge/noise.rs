//! Tells random bytes from others, in pieces of a few hundred bytes.

/// The fewest bytes of which anything can be said.
pub const MIN_LENGTH: usize = 24;
const PIECE: usize = 512;
const MIN_PIECE: usize = 96;

/// What a piece of data looks like.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum PieceClass {
    /// One byte, repeated.
    Blank,
    /// Far from random.
    Plain,
    /// Neither clearly plain nor random.
    Dense,
    Random,
    /// Random bytes in a text encoding, such as base64.
    Encoded,
}

impl PieceClass {
    pub fn of(bytes: &[u8]) -> Self {
        if is_blank(bytes) {
            return Self::Blank;
        }
        let counts = histogram(bytes);
        let sum = |values: &[u32]| values.iter().sum::<u32>() as usize;
        let (letters, breaks) = (sum(&counts[0x21..0x7f]), sum(&counts[0x09..0x0e]));
        if letters + breaks + counts[0x20] as usize == bytes.len() {
            return Self::of_text(&counts, letters, bytes.len());
        }
        match excess(&counts, bytes.len()) {
            ..5.5 if is_balanced(&counts, bytes.len()) => Self::Random,
            ..12.0 if bytes.len() >= MIN_PIECE => Self::Dense,
            _ if counts[0] as usize <= bytes.len() / 8 && is_block_cipher(bytes) => Self::Random,
            _ => Self::Plain,
        }
    }

    /// Classifies printable text, by the size of a uniform alphabet in which two letters would
    /// match as often as they do here.
    fn of_text(counts: &[u32; 256], letters: usize, length: usize) -> Self {
        if letters < length - length / 12 || letters < MIN_LENGTH {
            return Self::Plain;
        }
        let pairs: u32 = counts[0x21..0x7f].iter().map(|n| n * n.saturating_sub(1)).sum();
        let alphabet = (letters * (letters - 1)) as f32 / pairs.max(1) as f32;
        let only = |test: fn(&u8) -> bool| {
            (0x21..0x7f).all(|byte| counts[usize::from(byte)] == 0 || byte == b'=' || test(&byte))
        };
        let needed = if only(u8::is_ascii_hexdigit) {
            13.5
        } else if only(|it| it.is_ascii_uppercase() || it.is_ascii_digit()) {
            27.0
        } else {
            48.0
        };
        match alphabet / needed {
            1.0.. if letters >= 64 => Self::Encoded,
            0.7.. => Self::Dense,
            _ => Self::Plain,
        }
    }

    pub fn is_noise(self) -> bool {
        matches!(self, Self::Random | Self::Encoded)
    }
}

/// Cuts a length into pieces, and gives at most `count` of them, with the first and the last.
pub fn pieces(length: usize, count: usize) -> impl Iterator<Item = std::ops::Range<usize>> {
    let width = (length / 8).clamp(MIN_PIECE, PIECE) / 16 * 16;
    let all = (length / width).max(usize::from(length > 0));
    let taken = all.min(count);
    (0..taken).map(move |number| {
        let at = number * (all - 1) / (taken - 1).max(1);
        at * width..if at + 1 == all { length } else { (at + 1) * width }
    })
}

/// Whether data is noise throughout, but for a header and a footer.
pub fn is_noise<'a>(parts: impl Iterator<Item = &'a [u8]> + Clone) -> bool {
    let each = (16 / parts.clone().count().max(1)).max(4);
    let of_part = |part: &'a [u8]| pieces(part.len(), each).map(|it| PieceClass::of(&part[it]));
    parts.clone().map(<[u8]>::len).sum::<usize>() >= MIN_LENGTH
        && is_all_noise(&parts.flat_map(of_part).collect::<Vec<_>>())
}

/// Whether half of the pieces are noise, and nearly all between the first and last that are.
pub fn is_all_noise(pieces: &[PieceClass]) -> bool {
    let first = pieces.iter().position(|it| it.is_noise());
    let last = pieces.iter().rposition(|it| it.is_noise());
    let Some((first, last)) = first.zip(last) else { return false };
    let inner = &pieces[first..=last];
    let noise = inner.iter().filter(|it| it.is_noise()).count();
    let plain =
        inner.iter().filter(|it| matches!(it, PieceClass::Plain | PieceClass::Blank)).count();
    2 * noise >= pieces.len() && 4 * noise >= 3 * inner.len() && 16 * plain <= inner.len()
}

pub fn is_blank(bytes: &[u8]) -> bool {
    bytes.is_empty() || bytes[1..] == bytes[..bytes.len() - 1]
}

/// By how many deviations 16 KiB from the middle are less even than random bytes.
///
/// That length shows the bias of most codecs, which a piece is too short for.
pub fn bias(bytes: &[u8]) -> f32 {
    let length = bytes.len().min(16 << 10);
    excess(&histogram(&bytes[(bytes.len() - length) / 2..][..length]), length)
}

fn histogram(bytes: &[u8]) -> [u32; 256] {
    let mut counts = [0; 256];
    bytes.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
    counts
}

/// By how many deviations chi-square exceeds that of random bytes, which at any length has a mean
/// of 255 and a deviation of 22.6.
fn excess(counts: &[u32; 256], length: usize) -> f32 {
    let squares: u32 = counts.iter().map(|n| n * n).sum();
    (squares as f32 * 256.0 / length.max(1) as f32 - length as f32 - 255.0) / 22.6
}

/// Whether half of the bytes have the high bit. In a short piece, few bytes repeat whatever it is.
fn is_balanced(counts: &[u32; 256], length: usize) -> bool {
    let high = counts[128..].iter().sum::<u32>() as f32;
    (high - length as f32 / 2.0).abs() <= 2.0 * (length as f32).sqrt()
}

/// Whether data is random once its repeated words are dropped, as the output of ECB mode is.
fn is_block_cipher(bytes: &[u8]) -> bool {
    let mut words = bytes.as_chunks::<8>().0.to_vec();
    let all = words.len();
    words.sort_unstable_by_key(|it| u64::from_le_bytes(*it));
    words.dedup();
    let rest = words.as_flattened();
    let counts = histogram(rest);
    (2..all).contains(&words.len())
        && excess(&counts, rest.len()) < 5.5
        && is_balanced(&counts, rest.len())
}
