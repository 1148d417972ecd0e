//! Finds and unpacks kallsyms, the kernel's compressed symbol table, in its read-only data.
//!
//! The tables have no header and their order has changed, but these always come in this order:
//!
//! ```text
//! count, names, markers, [name order], tokens, token index
//! ```
//!
//! The addresses lie either just before the count or just after the token index. The tokens are
//! found by their content, and each other table by agreeing with the ones found before it.

use super::Symbols;
use crate::address::IMAGE_AREA;
use crate::bytes::{u16_at, u32_at, u64_at, until_nul};

/// A character that occurs in any name is its own token, so the digits stand in a row.
const DIGITS: &[u8] = b"0\x001\x002\x003\x004\x005\x006\x007\x008\x009\x00";
/// There is a marker for every so many names.
const STRIDE: usize = 256;
const MAX_SYMBOLS: usize = 1 << 20;
const MAX_NAME: usize = 512;
const MAX_NAME_BYTES: usize = 48 << 20;
/// Positions and names tried in one search. A real kernel needs about a million.
const MAX_STEPS: u32 = 16 << 20;

/// Finds the symbol table in `data`, a copy of kernel memory from the page boundary `start` on.
pub fn scan(data: &[u8], start: u64) -> Option<Symbols> {
    let mut steps = MAX_STEPS;
    memchr::memmem::find_iter(data, DIGITS).take(64).find_map(|digits| {
        let tokens = Tokens::around(data, digits)?;
        let names = Names::before(data, &tokens, &mut steps)?;
        let addresses = addresses(data, start, &tokens, &names)?;
        unpack(&data[names.start..], &tokens, &addresses)
    })
}

struct Tokens<'a> {
    text: [&'a [u8]; 256],
    start: usize,
    index_end: usize,
}

impl<'a> Tokens<'a> {
    fn around(data: &'a [u8], digits: usize) -> Option<Self> {
        let token = |at: usize| data.get(at..data.len().min(at + MAX_NAME)).map(until_nul);
        let end = (b'0'..=255).try_fold(digits, |at, _| Some(at + token(at)?.len() + 1))?;
        aligned(end).find_map(|index| {
            let position = |number: usize| u16_at(data, index + number * 2).map(usize::from);
            let start = digits.checked_sub(position(b'0'.into())?)?;
            let mut text = [&data[..0]; 256];
            let mut next = 0;
            for (number, slot) in text.iter_mut().enumerate() {
                *slot = token(start + next).filter(|_| position(number) == Some(next))?;
                next += slot.len() + 1;
            }
            Some(Self { text, start, index_end: index + 512 })
        })
    }
}

/// Where a table may begin after one that ends at `end`.
fn aligned(end: usize) -> impl Iterator<Item = usize> {
    let (near, far) = (end.next_multiple_of(4), end.next_multiple_of(8));
    (near..=far).step_by(4)
}

/// The token numbers of one name. The length takes a second byte from 128 on.
fn take_name<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (name, after) = match **rest {
        [low @ 1..0x80, ref after @ ..] => after.split_at_checked(low.into())?,
        [low @ 0x80..=0xff, high @ 1..=4, ref after @ ..] => {
            after.split_at_checked(usize::from(low & 0x7f) | usize::from(high) << 7)?
        }
        _ => return None,
    };
    *rest = after;
    Some(name)
}

struct Names {
    count: usize,
    count_at: usize,
    start: usize,
}

impl Names {
    fn before(data: &[u8], tokens: &Tokens<'_>, steps: &mut u32) -> Option<Self> {
        let data = &data[..tokens.start];
        for count_at in (0..data.len() / 4).rev().map(|word| word * 4) {
            *steps = steps.checked_sub(1)?;
            let count = u32_at(data, count_at)? as usize;
            if (STRIDE + 1..=MAX_SYMBOLS).contains(&count) {
                let mut tried = aligned(count_at + 4).map(|start| Self { count, count_at, start });
                if let Some(names) = tried.find(|names| names.check(data, tokens, steps).is_some())
                {
                    return Some(names);
                }
            }
        }
        None
    }

    /// Checks that the table of names really is here: every name begins with its type, a letter,
    /// and the markers follow the last name.
    fn check(&self, data: &[u8], tokens: &Tokens<'_>, steps: &mut u32) -> Option<()> {
        let mut rest = data.get(self.start..)?;
        let mut second_marker = 0;
        for number in 0..self.count {
            *steps = steps.checked_sub(1)?;
            if number == STRIDE {
                second_marker = (data.len() - rest.len() - self.start) as u64;
            }
            let first = tokens.text[usize::from(take_name(&mut rest)?[0])];
            first.first().filter(|kind| kind.is_ascii_alphabetic() || **kind == b'?')?;
        }
        // Markers were 64 bits wide before Linux 4.20.
        let narrow = |at| u64_at(data, at) == Some(second_marker << 32);
        let wide = |at| u64_at(data, at) == Some(0) && u64_at(data, at + 8) == Some(second_marker);
        aligned(data.len() - rest.len()).any(|at| narrow(at) || wide(at)).then_some(())
    }
}

/// How a 32-bit entry becomes an address.
#[derive(Clone, Copy)]
enum Encoding {
    /// Up from a base.
    Unsigned(u64),
    /// A per-CPU symbol's own address, or negated and up from a base.
    Signed(u64),
    /// From the entry itself, in a table at this address.
    Relative(u64),
}

impl Encoding {
    fn decode(self, number: usize, entry: i32) -> u64 {
        match self {
            Self::Unsigned(base) => base.wrapping_add((entry as u32).into()),
            Self::Signed(_) if entry >= 0 => entry as u64,
            Self::Signed(base) => base.wrapping_add(!entry as u64),
            Self::Relative(table) => {
                table.wrapping_add(number as u64 * 4).wrapping_add_signed(entry.into())
            }
        }
    }
}

fn addresses(data: &[u8], start: u64, tokens: &Tokens<'_>, names: &Names) -> Option<Vec<u64>> {
    let size = names.count * 4;
    let before = names.count_at.checked_sub(8 + size.next_multiple_of(8));
    aligned(tokens.index_end).chain(before).find_map(|at| {
        let table = data.get(at..at + size)?;
        let base = u64_at(data, (at + size).next_multiple_of(8));
        let encoding = match base.filter(|base| IMAGE_AREA.contains(base)) {
            Some(base) if table[size - 1] >= 0x80 => Encoding::Signed(base),
            Some(base) => Encoding::Unsigned(base),
            None => Encoding::Relative(start.wrapping_add(at as u64)),
        };
        let entries = table.chunks_exact(4).map(|entry| u32_at(entry, 0).unwrap_or(0) as i32);
        let decoded: Vec<_> =
            entries.enumerate().map(|(number, entry)| encoding.decode(number, entry)).collect();
        // The kernel's code lies below these tables, which rules out a run of zeros.
        let plausible = decoded.is_sorted()
            && decoded[0] < start.wrapping_add(names.count_at as u64)
            && IMAGE_AREA.contains(&decoded[decoded.len() / 2]);
        plausible.then_some(decoded)
    })
}

fn unpack(mut rest: &[u8], tokens: &Tokens<'_>, addresses: &[u64]) -> Option<Symbols> {
    let mut symbols = Symbols::default();
    let mut text = Vec::new();
    for &address in addresses {
        text.clear();
        for &token in take_name(&mut rest)? {
            text.extend_from_slice(tokens.text[usize::from(token)]);
        }
        let (kind, name) = text.split_first()?;
        if name.len() > MAX_NAME || symbols.name_bytes() > MAX_NAME_BYTES {
            return None;
        }
        symbols.add(name, address, kind.is_ascii_uppercase());
    }
    Some(symbols)
}
