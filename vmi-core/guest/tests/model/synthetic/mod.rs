//! Builds the memory of a small Linux guest.

mod boot;
mod files;
mod inspection;
pub mod kallsyms;
pub mod machine;
mod mappings;
mod processes;
pub mod types;

use base64::Engine;
use serde_json::{Value, json};
use uw_driver::VcpuState;
use uw_guest::{DiscoveryError, Kernel};
use uw_record::CallData;

pub use self::files::{EXT4, Location, REGULAR};
use self::kallsyms::Format;
use self::machine::Machine;
pub use self::mappings::{Area, SHARED};
use self::types::Types;

pub const SECOND: u64 = 1_000_000_000;
pub const LINKED_AT: u64 = 0xffff_ffff_8100_0000;

#[derive(Clone, Copy, Debug)]
pub struct Build {
    pub release: &'static str,
    /// `None` for a kernel built without kallsyms.
    pub format: Option<Format>,
    pub btf: bool,
    /// A maple tree, `pcpu_hot` and the like, or what came before them.
    pub modern: bool,
    pub levels: u32,
    /// The size of a kernel stack, less its padding.
    pub stack_top: u64,
    /// Orders the members of structures, and stands in for KASLR.
    pub seed: u64,
}

impl Default for Build {
    fn default() -> Self {
        Self {
            release: "6.6.0-test",
            format: Some(Format::V6_4),
            btf: true,
            modern: true,
            levels: 4,
            stack_top: 16 << 10,
            seed: 1,
        }
    }
}

/// One build with the newer structures, and one with the older.
pub fn both_generations() -> [Build; 2] {
    let old = Build { format: Some(Format::V4_20), modern: false, seed: 2, ..Build::default() };
    [Build::default(), old]
}

pub struct Guest {
    pub machine: Machine,
    pub build: Build,
    pub types: Types,
    /// Names begin with their type letter.
    symbols: Vec<(u64, String)>,
    text: u64,
    /// The physical address of `text`.
    pub image: u64,
    pub direct: u64,
    /// The physical address of the kernel's top page table.
    pub root: u64,
    pub init: u64,
    /// The root folder of the first mount namespace.
    pub top: Location,
}

impl Guest {
    pub fn new(build: Build) -> Self {
        Self::boot(Machine::new(64 << 20), build)
    }

    pub fn symbol(&self, name: &str) -> u64 {
        self.symbols.iter().find(|symbol| &symbol.1[1..] == name).unwrap().0
    }

    pub fn physical(&self, address: u64) -> u64 {
        address.checked_sub(self.text).map_or_else(|| address - self.direct, |at| self.image + at)
    }

    pub fn offset(&self, member: &str) -> u64 {
        self.types.find(member).unwrap_or_else(|| panic!("no {member}")).0
    }

    pub fn word(&self, address: u64) -> u64 {
        self.machine.word(self.physical(address))
    }

    pub fn set_word(&self, address: u64, value: u64) {
        self.machine.set_word(self.physical(address), value);
    }

    pub fn get(&self, object: u64, member: &str) -> u64 {
        self.word(object + self.offset(member))
    }

    pub fn set(&self, object: u64, record: &str, values: &[(&str, u64)]) {
        for (member, value) in values {
            let (offset, size) = self.types.find(&format!("{record}.{member}")).expect(member);
            let bytes = &value.to_le_bytes()[..size.min(8) as usize];
            self.machine.write(self.physical(object + offset), bytes);
        }
    }

    pub fn make(&self, record: &str, values: &[(&str, u64)]) -> u64 {
        let object = self.direct + self.machine.allocate(self.types.size(record).unwrap(), 8);
        self.set(object, record, values);
        object
    }

    pub fn store(&self, bytes: &[u8]) -> u64 {
        let at = self.machine.allocate(bytes.len() as u64, 8);
        self.machine.write(at, bytes);
        self.direct + at
    }

    /// In init, with a PCID in `cr3`.
    pub fn vcpu(&self) -> VcpuState {
        VcpuState {
            cr0: 1 << 31 | 1,
            cr3: self.page_table(self.init) | 5,
            cr4: u64::from(self.build.levels - 4) << 12,
            idt_base: 0xffff_fe00_0000_0000,
        }
    }

    pub fn discover(&self) -> Result<Kernel, DiscoveryError> {
        Kernel::discover(self.machine.ram(), &[self.vcpu()], None)
    }

    pub fn banner(&self) -> String {
        format!("Linux version {} (builder@example) #1 SMP\n", self.build.release)
    }

    /// What dwarf2json would write for this build.
    pub fn isf(&self) -> Value {
        let mut isf = self.types.isf();
        for (address, name) in &self.symbols {
            let linked = address.checked_sub(self.text).map_or(*address, |at| LINKED_AT + at);
            isf["symbols"][&name[1..]] = json!({"address": linked});
        }
        let banner = base64::engine::general_purpose::STANDARD.encode(self.banner() + "\0");
        isf["symbols"]["linux_banner"]["constant_data"] = banner.into();
        isf
    }
}

/// Runs `work` as the poller would for one phase of a call, and returns what it gathered.
pub fn fetch(
    kernel: &Kernel,
    task: u64,
    work: impl FnOnce(&mut uw_guest::Fetcher<'_>),
) -> CallData {
    let (mut data, mut scratch) = (CallData::with_capacity(32 << 10), uw_guest::Scratch::new());
    let task = kernel.task(uw_guest::VirtAddr(task));
    work(&mut uw_guest::Fetcher::new(task, uw_record::Phase::Entry, &mut data, &mut scratch));
    data
}
