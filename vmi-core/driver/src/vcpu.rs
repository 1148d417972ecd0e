//! What a hypervisor or a dump knows of a vCPU.

/// The registers that say which page tables, and so which kernel, a vCPU runs on.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct VcpuState {
    pub cr0: u64,
    pub cr3: u64,
    pub cr4: u64,
    pub idt_base: u64,
}

/// The registers of a stopped vCPU.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Registers {
    pub ax: u64,
    pub bx: u64,
    pub bp: u64,
    pub sp: u64,
    pub r8: u64,
    pub r9: u64,
    pub r10: u64,
    pub di: u64,
    pub ip: u64,
    pub flags: u32,
    /// All sixteen, in no particular order.
    pub general: [u64; 16],
}
