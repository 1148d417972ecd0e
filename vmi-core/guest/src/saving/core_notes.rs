//! The notes of a core file: the process, its threads' registers, and the files that it maps.

use uw_record::Abi;

use super::elf::{add_note, packed, word_size};
use crate::address::PAGE;
use crate::{Budget, MemoryArea, ReadError, Task};

const NT_PRSTATUS: u32 = 1;
const NT_PRPSINFO: u32 = 3;
const NT_AUXV: u32 = 6;
const NT_FILE: u32 = 0x4649_4c45;
/// The words of `pt_regs`, and where among them the two selectors are.
const REGISTERS: usize = 21;
const CS: usize = 17;
const SS: usize = 20;
const USER_32_CS: u64 = 0x23;
/// Where i386's registers are in `pt_regs`, in its order. All data selectors are given as `ss`.
const I386_REGISTERS: [usize; 17] =
    [5, 11, 12, 13, 14, 4, 10, SS, SS, SS, SS, 15, 16, CS, 18, 19, SS];
const MAX_AUXILIARY_PAIRS: u64 = 64;

fn put(note: &mut [u8], bytes: impl IntoIterator<Item = u8>) {
    note.iter_mut().zip(bytes).for_each(|(to, from)| *to = from);
}

impl Task<'_> {
    /// i386 for a process that runs 32-bit code, and all of whose memory such a core can hold.
    pub(super) fn core_abi(&self, areas: &[MemoryArea]) -> Abi {
        let is_32_bit = self.saved_registers().is_ok_and(|it| it[CS] == USER_32_CS);
        let is_low = areas.iter().all(|area| area.end <= u32::MAX.into());
        if is_32_bit && is_low { Abi::I386 } else { Abi::X86_64 }
    }

    pub(super) fn core_notes(
        &self,
        abi: Abi,
        areas: &[MemoryArea],
        budget: &mut Budget,
    ) -> Result<Vec<u8>, ReadError> {
        let mut notes = Vec::new();
        add_note(&mut notes, NT_PRPSINFO, &self.process_note(abi)?);
        for thread in self.threads()? {
            // One that has ended meanwhile has no registers.
            if let Ok(note) = thread.thread_note(abi) {
                budget.spend(note.len())?;
                add_note(&mut notes, NT_PRSTATUS, &note);
            }
        }
        add_note(&mut notes, NT_AUXV, &self.auxiliary_vector(abi)?);
        let named = areas.iter().filter(|it| it.file != 0);
        let named: Vec<_> = named.filter_map(|it| Some((it, it.name.as_ref()?))).collect();
        let ranges = named.iter().flat_map(|(it, _)| [it.start, it.end, it.offset / PAGE]);
        let words = packed([named.len() as u64, PAGE].into_iter().chain(ranges), word_size(abi));
        let names = named.iter().flat_map(|(_, name)| printable(name).chain([0]));
        add_note(&mut notes, NT_FILE, &words.chain(names).collect::<Vec<_>>());
        Ok(notes)
    }

    /// `struct elf_prpsinfo`.
    fn process_note(&self, abi: Abi) -> Result<Vec<u8>, ReadError> {
        let (who, parent) = (self.leader()?.identity()?, self.parent()?.identity()?);
        let (size, uid_at, pid_at) = if abi == Abi::I386 { (124, 8, 12) } else { (136, 16, 24) };
        let (mut note, name_at) = (vec![0; size], pid_at + 16);
        put(&mut note[uid_at..], packed([self.uid()?.into()], word_size(abi) / 2));
        put(&mut note[pid_at..], packed([who.pid, parent.pid].map(u64::from), 4));
        put(&mut note[name_at..], printable(who.comm.as_bytes()));
        let words = self.command_line().unwrap_or_default().join(&b' ');
        put(&mut note[name_at + 16..size - 1], printable(&words));
        Ok(note)
    }

    /// The registers that the thread last entered the kernel with.
    fn saved_registers(&self) -> Result<[u64; REGISTERS], ReadError> {
        let mut registers = self.kernel.ram().read_words(self.registers()?.1)?;
        [CS, SS].into_iter().for_each(|index| registers[index] &= 0xffff);
        Ok(registers)
    }

    /// `struct elf_prstatus`.
    fn thread_note(&self, abi: Abi) -> Result<Vec<u8>, ReadError> {
        let (size, tid_at, registers_at) =
            if abi == Abi::I386 { (144, 24, 72) } else { (336, 32, 112) };
        let (mut note, registers) = (vec![0; size], self.saved_registers()?);
        put(&mut note[tid_at..], self.identity()?.tid.to_le_bytes());
        if abi == Abi::I386 {
            put(&mut note[registers_at..], packed(I386_REGISTERS.map(|at| registers[at]), 4));
        } else {
            let at = self.kernel.layout.inspection.memory?;
            let bases = self.kernel.memory.fields(self.address().0, [at.fs_base, at.gs_base])?;
            put(&mut note[registers_at..], packed(registers.into_iter().chain(bases), 8));
        }
        Ok(note)
    }

    fn auxiliary_vector(&self, abi: Abi) -> Result<Vec<u8>, ReadError> {
        let start = self.mm()?.wrapping_add(self.kernel.layout.inspection.memory?.auxiliary_vector);
        let (word, mut vector) = (word_size(abi) as u64, Vec::new());
        for pair in (0..MAX_AUXILIARY_PAIRS).map(|index| 2 * word * index) {
            let [kind, value] = self.kernel.memory.fields(start, [pair, pair + word])?;
            vector.extend(packed([kind, value], word as usize));
            if kind as u32 == 0 {
                break;
            }
        }
        Ok(vector)
    }
}

/// Text with `?` for each byte that a terminal might act on, since a debugger prints it as it is.
fn printable(text: &[u8]) -> impl Iterator<Item = u8> {
    text.iter().map(|&byte| if matches!(byte, b' '..=b'~') { byte } else { b'?' })
}
