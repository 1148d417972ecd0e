//! Why something could not be read, found or loaded.

use std::io;
use std::path::PathBuf;

use uw_driver::Unreadable;

use crate::VirtAddr;

/// Why something in the guest's memory could not be read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ReadError {
    #[error("{0} is not a valid address in this address space")]
    Invalid(VirtAddr),
    #[error("the page at {0} is not mapped, or has not been touched yet")]
    NotPresent(VirtAddr),
    #[error("the page at {0} is swapped out or being moved")]
    Swapped(VirtAddr),
    #[error(transparent)]
    Physical(#[from] Unreadable),
    #[error("the kernel structure at {0} is damaged, or changed while it was read")]
    Inconsistent(VirtAddr),
    #[error("the kernel object at {0} is larger than the limit for it")]
    TooLarge(VirtAddr),
    #[error("the task has no {0}: it is a kernel thread, or has ended")]
    Absent(&'static str),
    #[error("the guest's kernel was built without {0}")]
    Unsupported(&'static str),
    #[error("the limit on the size or the time of a listing was reached")]
    OverBudget,
}

/// Why the guest's memory could not be changed.
#[derive(Debug, thiserror::Error)]
pub enum WriteError {
    #[error(transparent)]
    Read(#[from] ReadError),
    #[error("at {address}: {source}")]
    Io { address: VirtAddr, source: io::Error },
}

/// Why no usable kernel was found. Text in these errors that came from a guest or a profile is
/// already escaped.
#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum DiscoveryError {
    #[error("the guest has not booted yet ({0}); try again once its init process is running")]
    NotBooted(&'static str),
    #[error(
        "no Linux kernel was found in the guest's memory; the guest must have booted x86-64 \
         Linux, and its memory must not be encrypted"
    )]
    NoKernel,
    #[error(
        "Linux {release} keeps no full symbol table in memory (CONFIG_KALLSYMS_ALL); make a \
         profile of this build with dwarf2json and pass it with --profile"
    )]
    NoSymbols { release: String },
    #[error(
        "Linux {release} has no BTF type information (CONFIG_DEBUG_INFO_BTF); make a profile of \
         this build with dwarf2json and pass it with --profile"
    )]
    NoBtf { release: String },
    #[error(
        "the BTF type information of Linux {release} is damaged; make a profile of this build \
         with dwarf2json and pass it with --profile"
    )]
    BadBtf { release: String },
    #[error(
        "the profile is of another kernel build: it describes \"{profile}\", but the guest runs \
         \"{guest}\"; make a profile of the guest's build, or leave --profile out"
    )]
    OtherBuild { profile: String, guest: String },
    #[error(
        "{0} is missing from the kernel's symbols or types; if you gave a profile, make it from \
         the whole vmlinux with debug information, and otherwise this kernel is not supported"
    )]
    Missing(String),
    #[error(
        "the guest's kernel could not be read: {0}; if the guest is starting or shutting down, \
         try again"
    )]
    Unreadable(#[from] ReadError),
}

/// Why a profile could not be loaded.
#[derive(Debug, thiserror::Error)]
pub enum ProfileError {
    #[error("cannot read the profile {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "the profile {path:?} has format {found}, and this underwatch reads up to {known}; \
         upgrade it, or make the profile with an older dwarf2json"
    )]
    TooNew { path: PathBuf, found: u32, known: u32 },
    #[error(
        "the profile {path:?} holds more than {limit} MiB of JSON; make it from vmlinux alone, \
         without modules"
    )]
    TooLarge { path: PathBuf, limit: u64 },
    #[error(
        "{path:?} is not a Volatility 3 profile of x86-64 Linux ({reason}); make one with \
         `dwarf2json linux --elf vmlinux`, and keep it as .json or .json.xz"
    )]
    Malformed { path: PathBuf, reason: String },
}

/// Why a profile could not be exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum ExportError {
    #[error(
        "the guest's kernel has no BTF type information to export; Volatility 3 and LibVMI both \
         read the profile that you gave as it is, LibVMI once it is unpacked"
    )]
    NoBtf,
    #[error(
        "the BTF type information of the guest's kernel is damaged; make a profile of this build \
         with dwarf2json"
    )]
    Damaged,
}

/// Why a dump could not be opened.
#[derive(Debug, thiserror::Error)]
pub enum DumpError {
    #[error("cannot read the dump {path:?}: {source}")]
    Io { path: PathBuf, source: io::Error },
    #[error(
        "the dump {path:?} is cut off: it has {size} of {expected} bytes; let the dump finish, or \
         take it again"
    )]
    CutOff { path: PathBuf, size: u64, expected: u64 },
    #[error(
        "{path:?} is {found}; give raw RAM, a LiME dump, or an ELF dump as QEMU's dump-guest-memory and \
         `virsh dump --memory-only` write by default"
    )]
    Unsupported { path: PathBuf, found: &'static str },
}
