//! Searches a file system's B-trees, and maps its logical addresses to places on its devices.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::rc::Rc;

use fs_btrfs::btree::{Body, TreeBlock, TreeGeometry};
use fs_btrfs::chunk::{DiskKey, chunk_from_item};
use fs_btrfs::{ChunkMap, Superblock};
use pyo3::prelude::*;
use pyo3::types::PyBytes;

use crate::{invalid, parsed};

const CACHED_BYTES: usize = 32 << 20;
const MAX_CHUNKS: usize = 1 << 20;
/// The most bytes that one search returns. A failure to allocate would end the process.
const MAX_BYTES: usize = 128 << 20;
const MAX_PARTS: usize = 1 << 16;
const FIRST_KEY: Key = (0, 0, 0);
const LAST_KEY: Key = (u64::MAX, u8::MAX, u64::MAX);

/// An object's number, an item's type and an offset.
type Key = (u64, u8, u64);
/// A block's logical address, and the generation that it must have.
type BlockPointer = (u64, u64);
type TreeItem = (u64, u8, u64, Vec<u8>);
/// The first and the last object that a block may hold, and the block.
type Leaf = (u64, u64, BlockPointer);

fn key(key: &DiskKey) -> Key {
    (key.objectid, key.key_type, key.offset)
}

/// The trees of one file system. A place is an offset in its devices, laid end to end.
#[pyclass(unsendable)]
pub struct BtrfsTrees {
    read: Py<PyAny>,
    /// The place of each device, by its number.
    devices: BTreeMap<u64, u64>,
    geometry: TreeGeometry,
    chunks: ChunkMap,
    cache: RefCell<BTreeMap<BlockPointer, Rc<TreeBlock>>>,
    #[pyo3(get)]
    sector: u32,
    #[pyo3(get)]
    root: BlockPointer,
    #[pyo3(get)]
    log: Option<BlockPointer>,
}

#[pymethods]
impl BtrfsTrees {
    /// Reads the superblock and the chunk tree. `read` gives the bytes at a place and of a length.
    #[new]
    fn new(superblock: &[u8], devices: BTreeMap<u64, u64>, read: Py<PyAny>) -> PyResult<Self> {
        let top = parsed(|| Superblock::parse(superblock))?;
        let mut trees = Self {
            read,
            devices,
            geometry: TreeGeometry::from_superblock(&top),
            chunks: parsed(|| ChunkMap::bootstrap(&top))?,
            cache: RefCell::default(),
            sector: top.sectorsize,
            root: (top.root, top.generation),
            log: top.has_dirty_log().then_some((top.log_root, top.generation.wrapping_add(1))),
        };
        let root = (top.chunk_root, top.chunk_root_generation);
        let mut chunks = ChunkMap::new();
        for (objectid, key_type, offset, data) in
            trees.items(root, FIRST_KEY, LAST_KEY, MAX_CHUNKS, false)?
        {
            let key = DiskKey { objectid, key_type, offset };
            if let Some(chunk) = parsed(|| chunk_from_item(&key, &data, top.sectorsize))? {
                parsed(|| chunks.insert(chunk))?;
            }
        }
        trees.chunks = chunks;
        Ok(trees)
    }

    /// The first `limit` items from `first` to `last`.
    ///
    /// `with_previous` begins at the item before `first`, unless there is one at `first`.
    fn items(
        &self,
        root: BlockPointer,
        mut first: Key,
        last: Key,
        limit: usize,
        mut with_previous: bool,
    ) -> PyResult<Vec<TreeItem>> {
        let (mut found, mut room) = (Vec::new(), MAX_BYTES);
        loop {
            let (leaf, next) = self.descend(root, first)?;
            let items = leaf.body.items().unwrap_or_default();
            let start = match with_previous {
                true => items.partition_point(|it| key(&it.key) <= first).saturating_sub(1),
                false => items.partition_point(|it| key(&it.key) < first),
            };
            for item in &items[start..] {
                let (object, kind, offset) = key(&item.key);
                if (object, kind, offset) > last || found.len() == limit {
                    return Ok(found);
                }
                let data = leaf.item_data(item).ok_or_else(|| invalid("an item"))?;
                room = room.checked_sub(data.len()).ok_or_else(|| invalid("the size of a tree"))?;
                found.push((object, kind, offset, data.to_vec()));
            }
            match next {
                Some(next) if next <= last => (first, with_previous) = (next, false),
                _ => return Ok(found),
            }
        }
    }

    /// A tree's leaves, or None if it has more than `limit`. It reads only the blocks above them.
    ///
    /// A block that is damaged stands for all the leaves beneath it.
    fn leaves(&self, root: BlockPointer, limit: usize) -> Option<Vec<Leaf>> {
        let (mut found, mut waiting) = (Vec::new(), vec![((0, u64::MAX, root), None)]);
        for _ in 0..limit.saturating_mul(2) {
            let Some((leaf @ (first, last, pointer), level)) = waiting.pop() else {
                return (found.len() <= limit).then_some(found);
            };
            let block = (level != Some(0)).then(|| self.block(pointer, level).ok()).flatten();
            let Some((block, children)) =
                block.as_ref().and_then(|it| Some((it, it.body.key_ptrs()?)))
            else {
                found.push(leaf);
                continue;
            };
            for (at, child) in children.iter().enumerate() {
                let start = if at == 0 { first } else { child.key.objectid };
                let end = children.get(at + 1).map_or(last, |next| next.key.objectid);
                let leaf = (start, end, (child.blockptr, child.generation));
                waiting.push((leaf, Some(block.header.level - 1)));
            }
        }
        None
    }

    /// The place and the length of each part of a logical range, in the first copy that is here.
    fn parts(&self, mut address: u64, mut length: u64) -> PyResult<Vec<(u64, u64)>> {
        let mut parts = Vec::new();
        while length > 0 {
            let copy = self.copies(address).next().filter(|_| parts.len() < MAX_PARTS);
            let (place, room) = copy.ok_or_else(|| invalid("an extent's address"))?;
            let part = room.min(length);
            parts.push((place, part));
            (address, length) = (address.saturating_add(part), length - part);
        }
        Ok(parts)
    }

    /// Where each copy of a tree's block begins and ends.
    fn block_ranges(&self, address: u64) -> Vec<(u64, u64)> {
        let size = u64::from(self.geometry.nodesize);
        self.copies(address).map(|(place, _)| (place, place.saturating_add(size))).collect()
    }

    /// Each stripe's place, and its chunk's length, logical address, type and its index there.
    fn stripes(&self) -> Vec<(u64, u64, u64, u64, usize)> {
        let mut found = Vec::new();
        for chunk in self.chunks.chunks() {
            for (at, stripe) in chunk.stripes.iter().enumerate() {
                if let Some(place) = self.place(stripe.devid, stripe.offset) {
                    found.push((place, chunk.length, chunk.logical, chunk.chunk_type, at));
                }
            }
        }
        found
    }
}

impl BtrfsTrees {
    fn place(&self, device: u64, offset: u64) -> Option<u64> {
        self.devices.get(&device)?.checked_add(offset)
    }

    /// The place of each copy of an address that is here, and how many bytes follow it there.
    fn copies(&self, address: u64) -> impl Iterator<Item = (u64, u64)> {
        (0..self.chunks.mirrors_at(address).unwrap_or(0)).filter_map(move |mirror| {
            let found = parsed(|| self.chunks.map_mirror(address, mirror)).ok()?;
            Some((self.place(found.devid, found.physical)?, found.len)).filter(|it| it.1 > 0)
        })
    }

    /// The leaf in which a key belongs, and the first key of the next leaf, which is larger.
    fn descend(&self, root: BlockPointer, wanted: Key) -> PyResult<(Rc<TreeBlock>, Option<Key>)> {
        let (mut block, mut next) = (self.block(root, None)?, None);
        while let Body::Node(children) = &block.body {
            let at = children.partition_point(|it| key(&it.key) <= wanted).saturating_sub(1);
            let following = children.get(at + 1).map(|it| key(&it.key));
            next = following.into_iter().chain(next).min();
            let child = children[at];
            block = self.block((child.blockptr, child.generation), Some(block.header.level - 1))?;
            // No block can then be reached twice, so no walk is longer than the disk.
            let (first, last) = bounds(&block).ok_or_else(|| invalid("an empty tree block"))?;
            if first != key(&child.key) || next.is_some_and(|next| last >= next) {
                return Err(invalid("the order of a tree's keys"));
            }
        }
        Ok((block, next))
    }

    fn block(&self, pointer: BlockPointer, level: Option<u8>) -> PyResult<Rc<TreeBlock>> {
        let cached = self.cache.borrow().get(&pointer).cloned();
        let block = cached.map_or_else(|| self.load(pointer), Ok)?;
        match level {
            Some(level) if level != block.header.level => Err(invalid("a tree block's level")),
            _ => Ok(block),
        }
    }

    /// Reads the first copy of a block that is sound, and caches it.
    fn load(&self, pointer @ (address, generation): BlockPointer) -> PyResult<Rc<TreeBlock>> {
        let mut failure = invalid("a tree block's address");
        for (place, _) in self.copies(address) {
            let data = Python::attach(|py| {
                let data = self.read.bind(py).call1((place, self.geometry.nodesize))?;
                PyResult::Ok(data.downcast::<PyBytes>()?.as_bytes().to_vec())
            })?;
            match parsed(|| TreeBlock::parse(data, address, &self.geometry)) {
                Ok(block) if block.header.generation == generation => {
                    let mut cache = self.cache.borrow_mut();
                    if cache.len() * self.geometry.nodesize as usize >= CACHED_BYTES {
                        cache.clear();
                    }
                    return Ok(cache.entry(pointer).or_insert(Rc::new(block)).clone());
                }
                Ok(_) => failure = invalid("a tree block's generation"),
                Err(error) => failure = error,
            }
        }
        Err(failure)
    }
}

/// A block's first and last key.
fn bounds(block: &TreeBlock) -> Option<(Key, Key)> {
    match &block.body {
        Body::Node(all) => Some((key(&all.first()?.key), key(&all.last()?.key))),
        Body::Leaf(all) => Some((key(&all.first()?.key), key(&all.last()?.key))),
    }
}
