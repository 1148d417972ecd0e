//! File operations to and from the columns of a block. trace.proto says what each column means.

use std::collections::HashMap;
use std::vec::IntoIter;

use uw_record::{Content, FileOp, OpKind, Source};

use super::proto::Block;
use super::{ENTRY_WEIGHT, MAX_PATH};

const KINDS: [OpKind; 6] = {
    use OpKind::*;
    [Read, Write, Create, Delete, Rename, Listing]
};
pub(super) const SOURCES: [Source; 3] = [Source::Polled, Source::Trapped, Source::Logged];
const HAS_OFFSET: u32 = 1 << 5;
const HAS_FILE_SIZE: u32 = 1 << 6;
const HAS_CONTENT: u32 = 1 << 7;
const HAS_NEW_PATH: u32 = 1 << 8;
const TRUNCATES: u32 = 1 << 9;

/// A value's number in the format, which must not follow a reordering of its enum.
pub(super) fn code<T: PartialEq>(codes: &[T], value: T) -> u32 {
    codes.iter().position(|known| *known == value).expect("every variant has a code") as u32
}

/// What the next operation on a path is likely to say. Only the difference is stored.
#[derive(Clone, Copy, Default)]
struct Expected {
    /// For anything but a write, and for a write.
    offsets: [u64; 2],
    file_size: u64,
}

impl Expected {
    fn offset(&self, kind: OpKind) -> u64 {
        self.offsets[usize::from(kind == OpKind::Write)]
    }

    fn follow(&mut self, op: &FileOp) {
        let writes = op.kind == OpKind::Write;
        self.file_size = op.file_size.unwrap_or(self.file_size);
        if let Some(offset) = op.offset {
            let end = offset.wrapping_add(op.size);
            self.offsets[usize::from(writes)] = end;
            if writes {
                self.file_size = self.file_size.max(end);
            }
        }
    }
}

type ContentBits = ([u16; 3], [u32; 2], [u8; 8]);

/// The writer's tables. A guest chooses their keys, hence the standard, keyed hash.
#[derive(Default)]
pub(super) struct Packer {
    paths: HashMap<Vec<u8>, usize>,
    expected: Vec<Expected>,
    contents: HashMap<ContentBits, usize>,
    pub weight: usize,
}

impl Packer {
    pub fn pack(&mut self, op: &FileOp, block: &mut Block) {
        let flag = |set: bool, bit: u32| if set { bit } else { 0 };
        block.shapes.push(
            (code(&KINDS, op.kind) + 1)
                | code(&SOURCES, op.source) << 3
                | flag(op.offset.is_some(), HAS_OFFSET)
                | flag(op.file_size.is_some(), HAS_FILE_SIZE)
                | flag(op.content.is_some(), HAS_CONTENT)
                | flag(!op.new_path.is_empty(), HAS_NEW_PATH)
                | flag(op.truncates, TRUNCATES),
        );
        let index = self.path(&op.path, block);
        if !op.new_path.is_empty() {
            self.path(&op.new_path, block);
        }
        let expected = &mut self.expected[index];
        block.sizes.push(op.size);
        block.offsets.extend(op.offset.map(|at| at.wrapping_sub(expected.offset(op.kind)) as i64));
        block.file_sizes.extend(op.file_size.map(|n| n.wrapping_sub(expected.file_size) as i64));
        expected.follow(op);
        if let Some(content) = &op.content {
            self.content(content, block);
        }
    }

    fn path(&mut self, path: &[u8], block: &mut Block) -> usize {
        let count = self.expected.len();
        if let Some(&index) = self.paths.get(path) {
            block.paths.push((count - index) as u32);
            return index;
        }
        block.paths.push(0);
        block.new_paths.push(path.to_vec());
        self.paths.insert(path.to_vec(), count);
        self.expected.push(Expected::default());
        self.weight += ENTRY_WEIGHT + path.len();
        count
    }

    fn content(&mut self, content: &Content, block: &mut Block) {
        let Content { sampled, entropy, chi_square, distinct, printable, head } = *content;
        let key = ([sampled, distinct, printable], [entropy.to_bits(), chi_square.to_bits()], head);
        let count = self.contents.len();
        let index = *self.contents.entry(key).or_insert(count);
        block.contents.push((count - index) as u32);
        if index == count {
            block.sampled.push(sampled.into());
            block.entropy.push(entropy);
            block.chi_square.push(chi_square);
            block.distinct.push(distinct.into());
            block.printable.push(printable.into());
            block.heads.push(u64::from_le_bytes(head));
            self.weight += ENTRY_WEIGHT;
        }
    }
}

/// What is still unread of a block's file operations.
#[derive(Default)]
pub(super) struct Columns {
    paths: IntoIter<u32>,
    new_paths: IntoIter<Vec<u8>>,
    sizes: IntoIter<u64>,
    offsets: IntoIter<i64>,
    file_sizes: IntoIter<i64>,
    contents: IntoIter<u32>,
    sampled: IntoIter<u32>,
    entropy: IntoIter<f32>,
    chi_square: IntoIter<f32>,
    distinct: IntoIter<u32>,
    printable: IntoIter<u32>,
    heads: IntoIter<u64>,
}

impl From<Block> for Columns {
    fn from(block: Block) -> Self {
        Self {
            paths: block.paths.into_iter(),
            new_paths: block.new_paths.into_iter(),
            sizes: block.sizes.into_iter(),
            offsets: block.offsets.into_iter(),
            file_sizes: block.file_sizes.into_iter(),
            contents: block.contents.into_iter(),
            sampled: block.sampled.into_iter(),
            entropy: block.entropy.into_iter(),
            chi_square: block.chi_square.into_iter(),
            distinct: block.distinct.into_iter(),
            printable: block.printable.into_iter(),
            heads: block.heads.into_iter(),
        }
    }
}

/// The reader's tables.
#[derive(Default)]
pub(super) struct Unpacker {
    paths: Vec<(Vec<u8>, Expected)>,
    contents: Vec<Content>,
    pub weight: usize,
}

impl Unpacker {
    /// Fills all of `op` but its time and process, and uses its allocations again. `None` when the
    /// columns do not hold what `shape` calls for.
    #[inline]
    pub fn unpack(&mut self, shape: u32, columns: &mut Columns, op: &mut FileOp) -> Option<()> {
        let index = self.path(columns)?;
        let (path, expected) = &self.paths[index];
        op.source = *SOURCES.get((shape >> 3 & 3) as usize)?;
        op.kind = *KINDS.get((shape & 7).checked_sub(1)? as usize)?;
        op.path.clone_from(path);
        op.new_path.clear();
        (op.size, op.truncates) = (columns.sizes.next()?, shape & TRUNCATES != 0);
        (op.offset, op.file_size, op.content) = (None, None, None);
        if shape & HAS_OFFSET != 0 {
            op.offset = Some(expected.offset(op.kind).wrapping_add_signed(columns.offsets.next()?));
        }
        if shape & HAS_FILE_SIZE != 0 {
            op.file_size = Some(expected.file_size.wrapping_add_signed(columns.file_sizes.next()?));
        }
        if shape & HAS_NEW_PATH != 0 {
            let new = self.path(columns)?;
            op.new_path.clone_from(&self.paths[new].0);
        }
        if shape & HAS_CONTENT != 0 {
            op.content = Some(self.content(columns)?);
        }
        self.paths[index].1.follow(op);
        Some(())
    }

    fn path(&mut self, columns: &mut Columns) -> Option<usize> {
        let back = columns.paths.next()? as usize;
        if back == 0 {
            let path = columns.new_paths.next().filter(|path| path.len() <= MAX_PATH)?;
            self.weight += ENTRY_WEIGHT + path.len();
            self.paths.push((path, Expected::default()));
        }
        self.paths.len().checked_sub(back.max(1))
    }

    #[inline]
    fn content(&mut self, columns: &mut Columns) -> Option<Content> {
        let back = columns.contents.next()? as usize;
        if back == 0 {
            let count = |column: &mut IntoIter<u32>| {
                column.next().filter(|&n| n as usize <= Content::SAMPLE).map(|n| n as u16)
            };
            self.weight += ENTRY_WEIGHT;
            self.contents.push(Content {
                sampled: count(&mut columns.sampled).filter(|&n| n > 0)?,
                entropy: columns.entropy.next().filter(|value| value.is_finite())?,
                chi_square: columns.chi_square.next().filter(|value| value.is_finite())?,
                distinct: count(&mut columns.distinct)?,
                printable: count(&mut columns.printable)?,
                head: columns.heads.next()?.to_le_bytes(),
            });
        }
        Some(self.contents[self.contents.len().checked_sub(back.max(1))?])
    }
}
