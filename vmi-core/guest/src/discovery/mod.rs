//! From RAM to the kernel that runs in it.
//!
//! 1. A vCPU's `cr3` leads to the page tables of the running kernel, so one that an earlier boot
//!    left in RAM is never seen. Raw RAM has no registers, and is scanned for VMCOREINFO notes.
//! 2. The image lies in a fixed gigabyte of the address space, wherever KASLR put it.
//! 3. kallsyms is found in the image's read-only parts by its table of tokens.
//! 4. The symbol `__start_BTF` leads to the layout of every structure.
//! 5. The kernel must have finished starting and have run a program. Each per-CPU area must record
//!    its own address, and the list of tasks must link back.
//!
//! Distributions backport, so the version number is never consulted. Each difference between
//! kernels is told by which symbol or member exists, or by which reading makes the tables agree.

mod calibration;
mod image;
mod roots;

use uw_driver::{PhysAddr, Ram, VcpuState};
use uw_record::Escaped;

use self::image::Image;
use self::roots::Root;
use crate::address::PAGE;
use crate::bytes::notes;
use crate::layout::Layout;
use crate::memory::Memory;
use crate::profile::{Symbols, Types, btf};
use crate::{DiscoveryError, Kernel, Profile, VirtAddr};

/// The symbols around BTF, and what the first kernels to have it called them.
const BTF_BOUNDS: [[&str; 2]; 2] = [
    ["__start_BTF", "__stop_BTF"],
    ["_binary__btf_vmlinux_bin_start", "_binary__btf_vmlinux_bin_end"],
];

impl Kernel {
    /// Finds the running kernel. `vcpus` may be empty, as for raw RAM; all of RAM is then scanned.
    pub fn discover(
        ram: Ram,
        vcpus: &[VcpuState],
        profile: Option<&Profile>,
    ) -> Result<Self, DiscoveryError> {
        for root in roots::of_vcpus(vcpus) {
            match examine(&ram, root, profile) {
                Err(DiscoveryError::NoKernel) => {}
                outcome => return outcome,
            }
        }
        if !vcpus.is_empty() && !vcpus.iter().any(roots::runs_a_kernel) {
            return Err(DiscoveryError::NotBooted("no CPU runs a 64-bit kernel"));
        }
        // Also reached when the process whose tables a vCPU was using has exited since.
        let mut best = Err(DiscoveryError::NoKernel);
        for root in roots::of_notes(&ram) {
            match examine(&ram, root, profile) {
                Ok(kernel) if booted_last(&kernel, profile) => return Ok(kernel),
                Ok(kernel) => best = best.or(Ok(kernel)),
                Err(error) if matches!(best, Err(DiscoveryError::NoKernel)) => best = Err(error),
                Err(_) => {}
            }
        }
        best
    }

    /// Reads the kernel's types anew, from the `profile` that it was found with or else from BTF.
    /// They take megabytes, so only the offsets that are needed outlast discovery.
    pub fn types(&self, profile: Option<&Profile>) -> Result<Types, DiscoveryError> {
        read_types(&self.memory, &self.symbols, &self.release, profile)
    }
}

/// Where RAM ends, according to each kernel that has left a note in it and has symbols.
pub(crate) fn ends_of_ram(ram: &Ram) -> impl Iterator<Item = u64> {
    roots::of_notes(ram).into_iter().filter_map(|root| {
        let image = Image::map(ram, root);
        let pages = ram.read_u64(image.locate(image.symbols().ok()?.get("max_pfn")?)?).ok()?;
        pages.checked_mul(PAGE)
    })
}

fn examine(ram: &Ram, root: Root, profile: Option<&Profile>) -> Result<Kernel, DiscoveryError> {
    let image = Image::map(ram, root);
    let symbols = profile.map_or_else(|| image.symbols(), |profile| image.symbols_from(profile))?;
    let own_table = symbols.require("init_top_pgt")?;
    let table = image.locate(own_table).ok_or(DiscoveryError::NoKernel)?;
    let mut memory = Memory::new(ram.clone(), table, root.levels);
    if memory.space().translate(VirtAddr(own_table)) != Ok(table) {
        return Err(DiscoveryError::NotBooted("its kernel has not set up memory"));
    }
    let mut banner = [0; 128];
    memory.read(symbols.require("linux_banner")?, &mut banner)?;
    let release = image::release(&banner);
    let types = read_types(&memory, &symbols, &release, profile)?;
    let origin = match profile {
        Some(Profile { path, .. }) => {
            let path = Escaped(path.as_os_str().as_encoded_bytes());
            format!("symbols and types from the profile {path}")
        }
        None => "symbols from kallsyms and types from BTF, both in guest memory".into(),
    };
    calibration::require_booted(&memory, &symbols, &types)?;
    memory.direct = calibration::direct_map(&memory, &symbols)?;
    let layout = Layout::new(&types, &symbols)?;
    let boot = calibration::measure(&memory, &symbols, &types, &layout)?;
    let build_id = build_id(&memory, &symbols);
    Ok(Kernel { memory, layout, boot, release, build_id, origin, symbols })
}

fn read_types(
    memory: &Memory,
    symbols: &Symbols,
    release: &str,
    profile: Option<&Profile>,
) -> Result<Types, DiscoveryError> {
    if let Some(profile) = profile {
        return Ok(profile.types.clone());
    }
    let types = btf::Btf::parse(&btf_blob(memory, symbols, release)?).and_then(|btf| btf.types());
    types.ok_or_else(|| DiscoveryError::BadBtf { release: release.to_owned() })
}

pub(crate) fn btf_blob(
    memory: &Memory,
    symbols: &Symbols,
    release: &str,
) -> Result<Vec<u8>, DiscoveryError> {
    let release = release.to_owned();
    let Some(bounds) = BTF_BOUNDS.into_iter().find(|[start, _]| symbols.get(start).is_some())
    else {
        return Err(DiscoveryError::NoBtf { release });
    };
    section(memory, symbols, bounds, btf::MAX_SIZE).ok_or(DiscoveryError::BadBtf { release })
}

fn build_id(memory: &Memory, symbols: &Symbols) -> Option<String> {
    let section = section(memory, symbols, ["__start_notes", "__stop_notes"], PAGE)?;
    let id = notes(&section, b"GNU", 3).next()?;
    Some(id.iter().map(|byte| format!("{byte:02x}")).collect())
}

fn section(memory: &Memory, symbols: &Symbols, bounds: [&str; 2], limit: u64) -> Option<Vec<u8>> {
    let start = symbols.get(bounds[0])?;
    let size = symbols.get(bounds[1])?.checked_sub(start)?;
    let mut bytes = vec![0; (size <= limit).then_some(size as usize)?];
    memory.read(start, &mut bytes).ok().map(|()| bytes)
}

/// Whether this kernel is the one that booted last, and not one left in RAM by an earlier boot.
///
/// Every boot builds a page table in low memory for starting other CPUs, over that of the boot
/// before, and copies its own mapping of the image into it.
fn booted_last(kernel: &Kernel, profile: Option<&Profile>) -> bool {
    let owns_the_table = || {
        let memory = &kernel.memory;
        let header = memory.field(kernel.symbol("real_mode_header")?.0, 0).ok()?;
        let offset = kernel.types(profile).ok()?.offset("real_mode_header.trampoline_pgd")?;
        let table = memory.field(header, offset);
        let last_entry = |table: u64| memory.ram.read_u64(PhysAddr(table + PAGE - 8)).ok();
        Some(last_entry((table.ok()? as u32).into())? >> 12 == last_entry(memory.root.0)? >> 12)
    };
    owns_the_table() == Some(true)
}
