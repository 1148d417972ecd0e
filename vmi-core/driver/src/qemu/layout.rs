//! Parsers for the text in which QEMU and Linux describe a guest's memory and vCPUs.

use std::collections::BTreeSet;
use std::ops::Range;

use crate::VcpuState;

fn hex(text: &str) -> Option<u64> {
    u64::from_str_radix(text.trim_start_matches("0x"), 16).ok()
}

/// A line of `info mtree`.
struct MtreeLine<'a> {
    range: Range<u64>,
    /// The region's name, or for an alias that of the region which it shows.
    name: &'a str,
    /// Where an alias starts in that region.
    offset: Option<u64>,
}

fn entry(line: &str) -> Option<MtreeLine<'_>> {
    let (span, rest) = line.trim().split_once(" (prio ")?;
    let (first, last) = span.split_once('-')?;
    let (range, text) = (hex(first)?..hex(last)?.saturating_add(1), rest.split_once("): ")?.1);
    let Some(alias) = text.strip_prefix("alias ") else {
        return Some(MtreeLine { range, name: text, offset: None });
    };
    let (name, shown) = alias.split_once(" @")?.1.rsplit_once(' ')?;
    Some(MtreeLine { range, name, offset: Some(hex(shown.split_once('-')?.0)?) })
}

/// The entries under one heading of `info mtree`.
fn section<'a>(tree: &'a str, heading: &str) -> Vec<MtreeLine<'a>> {
    let lines = tree.lines().map(str::trim).skip_while(|line| *line != heading);
    lines.take_while(|line| !line.is_empty()).filter_map(entry).collect()
}

fn is_among(backends: &[&str], name: &str) -> bool {
    backends.contains(&name.trim_start_matches("/objects/"))
}

/// The guest-physical ranges in which the named memory backends lie, from `info mtree`.
///
/// Another region may cover a range, but then it covers all of it. `info mtree -f` would say which,
/// but it leaks a reference to every device, and libvirt can then never finish detaching one.
pub fn ram_ranges(tree: &str, backends: &[&str]) -> Vec<Range<u64>> {
    let (system, mut spans) = (section(tree, "address-space: memory"), Vec::new());
    for MtreeLine { range, name, offset } in &system {
        let Some(offset) = offset else {
            spans.extend(is_among(backends, name).then(|| range.clone()));
            continue;
        };
        let shown = section(tree, &format!("memory-region: {name}"));
        let origin = shown.first().map_or(0, |root| root.range.start).saturating_add(*offset);
        let place = |at: u64| range.start.saturating_add(at.saturating_sub(origin)).min(range.end);
        let parts = shown.iter().filter(|part| is_among(backends, part.name));
        spans.extend(parts.map(|part| place(part.range.start)..place(part.range.end)));
    }
    let all = system.iter().map(|entry| &entry.range).chain(&spans);
    let edges: BTreeSet<u64> = all.flat_map(|range| [range.start, range.end]).collect();
    let ranges = edges.iter().zip(edges.iter().skip(1)).map(|(start, end)| *start..*end);
    ranges.filter(|range| spans.iter().any(|span| span.contains(&range.start))).collect()
}

/// The address in an answer to `gpa2hva`, if it is in one of the named memory backends.
pub fn host_address(answer: &str, backends: &[&str]) -> Option<u64> {
    let (name, address) = answer.trim().split_once(" (")?.1.rsplit_once(") is ")?;
    hex(address).filter(|_| is_among(backends, name))
}

/// Every vCPU of `info registers -a`.
pub fn vcpu_states(registers: &str) -> Vec<VcpuState> {
    let state = |text: &str| {
        let field = |name| hex(text.split_once(name)?.1.split_whitespace().next()?);
        Some(VcpuState {
            cr0: field("CR0=")?,
            cr3: field("CR3=")?,
            cr4: field("CR4=")?,
            idt_base: field("IDT=")?,
        })
    };
    registers.split("CPU#").filter_map(state).collect()
}

/// A line of `/proc/PID/maps`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct MapsLine {
    pub addresses: Range<u64>,
    pub shared: bool,
    pub offset: u64,
    pub device: u64,
    pub inode: u64,
}

/// The lines of `/proc/PID/maps` that can be parsed.
pub fn areas(maps: &str) -> Vec<MapsLine> {
    let area = |line: &str| {
        let mut fields = line.split_whitespace();
        let (start, end) = fields.next()?.split_once('-')?;
        let shared = fields.next()?.ends_with('s');
        let offset = hex(fields.next()?)?;
        let (major, minor) = fields.next()?.split_once(':')?;
        Some(MapsLine {
            addresses: hex(start)?..hex(end)?,
            shared,
            offset,
            device: rustix::fs::makedev(hex(major)? as u32, hex(minor)? as u32),
            inode: fields.next()?.parse().ok()?,
        })
    };
    maps.lines().filter_map(area).collect()
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::*;

    const TREE: &str = "address-space: memory\r\naddress-space: cpu-memory-0\r\n\
        \x20 00000000-ffffffffffffffff (prio 0, i/o): system\r\n\
        \x20   00000000-7fffffff (prio 0, i/o): alias low @ram 00000000-7fffffff\r\n\
        \x20   000a0000-000bffff (prio 1, i/o): vga-lowmem\r\n\
        \x20   fd000000-fdffffff (prio 1, ram): vga.vram\r\n\
        \x20   100000000-17fffffff (prio 0, i/o): alias high @ram 80000000-ffffffff\r\n\
        \x20   180000000-1bfffffff (prio 0, ram): /objects/dimm\r\n\r\n\
        address-space: cpu-smm-0\r\n\
        \x20 200000000-2000bffff (prio 0, ram): mem\r\n\r\n\
        memory-region: ram\r\n\
        \x20 00000000-ffffffff (prio 0, i/o): ram\r\n\
        \x20   00000000-3fffffff (prio 0, ram): mem\r\n\
        \x20   40000000-ffffffff (prio 0, ram): node\r\n";

    #[test]
    fn backends_are_cut_wherever_another_region_starts_or_ends() {
        let low = [0..0xa0000, 0xa0000..0xc0000, 0xc0000..1 << 30, 1 << 30..2 << 30];
        let expected = [&low[..], &[4 << 30..6 << 30, 6 << 30..7 << 30]].concat();
        assert_eq!(ram_ranges(TREE, &["mem", "node", "dimm"]), expected);
    }

    #[test]
    fn only_a_backend_has_a_host_address() {
        let answer = "Host virtual address for 0x0 (m) is 0x7f00\r\n";
        assert_eq!(host_address(answer, &["m"]), Some(0x7f00));
        assert_eq!(host_address(answer, &["other"]), None);
        assert_eq!(host_address("No memory is mapped at address 0x5\r\n", &["m"]), None);
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), ..Default::default() })]

        #[test]
        fn damaged_text_gives_no_panic_and_no_empty_range(
            at in 0..TREE.len(), cut in 0..20usize, noise in "[0-9a-f :(),=\n-]{0,20}|CR0=|\\PC{3}",
        ) {
            let text = format!("{}{noise}{}", &TREE[..at], &TREE[(at + cut).min(TREE.len())..]);
            prop_assert!(ram_ranges(&text, &["mem"]).iter().all(|range| !range.is_empty()));
            prop_assert_eq!(vcpu_states(&text), []);
            let _ = (areas(&text), host_address(&text, &["mem"]));
        }
    }
}
