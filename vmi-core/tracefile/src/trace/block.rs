//! A block whose columns are read where they lie, a value at a time.

use prost::Message;
use prost::bytes::Bytes;

use super::format::proto;
use super::span::{DELIMITED, Span, VARINT, key};

/// The columns of a block, by their field numbers in trace.proto.
#[derive(Clone, Copy)]
pub(super) enum Column {
    Shapes = 3,
    Times,
    Processes,
    Records,
    Paths,
    NewPaths,
    Sizes,
    Offsets,
    FileSizes,
    Contents,
    Sampled,
    Entropy,
    ChiSquare,
    Distinct,
    Printable,
    Heads,
}

const TOTALS: u64 = key(1, DELIMITED);
const RESET: u64 = key(2, VARINT);
const RECORD: u64 = key(Column::Records as u64, DELIMITED);
const NEW_PATH: u64 = key(Column::NewPaths as u64, DELIMITED);

#[derive(Default)]
pub(super) struct Block {
    pub bytes: Bytes,
    pub totals: Option<proto::Totals>,
    pub reset: bool,
    unread: [Span; Column::Heads as usize + 1],
}

impl Block {
    /// Reads a block, however its writer spelled the columns.
    pub fn decode(message: Bytes) -> Option<Self> {
        // Protobuf lets another writer split a column, leave it unpacked or add fields.
        let respelled = || Some(proto::Block::decode(message.clone()).ok()?.encode_to_vec());
        Self::as_we_write_it(message.clone()).or_else(|| Self::as_we_write_it(respelled()?.into()))
    }

    fn as_we_write_it(bytes: Bytes) -> Option<Self> {
        let mut block = Self::default();
        let mut rest = Span { start: 0, end: bytes.len() };
        while !rest.is_empty() {
            let start = rest.start;
            match rest.number(&bytes)? {
                TOTALS => block
                    .totals
                    .get_or_insert_default()
                    .merge(rest.delimited(&bytes)?.of(&bytes))
                    .ok()?,
                RESET => block.reset = rest.number(&bytes)? != 0,
                key if key & 7 == DELIMITED => {
                    let (value, column) =
                        (rest.delimited(&bytes)?, block.unread.get_mut(key as usize >> 3)?);
                    match (key, column.is_empty()) {
                        (RECORD | NEW_PATH, true) => *column = Span { start, ..value },
                        (RECORD | NEW_PATH, false) if column.end == start => column.end = value.end,
                        (TOTALS.., true) => *column = value,
                        _ => return None,
                    }
                }
                _ => return None,
            }
        }
        Some(Self { bytes, ..block })
    }

    /// Whether a column has values left.
    #[inline(always)]
    pub fn has(&self, column: Column) -> bool {
        !self.unread[column as usize].is_empty()
    }

    /// The next unsigned number of a column.
    #[inline(always)]
    pub fn number(&mut self, column: Column) -> Option<u64> {
        let unread = &mut self.unread[column as usize];
        unread.number(&self.bytes).filter(|_| !unread.is_overrun())
    }

    /// The next signed number of a column.
    #[inline(always)]
    pub fn signed(&mut self, column: Column) -> Option<i64> {
        let unread = &mut self.unread[column as usize];
        unread.signed(&self.bytes).filter(|_| !unread.is_overrun())
    }

    /// The next `N` bytes of a column.
    #[inline(always)]
    pub fn fixed<const N: usize>(&mut self, column: Column) -> Option<[u8; N]> {
        self.unread[column as usize].fixed(&self.bytes)
    }

    /// Where the next record or new path lies in `bytes`.
    #[inline(always)]
    pub fn entry(&mut self, column: Column, limit: usize) -> Option<Span> {
        let unread = &mut self.unread[column as usize];
        unread.number(&self.bytes)?;
        unread.delimited(&self.bytes).filter(|entry| entry.end - entry.start <= limit)
    }
}
