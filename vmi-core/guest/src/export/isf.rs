//! Writes Volatility 3's intermediate symbol format, version 6.2.

use std::collections::BTreeMap;
use std::fmt::{Result, Write};

use base64::Engine;

use super::graph::{BtfMember, Graph, Id, MAX_DEPTH, Type};
use super::variables::{self, VariableType};
use super::{Build, JsonBuffer};

/// By size and sign. An enumeration is stored as one of these.
const INTEGERS: [(u32, [&str; 2]); 4] = [
    (1, ["unsigned char", "signed char"]),
    (2, ["short unsigned int", "short int"]),
    (4, ["unsigned int", "int"]),
    (8, ["long unsigned int", "long int"]),
];
/// Volatility's plugins ask for these by name, whichever compiler built the kernel.
const WORDS: [(&str, bool); 4] = [
    ("pointer", false),
    ("unsigned long", false),
    ("unsigned long long", false),
    ("long long", true),
];

/// Writes a build's symbols and types as ISF.
pub fn write(build: &Build<'_>, out: &mut JsonBuffer) -> Result {
    let version = env!("CARGO_PKG_VERSION");
    out.write_str(r#"{"metadata":{"format":"6.2.0","linux":{"symbols":[],"types":[]},"#)?;
    write!(out, r#""producer":{{"name":"underwatch","version":"{version}"}}}},"base_types":"#)?;
    base_types(&build.graph, out)?;
    out.write_str(r#","user_types":"#)?;
    user_types(&build.graph, out)?;
    out.write_str(r#","enums":"#)?;
    enums(&build.graph, out)?;
    out.write_str(r#","symbols":"#)?;
    symbols(build, out)?;
    out.write_char('}')
}

fn base_types(graph: &Graph<'_>, out: &mut JsonBuffer) -> Result {
    let mut types = BTreeMap::new();
    for (size, [unsigned, signed]) in INTEGERS {
        types.extend([(unsigned, (size, "int", false)), (signed, (size, "int", true))]);
    }
    types.extend(graph.all().filter_map(|(_, it)| match it {
        Type::Number { name, size, kind, signed } => Some((name, (size, kind, signed))),
        _ => None,
    }));
    types.extend(WORDS.map(|(name, signed)| (name, (8, "int", signed))));
    types.insert("void", (0, "void", false));
    out.object(types, |out, (size, kind, signed)| {
        write!(out, r#"{{"size":{size},"signed":{signed},"kind":"{kind}","endian":"little"}}"#)
    })
}

fn user_types(graph: &Graph<'_>, out: &mut JsonBuffer) -> Result {
    let records = graph.all().filter_map(|(id, it)| match it {
        Type::Record { name, kind, size } => Some((name, (id, kind, size?))),
        _ => None,
    });
    out.object(records, |out, (id, kind, size)| {
        write!(out, r#"{{"kind":"{kind}","size":{size},"fields":"#)?;
        let named = graph.members(id).enumerate().map(|(index, member)| {
            (member.name.map_or_else(|| format!("unnamed_field_{index}"), String::from), member)
        });
        out.object(named, |out, member| field(graph, &member, out))?;
        out.write_char('}')
    })
}

fn field(graph: &Graph<'_>, member: &BtfMember<'_>, out: &mut JsonBuffer) -> Result {
    let anonymous = if member.name.is_none() { r#""anonymous":true,"# } else { "" };
    write!(out, r#"{{"offset":{},{anonymous}"type":"#, member.offset)?;
    if let Some((first, width)) = member.bits {
        write!(out, r#"{{"kind":"bitfield","bit_position":{first},"bit_length":{width},"type":"#)?;
    }
    reference(graph, member.of, MAX_DEPTH, out)?;
    out.write_str(if member.bits.is_some() { "}}" } else { "}" })
}

fn reference(graph: &Graph<'_>, id: Id, depth: u32, out: &mut JsonBuffer) -> Result {
    let (kind, name) = match graph.get(if depth == 0 { 0 } else { id }) {
        Type::Void => ("base", "void"),
        Type::Number { name, .. } => ("base", name),
        Type::Record { name, kind, .. } => (kind, name),
        Type::Enum { name, .. } => ("enum", name),
        Type::Function => return out.write_str(r#"{"kind":"function"}"#),
        Type::Pointer(of) => {
            return derived(graph, VariableType { of, pointer: true, count: None }, depth - 1, out);
        }
        Type::Array { of, count } => {
            let array = VariableType { of, pointer: false, count: Some(count.into()) };
            return derived(graph, array, depth - 1, out);
        }
    };
    write!(out, r#"{{"kind":"{kind}","name":"{name}"}}"#)
}

fn derived(graph: &Graph<'_>, declared: VariableType, depth: u32, out: &mut JsonBuffer) -> Result {
    let VariableType { of, pointer, count } = declared;
    if let Some(count) = count {
        write!(out, r#"{{"kind":"array","count":{count},"subtype":"#)?;
    }
    if pointer {
        out.write_str(r#"{"kind":"pointer","subtype":"#)?;
    }
    reference(graph, of, depth, out)?;
    out.write_str(&"}}"[..usize::from(pointer) + usize::from(count.is_some())])
}

fn enums(graph: &Graph<'_>, out: &mut JsonBuffer) -> Result {
    let enums = graph.all().filter_map(|(id, it)| match it {
        Type::Enum { name, size } => Some((name, (id, size))),
        _ => None,
    });
    out.object(enums, |out, (id, size)| {
        let constants = graph.constants(id);
        let signed = constants.iter().any(|(_, value)| *value < 0);
        let (size, names) = INTEGERS.into_iter().find(|it| it.0 == size).unwrap_or(INTEGERS[2]);
        write!(out, r#"{{"size":{size},"base":"{}","constants":"#, names[usize::from(signed)])?;
        out.object(constants, |out, value| write!(out, "{value}"))?;
        out.write_char('}')
    })
}

fn symbols(build: &Build<'_>, out: &mut JsonBuffer) -> Result {
    let types = variables::types(build);
    out.object(build.symbols.iter().map(|symbol| (symbol.0, symbol)), |out, (name, address)| {
        write!(out, r#"{{"address":{address}"#)?;
        if let Some(&declared) = types.get(name) {
            out.write_str(r#","type":"#)?;
            derived(&build.graph, declared, MAX_DEPTH, out)?;
        }
        if *name == "linux_banner" {
            let banner = base64::engine::general_purpose::STANDARD.encode(&build.banner);
            write!(out, r#","constant_data":"{banner}""#)?;
        }
        out.write_char('}')
    })
}
