//! What is kept of the data that a read or write moved.

/// Statistics of the first [`Content::SAMPLE`] bytes of a buffer.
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
    /// The first bytes, where formats keep their signature; padded with zeros.
    pub head: [u8; 8],
}

impl Content {
    pub const SAMPLE: usize = 4096;

    /// `None` for an empty buffer.
    pub fn of(buffer: &[u8]) -> Option<Self> {
        let sample = &buffer[..buffer.len().min(Self::SAMPLE)];
        if sample.is_empty() {
            return None;
        }
        let counts = histogram(sample);
        let length = sample.len() as f32;
        let weights = &*N_LOG_N;
        let weight: f32 = counts.iter().map(|&n| weights[usize::from(n)]).sum();
        let squares: u32 = counts.iter().map(|&n| u32::from(n).pow(2)).sum();
        let mut head = [0; 8];
        let kept = sample.len().min(8);
        head[..kept].copy_from_slice(&sample[..kept]);
        Some(Self {
            sampled: sample.len() as u16,
            entropy: ((weights[sample.len()] - weight) / length).max(0.0),
            chi_square: squares as f32 * 256.0 / length - length,
            distinct: counts.iter().filter(|&&n| n > 0).count() as u16,
            printable: counts[0x20..0x7f].iter().chain(&counts[0x09..0x0e]).sum(),
            head,
        })
    }
}

static N_LOG_N: std::sync::LazyLock<[f32; Content::SAMPLE + 1]> =
    std::sync::LazyLock::new(|| std::array::from_fn(|n| n as f32 * (n.max(1) as f32).log2()));

/// Counts into four tables, so that a run of one byte does not wait on a single counter.
fn histogram(sample: &[u8]) -> [u16; 256] {
    let mut lanes = [[0u16; 256]; 4];
    let quads = sample.chunks_exact(4);
    for &byte in quads.remainder() {
        lanes[0][usize::from(byte)] += 1;
    }
    for quad in quads {
        for (lane, &byte) in lanes.iter_mut().zip(quad) {
            lane[usize::from(byte)] += 1;
        }
    }
    std::array::from_fn(|byte| lanes.iter().map(|lane| lane[byte]).sum())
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
    fn an_empty_buffer_has_no_content() {
        assert_eq!(Content::of(b""), None);
    }
}
