//! Writes the parts of Rekall's profile format that LibVMI reads.

use std::fmt::{Error, Result, Write};

use super::graph::{BtfMember, Graph, Id, MAX_DEPTH, Type};
use super::{Build, JsonBuffer};

/// Members looked at in all. A distribution's kernel has about 100,000.
const MAX_STEPS: u32 = 1 << 21;

/// Writes a build's symbols and structures as Rekall's JSON.
pub fn write(build: &Build<'_>, out: &mut JsonBuffer) -> Result {
    let (graph, mut steps) = (&build.graph, MAX_STEPS);
    out.write_str(r#"{"$METADATA":{"ProfileClass":"Linux","Type":"Profile","arch":"AMD64"},"#)?;
    out.write_str(r#""$CONSTANTS":"#)?;
    // LibVMI reads these as signed, and so would cut a larger one to the largest.
    out.object(&build.symbols, |out, &address| write!(out, "{}", address as i64))?;
    out.write_str(r#","$STRUCTS":"#)?;
    let records = graph.all().filter_map(|(id, it)| match it {
        Type::Record { name, size, .. } => Some((name, (id, size?))),
        _ => None,
    });
    out.object(records, |out, (id, size)| {
        let mut members = Vec::new();
        flatten(graph, (id, 0), MAX_DEPTH, &mut steps, &mut members)?;
        write!(out, "[{size},")?;
        out.object(members, |out, member| field(graph, &member, out))?;
        out.write_char(']')
    })?;
    out.write_char('}')
}

/// Lists a record's members, with those of its anonymous structures and unions in their place.
/// LibVMI would otherwise search every inner structure, and could find another member of the same
/// name.
fn flatten<'a>(
    graph: &Graph<'a>,
    (record, base): (Id, u32),
    depth: u32,
    steps: &mut u32,
    members: &mut Vec<(&'a str, BtfMember<'a>)>,
) -> Result {
    for member in graph.members(record) {
        *steps = steps.checked_sub(1).ok_or(Error)?;
        let offset = base.saturating_add(member.offset);
        match member.name {
            Some(name) => members.push((name, BtfMember { offset, ..member })),
            None if depth > 0 => flatten(graph, (member.of, offset), depth - 1, steps, members)?,
            None => {}
        }
    }
    Ok(())
}

fn field(graph: &Graph<'_>, member: &BtfMember<'_>, out: &mut JsonBuffer) -> Result {
    let (offset, kind) = (member.offset, name(graph, member.of));
    match (member.bits, graph.get(member.of)) {
        (Some((first, width)), _) => {
            let bits = format!(r#""start_bit":{first},"end_bit":{}"#, first + width);
            write!(out, r#"[{offset},["BitField",{{{bits},"target":"{kind}"}}]]"#)
        }
        (_, Type::Pointer(of)) => {
            write!(out, r#"[{offset},["{kind}",{{"target":"{}"}}]]"#, name(graph, of))
        }
        (_, Type::Array { of, count }) => {
            let target = name(graph, of);
            write!(out, r#"[{offset},["{kind}",{{"count":{count},"target":"{target}"}}]]"#)
        }
        _ => write!(out, r#"[{offset},["{kind}"]]"#),
    }
}

fn name<'a>(graph: &'a Graph<'_>, id: Id) -> &'a str {
    match graph.get(id) {
        Type::Number { name, .. } | Type::Record { name, .. } => name,
        Type::Void | Type::Function => "Void",
        Type::Pointer(_) => "Pointer",
        Type::Array { .. } => "Array",
        Type::Enum { .. } => "Enumeration",
    }
}
