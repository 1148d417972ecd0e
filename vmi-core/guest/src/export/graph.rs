//! All of BTF's types, under names that are unique, with typedefs and qualifiers looked through.

use std::borrow::Cow;
use std::collections::HashSet;

use super::identifier;
use crate::bytes::{u32_at, until_nul};
use crate::profile::btf::{ALIASES, Btf, BtfType, ENUM, STRUCT, UNION};

const INTEGER: u32 = 1;
const POINTER: u32 = 2;
const ARRAY: u32 = 3;
const FORWARD: u32 = 7;
const TYPEDEF: u32 = 8;
const PROTOTYPE: u32 = 13;
const VARIABLE: u32 = 14;
const FLOAT: u32 = 16;
const ENUM_64: u32 = 19;
const SIGNED: u32 = 1 << 24;
const BOOLEAN: u32 = 1 << 26;
/// How many pointers and arrays deep a type is followed. Damaged ones may refer to themselves.
pub const MAX_DEPTH: u32 = 12;

/// The number of a BTF type. Type 0 is `void`.
pub type Id = u32;

/// One C type.
#[derive(Clone, Copy)]
pub enum Type<'a> {
    Void,
    Number {
        name: &'a str,
        size: u32,
        kind: &'static str,
        signed: bool,
    },
    Pointer(Id),
    Array {
        of: Id,
        count: u32,
    },
    /// `kind` is `struct` or `union`. One that is only declared has no size.
    Record {
        name: &'a str,
        kind: &'static str,
        size: Option<u32>,
    },
    Enum {
        name: &'a str,
        size: u32,
    },
    Function,
}

/// One member of a structure or a union.
pub struct BtfMember<'a> {
    /// `None` for an anonymous structure or union.
    pub name: Option<&'a str>,
    pub of: Id,
    /// In bytes. For a bit field, that of the number which holds it.
    pub offset: u32,
    /// The first bit and the width of a bit field.
    pub bits: Option<(u32, u32)>,
}

/// All of a kernel's types, by their numbers.
pub struct Graph<'a> {
    btf: Btf<'a>,
    names: Vec<Cow<'a, str>>,
}

impl<'a> Graph<'a> {
    /// Reads BTF, unless it is damaged.
    pub fn parse(blob: &'a [u8]) -> Option<Self> {
        let mut graph = Self { btf: Btf::parse(blob)?, names: Vec::new() };
        graph.names = graph.unique_names();
        Some(graph)
    }

    fn string(&self, at: u32) -> Option<&'a str> {
        let rest = self.btf.names.get(at as usize..)?;
        identifier(until_nul(&rest[..rest.len().min(super::LONGEST_NAME + 1)]))
    }

    /// Gives each type a name that no other has. An anonymous type takes the name of its typedef,
    /// as `atomic_t` does. Unrelated source files may use one name for different types, and then
    /// the first keeps it.
    fn unique_names(&self) -> Vec<Cow<'a, str>> {
        let mut own: Vec<_> =
            self.btf.entries.iter().map(|entry| self.string(entry.name)).collect();
        for typedef in self.btf.entries.iter().filter(|entry| entry.kind == TYPEDEF) {
            if let Some(name @ None) = own.get_mut(typedef.size_or_type as usize) {
                *name = self.string(typedef.name);
            }
        }
        let mut taken = HashSet::new();
        let name = |(id, (entry, own)): (usize, (&BtfType<'_>, Option<&'a str>))| {
            let family = match entry.kind {
                STRUCT | UNION => STRUCT,
                ENUM | ENUM_64 => ENUM,
                _ => return own.unwrap_or("void").into(),
            };
            match own {
                Some(name) if taken.insert((family, name)) => name.into(),
                _ => format!("{}_{id:x}", own.unwrap_or("unnamed")).into(),
            }
        };
        self.btf.entries.iter().zip(own).enumerate().map(name).collect()
    }

    /// Every type that is no alias of another.
    pub fn all(&self) -> impl Iterator<Item = (Id, Type<'_>)> {
        let ids = (0..).zip(&self.btf.entries).filter(|(_, entry)| !ALIASES.contains(&entry.kind));
        ids.map(|(id, _)| (id, self.get(id)))
    }

    fn resolve(&self, id: Id) -> Option<(&BtfType<'a>, &str)> {
        self.btf.resolve(id).map(|index| (&self.btf.entries[index], &*self.names[index]))
    }

    /// The type with this number.
    pub fn get(&self, id: Id) -> Type<'_> {
        let Some((entry, name)) = self.resolve(id) else { return Type::Void };
        let (size, word) = (entry.size_or_type, |at| u32_at(entry.items, at).unwrap_or(0));
        let record = |is_union, size| Type::Record {
            name,
            kind: if is_union { "union" } else { "struct" },
            size,
        };
        match entry.kind {
            INTEGER => {
                let character = if name.ends_with("char") { "char" } else { "int" };
                let kind = if word(0) & BOOLEAN != 0 { "bool" } else { character };
                Type::Number { name, size, kind, signed: word(0) & SIGNED != 0 }
            }
            FLOAT => Type::Number { name, size, kind: "float", signed: true },
            POINTER => Type::Pointer(entry.size_or_type),
            ARRAY => Type::Array { of: word(0), count: word(8) },
            STRUCT | UNION => record(entry.kind == UNION, Some(size)),
            FORWARD => record(entry.flag, None),
            ENUM | ENUM_64 => Type::Enum { name, size },
            PROTOTYPE => Type::Function,
            _ => Type::Void,
        }
    }

    /// The members of a structure or a union. Padding is left out.
    pub fn members(&self, id: Id) -> impl Iterator<Item = BtfMember<'a>> {
        let record = self.resolve(id).map(|it| it.0).filter(|it| it.is_record());
        record.into_iter().flat_map(BtfType::members).filter_map(|(name, of, bit, width)| {
            let name = self.string(name);
            match self.get(of) {
                Type::Record { size: Some(_), .. } => {}
                _ if name.is_none() => return None,
                Type::Number { size, .. } | Type::Enum { size, .. } if width > 0 => {
                    // In a packed structure, a field may cross the boundary of its type.
                    let unit = 8 * size.clamp(1, 16);
                    let first = if bit % unit + width <= unit { bit % unit } else { bit % 8 };
                    let (offset, bits) = ((bit - first) / 8, Some((first, width)));
                    return Some(BtfMember { name, of, offset, bits });
                }
                _ => {}
            }
            Some(BtfMember { name, of, offset: bit / 8, bits: None })
        })
    }

    /// The constants of an enumeration. Before Linux 6.0, BTF does not say which are signed.
    pub fn constants(&self, id: Id) -> Vec<(&'a str, i128)> {
        let Some((entry, _)) = self.resolve(id) else { return Vec::new() };
        let constant = |item: &[u8]| {
            let low = u32_at(item, 4)?;
            let value = match u32_at(item, 8).map(|high| u64::from(high) << 32 | u64::from(low)) {
                Some(wide) if entry.flag => i128::from(wide as i64),
                Some(wide) => wide.into(),
                None if entry.flag || (-4096..0).contains(&(low as i32)) => (low as i32).into(),
                None => low.into(),
            };
            Some((self.string(u32_at(item, 0)?)?, value))
        };
        let size = if entry.kind == ENUM { 8 } else { 12 };
        entry.items.chunks_exact(size).filter_map(constant).collect()
    }

    /// The variables that BTF describes: in most kernels, only those of each CPU.
    pub fn variables(&self) -> impl Iterator<Item = (&'a str, Id)> {
        let variables = self.btf.entries.iter().filter(|entry| entry.kind == VARIABLE);
        variables.filter_map(|entry| Some((self.string(entry.name)?, entry.size_or_type)))
    }
}
