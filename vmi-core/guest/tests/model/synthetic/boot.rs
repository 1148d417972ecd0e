//! Loads a kernel image into a machine and starts its first processes.

use super::kallsyms::{self, Format};
use super::machine::{HUGE, Machine, NO_EXECUTE, PAGE, PRESENT, WRITABLE};
use super::types::{RUNNING, Types};
use super::{Build, Guest, LINKED_AT, Location};

// The image, by offset: code, a gap that has been freed, constants, then data.
const GAP: u64 = 0x1000;
const CONSTANTS: u64 = 0x8000;
const NOTES: u64 = CONSTANTS + 0x100;
const BTF: u64 = CONSTANTS + 0x200;
const DATA: u64 = 0x10000;
const VARIABLES: u64 = DATA + 0x2000;
const END: u64 = DATA + 0x3000;
const TRAMPOLINE: u64 = 0x9_8000;
const CPUS: u64 = 2;

impl Guest {
    /// Leaves whatever is in `machine` where it is, as a reboot does.
    pub fn boot(machine: Machine, build: Build) -> Self {
        let image = machine.allocate(END, PAGE);
        let direct = if build.levels == 5 { 0xff20 << 48 } else { 0xffff_9000 << 32 };
        let mut guest = Self {
            types: Types::new(build.modern, build.seed),
            symbols: Vec::new(),
            text: LINKED_AT + build.seed % 256 * (2 << 20),
            direct: direct + (build.seed << 30),
            root: image + DATA,
            init: 0,
            top: Location::default(),
            machine,
            build,
            image,
        };
        guest.link();
        guest.map_memory();
        guest.start_cpus();
        guest.leave_note();
        guest.top = guest.file_system(super::EXT4, None);
        guest.init = guest.start_processes();
        guest.set_word(guest.symbol("system_state"), RUNNING);
        guest
    }

    /// Where BTF lies in RAM. kallsyms follows it.
    pub fn btf(&self) -> std::ops::Range<u64> {
        self.image + BTF..self.image + BTF + self.types.btf().len() as u64
    }

    pub fn gap(&self) -> u64 {
        self.image + GAP
    }

    fn link(&mut self) {
        let btf = self.types.btf();
        let mut named = vec![
            (0, "T_stext"),
            (CONSTANTS, "Dlinux_banner"),
            (NOTES, "R__start_notes"),
            (NOTES + 20, "R__stop_notes"),
            (DATA, "Dinit_top_pgt"),
            (DATA + PAGE, "Dinit_task"),
            (VARIABLES + 0x800, "Bbdi_list"),
            (VARIABLES + 0x840, "Dmodules"),
            (VARIABLES + 0x880, "Bmodule_kset"),
            (VARIABLES + 0x8c0, "Dmod_tree"),
            (VARIABLES + 0x900, "Dsys_call_table"),
            (VARIABLES + 0x940, "Btcp_hashinfo"),
            (VARIABLES + 0x980, "Dinit_pid_ns"),
            (GAP - 8, "T_etext"),
            (8, "Tcreate_io_thread"),
            // Some source file's own variable of the same name as the one that we want.
            (VARIABLES - 8, "dsystem_state"),
        ];
        if self.build.btf && self.build.format == Some(Format::V4_18) {
            named.push((BTF, "R_binary__btf_vmlinux_bin_start"));
            named.push((BTF + btf.len() as u64, "R_binary__btf_vmlinux_bin_end"));
        } else if self.build.btf {
            named.extend([(BTF, "R__start_BTF"), (BTF + btf.len() as u64, "R__stop_BTF")]);
        }
        let variables = "Dsystem_state Bmax_pfn Dpage_offset_base Dnr_cpu_ids Djiffies_64 \
                         Btotal_forks Breal_mode_header dio_uring_fops Dvmemmap_base \
                         Dtasklist_lock D__per_cpu_offset";
        named.extend((VARIABLES..).step_by(8).zip(variables.split_whitespace()));
        let mut symbols: Vec<_> = named.iter().map(|&(at, n)| (self.text + at, n.into())).collect();
        let per_cpu = if self.build.format >= Some(Format::V6_15) { self.text + END } else { 0 };
        let current = if self.build.modern { "Apcpu_hot" } else { "Acurrent_task" };
        symbols.extend([(per_cpu + 8, "Athis_cpu_off".into()), (per_cpu + 16, current.into())]);
        // An odd or even count changes the padding between the tables.
        symbols.extend(
            (2..300 + self.build.seed / 12)
                .map(|n| (self.text + n * 8, format!("t__function_{n}"))),
        );
        if self.build.format >= Some(Format::V6_2) {
            symbols.push((self.text + 0xff0, format!("t{}", "long".repeat(50))));
        }
        symbols.sort();

        let mut constants = self.banner().into_bytes();
        constants.resize((NOTES - CONSTANTS) as usize, 0);
        constants.extend(b"\x04\0\0\0\x04\0\0\0\x03\0\0\0GNU\0\xde\xad\xbe\xef");
        constants.resize((BTF - CONSTANTS) as usize, 0);
        constants.extend(btf);
        if let Some(format) = self.build.format {
            kallsyms::write(&mut constants, self.text + CONSTANTS, format, &symbols);
        }
        assert!(constants.len() as u64 <= DATA - CONSTANTS);
        self.machine.write(self.image + CONSTANTS, &constants);
        symbols.retain(|symbol| symbol.1 != "dsystem_state");
        self.symbols = symbols;
    }

    fn map_memory(&self) {
        let map = |address, level, entry| {
            self.machine.map(self.root, self.build.levels, address, level, entry | PRESENT)
        };
        for at in (0..END).step_by(PAGE as usize) {
            let rights = match at {
                0 => 0,
                CONSTANTS..DATA => NO_EXECUTE,
                _ => WRITABLE | NO_EXECUTE,
            };
            map(self.text + at, 1, (self.image + at) | rights);
        }
        map(self.direct, 3, HUGE | WRITABLE);
        self.set_word(self.symbol("page_offset_base"), self.direct);
        self.set_word(self.symbol("max_pfn"), self.machine.size / PAGE);
    }

    fn start_cpus(&self) {
        self.set_word(self.symbol("nr_cpu_ids"), CPUS);
        for cpu in 0..CPUS {
            let start = self.direct + self.machine.allocate(64, 64);
            let area = (start + 8).wrapping_sub(self.symbol("this_cpu_off"));
            self.set_word(self.symbol("__per_cpu_offset") + cpu * 8, area);
            self.set_word(start + 8, area);
            let current = self.types.find("pcpu_hot.current_task").map_or(0, |found| found.0);
            self.set_word(start + 16 + current, self.symbol("init_task"));
        }
        let header = self.make("real_mode_header", &[("trampoline_pgd", TRAMPOLINE)]);
        self.set_word(self.symbol("real_mode_header"), header);
        self.machine.set_word(TRAMPOLINE + PAGE - 8, self.machine.word(self.root + PAGE - 8));
    }

    fn leave_note(&self) {
        let note = format!(
            "OSRELEASE={}\nSYMBOL(init_top_pgt)={:x}\nNUMBER(phys_base)={}\n\
             NUMBER(pgtable_l5_enabled)={}\n",
            self.build.release,
            self.symbol("init_top_pgt"),
            self.image.wrapping_sub(self.text - 0xffff_ffff_8000_0000) as i64,
            self.build.levels - 4,
        );
        self.machine.write(self.machine.page(), note.as_bytes());
    }
}
