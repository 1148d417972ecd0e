//! Finds where a file's old content went: by name, by inode, by content, and last by size.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::hash::Hash;

use super::Outcome::{self, Added, Converted, Deleted, Edited, Encrypted, Same, Unreadable, Wiped};
use super::archives::MIN_FAR;
use super::compare::{Comparison, compare, fits_cipher};
use super::format::Format;
use super::profile::{StartHash, VersionProfile};
use super::version::{VersionReader, VersionRef};
use super::{Change, Verdict};

/// How many candidates are read for one file, in each way of pairing.
const TRIES: usize = 4;
/// The most that a cipher's header and footer are taken to add, where nothing but size pairs files.
const MAX_OVERHEAD: u64 = 1024;

/// The changes, with what is known of each so far.
pub struct Pairing<'a> {
    pub changes: &'a [Change],
    pub reader: VersionReader<'a>,
    pub verdicts: Vec<Verdict>,
    /// Whether the old content has not been found yet.
    pub is_missing: Vec<bool>,
    /// Whether the new version has not been explained yet.
    pub is_unexplained: Vec<bool>,
    /// The cached profiles of the old and the new version. The inner `None` is one that cannot be
    /// read.
    profiles: Vec<[Option<Option<VersionProfile>>; 2]>,
    /// A hash of the old version's first bytes, where those have been read.
    old_starts: Vec<Option<u32>>,
}

/// How strongly a candidate is tied to a file before either is read.
#[derive(Clone, Copy, PartialEq)]
enum Tie {
    /// It may be the file's ciphertext, or its wiped remains.
    Strong,
    /// It may be the file's ciphertext, if the sizes fit.
    Weak,
    /// It counts only if it holds the file's content.
    Content,
}

impl<'a> Pairing<'a> {
    pub fn new(changes: &'a [Change], reader: VersionReader<'a>) -> Self {
        let unpaired = |it: &Change| match it.old {
            Some(_) => Deleted.because("It was deleted, and nothing took its place."),
            None => Added.because("It is new."),
        };
        // An earlier addition is no longer there if its path has changed again.
        let again = changes.iter().filter(|it| it.is_fresh && it.old.is_some());
        let again: HashSet<_> = again.map(|it| &it.path).collect();
        let is_added = |it: &Change| {
            it.new.is_some() && it.old.is_none() && (it.is_fresh || !again.contains(&it.path))
        };
        Self {
            changes,
            reader,
            verdicts: changes.iter().map(unpaired).collect(),
            is_missing: changes.iter().map(|it| it.old.is_some() && it.new.is_none()).collect(),
            is_unexplained: changes.iter().map(is_added).collect(),
            profiles: vec![[None; 2]; changes.len()],
            old_starts: vec![None; changes.len()],
        }
    }

    /// Compares the files that kept their paths, then pairs the rest, by the strongest evidence
    /// first.
    pub fn run(mut self) -> Vec<Verdict> {
        let changes = self.changes;
        for (index, change) in changes.iter().enumerate() {
            if change.old.is_some() && change.new.is_some() {
                self.compare_in_place(index);
            }
        }
        let path = |index: usize| changes[index].path.as_slice();
        let id =
            |index: usize, is_new| if is_new { changes[index].new } else { changes[index].old };
        self.pair_by(Tie::Strong, |it| Some(path(it)), |it| shortened(path(it)).collect());
        self.pair_by(Tie::Strong, |it| id(it, false), |it| Vec::from_iter(id(it, true)));
        self.pair_by(Tie::Strong, |it| shortened(path(it)).next(), |it| vec![path(it)]);
        let stem = |it| Some(shortened(path(it)).next().unwrap_or(path(it)));
        self.pair_by(Tie::Weak, stem, |it| shortened(path(it)).collect());
        let names = |it| shortened(path(it)).chain([path(it)]).map(name).collect();
        self.pair_by(Tie::Weak, |it| Some(name(path(it))), names);
        self.pair_by_content();
        let inode = |it, is_new| id(it, is_new).map(|it| it.inode);
        self.pair_by(Tie::Content, |it| inode(it, false), |it| Vec::from_iter(inode(it, true)));
        let partly_listed = self.pair_with_listed_archives();
        self.pair_within_folders();
        self.pair_with_folders_of_ciphertext();
        self.pair_by_overhead();
        self.pair_with_opaque_archives();
        self.pair_with_unlisted_members(partly_listed);
        self.verdicts
    }

    pub fn side(&self, index: usize, is_new: bool) -> VersionRef {
        let change = &self.changes[index];
        let size = if is_new { change.new } else { change.old }.map_or(0, |it| it.size);
        VersionRef { index, is_new, size }
    }

    pub fn size(&self, index: usize, is_new: bool) -> u64 {
        self.side(index, is_new).size
    }

    pub fn profile(&mut self, index: usize, is_new: bool) -> Option<VersionProfile> {
        let side = self.side(index, is_new);
        *self.profiles[index][usize::from(is_new)].get_or_insert_with(|| {
            Some(VersionProfile::of(&mut self.reader.sample(side)?, &mut self.reader))
        })
    }

    pub fn is_opaque(&mut self, index: usize, is_new: bool) -> Option<bool> {
        self.profile(index, is_new).map(|it| it.is_opaque)
    }

    pub fn may_pair(&self, old: usize, new: usize) -> bool {
        old != new && (self.changes[old].is_fresh || self.changes[new].is_fresh)
    }

    /// The deleted files that have no partner yet.
    pub fn deleted(&self) -> Vec<usize> {
        let is_deleted = |it: &usize| self.is_missing[*it] && self.changes[*it].new.is_none();
        (0..self.changes.len()).filter(is_deleted).collect()
    }

    /// The added files that have no partner yet.
    pub fn added(&self) -> Vec<usize> {
        let is_added = |it: &usize| self.is_unexplained[*it] && self.changes[*it].old.is_none();
        (0..self.changes.len()).filter(is_added).collect()
    }

    /// Records that the new version of `new` took the place of the old version of `old`.
    pub fn record_pair(&mut self, old: usize, new: usize, verdict: Verdict) {
        self.verdicts[old] = Verdict { partner: Some(new), ..verdict };
        (self.is_missing[old], self.is_unexplained[new]) = (false, false);
    }

    fn compare_in_place(&mut self, index: usize) {
        let written = self.changes[index].written.as_deref();
        let sides = (self.side(index, false), self.side(index, true));
        let Some((mut old, mut new)) = self.reader.both(sides.0, sides.1, written) else {
            self.verdicts[index] = Unreadable.because("One of its versions could not be read.");
            return;
        };
        let Comparison { verdict, is_kept, .. } =
            compare(&mut old, &mut new, written, &mut self.reader);
        let start = StartHash::of(old.head()).long;
        let is_replaced = !is_kept && start != StartHash::of(new.head()).long;
        self.verdicts[index] = verdict;
        self.old_starts[index] = Some(start);
        self.is_missing[index] = old.size > 0 && (is_replaced || verdict.outcome.is_damage());
        // An archive that is still being written is a file that grows.
        self.is_unexplained[index] = new.size > 0 && (is_replaced || new.size > old.size);
        if self.is_unexplained[index] && !new.format.has_decoder() && new.format != Format::Unknown
        {
            self.profiles[index][1] = Some(Some(VersionProfile::of(&mut new, &mut self.reader)));
        }
    }

    /// Tries each missing file against the unexplained ones that share a key with it.
    fn pair_by<K: Hash + Eq>(
        &mut self,
        tie: Tie,
        old_key: impl Fn(usize) -> Option<K>,
        new_keys: impl Fn(usize) -> Vec<K>,
    ) {
        let all = 0..self.changes.len();
        let missing: Vec<_> = all.clone().filter(|&it| self.is_missing[it]).collect();
        // For each key, the earlier candidates and the fresh ones.
        let mut candidates: HashMap<K, [Vec<usize>; 2]> =
            missing.iter().filter_map(|&it| Some((old_key(it)?, Default::default()))).collect();
        for new in all.rev().filter(|&it| self.is_unexplained[it] && !missing.is_empty()) {
            for key in new_keys(new) {
                if let Some(lists) = candidates.get_mut(&key) {
                    lists[usize::from(self.changes[new].is_fresh)].push(new);
                }
            }
        }
        for old in missing {
            let Some(lists) = old_key(old).and_then(|it| candidates.get_mut(&it)) else { continue };
            for list in lists.iter_mut().rev().take(1 + usize::from(self.changes[old].is_fresh)) {
                while list.pop_if(|it| !self.is_unexplained[*it]).is_some() {}
                for &new in list.iter().rev().take(TRIES) {
                    if self.is_missing[old] && self.is_unexplained[new] && old != new {
                        self.try_pair(old, new, tie);
                    }
                }
            }
        }
    }

    /// Compares two versions, and pairs them if the verdict and `tie` together are enough.
    fn try_pair(&mut self, old: usize, new: usize, tie: Tie) {
        let sides = (self.side(old, false), self.side(new, true));
        // A file that is still there, or was there before, has a verdict of its own.
        let is_gone = self.changes[old].new.is_none() || self.verdicts[old].outcome == Wiped;
        let is_replacement = is_gone && self.changes[new].old.is_none();
        // A new copy explains why a file was emptied or replaced, but not why it was encrypted.
        let is_copy = self.changes[new].old.is_none() && !self.is_renamed(old, new);
        if is_copy && self.verdicts[old].outcome == Encrypted {
            return;
        }
        let is_neighbour = folder(&self.changes[old].path) == folder(&self.changes[new].path);
        let fits = fits_cipher(sides.0.size, sides.1.size);
        let tie = if is_replacement { tie } else { Tie::Content };
        let Some((mut before, mut after)) = self.reader.both(sides.0, sides.1, None) else {
            return;
        };
        let Comparison { verdict, is_kept, is_mostly_kept } =
            compare(&mut before, &mut after, None, &mut self.reader);
        // What is far larger may be an archive of many files.
        let is_too_large = after.size > largest_ciphertext(before.size)
            && matches!(after.format, Format::Unknown | Format::SevenZip);
        let tie = if tie == Tie::Weak && is_too_large { Tie::Content } else { tie };
        let is_close = tie == Tie::Strong || (tie == Tie::Weak && is_neighbour);
        let is_renamed = self.is_renamed(old, new);
        let has_same_name = name(&self.changes[old].path) == name(&self.changes[new].path);
        let (was, is) = (&self.changes[old], &self.changes[new]);
        let verdict = match verdict.outcome {
            Same => MOVED,
            Converted if is_kept => verdict,
            _ if is_kept && before.size == after.size => MOVED,
            _ if is_kept => Converted.because("Its content is the start of another file."),
            Edited if is_renamed && is_mostly_kept && !verdict.is_doubtful => {
                Converted.because("It was renamed and edited.")
            }
            Encrypted if is_close => verdict,
            // Ciphertext that came after the file had gone may be that of a copy.
            Encrypted if tie == Tie::Weak && fits => verdict.guessed_if(!was.is_fresh),
            Encrypted if tie == Tie::Weak && !has_same_name => {
                verdict.guessed_if(was.new.is_none() && !(was.is_fresh && is.is_fresh))
            }
            // A file that was wiped stays so, unless its content or its ciphertext turns up.
            _ if self.changes[old].new.is_some() => return,
            Wiped if tie == Tie::Strong => verdict,
            Converted if is_close => verdict,
            // Nothing shows that the content survived, so the file counts as deleted.
            Edited if verdict.is_doubtful && tie == Tie::Strong => {
                Verdict { outcome: Deleted, ..verdict }
            }
            Edited
                if is_close && before.format != after.format && after.format != Format::Unknown =>
            {
                Converted.because("A file in another format took its place.")
            }
            _ => return,
        };
        self.record_pair(old, new, verdict);
    }

    /// Pairs files that start alike, once unpacked. Earlier changes are read only if sizes match.
    fn pair_by_content(&mut self) {
        let changes = self.changes;
        let size = |it: usize, is_new| {
            if is_new { changes[it].new } else { changes[it].old }.map(|it| it.size)
        };
        let all = 0..changes.len();
        let fresh = |flags: &[bool]| -> Vec<usize> {
            all.clone().filter(|&it| flags[it] && changes[it].is_fresh).collect()
        };
        let (missing, unexplained) = (fresh(&self.is_missing), fresh(&self.is_unexplained));
        if missing.iter().any(|old| unexplained.iter().take(2).any(|new| old != new)) {
            let mut starts = vec![[None; 2]; changes.len()];
            for new in unexplained {
                starts[new] = self
                    .profile(new, true)
                    .map_or([None; 2], |it| [Some(it.start), it.inner_start]);
            }
            let mut inner_starts = vec![None; changes.len()];
            for old in missing.into_iter().filter(|&it| changes[it].new.is_none()) {
                let profile = self.profile(old, false);
                self.old_starts[old] = profile.map(|it| it.start.long);
                inner_starts[old] = profile.and_then(|it| Some(it.inner_start?.long));
            }
            let old_starts = std::mem::take(&mut self.old_starts);
            let keys = |it: usize| {
                starts[it].iter().flatten().flat_map(|it| [it.long, it.short]).collect()
            };
            let sized =
                |it: usize| Vec::from_iter(starts[it][0].map(|it| it.long).zip(size(it, true)));
            self.pair_by(Tie::Content, |it| old_starts[it].zip(size(it, false)), sized);
            self.pair_by(Tie::Content, |it| old_starts[it], keys);
            self.pair_by(Tie::Content, |it| inner_starts[it], keys);
        }
        // One of the two is fresh and the other is not.
        let old_key =
            |it: usize| size(it, false).filter(|it| *it > 0).zip(Some(changes[it].is_fresh));
        let new_keys = |it: usize| Vec::from_iter(size(it, true).zip(Some(!changes[it].is_fresh)));
        self.pair_by(Tie::Content, old_key, new_keys);
    }

    /// Pairs plain files with the ciphertext that appeared in their own folder under other names.
    fn pair_within_folders(&mut self) {
        let mut folders: BTreeMap<&[u8], [Vec<usize>; 2]> = BTreeMap::new();
        for (side, files) in [self.deleted(), self.added()].into_iter().enumerate() {
            for index in files {
                folders.entry(folder(&self.changes[index].path)).or_default()[side].push(index);
            }
        }
        for [mut deleted, mut added] in folders.into_values() {
            let has_fresh = |files: &[usize]| files.iter().any(|&it| self.changes[it].is_fresh);
            let (is_old_fresh, is_new_fresh) = (has_fresh(&deleted), has_fresh(&added));
            deleted.retain(|&it| is_new_fresh || self.changes[it].is_fresh);
            added.retain(|&it| is_old_fresh || self.changes[it].is_fresh);
            // A cache or a repository loses ciphertext as it gains it.
            if added.is_empty() || self.has_much_ciphertext(&deleted) {
                continue;
            }
            if let Some(overhead) = self.overhead(&deleted, &added) {
                self.pair_by_size(&deleted, &added, overhead..=overhead + 16);
            }
            self.pair_by_size(&deleted, &added, 0..=MAX_OVERHEAD);
            self.pair_by_rank(deleted, added);
        }
    }

    fn has_much_ciphertext(&mut self, deleted: &[usize]) -> bool {
        let changes = self.changes;
        let sample: Vec<_> = deleted.iter().filter(|&&it| changes[it].is_fresh).take(32).collect();
        let opaque = sample.iter().filter(|it| self.is_opaque(***it, false) == Some(true)).count();
        opaque > 1 && 4 * opaque > sample.len()
    }

    /// Pairs deleted files with ciphertexts in order of size. A cipher that compresses or encodes
    /// keeps only the number of files, and roughly that order.
    pub fn pair_by_rank(&mut self, mut deleted: Vec<usize>, mut added: Vec<usize>) {
        deleted.retain(|&it| self.is_missing[it] && self.changes[it].is_fresh);
        added.retain(|&it| {
            self.is_unexplained[it] && self.changes[it].is_fresh && !deleted.is_empty()
        });
        added.retain(|&it| self.is_opaque(it, true) == Some(true));
        if added.len() < 2
            || 2 * added.len() < deleted.len()
            || added.len() > 2 * deleted.len()
            || self.has_much_ciphertext(&deleted)
        {
            return;
        }
        deleted.sort_by_key(|&it| std::cmp::Reverse(self.size(it, false)));
        added.sort_by_key(|&it| std::cmp::Reverse(self.size(it, true)));
        for (old, new) in deleted.into_iter().zip(added) {
            let most = largest_ciphertext(self.size(old, false));
            if self.size(new, true) <= most && self.is_opaque(old, false) == Some(false) {
                self.record_pair(
                    old,
                    new,
                    Encrypted
                        .because("It was deleted with others, and as many ciphertexts appeared."),
                );
            }
        }
    }

    /// Pairs files across folders, if one cipher's overhead explains the sizes of most ciphertexts.
    fn pair_by_overhead(&mut self) {
        let (deleted, mut added) = (self.deleted(), self.added());
        if deleted.is_empty() {
            return;
        }
        added.retain(|&it| self.changes[it].is_fresh && !is_hash(&self.changes[it].path));
        added.retain(|&it| self.is_opaque(it, true) == Some(true));
        if added.len() >= MIN_FAR
            && let Some(overhead) = self.overhead(&deleted, &added)
            && !self.has_much_ciphertext(&deleted)
        {
            self.pair_by_size(&deleted, &added, overhead..=overhead + 16);
        }
    }

    /// How much larger than a deleted file most added ones are, give or take a cipher's padding.
    fn overhead(&self, deleted: &[usize], added: &[usize]) -> Option<u64> {
        if added.len() < 3 || deleted.len() < 3 {
            return None;
        }
        let old_sizes: BTreeSet<u64> = deleted.iter().map(|&it| self.size(it, false)).collect();
        let new_sizes: BTreeSet<u64> = added.iter().map(|&it| self.size(it, true)).collect();
        // Large sizes lie far apart, and so seldom match by chance.
        let voters = new_sizes.len().min(64);
        let mut exact = [0; MAX_OVERHEAD as usize + 1];
        let mut padded = exact;
        for &size in new_sizes.iter().rev().take(voters) {
            let mut counted = 0;
            for old in old_sizes.range(size.saturating_sub(MAX_OVERHEAD)..=size).rev() {
                let overhead = (size - old) as usize;
                exact[overhead] += 1;
                padded[overhead.saturating_sub(16).max(counted)..=overhead]
                    .iter_mut()
                    .for_each(|it| *it += 1);
                counted = overhead + 1;
            }
        }
        [exact, padded].into_iter().find_map(|votes| {
            let chance = votes.iter().sum::<usize>() / votes.len();
            let (overhead, &most) = votes.iter().enumerate().rev().max_by_key(|it| it.1)?;
            (4 * most >= 3 * voters && most >= 3 + chance + chance / 2).then_some(overhead as u64)
        })
    }

    /// Gives each added file the largest deleted one that it could be the ciphertext of.
    fn pair_by_size(
        &mut self,
        deleted: &[usize],
        added: &[usize],
        overhead: std::ops::RangeInclusive<u64>,
    ) {
        let missing = deleted.iter().filter(|&&it| self.is_missing[it]);
        let mut sizes: BTreeSet<_> = missing.map(|&it| (self.size(it, false), it)).collect();
        let mut added = added.to_vec();
        added.sort_by_key(|&it| std::cmp::Reverse(self.size(it, true)));
        for new in added {
            let size = self.size(new, true);
            let Some(most) = size.checked_sub(*overhead.start()) else { continue };
            let range = (size.saturating_sub(*overhead.end()), 0)..=(most, usize::MAX);
            let candidates: Vec<_> = sizes.range(range).rev().take(TRIES).copied().collect();
            for (size, old) in candidates {
                if !self.is_unexplained[new] || !self.may_pair(old, new) {
                    continue;
                }
                if self.is_opaque(new, true) == Some(true)
                    && self.is_opaque(old, false) == Some(false)
                {
                    self.record_pair(
                        old,
                        new,
                        Encrypted.because("Ciphertext of its size took its place."),
                    );
                } else if size == self.size(new, true) || self.is_renamed(old, new) {
                    self.try_pair(old, new, Tie::Weak);
                }
                if !self.is_missing[old] {
                    sizes.remove(&(size, old));
                }
            }
        }
    }

    fn is_renamed(&self, old: usize, new: usize) -> bool {
        self.changes[old].old.map(|it| it.inode) == self.changes[new].new.map(|it| it.inode)
    }
}

const MOVED: Verdict =
    Verdict { outcome: Outcome::Same, reason: "It was moved.", partner: None, is_doubtful: false };

/// The size of a file's ciphertext in hexadecimal, with room to spare.
fn largest_ciphertext(size: u64) -> u64 {
    size.saturating_mul(3).saturating_add(MAX_OVERHEAD)
}

/// Whether a name begins with a SHA-256 hash. Backup programs write such ciphertext in all sizes.
pub fn is_hash(path: &[u8]) -> bool {
    name(path).get(..64).is_some_and(|it| it.iter().all(u8::is_ascii_hexdigit))
}

/// A path without its last part, but with the slash.
pub fn folder(path: &[u8]) -> &[u8] {
    &path[..memchr::memrchr(b'/', path).map_or(0, |it| it + 1)]
}

pub fn name(path: &[u8]) -> &[u8] {
    &path[folder(path).len()..]
}

/// A path without its last suffix, then without its last two, and so on.
pub fn shortened(path: &[u8]) -> impl Iterator<Item = &[u8]> {
    let ends = (folder(path).len() + 1..path.len()).rev();
    ends.filter(|&it| path[it] == b'.').take(6).map(|it| &path[..it])
}
