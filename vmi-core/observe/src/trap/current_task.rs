//! Tells the hypervisor how to see which task each vCPU runs.

use uw_driver::TaskWord;
use uw_guest::{Kernel, VirtAddr};

/// What Linux stores for a CPU that is not plugged in. Newer kernels have two more bytes of it.
const NO_APIC_ID: u16 = 0xffff;

/// Where each CPU that is plugged in keeps its current task.
#[derive(Debug)]
pub struct CurrentTaskWords {
    /// For each possible CPU, its word and where its APIC id is kept.
    cpus: Vec<(TaskWord, Option<VirtAddr>)>,
    pub words: Vec<TaskWord>,
}

impl CurrentTaskWords {
    /// Looks up the kernel's per-CPU symbols.
    pub fn new(kernel: &Kernel) -> Self {
        let apic_id = kernel.symbol("x86_cpu_to_apicid");
        let cpus = kernel.cpus().iter().map(|cpu| {
            let (address, physical) = (cpu.current_task_address.0, cpu.current_task);
            let id_at = apic_id.map(|symbol| VirtAddr(cpu.area.wrapping_add(symbol.0)));
            (TaskWord { apic_id: cpu.index, address, physical, gs_base: cpu.area }, id_at)
        });
        let mut task_words = Self { cpus: cpus.collect(), words: Vec::new() };
        task_words.refresh(kernel);
        task_words
    }

    /// Reads which CPUs are plugged in, and says whether that has changed. It goes by APIC ids,
    /// since Linux and QEMU number CPUs differently.
    pub fn refresh(&mut self, kernel: &Kernel) -> bool {
        let words = self.cpus.iter().filter_map(|&(word, id_at)| {
            let Some(id_at) = id_at else { return Some(word) };
            let mut id = [0; 2];
            kernel.space().read(id_at, &mut id).ok()?;
            let id = Some(u16::from_le_bytes(id)).filter(|&id| id != NO_APIC_ID)?;
            Some(TaskWord { apic_id: id.into(), ..word })
        });
        let before = std::mem::replace(&mut self.words, words.collect());
        before != self.words
    }
}
