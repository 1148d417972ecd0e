//! Cuts a call's buffers down to what its line shows.

use uw_record::{Call, Evidence, Fetch, FileKind, Item, Phase};

use crate::{Style, fetch};

/// Less evidence than this is not worth a walk over the call's signature.
const SMALL: usize = 512;

/// A file operation takes a far longer sample of a buffer than a line shows. Once the sample's
/// statistics are known, its bytes would only fill queues and traces with the guest's data.
pub fn pare(call: &mut Call, style: Style) {
    if call.evidence.encoded().len() < SMALL {
        return;
    }
    let mut wants = Wants { evidence: &call.evidence, phase: Phase::Entry, ranges: Vec::new() };
    fetch(&call.invocation, Phase::Entry, style, &mut wants);
    wants.phase = Phase::Exit;
    fetch(&call.invocation, Phase::Exit, style, &mut wants);
    let mut pared = Evidence::default();
    for (phase, mut item) in call.evidence.items() {
        if let Item::Memory { address, bytes } = &mut item {
            *bytes = &bytes[..wants.of(*address, bytes.len())];
        }
        pared.push(phase, item);
    }
    call.evidence = pared;
}

/// Answers from the evidence, and notes the address and length of what was asked for.
struct Wants<'a> {
    evidence: &'a Evidence,
    phase: Phase,
    ranges: Vec<(u64, usize)>,
}

impl Wants<'_> {
    /// How much to keep of a stretch. One that no line shows is there for someone else, and stays.
    fn of(&self, start: u64, length: usize) -> usize {
        let ends = self.ranges.iter().filter_map(|&(address, wanted)| {
            let into = address.checked_sub(start).filter(|&into| into < length as u64)?;
            Some((into as usize).saturating_add(wanted))
        });
        ends.max().map_or(length, |end| end.min(length))
    }
}

impl Fetch for Wants<'_> {
    fn memory(&mut self, address: u64, length: usize) -> Option<&[u8]> {
        self.ranges.push((address, length));
        let bytes = self.evidence.memory(self.phase, address)?;
        Some(&bytes[..bytes.len().min(length)])
    }

    fn string(&mut self, address: u64, limit: usize) -> Option<&[u8]> {
        self.memory(address, limit)?.split_inclusive(|&byte| byte == 0).next()
    }

    fn descriptor(&mut self, _: i32) -> Option<FileKind> {
        None
    }

    fn shared_mapping(&mut self, _: u64) -> bool {
        false
    }

    fn submission(&mut self, _: i32, _: u32) -> Option<[u8; 64]> {
        None
    }
}
