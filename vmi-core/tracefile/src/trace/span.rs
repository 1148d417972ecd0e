//! Protobuf's wire format, read in place. Generated code allocates each list and reads a number a
//! byte at a time, which doubles the time of a replay.

pub(super) const VARINT: u64 = 0;
pub(super) const DELIMITED: u64 = 2;

/// What precedes each value.
pub(super) const fn key(field: u64, wire_type: u64) -> u64 {
    field << 3 | wire_type
}

/// The unread part of a stretch of some `bytes`, which every method is given.
///
/// A number may run past the stretch's end, though never past that of `bytes`. Asking `is_overrun`
/// once, after all that was to be read, is much quicker than a check for each.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Span {
    pub start: usize,
    pub end: usize,
}

impl Span {
    /// Whether nothing is left to read.
    #[inline(always)]
    pub fn is_empty(self) -> bool {
        self.start >= self.end
    }

    /// Whether reading has gone past its end.
    #[inline(always)]
    pub fn is_overrun(self) -> bool {
        self.start > self.end
    }

    /// The bytes that it covers.
    #[inline(always)]
    pub fn of(self, bytes: &[u8]) -> &[u8] {
        &bytes[self.start..self.end]
    }

    #[inline(always)]
    fn skip(&mut self, length: usize) -> Option<Self> {
        let end = self.start.checked_add(length).filter(|end| *end <= self.end)?;
        Some(Self { start: std::mem::replace(&mut self.start, end), end })
    }

    /// Reads a varint. Those of one or two bytes, which are most, have branches of their own that
    /// the processor predicts. One of up to eight bytes is decoded from a single load.
    #[inline(always)]
    pub fn number(&mut self, bytes: &[u8]) -> Option<u64> {
        let word = bytes.get(self.start..self.start.wrapping_add(8)).and_then(<[u8]>::first_chunk);
        let word = word.map_or(!0, |word| u64::from_le_bytes(*word));
        if word & 0x80 == 0 {
            self.start += 1;
            return Some(word & 0x7f);
        }
        if word & 0x8000 == 0 {
            self.start += 2;
            return Some(word & 0x7f | word >> 1 & 0x3f80);
        }
        let last_bytes = !word & 0x8080_8080_8080_8080;
        if last_bytes == 0 {
            let (number, length) = long_number(bytes, self.start)?;
            self.start += length;
            return Some(number);
        }
        self.start += last_bytes.trailing_zeros() as usize / 8 + 1;
        let bits = word & (last_bytes ^ (last_bytes - 1));
        let bits = bits & 0x007f_007f_007f_007f | (bits & 0x7f00_7f00_7f00_7f00) >> 1;
        let bits = bits & 0x0000_3fff_0000_3fff | (bits & 0x3fff_0000_3fff_0000) >> 2;
        Some(bits & 0x0fff_ffff | (bits & 0x0fff_ffff_0000_0000) >> 4)
    }

    /// Reads a zigzag varint.
    #[inline(always)]
    pub fn signed(&mut self, bytes: &[u8]) -> Option<i64> {
        self.number(bytes).map(|zigzag| (zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// Reads `N` bytes.
    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, bytes: &[u8]) -> Option<[u8; N]> {
        self.skip(N)?.of(bytes).try_into().ok()
    }

    /// Reads a length, and returns the span of that many bytes.
    #[inline(always)]
    pub fn delimited(&mut self, bytes: &[u8]) -> Option<Self> {
        let length = self.number(bytes)?;
        self.skip(length.try_into().ok()?)
    }
}

/// A number of over eight bytes, or one at the very end, and its length.
#[cold]
fn long_number(bytes: &[u8], start: usize) -> Option<(u64, usize)> {
    let mut rest = bytes.get(start..)?;
    let number = prost::encoding::decode_varint(&mut rest).ok()?;
    Some((number, bytes.len() - rest.len() - start))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_of_every_length_are_read_and_one_that_is_cut_short_is_noticed() {
        for number in (0..64).flat_map(|bit| [1 << bit, !0 >> bit, 0x5a3c_96e1_7b2d_48f0 >> bit]) {
            for padding in [0, 9] {
                let mut bytes = Vec::new();
                prost::encoding::encode_varint(number, &mut bytes);
                let end = bytes.len();
                bytes.resize(end + padding, 0x7f);
                let mut span = Span { start: 0, end };
                assert_eq!((span.number(&bytes), span.is_empty()), (Some(number), true));
                let mut short = Span { start: 0, end: end - 1 };
                assert!(!span.is_overrun() && short.number(&bytes).is_some() && short.is_overrun());
                assert_eq!(Span { start: 0, end }.number(&bytes[..end - 1]), None);
            }
        }
    }
}
