//! The files that one process or family has touched, in bounded memory.

use rustc_hash::FxHashMap;

use super::file::{File, Origin, Tally};

/// Seven eighths of 2,048, which is what a hash table of that size holds.
const GENERATION: usize = 1792;
const FORGOTTEN_BITS: usize = 1 << 21;

/// Holds at least the last [`GENERATION`] files in full. They are boxed since every operation takes
/// one out and puts it back.
#[derive(Clone, Default)]
pub struct Table {
    young: FxHashMap<u64, Box<File>>,
    old: FxHashMap<u64, Box<File>>,
    forgotten: Option<Forgotten>,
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
    pub fn weight(&self) -> usize {
        let slots = (self.young.capacity() + self.old.capacity()) * size_of::<(u64, usize, u8)>();
        let forgotten = self.forgotten.as_ref().map_or(0, |_| FORGOTTEN_BITS / 8);
        slots + (self.young.len() + self.old.len()) * size_of::<File>() + forgotten
    }

    pub fn get(&mut self, key: u64) -> Option<&mut File> {
        self.young.get_mut(&key).or_else(|| self.old.get_mut(&key)).map(Box::as_mut)
    }

    /// Takes a file out, to be changed and put back, or to be gone.
    pub fn take(&mut self, key: u64) -> Option<Box<File>> {
        self.young.remove(&key).or_else(|| self.old.remove(&key))
    }

    /// What is left of an original that was read long ago.
    pub fn recall(&self, key: u64) -> Option<File> {
        let forgotten = self.forgotten.as_ref()?;
        let (word, bit) = Forgotten::place(key);
        (forgotten.bits[word] & bit != 0).then(|| File::read_at(forgotten.mark))
    }

    pub fn put(&mut self, key: u64, file: Box<File>) {
        if self.young.len() >= GENERATION {
            self.age();
        }
        self.young.insert(key, file);
    }

    fn age(&mut self) {
        // Past one bit in eight, too many files would seem to have been read.
        self.forgotten.take_if(|forgotten| forgotten.count > FORGOTTEN_BITS / 8);
        for (key, file) in self.old.drain() {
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
