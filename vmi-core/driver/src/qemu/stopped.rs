//! The vCPUs of a stopped guest: their registers, and which of them have hit which watchpoint.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::Range;

use super::packets::StopReply;
use super::stub::Stub;
use super::unreported::Watched;
use crate::{Error, Registers};

const KERNEL: u64 = 1 << 63;
const CODE_CACHE: usize = 1 << 16;

/// What is known of the vCPUs at a stop, and which of them still have a hit to clear.
#[derive(Debug, Default)]
pub struct Vcpus {
    pub indexes: Vec<u32>,
    pub watched: Vec<Watched>,
    /// Those whose hit QEMU still holds back, and whether each is saving a frame.
    pub unreported: Vec<(u32, bool)>,
    /// Those that have not run since they were cleared.
    pub stepped: BTreeSet<u32>,
    named: Option<u32>,
    now: BTreeMap<u32, Registers>,
    /// The bytes before an address. Kernel text is taken not to change while we are attached.
    code: HashMap<u64, [u8; 8]>,
}

impl Vcpus {
    /// Starts with nothing known of the vCPUs with these indexes.
    pub fn new(indexes: Vec<u32>) -> Self {
        Self { indexes, ..Default::default() }
    }

    /// The watched addresses that were touched since the last stop.
    pub fn stopped(&mut self, stub: &mut Stub, stop: Option<StopReply>) -> Result<Vec<u64>, Error> {
        let before = std::mem::take(&mut self.now);
        let mut touched: Vec<_> = stop.and_then(|stop| stop.address).into_iter().collect();
        self.named = stop.filter(|stop| stop.address.is_some()).and_then(|stop| stop.vcpu);
        self.stepped.retain(|vcpu| Some(*vcpu) != self.named);
        if self.watched.is_empty() || (self.named.is_some() && self.indexes.len() == 1) {
            return Ok(touched);
        }
        for vcpu in self.in_order() {
            let registers = self.registers(stub, vcpu)?;
            // A vCPU often does not get to run between two stops.
            let ran = before.get(&vcpu) != Some(&registers);
            if ran {
                self.stepped.remove(&vcpu);
            }
            if Some(vcpu) == self.named || !ran || registers.ip < KERNEL {
                continue;
            }
            let code = self.code_before(stub, registers.ip)?;
            if let Some(word) = self.watched.iter().find(|word| word.touched_by(&registers, code)) {
                touched.push(word.address);
                // Running alone would swallow the next hit if this one was reported after all.
                let certain = before.contains_key(&vcpu) && word.is_amid_frame(&registers);
                self.unreported.push((vcpu, certain));
            }
        }
        Ok(touched)
    }

    /// Makes QEMU report the hits that it holds back.
    pub fn clear(&mut self, stub: &mut Stub) -> Result<(), Error> {
        for (vcpu, amid_frame) in std::mem::take(&mut self.unreported) {
            // A step that writes a watched page leaves one more stop pending, and a costly one.
            if amid_frame {
                stub.run_alone(vcpu)?
            } else {
                stub.step(vcpu)?
            }
            self.stepped.insert(vcpu);
            self.now.insert(vcpu, stub.registers(vcpu)?);
        }
        Ok(())
    }

    /// Takes the stops that steps may have left pending, which would hold the guest for good if we
    /// detached before it ran again.
    pub fn drain(&mut self, stub: &mut Stub) -> Result<(), Error> {
        for vcpu in std::mem::take(&mut self.stepped) {
            stub.step(vcpu)?;
            self.now.insert(vcpu, stub.registers(vcpu)?);
        }
        Ok(())
    }

    /// The registers of the vCPU whose stack pointer is in `stack`.
    pub fn registers_on(
        &mut self,
        stub: &mut Stub,
        stack: Range<u64>,
    ) -> Result<Option<Registers>, Error> {
        for vcpu in self.in_order() {
            let registers = self.registers(stub, vcpu)?;
            if stack.contains(&registers.sp) {
                return Ok(Some(registers));
            }
        }
        Ok(None)
    }

    /// The vCPUs, beginning with the one that the stop named. The stub has that one selected
    /// already, which saves a round trip.
    fn in_order(&self) -> Vec<u32> {
        let others = self.indexes.iter().copied().filter(|vcpu| Some(*vcpu) != self.named);
        self.named.into_iter().chain(others).collect()
    }

    fn registers(&mut self, stub: &mut Stub, vcpu: u32) -> Result<Registers, Error> {
        if let Some(registers) = self.now.get(&vcpu) {
            return Ok(*registers);
        }
        let registers = stub.registers(vcpu)?;
        self.now.insert(vcpu, registers);
        Ok(registers)
    }

    /// The eight bytes before `ip`, read through the vCPU whose registers were read last.
    fn code_before(&mut self, stub: &mut Stub, ip: u64) -> Result<[u8; 8], Error> {
        if let Some(code) = self.code.get(&ip) {
            return Ok(*code);
        }
        if self.code.len() > CODE_CACHE {
            self.code.clear();
        }
        let code = stub.word(ip - 8)?.map(u64::to_le_bytes);
        self.code.extend(code.map(|code| (ip, code)));
        Ok(code.unwrap_or_default())
    }
}
