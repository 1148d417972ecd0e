//! What symbols and types do not say, learnt from the running kernel's data.

use uw_driver::PhysAddr;

use crate::address::PAGE;
use crate::kernel::Boot;
use crate::layout::Layout;
use crate::memory::{LinearMap, Memory};
use crate::objects::list;
use crate::profile::{Symbols, Types};
use crate::{Cpu, DiscoveryError, ReadError, VirtAddr};

const MAX_CPUS: u32 = 8192;
/// The direct map of a kernel that cannot move it, since and before Linux 4.20.
const FIXED_DIRECT_MAPS: [u64; 3] =
    [0xffff_8880_0000_0000, 0xffff_8800_0000_0000, 0xff11_0000_0000_0000];
/// No x86-64 kernel with four levels maps more. RAM beyond is still reached by a page walk.
const MAX_PAGES: u64 = 1 << 34;
/// KASAN doubles the size of a kernel stack, and with `CONFIG_KASAN_EXTRA` did so twice.
const STACK_SIZES: [u64; 3] = [16 << 10, 32 << 10, 64 << 10];
/// A kernel built for FRED leaves the top of each stack free.
const STACK_PADDINGS: [u64; 2] = [0, 16];
const REGISTERS: u64 = 21 * 8;
const SAVED_CS: u64 = 17 * 8;
const SAVED_SS: u64 = 20 * 8;

/// Fails while the kernel is still starting.
pub fn require_booted(
    memory: &Memory,
    symbols: &Symbols,
    types: &Types,
) -> Result<(), DiscoveryError> {
    let running = types.constant("SYSTEM_RUNNING");
    let running = running.ok_or_else(|| DiscoveryError::Missing("enum system_states".into()))?;
    if (memory.field(symbols.require("system_state")?, 0)? as u32) < running {
        return Err(DiscoveryError::NotBooted("its kernel is still starting"));
    }
    Ok(())
}

/// Finds where the kernel maps all of RAM.
pub fn direct_map(memory: &Memory, symbols: &Symbols) -> Result<LinearMap, DiscoveryError> {
    let pages = memory.field(symbols.require("max_pfn")?, 0)?.min(MAX_PAGES);
    let moved = symbols.get("page_offset_base").and_then(|at| memory.field(at, 0).ok());
    // Any page will do as a probe, except the image's own, which may be hidden from this map.
    let probe = PAGE;
    let start = moved.into_iter().chain(FIXED_DIRECT_MAPS).find(|start| {
        memory.space().translate(VirtAddr(start.wrapping_add(probe))) == Ok(PhysAddr(probe))
    });
    let start = start.ok_or(ReadError::Inconsistent(VirtAddr(moved.unwrap_or_default())))?;
    Ok(LinearMap { start, length: pages * PAGE, physical: 0 })
}

/// Finds the addresses and values that stay the same during this boot.
pub fn measure(
    memory: &Memory,
    symbols: &Symbols,
    types: &Types,
    layout: &Layout,
) -> Result<Boot, DiscoveryError> {
    let init_task = symbols.require("init_task")?;
    let areas = per_cpu_areas(memory, symbols)?;
    let current_task = match symbols.get("pcpu_hot") {
        Some(hot) => hot.wrapping_add(types.require("pcpu_hot.current_task")?),
        None => symbols.require("current_task")?,
    };
    let cpus = areas.iter().zip(0..).map(|(&area, index)| {
        let word = area.wrapping_add(current_task);
        let current_task = memory.locate(word)?;
        Ok(Cpu { index, area, current_task, current_task_address: VirtAddr(word) })
    });
    let oldest = oldest_processes(memory, layout, init_task)?;
    let registers = oldest.iter().find_map(|&task| registers_in_stack(memory, layout, task));
    let registers = registers.ok_or(DiscoveryError::NotBooted("no process has started"))?;

    // These words form the boot's fingerprint: the next boot reuses some of their places, and
    // writes other values there. The second process is kthreadd, which never exits.
    let mut constant = vec![areas[0].wrapping_add(symbols.require("this_cpu_off")?)];
    if let Some(kthreadd) = oldest.get(1) {
        let fields = [layout.task.start_time, layout.task.real_parent];
        constant.extend(fields.map(|offset| kthreadd.wrapping_add(offset)));
    }
    constant.push(init_task.wrapping_add(layout.task.tasks));
    constant.extend(types.offset("task_struct.stack_canary").map(|at| init_task.wrapping_add(at)));
    let fingerprint = constant
        .into_iter()
        .map(|address| Ok((memory.locate(address & !7)?, memory.field(address & !7, 0)?)));

    let system_state = symbols.require("system_state")?;
    Ok(Boot {
        init_task,
        registers,
        cpus: cpus.collect::<Result<_, ReadError>>()?,
        fingerprint: fingerprint.collect::<Result<_, ReadError>>()?,
        system_state,
        live_states: [
            Some(memory.field(system_state, 0)? as u32),
            types.constant("SYSTEM_SUSPEND"),
        ],
        jiffies: memory.locate(symbols.require("jiffies_64")?)?,
        total_forks: memory.locate(symbols.require("total_forks")?)?,
    })
}

/// What to add to a per-CPU symbol, for each possible CPU. Never empty.
fn per_cpu_areas(memory: &Memory, symbols: &Symbols) -> Result<Vec<u64>, DiscoveryError> {
    let count = memory.field(symbols.require("nr_cpu_ids")?, 0)? as u32;
    let (table, own) = (symbols.require("__per_cpu_offset")?, symbols.require("this_cpu_off")?);
    let damaged = ReadError::Inconsistent(VirtAddr(table));
    if !(1..=MAX_CPUS).contains(&count) {
        return Err(damaged.into());
    }
    let areas = (0..u64::from(count)).map(|cpu| {
        let area = memory.field(table, cpu * 8)?;
        // Each area records its own place. A later boot overwrites that of a stale kernel.
        if memory.field(area, own)? == area { Ok(area) } else { Err(damaged.into()) }
    });
    areas.collect()
}

fn oldest_processes(
    memory: &Memory,
    layout: &Layout,
    init_task: u64,
) -> Result<Vec<u64>, ReadError> {
    let head = init_task.wrapping_add(layout.task.tasks);
    if memory.follow(head, [list::NEXT, list::PREVIOUS])? != head {
        return Err(ReadError::Inconsistent(VirtAddr(head)));
    }
    Ok(list::unchecked(memory, head, layout.task.tasks, list::NEXT).take(1024).collect())
}

/// How far into its kernel stack a process's user registers are, told by their segment selectors.
fn registers_in_stack(memory: &Memory, layout: &Layout, task: u64) -> Option<u64> {
    let [stack, mm] = memory.fields(task, [layout.task.stack, layout.task.mm]).ok()?;
    let tops =
        STACK_SIZES.into_iter().flat_map(|size| STACK_PADDINGS.map(|padding| size - padding));
    tops.map(|top| top - REGISTERS).find(|registers| {
        let saved = memory.fields(stack, [registers + SAVED_CS, registers + SAVED_SS]);
        mm != 0 && saved.is_ok_and(|[cs, ss]| matches!((cs as u16, ss as u16), (0x33 | 0x23, 0x2b)))
    })
}
