//! Numbers and names of the two call tables.

use std::fmt;

use syscalls::{x86, x86_64};
use uw_record::Abi;

pub fn name(abi: Abi, number: u32) -> Option<&'static str> {
    let name = match abi {
        Abi::X86_64 => x86_64::Sysno::new(number as usize)?.name(),
        Abi::I386 => x86::Sysno::new(number as usize)?.name(),
    };
    Some(name.strip_prefix("r#").unwrap_or(name))
}

pub fn number(abi: Abi, name: &str) -> Option<u32> {
    let name = if name == "break" { "r#break" } else { name };
    match abi {
        Abi::X86_64 => name.parse::<x86_64::Sysno>().ok().map(|call| call.id() as u32),
        Abi::I386 => name.parse::<x86::Sysno>().ok().map(|call| call.id() as u32),
    }
}

/// How many registers carry arguments: all six when the call is unknown.
pub fn argument_count(_abi: Abi, _number: u32) -> usize {
    6
}

/// Shows a call's name, or `syscall_0x1c7` when it has none.
#[derive(Clone, Copy, Debug)]
pub struct Name(pub Abi, pub u32);

impl fmt::Display for Name {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match name(self.0, self.1) {
            Some(name) => f.pad(name),
            None => f.pad(&format!("syscall_{:#x}", self.1)),
        }
    }
}
