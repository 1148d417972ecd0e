//! What a sample of data looks like, whatever its length.

use std::sync::LazyLock;

use crate::statistics::Content;

/// How random a sample looks.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ContentClass {
    /// Too few bytes to tell.
    Short,
    Text,
    Structured,
    /// Nearly random, as most compressed data is.
    Dense,
    /// Passes for random bytes, or for their base64 or hexadecimal spelling.
    Random,
}

/// Chi-square of random bytes has a mean of 255 and a deviation of 22.6 at any length.
const RANDOM_CHI_SQUARE: f32 = 255.0 + 4.5 * 22.6;
const PRINTABLE_SHARE: f32 = 100.0 / 256.0;

impl ContentClass {
    /// Classifies a sample.
    #[inline]
    pub fn of(content: &Content) -> Self {
        let length = f32::from(content.sampled);
        let printable = f32::from(content.printable);
        if content.sampled < 16 {
            Self::Short
        } else if content.printable == content.sampled && spells_random_bytes(content) {
            Self::Random
        } else if printable >= 0.9 * length {
            Self::Text
        } else if content.chi_square <= RANDOM_CHI_SQUARE
            // In a short sample few bytes repeat, whatever it is, so chi-square alone is weak.
            && (printable - PRINTABLE_SHARE * length).abs() <= 2.0 * length.sqrt() + 0.04 * length
        {
            Self::Random
        } else if content.sampled >= 128 && density(content) >= 0.92 {
            Self::Dense
        } else {
            Self::Structured
        }
    }
}

/// Whether printable text is random bytes in base64 or hexadecimal.
///
/// It estimates the size of a uniform alphabet in which two letters would match as often as they do
/// here. That estimate has no bias at any length, and a header or padding barely moves it. Prose
/// and code stay under 35.
#[inline]
fn spells_random_bytes(content: &Content) -> bool {
    let length = f32::from(content.sampled);
    let matches = (content.chi_square + length) * length / 256.0 - length;
    let alphabet = length * (length - 1.0) / matches.max(1.0);
    let hexadecimal = content.distinct <= 17 && (15.5..17.5).contains(&alphabet);
    content.sampled >= 128 && (alphabet >= 57.0 || hexadecimal)
}

/// Entropy as a share of what as many random bytes have: 100 of those reach only 6.3 bits.
#[inline]
pub fn density(content: &Content) -> f32 {
    let expected = RANDOM_ENTROPY[usize::from(content.sampled).min(Content::SAMPLE)];
    (content.entropy / expected).min(1.0)
}

/// Whether a sample holds noise, if only in stripes or in blocks that repeat: it is no text, and has
/// three quarters of the byte values that as many random bytes have.
#[inline]
pub fn has_noise(content: &Content, class: ContentClass) -> bool {
    let expected = || 256.0 * (1.0 - (f32::from(content.sampled) / -256.0).exp());
    class != ContentClass::Text
        && content.sampled >= 256
        && (content.distinct >= 192 || f32::from(content.distinct) >= 0.75 * expected())
}

/// How well chi-square fits random bytes: 1 if it does, falling towards 0.
#[inline]
pub fn fit(content: &Content) -> f32 {
    255.0 / content.chi_square.max(255.0)
}

/// The expected entropy of random bytes, by their number. Each byte value's count is taken as
/// Poisson.
static RANDOM_ENTROPY: LazyLock<[f32; Content::SAMPLE + 1]> = LazyLock::new(|| {
    let weights: [f64; 48] = std::array::from_fn(|n| n as f64 * (n.max(1) as f64).log2());
    std::array::from_fn(|length| {
        let length = length.max(2) as f64;
        let rate = length / 256.0;
        let (mut chance, mut weight) = ((-rate).exp(), 0.0);
        for (count, of_count) in weights.iter().enumerate().skip(1) {
            chance *= rate / count as f64;
            weight += chance * of_count;
        }
        (length.log2() - weight / rate) as f32
    })
});

#[cfg(test)]
mod tests {
    use super::*;

    fn drawn(alphabet: &[u8], length: usize, seed: u64) -> Content {
        let mut rng = fastrand::Rng::with_seed(seed);
        let bytes: Vec<u8> = (0..length).map(|_| alphabet[rng.usize(..alphabet.len())]).collect();
        Content::of(&bytes).unwrap()
    }

    fn random_of_200(alphabet: &[u8], length: usize) -> usize {
        (0..200)
            .filter(|&n| ContentClass::of(&drawn(alphabet, length, n)) == ContentClass::Random)
            .count()
    }

    #[test]
    fn random_bytes_look_random_and_dense_at_every_length() {
        let bytes: Vec<u8> = (0..=255).collect();
        for length in [32, 100, 512, 4096] {
            assert!(random_of_200(&bytes, length) >= 196, "{length}");
            assert!(density(&drawn(&bytes, length, 1)) > 0.96, "{length}");
        }
    }

    #[test]
    fn base64_and_hexadecimal_ciphertext_look_random() {
        let base64: Vec<u8> = (b'0'..b'0' + 64).collect();
        assert!(random_of_200(&base64, 512) >= 196);
        assert!(random_of_200(b"0123456789abcdef", 2048) >= 196);
    }

    #[test]
    fn prose_code_and_figures_never_do() {
        for text in [include_bytes!("class.rs").as_slice(), b"0123456789,.\n"] {
            for length in [16, 32, 200, 4096] {
                assert_eq!(random_of_200(text, length), 0, "{length}");
            }
        }
    }
}
