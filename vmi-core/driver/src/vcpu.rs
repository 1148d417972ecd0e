//! What a hypervisor or a dump knows of a vCPU.

/// The registers that say which page tables, and so which kernel, a vCPU runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VcpuState {
    pub cr0: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub idt_base: u64,
}
