//! Everything that is concluded from one sample's statistics.

use crate::class::{self, ContentClass};
use crate::signature::{CIPHER_BLOCK, CONTAINER_HEADER, Signature};
use crate::statistics::Content;

/// The class, signature and measures of randomness of one sample.
#[derive(Clone, Copy)]
pub struct Analysis {
    pub class: ContentClass,
    pub signature: Signature,
    pub sampled: u16,
    /// Entropy as a share of what as many random bytes have.
    pub density: f32,
    /// 1 where chi-square is that of random bytes, falling towards 0.
    pub fit: f32,
    /// Whether much of it is noise, though the whole may be far from random.
    pub noisy: bool,
    pub head: [u8; 8],
    /// A hash that is equal for equal samples, and almost never for others.
    pub fingerprint: u64,
}

impl Analysis {
    /// Analyses a sample.
    #[inline]
    pub fn of(content: &Content) -> Self {
        let class = ContentClass::of(content);
        let statistics = u64::from(content.chi_square.to_bits()) << 16 | u64::from(content.sampled);
        Self {
            class,
            signature: Signature::of(content),
            sampled: content.sampled,
            density: class::density(content),
            fit: if class == ContentClass::Random { 1.0 } else { class::fit(content) },
            noisy: class::has_noise(content, class),
            head: content.head,
            fingerprint: u64::from_le_bytes(content.head) ^ statistics,
        }
    }
}

/// What the start of a file says of the whole.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum HeadClass {
    #[default]
    Unseen,
    Keyless,
    Text,
    /// Neither text nor a format that we know.
    Foreign,
    Random,
    Container,
}

impl HeadClass {
    #[inline]
    fn of(data: &Analysis) -> Self {
        match (data.signature, data.class) {
            (Signature::Keyless | Signature::ShortKeyless, _) => Self::Keyless,
            (Signature::Keyed, _) => Self::Random,
            (Signature::Container, _) => Self::Container,
            // Zeros hold the place of a header that is written last.
            _ if data.sampled < 4 || data.head == [0; 8] && data.sampled <= 512 => Self::Unseen,
            (_, ContentClass::Random) if data.sampled >= 256 => Self::Random,
            (_, ContentClass::Text) => Self::Text,
            _ => Self::Foreign,
        }
    }

    /// The class of the file's start, updated with a read or write of `data` at `offset`.
    #[inline]
    pub fn after(self, data: &Analysis, offset: Option<u64>) -> Self {
        match (self, data.signature, offset) {
            (_, _, Some(0)) | (_, Signature::Keyed, _) | (Self::Unseen, Signature::Keyless, _) => {
                Self::of(data)
            }
            // A password leaves nothing but random bytes. So may an LZMA stream, which starts with
            // 0, and an LZMA2 stream that stores its input, which starts with 1.
            (Self::Container, _, Some(CONTAINER_HEADER)) => {
                let encrypted = data.class == ContentClass::Random && data.head[0] > 1;
                if encrypted { Self::of(data) } else { Self::Keyless }
            }
            // Only the short header at the end can follow a part of a cipher's block.
            (Self::Container, _, Some(at)) if at % CIPHER_BLOCK != 0 && data.sampled >= 256 => {
                Self::Keyless
            }
            _ => self,
        }
    }
}
