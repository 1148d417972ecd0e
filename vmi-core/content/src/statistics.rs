//! The statistics of a sample of data.

use std::ops::Range;
use std::sync::LazyLock;

/// Statistics of up to [`Content::SAMPLE`] bytes of a buffer: its first, or slices of the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Content {
    /// How many bytes the figures are over; at least 1.
    pub sampled: u16,
    /// Shannon entropy in bits per byte.
    pub entropy: f32,
    /// Against a uniform distribution: about 255 for ciphertext of any length.
    pub chi_square: f32,
    /// How many of the 256 byte values occur.
    pub distinct: u16,
    /// How many of the bytes are printable ASCII or white space.
    pub printable: u16,
    /// The buffer's first bytes, where formats keep their signature; padded with zeros.
    pub head: [u8; 8],
}

impl Content {
    /// The most bytes that are looked at.
    pub const SAMPLE: usize = 4096;

    /// Measures the start of a buffer. `None` for an empty one.
    pub fn of(buffer: &[u8]) -> Option<Self> {
        let sample = &buffer[..buffer.len().min(Self::SAMPLE)];
        if sample.is_empty() {
            return None;
        }
        let sums =
            if sample.len() <= SHORT { Sums::by_byte(sample) } else { Sums::by_value(sample) };
        let length = sample.len() as f32;
        let mut head = [0; 8];
        let kept = sample.len().min(8);
        head[..kept].copy_from_slice(&sample[..kept]);
        Some(Self {
            sampled: sample.len() as u16,
            entropy: N_LOG_N[sample.len()].saturating_sub(sums.weight) as f32 / ONE / length,
            chi_square: sums.squares as f32 * 256.0 / length - length,
            distinct: sums.distinct,
            printable: sums.printable,
            head,
        })
    }

    /// Measures the start of a buffer and the [`slices`](Self::slices) of its rest, and keeps the
    /// sample with more entropy. One mixed sample would hide ciphertext that fills only one part.
    pub fn across(buffer: &[u8]) -> Option<Self> {
        let start = Self::of(buffer)?;
        let mut rest = Vec::new();
        for slice in Self::slices(buffer.len() as u64) {
            rest.extend_from_slice(&buffer[slice.start as usize..slice.end as usize]);
        }
        let rest = Self::of(&rest).filter(|rest| rest.entropy > start.entropy);
        Some(rest.map_or(start, |rest| Self { head: start.head, ..rest }))
    }

    /// Where the second sample of a buffer lies, in order. There is none if the first covers it.
    ///
    /// The slices are unevenly spaced, so that they do not all fall between the stripes of a pattern.
    pub fn slices(length: u64) -> impl Iterator<Item = Range<u64>> {
        const SIXTEENTHS: [u64; 8] = [0, 10, 4, 14, 7, 1, 11, 16];
        let (sample, count) = (Self::SAMPLE as u64, SIXTEENTHS.len() as u64);
        let from = length.saturating_sub(sample).min(sample);
        let (step, slice) = ((length - from) / count, sample / count);
        (0..).zip(SIXTEENTHS).filter(move |_| from > 0).map(move |(index, shift)| {
            let start = from + index * step + (step - slice) / 16 * shift;
            start..start + slice
        })
    }
}

/// Up to this length, visiting every byte twice costs less than visiting all 256 values.
const SHORT: usize = 96;
/// The value of 1 in fixed point. Logarithms use it, so that their sum is the same in any order.
const ONE: f32 = 65536.0;

static N_LOG_N: LazyLock<[u32; Content::SAMPLE + 1]> = LazyLock::new(|| {
    std::array::from_fn(|n| (n as f64 * (n.max(1) as f64).log2() * f64::from(ONE)).round() as u32)
});

/// Sums over the counts of the 256 byte values.
#[derive(Debug, Default, PartialEq)]
struct Sums {
    /// The sum of `n log n`, in fixed point.
    weight: u32,
    squares: u32,
    distinct: u16,
    printable: u16,
}

impl Sums {
    fn by_byte(sample: &[u8]) -> Self {
        let (mut counts, mut sums, weights) = ([0u16; 256], Self::default(), &*N_LOG_N);
        sample.iter().for_each(|&byte| counts[usize::from(byte)] += 1);
        for &byte in sample {
            let n = std::mem::take(&mut counts[usize::from(byte)]);
            sums.weight += weights[usize::from(n)];
            sums.squares += u32::from(n).pow(2);
            sums.distinct += u16::from(n > 0);
            sums.printable += u16::from(matches!(byte, 0x20..0x7f | 0x09..0x0e));
        }
        sums
    }

    fn by_value(sample: &[u8]) -> Self {
        let (counts, weights) = (histogram(sample), &*N_LOG_N);
        Self {
            weight: counts.iter().map(|&n| weights[usize::from(n)]).sum(),
            squares: counts.iter().map(|&n| u32::from(n).pow(2)).sum(),
            distinct: counts.iter().map(|&n| u16::from(n > 0)).sum(),
            printable: counts[0x20..0x7f].iter().chain(&counts[0x09..0x0e]).sum(),
        }
    }
}

/// Counts into four tables, so that a run of one byte does not wait on a single counter. Loading
/// words and adding to 32 bits is nearly twice as fast as loading bytes and adding to 16.
fn histogram(sample: &[u8]) -> [u16; 256] {
    let mut lanes = [[0u32; 256]; 4];
    let blocks = sample.chunks_exact(32);
    for &byte in blocks.remainder() {
        lanes[0][usize::from(byte)] += 1;
    }
    for block in blocks {
        if block[..8] == [0; 8] && block == [0; 32] {
            lanes[0][0] += 32;
            continue;
        }
        for word in block.chunks_exact(4) {
            let word = u32::from_le_bytes([word[0], word[1], word[2], word[3]]);
            for (at, lane) in lanes.iter_mut().enumerate() {
                lane[usize::from((word >> (8 * at)) as u8)] += 1;
            }
        }
    }
    let mut counts = [0; 256];
    for (byte, count) in counts.iter_mut().enumerate() {
        *count = lanes.iter().map(|lane| lane[byte]).sum::<u32>() as u16;
    }
    counts
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_byte_equally_often_is_eight_bits() {
        let bytes: Vec<u8> = (0..=255).cycle().take(8192).collect();
        let content = Content::of(&bytes).unwrap();
        assert!((content.entropy - 8.0).abs() < 1e-4);
        assert_eq!((content.sampled, content.distinct, content.chi_square), (4096, 256, 0.0));
    }

    #[test]
    fn one_repeated_letter_is_printable_and_has_no_entropy() {
        let content = Content::of(b"aaaaa").unwrap();
        assert_eq!((content.entropy, content.printable), (0.0, 5));
        assert_eq!(&content.head, b"aaaaa\0\0\0");
    }

    #[test]
    fn both_ways_of_counting_agree() {
        let bytes =
            include_bytes!("statistics.rs").iter().zip(0u8..=255).map(|(a, b)| a ^ (b & 0x90));
        let bytes: Vec<u8> = [0; 40].into_iter().chain(bytes).collect();
        for length in 1..bytes.len() {
            assert_eq!(Sums::by_byte(&bytes[..length]), Sums::by_value(&bytes[..length]));
        }
    }

    #[test]
    fn the_slices_of_any_length_are_one_sample_in_order_and_inside_it() {
        assert_eq!(Content::slices(4096).count(), 0);
        for length in (4097..20_000).chain([1 << 20, u64::MAX]) {
            let slices: Vec<_> = Content::slices(length).collect();
            assert_eq!(slices.iter().map(|it| it.end - it.start).sum::<u64>(), 4096);
            assert!(slices.windows(2).all(|pair| pair[0].end <= pair[1].start), "{length}");
            assert!(slices[7].end <= length && slices[7].end > length - 32, "{length}");
        }
    }

    #[test]
    fn noise_shows_across_a_buffer_whether_it_fills_the_start_or_the_rest() {
        for noise in [8..4096, 4096..50_000] {
            let mut bytes = [b'a'; 50_000];
            fastrand::Rng::with_seed(1).fill(&mut bytes[noise]);
            let content = Content::across(&bytes).unwrap();
            assert!(content.entropy > 7.9 && content.head == [b'a'; 8], "{content:?}");
        }
    }

    #[test]
    fn an_empty_buffer_has_no_content() {
        assert_eq!(Content::of(b""), None);
    }
}
