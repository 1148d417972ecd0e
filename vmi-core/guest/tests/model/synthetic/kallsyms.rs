//! Writes kallsyms as the kernel's build has over the years.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Format {
    /// 64-bit count and markers.
    V4_18,
    V4_20,
    /// An index by name between the markers and the tokens.
    V6_2,
    /// Addresses after the tokens.
    V6_4,
    /// Per-CPU symbols are like any other.
    V6_15,
    /// Addresses count from their own entry, and nothing is aligned to more than 4 bytes.
    V7_0,
}

pub const FORMATS: [Format; 6] = {
    use Format::*;
    [V4_18, V4_20, V6_2, V6_4, V6_15, V7_0]
};

/// The one token of several characters.
const PAIR: u8 = 1;

/// Appends to `out`, which will lie at `start`. A name begins with its type letter.
pub fn write(out: &mut Vec<u8>, start: u64, format: Format, symbols: &[(u64, String)]) {
    let alignment = if format == Format::V7_0 { 4 } else { 8 };
    let label = |out: &mut Vec<u8>| out.resize(out.len().next_multiple_of(alignment), 0);
    let width = if format == Format::V4_18 { 8 } else { 4 };
    let base = symbols.iter().map(|symbol| symbol.0).find(|address| address >> 63 != 0).unwrap();
    let addresses = |out: &mut Vec<u8>| {
        label(out);
        for &(address, _) in symbols {
            let entry = match format {
                Format::V7_0 => address.wrapping_sub(start + out.len() as u64),
                Format::V6_15 => address - base,
                _ if address < base => address,
                _ => (base - 1).wrapping_sub(address),
            };
            out.extend((entry as u32).to_le_bytes());
        }
        if format != Format::V7_0 {
            label(out);
            out.extend(base.to_le_bytes());
        }
    };
    let by_name = |out: &mut Vec<u8>| {
        label(out);
        (0..symbols.len() as u32).rev().for_each(|number| out.extend(&number.to_be_bytes()[1..]));
    };

    if format < Format::V6_4 {
        addresses(out);
    }
    label(out);
    out.extend(&(symbols.len() as u64).to_le_bytes()[..width]);
    label(out);
    let (names, mut markers) = (out.len(), Vec::<u8>::new());
    for (number, (_, name)) in symbols.iter().enumerate() {
        if number % 256 == 0 {
            markers.extend(&((out.len() - names) as u64).to_le_bytes()[..width]);
        }
        let tokens = name.replace("__", &char::from(PAIR).to_string());
        match tokens.len() {
            length @ ..0x80 => out.push(length as u8),
            length => out.extend([length as u8 | 0x80, (length >> 7) as u8]),
        }
        out.extend(tokens.bytes());
    }
    label(out);
    out.extend(markers);
    if format == Format::V6_2 {
        by_name(out);
    }
    label(out);
    let (tokens, mut index) = (out.len(), Vec::<u8>::new());
    for token in 0..=255u8 {
        index.extend(((out.len() - tokens) as u16).to_le_bytes());
        match token {
            PAIR => out.extend(b"__\0"),
            _ if token.is_ascii_graphic() => out.extend([token, 0]),
            _ => out.extend(b"unused\0"),
        }
    }
    label(out);
    out.extend(index);
    if format >= Format::V6_4 {
        addresses(out);
        by_name(out);
    }
}
