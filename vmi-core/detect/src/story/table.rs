//! The files that one process or family has touched, in bounded memory.

use std::ops::{Index, IndexMut};

use rustc_hash::FxHashMap;

use super::file::{File, Origin};
use super::tally::Tally;

/// Seven eighths of 2,048, which is what a hash table of that size holds.
const GENERATION: usize = 1792;
const FORGOTTEN_BITS: usize = 1 << 21;

/// Holds at least the last [`GENERATION`] files in full.
#[derive(Clone, Default)]
pub struct Table {
    files: Vec<File>,
    vacant: Vec<Slot>,
    young: FxHashMap<u64, Slot>,
    old: FxHashMap<u64, Slot>,
    forgotten: Option<Forgotten>,
}

/// Where a file lies, until the next one is touched, taken or put.
#[derive(Clone, Copy)]
pub struct Slot(u32);

impl Index<Slot> for Table {
    type Output = File;

    #[inline]
    fn index(&self, slot: Slot) -> &File {
        &self.files[slot.0 as usize]
    }
}

impl IndexMut<Slot> for Table {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut File {
        &mut self.files[slot.0 as usize]
    }
}

/// One bit for each older original that was read, since an archiver deletes only at its end.
#[derive(Clone)]
struct Forgotten {
    bits: Vec<u64>,
    count: usize,
    /// What had been written when the first of them was read.
    mark: Tally,
}

impl Forgotten {
    fn place(key: u64) -> (usize, u64) {
        ((key as usize % FORGOTTEN_BITS) / 64, 1 << (key % 64))
    }
}

impl Table {
    /// About how many bytes it has allocated.
    #[inline]
    pub fn weight(&self) -> usize {
        let slots = (self.young.capacity() + self.old.capacity()) * size_of::<(u64, usize, u8)>();
        let forgotten = self.forgotten.as_ref().map_or(0, |_| FORGOTTEN_BITS / 8);
        slots + self.files.capacity() * size_of::<File>() + forgotten
    }

    pub fn get(&mut self, key: u64) -> Option<&mut File> {
        let slot = *self.young.get(&key).or_else(|| self.old.get(&key))?;
        Some(&mut self[slot])
    }

    /// Finds a file, which is then one of the last.
    #[inline]
    pub fn touch(&mut self, key: u64) -> Option<Slot> {
        self.young.get(&key).copied().or_else(|| self.take(key).map(|file| self.put(key, file)))
    }

    pub fn take(&mut self, key: u64) -> Option<File> {
        let slot = self.young.remove(&key).or_else(|| self.old.remove(&key))?;
        self.vacant.push(slot);
        Some(self[slot])
    }

    /// What is left of an original that was read long ago.
    pub fn recall(&self, key: u64) -> Option<File> {
        let forgotten = self.forgotten.as_ref()?;
        let (word, bit) = Forgotten::place(key);
        (forgotten.bits[word] & bit != 0).then(|| File::read_at(forgotten.mark))
    }

    /// The key must not be in the table.
    pub fn put(&mut self, key: u64, file: File) -> Slot {
        if self.young.len() >= GENERATION {
            self.age();
        }
        let slot = self.vacant.pop().unwrap_or(Slot(self.files.len() as u32));
        match self.files.get_mut(slot.0 as usize) {
            Some(vacant) => *vacant = file,
            None => self.files.push(file),
        }
        self.young.insert(key, slot);
        slot
    }

    fn age(&mut self) {
        // Past one bit in eight, too many files would seem to have been read.
        self.forgotten.take_if(|forgotten| forgotten.count > FORGOTTEN_BITS / 8);
        for (key, slot) in self.old.drain() {
            self.vacant.push(slot);
            let file = &self.files[slot.0 as usize];
            if let (Origin::Original, Some(reading)) = (file.origin, file.reading) {
                let forgotten = self.forgotten.get_or_insert_with(|| Forgotten {
                    bits: vec![0; FORGOTTEN_BITS / 64],
                    count: 0,
                    mark: reading.mark,
                });
                let (word, bit) = Forgotten::place(key);
                forgotten.bits[word] |= bit;
                forgotten.count += 1;
            }
        }
        std::mem::swap(&mut self.young, &mut self.old);
    }
}
