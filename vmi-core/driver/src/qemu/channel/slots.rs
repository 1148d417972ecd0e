//! The channel's shared memory, where each vCPU posts its hit and waits for the answer.

use std::fs::File;
use std::sync::atomic::Ordering::{Acquire, Relaxed, SeqCst};
use std::sync::atomic::{AtomicU32, AtomicU64, fence};
use std::time::{Duration, Instant};

use rustix::thread::{futex, sched_getcpu};

use crate::mmap::Mmap;
use crate::{Error, Registers};

/// How long to spin after an answer. The next hit seldom comes later than this, and waking from a
/// sleep takes as long.
const SPIN: Duration = Duration::from_micros(50);
/// For how many hits spinning stays off after one from a vCPU that shares our core.
const SHARED_CORE_HITS: u32 = 8;

#[repr(C, align(64))]
struct Header {
    asleep: AtomicU32,
    host_cpu: AtomicU32,
    dropped: AtomicU32,
}

#[repr(C, align(64))]
struct Slot {
    posted: AtomicU32,
    host_cpu: AtomicU32,
    address: AtomicU64,
    context: AtomicU64,
    /// In the order of x86's encoding, then `ip`.
    registers: [AtomicU64; 17],
    reserved: [AtomicU64; 4],
    answered: AtomicU32,
    asleep: AtomicU32,
}

/// A hit that a vCPU has put in its slot.
#[derive(Clone, Copy, Debug)]
pub struct Posted {
    pub vcpu: u32,
    pub address: u64,
    pub context: u64,
    pub registers: Registers,
}

/// The slots of all vCPUs.
#[derive(Debug)]
pub struct Slots {
    memory: Mmap,
    /// The number of each vCPU's last hit that was taken.
    taken: Vec<u32>,
    shared_core_hits: u32,
    just_answered: bool,
}

impl Slots {
    /// Maps the memory that QEMU has shared.
    pub fn map(memory: &File, vcpus: usize) -> Result<Self, Error> {
        const { assert!(size_of::<Header>() == 64 && size_of::<Slot>() == 256) };
        let length = size_of::<Header>() + vcpus * size_of::<Slot>();
        if memory.metadata()?.len() < length as u64 {
            return Err(Error::Answer("a new channel"));
        }
        let memory = Mmap::writable(memory, length)?;
        Ok(Self { memory, taken: vec![0; vcpus], shared_core_hits: 0, just_answered: false })
    }

    fn header(&self) -> &Header {
        // SAFETY: the mapping is aligned, holds a header, and is used only through atomics.
        unsafe { &*self.memory.base().cast() }
    }

    fn slots(&self) -> &[Slot] {
        let first = self.memory.base().wrapping_add(size_of::<Header>());
        // SAFETY: as above, and `map` made sure that this many slots follow the header.
        unsafe { std::slice::from_raw_parts(first.cast(), self.taken.len()) }
    }

    /// Whether QEMU has given up on us and removed the traps.
    pub fn were_dropped(&self) -> bool {
        self.header().dropped.load(Acquire) != 0
    }

    /// Waits for a hit. Spins while a hit is likely and no vCPU needs this core, and otherwise
    /// sleeps.
    pub fn next(&mut self, wait: Duration) -> Option<Posted> {
        if std::mem::take(&mut self.just_answered) && self.shared_core_hits == 0 {
            let until = Instant::now() + SPIN;
            while self.waiting().is_none() && Instant::now() < until {
                std::hint::spin_loop();
            }
        }
        if self.waiting().is_none() {
            let asleep = &self.header().asleep;
            asleep.store(1, Relaxed);
            fence(SeqCst);
            if self.waiting().is_none() {
                let wait = futex::Timespec::try_from(wait).unwrap_or_default();
                // Whatever ends the sleep, the slots say whether there is a hit.
                let _ = futex::wait(asleep, futex::Flags::empty(), 1, Some(&wait));
            }
            asleep.store(0, Relaxed);
        }
        self.take()
    }

    fn waiting(&self) -> Option<usize> {
        self.slots()
            .iter()
            .zip(&self.taken)
            .position(|(it, &taken)| it.posted.load(Acquire) != taken)
    }

    /// A hit that has been posted and not yet taken.
    pub fn take(&mut self) -> Option<Posted> {
        let vcpu = self.waiting()?;
        let (slot, core) = (&self.slots()[vcpu], sched_getcpu() as u32);
        let [general @ .., ip] = slot.registers.each_ref().map(|word| word.load(Relaxed));
        let [ax, _, _, bx, sp, bp, _, di, r8, r9, r10, ..] = general;
        let posted = Posted {
            vcpu: vcpu as u32,
            address: slot.address.load(Relaxed),
            context: slot.context.load(Relaxed),
            // The slot has no flags. They only serve to find the hits that the GDB stub hides.
            registers: Registers { ax, bx, bp, sp, r8, r9, r10, di, ip, general, flags: 0 },
        };
        // The vCPUs read this cache line on every hit, so it is written only when it changes.
        if self.header().host_cpu.load(Relaxed) != core {
            self.header().host_cpu.store(core, Relaxed);
        }
        let (number, shares_core) =
            (slot.posted.load(Relaxed), slot.host_cpu.load(Relaxed) == core);
        self.shared_core_hits =
            if shares_core { SHARED_CORE_HITS } else { self.shared_core_hits.saturating_sub(1) };
        self.taken[vcpu] = number;
        Some(posted)
    }

    /// Lets the vCPU of a hit run on.
    pub fn answer(&mut self, posted: &Posted) {
        self.just_answered = true;
        let slot = &self.slots()[posted.vcpu as usize];
        slot.answered.store(self.taken[posted.vcpu as usize], SeqCst);
        if slot.asleep.load(SeqCst) != 0 {
            slot.asleep.store(0, Relaxed);
            // A vCPU that is not woken looks again within a millisecond.
            let _ = futex::wake(&slot.asleep, futex::Flags::empty(), 1);
        }
    }
}
