//! Pairs many deleted files with the one archive that took them in.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::io::Write;

use super::Outcome::{Converted, Encrypted};
use super::Verdict;
use super::decode::KEPT;
use super::format::Format;
use super::open::Depth;
use super::pairing::{Pairing, folder, is_hash, name, shortened};
use super::profile::VersionProfile;

/// How many fresh files, and how many earlier ones, are tried as archives.
const MAX_ARCHIVES: usize = 32;
/// How many files of a folder are read to estimate how well all of them compress.
const SAMPLES: u64 = 24;
/// Deleted files are grouped by folder down to this depth, as in `/home/user/documents`.
const MAX_DEPTH: usize = 3;
/// The fewest files that are paired by size with something in another place.
pub const MIN_FAR: usize = 8;
/// The most that an archive adds for each member, and once.
const MEMBER_OVERHEAD: f64 = 1536.0;
const ARCHIVE_OVERHEAD: f64 = 11_264.0;
/// An archive may be this many times too small, since its writer may be behind the deletions.
const MAX_LAG: f64 = 4.0;

/// What a sample shows of a group of files.
#[derive(Clone, Copy)]
struct Estimate {
    /// The share of the bytes that would be left after a weak compression, and after a strong one.
    weak: f64,
    strong: f64,
    is_plain: bool,
}

/// An archive of which only the first members could be read, and the folder that they come from.
pub struct PartlyListed {
    archive: usize,
    profile: VersionProfile,
    folder: Vec<u8>,
}

fn verdict(archive: VersionProfile) -> Verdict {
    match archive {
        VersionProfile { is_locked: true, .. } => {
            Encrypted.because("It was moved into an archive that needs a password.")
        }
        VersionProfile { is_opaque: true, .. } => {
            Encrypted.because("It was deleted with others, and ciphertext of their size appeared.")
        }
        _ => Converted.because("It was moved into an archive that opens."),
    }
}

impl Pairing<'_> {
    /// Pairs deleted files with an archive that lists them. Tar and zip show the names of their
    /// members even with a password. It returns the archives that may hold more.
    pub fn pair_with_listed_archives(&mut self) -> Vec<PartlyListed> {
        let (deleted, mut partly_listed) = (self.deleted_by_path(), Vec::new());
        let mut by_name: HashMap<&[u8], Vec<usize>> = HashMap::new();
        for &index in &deleted {
            by_name.entry(name(&self.changes[index].path)).or_default().push(index);
        }
        for archive in self.candidates(&deleted) {
            let Some(profile) = self.profile(archive, true).filter(|it| it.has_members) else {
                continue;
            };
            let Some(mut version) = self.reader.sample(self.side(archive, true)) else { continue };
            let opened = self.reader.open(&mut version, Depth::Start);
            let (mut found, mut tops) = (Vec::new(), BTreeSet::new());
            let files: Vec<_> = opened.members.iter().filter(|it| !it.ends_with(b"/")).collect();
            for member in &files {
                let member = member.strip_prefix(b"./").unwrap_or(member);
                let mut namesakes = by_name.get(name(member)).into_iter().flatten().take(64);
                if let Some(&old) = namesakes.find(|&&it| self.changes[it].path.ends_with(member)) {
                    found.push(old);
                    tops.insert(folder(&self.changes[old].path));
                }
            }
            let is_partial = !version.covers(&(0..version.size))
                || (version.format.is_stream() && opened.inner.len() >= KEPT)
                || opened.members.len() >= super::open::MAX_MEMBERS;
            if is_partial && 2 * found.len() > files.len() {
                let path = &self.changes[found[0]].path;
                let member = files
                    .iter()
                    .map(|it| it.strip_prefix(b"./").unwrap_or(it))
                    .find(|it| path.ends_with(it));
                let root = path.len() - member.map_or(0, <[u8]>::len);
                let top = common_folder(
                    tops.first().unwrap_or(&&[][..]),
                    tops.last().unwrap_or(&&[][..]),
                );
                let first = opened.members[0].strip_prefix(b"./").unwrap_or(&opened.members[0]);
                let listed = [&path[..root], folder(first)].concat();
                let top = if top.starts_with(&listed) && listed.len() > 1 { &listed } else { top };
                partly_listed.push(PartlyListed { archive, profile, folder: top.to_vec() });
            }
            for old in found {
                if self.is_missing[old] && self.may_pair(old, archive) {
                    self.record_pair(old, archive, verdict(profile));
                }
            }
        }
        partly_listed
    }

    /// Takes a folder's other deleted files to be the members that could not be listed, if the
    /// archive is large enough. That is a guess, so it comes after every search for ciphertext.
    pub fn pair_with_unlisted_members(&mut self, archives: Vec<PartlyListed>) {
        let deleted = self.deleted_by_path();
        for PartlyListed { archive, profile, folder } in archives {
            let mut group = self.below(&deleted, &folder).to_vec();
            group.retain(|&it| self.is_missing[it] && self.may_pair(it, archive));
            let total: f64 = group.iter().map(|&it| self.size(it, false) as f64).sum();
            let least = total * self.estimate(&group, total).strong;
            if self.size(archive, true) as f64 >= least / MAX_LAG {
                group.into_iter().for_each(|it| self.record_pair(it, archive, verdict(profile)));
            }
        }
    }

    /// Pairs deleted files with an archive whose header cannot be read, by its place and its size.
    pub fn pair_with_opaque_archives(&mut self) {
        let changes = self.changes;
        let deleted = self.deleted_by_path();
        let mut estimates: HashMap<(usize, usize), Estimate> = HashMap::new();
        let shallow = self.shallow_folders(&deleted);
        let ciphertexts =
            self.verdicts.iter().filter(|it| it.outcome == Encrypted).filter_map(|it| it.partner);
        let attacked: BTreeSet<_> = ciphertexts.map(|it| folder(&changes[it].path)).collect();
        for archive in self.candidates(&deleted) {
            let path = changes[archive].path.as_slice();
            // Among the ciphertexts of single files, one more says nothing of files elsewhere.
            let elsewhere = if attacked.contains(folder(path)) { &[] } else { shallow.as_slice() };
            let is_archive = |it: &VersionProfile| it.is_opaque || it.format == Format::SevenZip;
            if changes[archive].is_fresh
                && !self.profile(archive, true).is_some_and(|it| is_archive(&it))
            {
                continue;
            }
            let named: Vec<_> = shortened(path).map(|it| [it, b"/"].concat()).collect();
            let own = named.iter().map(Vec::as_slice).chain([folder(path)]);
            'folders: for top in own.chain(elsewhere.iter().copied()) {
                // The files may have gone at once, or over several points.
                for with_earlier in [false, true] {
                    let mut group = self.below(&deleted, top).to_vec();
                    group.retain(|&it| {
                        self.is_missing[it] && (with_earlier || changes[it].is_fresh)
                    });
                    if group.iter().any(|&it| self.may_pair(it, archive))
                        && let Some((profile, is_guess)) =
                            self.match_archive(archive, &group, &mut estimates)
                        && is_archive(&profile)
                    {
                        let is_at_once =
                            group.iter().chain([&archive]).all(|&it| changes[it].is_fresh);
                        let verdict = verdict(profile).guessed_if(is_guess && !is_at_once);
                        group.retain(|&it| self.may_pair(it, archive));
                        group.into_iter().for_each(|it| self.record_pair(it, archive, verdict));
                        break 'folders;
                    }
                }
            }
        }
    }

    /// Pairs deleted files with a folder that gained as many ciphertexts, of about the same total
    /// size.
    pub fn pair_with_folders_of_ciphertext(&mut self) {
        let changes = self.changes;
        let mut deleted = self.deleted_by_path();
        deleted.retain(|&it| changes[it].is_fresh);
        let mut folders: BTreeMap<&[u8], Vec<usize>> = BTreeMap::new();
        for index in self.added().into_iter().filter(|&it| changes[it].is_fresh) {
            folders.entry(folder(&changes[index].path)).or_default().push(index);
        }
        let shallow = self.shallow_folders(&deleted);
        for added in folders.into_values().filter(|it| it.len() >= MIN_FAR) {
            let sizes = |files: &[usize], is_new| {
                files.iter().map(|&it| self.size(it, is_new) as f64).sum::<f64>()
            };
            let fits = |group: &&[usize]| {
                group.len().abs_diff(added.len()) <= added.len() / 8
                    && (0.1..2.2).contains(&(sizes(&added, true) / sizes(group, false)))
            };
            if let Some(group) = shallow.iter().map(|it| self.below(&deleted, it)).find(fits) {
                self.pair_by_rank(group.to_vec(), added);
            }
        }
    }

    /// The archive's profile, if it has the size that these files would give it, and whether a
    /// rough fit of that size is all that ties it to them.
    fn match_archive(
        &mut self,
        archive: usize,
        group: &[usize],
        estimates: &mut HashMap<(usize, usize), Estimate>,
    ) -> Option<(VersionProfile, bool)> {
        let changes = self.changes;
        let (path, size) = (&changes[archive].path, self.size(archive, true) as f64);
        let top = common_folder(&changes[*group.first()?].path, &changes[*group.last()?].path);
        let parent = folder(top.strip_suffix(b"/").unwrap_or(top));
        let is_named = shortened(path).any(|it| name(it) == name(&top[..top.len().max(1) - 1]));
        let is_near = is_named || folder(path) == top || folder(path) == parent;
        let total: f64 = group.iter().map(|&it| self.size(it, false) as f64).sum();
        let overhead = MEMBER_OVERHEAD * group.len() as f64 + ARCHIVE_OVERHEAD;
        // Sizes say nothing of files that are smaller than what an archive adds to them.
        let is_enough = match is_near {
            true => group.len() >= 2,
            false => group.len() >= MIN_FAR && total > overhead && !is_hash(path),
        };
        if !is_enough || size < total / 200.0 || (size > total + overhead && !is_near) {
            return None;
        }
        let profile = self
            .profile(archive, true)
            .filter(|it| it.is_opaque || it.format == Format::SevenZip)?;
        let key = (group[0], group.len());
        let estimate = match estimates.get(&key) {
            Some(estimate) => *estimate,
            None => *estimates.entry(key).or_insert(self.estimate(group, total)),
        };
        let (least, packed) =
            (total * estimate.strong, total * estimate.weak * 1.1 + overhead / 8.0);
        let fits = if is_near {
            size >= least / MAX_LAG && (size <= total + overhead || is_named || profile.is_locked)
        } else {
            (least..=packed).contains(&size) || size >= total
        };
        // Without compression, large files leave an archive only a narrow range of sizes.
        let is_exact = size >= total && overhead < total / 16.0;
        (fits && estimate.is_plain).then_some((profile, !is_near && !is_exact))
    }

    /// Estimates how well a group of files compresses, from samples of some. A larger file is more
    /// likely to be chosen.
    fn estimate(&mut self, group: &[usize], total: f64) -> Estimate {
        let (mut weak, mut strong, mut plain, mut drawn, mut passed) = (0.0, 0.0, 0, 0, 0.0);
        for &index in group {
            passed += self.size(index, false) as f64;
            let weight =
                ((passed / total.max(1.0) * SAMPLES as f64).round() as u64).saturating_sub(drawn);
            if weight == 0 {
                continue;
            }
            drawn += weight;
            let Some(mut version) = self.reader.sample(self.side(index, false)) else { continue };
            let part = version.parts.get(version.parts.len() / 2).map_or(&[][..], |it| &it.1);
            let sample = &part[..part.len().min(32 << 10)];
            let mut encoder =
                flate2::write::DeflateEncoder::new(Vec::new(), flate2::Compression::fast());
            let packed = encoder.write_all(sample).and_then(|()| encoder.finish());
            let ratio =
                packed.map_or(1.0, |it| (it.len() as f64 / sample.len().max(1) as f64).min(1.0));
            weak += ratio * weight as f64;
            // What compresses at all compresses better in one stream with its like.
            strong += ratio * ratio * 0.7 * weight as f64;
            plain += if VersionProfile::of(&mut version, &mut self.reader).is_opaque {
                0
            } else {
                weight
            };
        }
        let count = drawn.max(1) as f64;
        Estimate { weak: weak / count, strong: strong / count, is_plain: 3 * plain > 2 * drawn }
    }

    /// The new versions that are worth trying as archives: those beside deleted files, and large ones.
    fn candidates(&mut self, deleted: &[usize]) -> Vec<usize> {
        let changes = self.changes;
        let fresh: Vec<_> = deleted.iter().copied().filter(|&it| changes[it].is_fresh).collect();
        let bytes = fresh.iter().map(|&it| self.size(it, false) as f64).sum::<f64>();
        let mut chosen = Vec::new();
        for (is_fresh, partners) in [(true, deleted), (false, &fresh)] {
            let is_near = |it: usize| !self.below(partners, folder(&changes[it].path)).is_empty();
            let may_hold = |it: usize| {
                let size = self.size(it, true) as f64;
                let most = bytes + MEMBER_OVERHEAD * fresh.len() as f64 + ARCHIVE_OVERHEAD;
                is_fresh || size >= bytes / 200.0 && (size <= most || is_near(it))
            };
            let mut files: Vec<_> = (0..changes.len())
                .filter(|&it| self.is_unexplained[it] && changes[it].is_fresh == is_fresh)
                .filter(|&it| {
                    partners.len() > 1 && may_hold(it) && !self.verdicts[it].outcome.is_damage()
                })
                .collect();
            files.sort_by_cached_key(|&it| Reverse((is_near(it), self.size(it, true))));
            let is_archive = |it: VersionProfile| {
                it.is_opaque || it.has_members || it.format == Format::SevenZip
            };
            let files = files
                .into_iter()
                .filter(|&it| !is_fresh || self.profile(it, true).is_some_and(is_archive));
            chosen.extend(files.take(MAX_ARCHIVES));
        }
        chosen
    }

    fn deleted_by_path(&self) -> Vec<usize> {
        let mut deleted = self.deleted();
        deleted.sort_unstable_by_key(|&it| &self.changes[it].path);
        deleted
    }

    /// Those of the files, which are sorted by path, that lie below a folder.
    fn below<'a>(&self, sorted: &'a [usize], top: &[u8]) -> &'a [usize] {
        let rest = &sorted[sorted.partition_point(|&it| self.changes[it].path.as_slice() < top)..];
        &rest[..rest.partition_point(|&it| self.changes[it].path.starts_with(top))]
    }
}

impl<'a> Pairing<'a> {
    /// The folders near the root that lost the most files. Of two that lost as many, the deeper.
    fn shallow_folders(&self, deleted: &[usize]) -> Vec<&'a [u8]> {
        let changes = self.changes;
        let mut folders = BTreeSet::from([&[][..]]);
        for path in deleted.iter().map(|&it| changes[it].path.as_slice()) {
            let ends = memchr::memchr_iter(b'/', path).filter(|&it| it > 0).take(MAX_DEPTH);
            folders.extend(ends.map(|it| &path[..=it]));
        }
        let mut folders = Vec::from_iter(folders);
        folders.sort_by_cached_key(|it| Reverse((self.below(deleted, it).len(), it.len())));
        folders.dedup_by_key(|it| self.below(deleted, it));
        folders.truncate(16);
        // The smallest group that fits leaves out what was deleted elsewhere.
        folders.sort_by_key(|it| Reverse(memchr::memchr_iter(b'/', it).count()));
        folders
    }
}

fn common_folder<'a>(a: &'a [u8], b: &[u8]) -> &'a [u8] {
    folder(&a[..a.iter().zip(b).take_while(|(a, b)| a == b).count()])
}
