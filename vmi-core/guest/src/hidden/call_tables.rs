//! Entries of the tables of system calls that point outside the kernel's code.

use uw_record::Escaped;

use super::{Concealment, HiddenObject, HiddenObjects};
use crate::bytes::u64_at;
use crate::{Budget, Kernel, ReadError};

const TABLES: [&str; 3] = ["sys_call_table", "ia32_sys_call_table", "x32_sys_call_table"];
const MAX_ENTRIES: u64 = 1024;
/// With five levels of page tables too, every kernel address is at least this.
const KERNEL_HALF: u64 = 0xff00 << 48;

pub(super) fn check(
    kernel: &Kernel,
    budget: &mut Budget,
    hidden: &mut HiddenObjects,
) -> Result<(), ReadError> {
    let bound = |name| kernel.symbols.get(name).ok_or(ReadError::Unsupported("bounds of its code"));
    let code = bound("_stext")?..bound("_etext")?;
    let mut modules = None;
    for name in TABLES {
        // A newer kernel has no table for an ABI: it switches on the number in its code.
        let Some(table) = kernel.symbol_range(name) else { continue };
        let mut bytes = vec![0; ((table.end - table.start) / 8).min(MAX_ENTRIES) as usize * 8];
        kernel.memory.read(table.start, &mut bytes)?;
        let entries: Vec<_> = bytes.chunks_exact(8).filter_map(|it| u64_at(it, 0)).collect();
        // No symbol marks the table's end, and padding or strings may follow it.
        let length = entries.iter().rposition(|&it| it >= KERNEL_HALF).map_or(0, |last| last + 1);
        for (number, target) in (0..).zip(&entries[..length]).filter(|(_, it)| !code.contains(it)) {
            let modules = modules.get_or_insert_with(|| kernel.modules(budget).unwrap_or_default());
            let place =
                match modules.iter().find(|it| it.parts.iter().any(|it| it.contains(target))) {
                    Some(module) => format!("in the module {}", Escaped(&module.name)),
                    None => "outside the kernel's code and every known module".into(),
                };
            let reason = format!("entry {number} points to {target:#x}, {place}");
            let (how, address) = (Concealment::CallTable, table.start + number * 8);
            hidden
                .add(HiddenObject { how, pid: None, name: name.into(), reason, address }, budget)?;
        }
    }
    Ok(())
}
