//! Where the members of the kernel's structures lie.

use std::ops::Range;

use crate::DiscoveryError;
use crate::bytes::until_nul;

/// No structure that we read comes near this size. It keeps sums of offsets from overflowing.
const MAX_OFFSET: u64 = 1 << 20;
/// Members looked at in one search. Anonymous members of damaged types may contain each other.
const MAX_STEPS: u32 = 1 << 14;
const MAX_NESTING: u32 = 8;
const LONGEST_NAME: usize = 512;

/// One member of a record. A name is a position in the pool of names. Position 0 is the empty name.
#[derive(Clone, Copy)]
pub struct MemberOffset {
    pub name: u32,
    pub offset: u32,
    /// Which record the member is, when it is a structure or a union.
    pub record: Option<u32>,
}

/// A structure or a union.
#[derive(Clone)]
struct Composite {
    name: u32,
    size: u32,
    members: Range<usize>,
}

/// A kernel's structures, unions and constants.
#[derive(Clone)]
pub struct Types {
    names: Vec<u8>,
    records: Vec<Composite>,
    members: Vec<MemberOffset>,
    constants: Vec<(u32, u32)>,
}

impl Types {
    /// Makes an empty set with a pool of `names`, each of which ends in a NUL.
    pub(crate) fn with_names(names: Vec<u8>) -> Self {
        Self { names, records: Vec::new(), members: Vec::new(), constants: Vec::new() }
    }

    /// Adds a name to the pool, and returns its position.
    pub(crate) fn add_name(&mut self, name: &str) -> u32 {
        let at = self.names.len() as u32;
        self.names.extend(name.bytes().chain([0]));
        at
    }

    /// Adds a structure or a union. Records are numbered from 0 in the order in which they are
    /// added.
    pub(crate) fn add_record(&mut self, name: u32, size: u32) {
        let members = self.members.len()..self.members.len();
        self.records.push(Composite { name, size, members });
    }

    /// Adds a member to the last record.
    pub(crate) fn add_member(&mut self, member: MemberOffset) {
        if let Some(record) = self.records.last_mut() {
            self.members.push(member);
            record.members.end += 1;
        }
    }

    /// Adds an enumerator.
    pub(crate) fn add_constant(&mut self, name: u32, value: u32) {
        self.constants.push((name, value));
    }

    fn is_named(&self, at: u32, name: &str) -> bool {
        let rest = self.names.get(at as usize..).unwrap_or_default();
        rest.get(name.len()) == Some(&0) && rest.starts_with(name.as_bytes())
    }

    fn named(&self, name: &str) -> impl Iterator<Item = &Composite> {
        self.records.iter().filter(move |record| self.is_named(record.name, name))
    }

    /// The low 32 bits of an enumerator.
    pub fn constant(&self, name: &str) -> Option<u32> {
        self.constants.iter().find(|(at, _)| self.is_named(*at, name)).map(|(_, value)| *value)
    }

    /// The size of a structure or a union.
    pub fn size(&self, name: &str) -> Option<u64> {
        self.named(name).next().map(|record| record.size.into())
    }

    /// The offset of a member written as in C, such as `file.f_path.dentry`.
    pub fn offset(&self, path: &str) -> Option<u64> {
        let (outer, members) = path.split_once('.')?;
        let mut steps = MAX_STEPS;
        // Unrelated source files may each have a structure of the same name.
        self.named(outer).find_map(|record| {
            let (mut inside, mut total) = (Some(record), 0);
            for name in members.split('.') {
                let (offset, inner) = self.search(inside?, name, MAX_NESTING, &mut steps)?;
                (inside, total) = (inner, total + offset);
            }
            (total < MAX_OFFSET).then_some(total)
        })
    }

    /// The names and offsets of a record's members, with those of its anonymous members.
    pub fn members(&self, name: &str) -> Option<Vec<(&[u8], u64)>> {
        let (mut waiting, mut found) = (vec![(self.named(name).next()?, 0)], Vec::new());
        let mut steps = MAX_STEPS;
        while let Some((record, start)) = waiting.pop() {
            for member in &self.members[record.members.clone()] {
                steps = steps.checked_sub(1)?;
                let name = self.names.get(member.name as usize..).unwrap_or_default();
                let name = until_nul(&name[..name.len().min(LONGEST_NAME)]);
                let offset = start + u64::from(member.offset);
                if !name.is_empty() {
                    found.push((name, offset));
                } else if let Some(inner) =
                    member.record.and_then(|it| self.records.get(it as usize))
                {
                    waiting.push((inner, offset));
                }
            }
        }
        found.sort_by_key(|&(_, offset)| offset);
        Some(found)
    }

    /// The offset of a member that we cannot do without.
    pub(crate) fn require(&self, path: &str) -> Result<u64, DiscoveryError> {
        self.offset(path).ok_or_else(|| DiscoveryError::Missing(format!("the member {path}")))
    }

    fn search(
        &self,
        record: &Composite,
        name: &str,
        nesting: u32,
        steps: &mut u32,
    ) -> Option<(u64, Option<&Composite>)> {
        for member in &self.members[record.members.clone()] {
            *steps = steps.checked_sub(1)?;
            let inner = member.record.and_then(|index| self.records.get(index as usize));
            if self.is_named(member.name, name) {
                return Some((member.offset.into(), inner));
            }
            let anonymous = inner.filter(|_| member.name == 0 && nesting > 0);
            let found = anonymous.and_then(|inner| self.search(inner, name, nesting - 1, steps));
            if let Some((offset, inner)) = found {
                return Some((u64::from(member.offset) + offset, inner));
            }
        }
        None
    }
}
