//! A discovered kernel, as the profiles that other tools need.

mod graph;
mod isf;
mod rekall;
mod variables;

use std::collections::BTreeMap;
use std::fmt;

use self::graph::Graph;
use crate::address::{IMAGE_AREA, PAGE};
use crate::bytes::until_nul;
use crate::{ExportError, Kernel, VirtAddr, discovery};

/// The size limit of an exported profile, which is also that of a loaded one. A distribution's
/// kernel needs about 25 MiB.
const LIMIT_MIB: usize = 256;
/// Where the image is linked, unless a build changes `CONFIG_PHYSICAL_START`.
const LINKED_TEXT: u64 = IMAGE_AREA.start + (16 << 20);
const LONGEST_NAME: usize = 512;

/// A format in which a profile can be exported.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ProfileFormat {
    /// Volatility 3's intermediate symbol format.
    Isf,
    /// Rekall's JSON, which LibVMI has read the longest.
    LibVmi,
}

/// What stays the same through every boot of one build.
struct Build<'a> {
    graph: Graph<'a>,
    /// At their link-time addresses.
    symbols: BTreeMap<&'a str, u64>,
    /// With its line feed and its NUL.
    banner: Vec<u8>,
    /// The memory from the array `taint_flags` on.
    taint_flags: Vec<u8>,
}

/// JSON that fails to grow past the limit, since damaged types can multiply without end.
#[derive(Default)]
struct JsonBuffer(String);

impl fmt::Write for JsonBuffer {
    fn write_str(&mut self, more: &str) -> fmt::Result {
        self.0.push_str(more);
        if self.0.len() > LIMIT_MIB << 20 { Err(fmt::Error) } else { Ok(()) }
    }
}

impl JsonBuffer {
    /// Writes a JSON object, with `value` for each item behind its name.
    fn object<N: fmt::Display, T>(
        &mut self,
        items: impl IntoIterator<Item = (N, T)>,
        mut value: impl FnMut(&mut Self, T) -> fmt::Result,
    ) -> fmt::Result {
        use fmt::Write;
        self.write_char('{')?;
        for (index, (name, item)) in items.into_iter().enumerate() {
            write!(self, "{}\"{name}\":", if index == 0 { "" } else { "," })?;
            value(self, item)?;
        }
        self.write_char('}')
    }
}

/// Returns a name from the guest as text, if a compiler could have made it. Such a name needs no
/// escaping in JSON.
fn identifier(name: &[u8]) -> Option<&str> {
    let allowed = |byte: &u8| byte.is_ascii_alphanumeric() || b"_ .$".contains(byte);
    let is_one = (1..=LONGEST_NAME).contains(&name.len()) && name.iter().all(allowed);
    std::str::from_utf8(name).ok().filter(|_| is_one)
}

impl Kernel {
    /// The kernel's symbols and types, as the text of a profile.
    pub fn export(&self, format: ProfileFormat) -> Result<String, ExportError> {
        let blob = discovery::btf_blob(&self.memory, &self.symbols, self.release())
            .map_err(|_| ExportError::NoBtf)?;
        let graph = Graph::parse(&blob).ok_or(ExportError::Damaged)?;
        let mut banner = [0; 512];
        let at = self.symbol("linux_banner").ok_or(ExportError::Damaged)?;
        let length = self.space().read_some(at, &mut banner);
        let banner = [until_nul(&banner[..length]), &[0]].concat();
        let mut taint_flags = vec![0; PAGE as usize];
        let read =
            self.symbol("taint_flags").map(|at| self.space().read_some(at, &mut taint_flags));
        taint_flags.truncate(read.unwrap_or(0));
        let build = Build { graph, symbols: self.linked(), banner, taint_flags };
        let mut text = JsonBuffer::default();
        match format {
            ProfileFormat::Isf => isf::write(&build, &mut text),
            ProfileFormat::LibVmi => rekall::write(&build, &mut text),
        }
        .map_err(|_| ExportError::Damaged)?;
        Ok(text.0 + "\n")
    }

    fn linked(&self) -> BTreeMap<&str, u64> {
        let (slide, mut linked) = (self.slide(), BTreeMap::new());
        for (name, address) in self.symbols.by_precedence() {
            let moved = if address >= IMAGE_AREA.start { slide } else { 0 };
            if let Some(name) = identifier(name) {
                linked.entry(name).or_insert(address.wrapping_sub(moved));
            }
        }
        // LibVMI needs this for a file, and kallsyms leaves out what is no address in the image.
        if let Some(start) = linked.get("startup_64").map(|at| at.wrapping_sub(IMAGE_AREA.start)) {
            linked.entry("phys_startup_64").or_insert(start);
        }
        linked
    }

    /// How far KASLR moved the image. Volatility takes the VMCOREINFO note's word for it.
    fn slide(&self) -> u64 {
        let noted = || {
            let note = self.memory.field(self.symbol("vmcoreinfo_data")?.0, 0).ok()?;
            let mut text = [0; PAGE as usize];
            self.space().read(VirtAddr(note), &mut text).ok()?;
            let text = String::from_utf8_lossy(until_nul(&text));
            let value = text.lines().find_map(|line| line.strip_prefix("KERNELOFFSET="))?;
            u64::from_str_radix(value, 16).ok()
        };
        let text = || self.symbol("_text").or_else(|| self.symbol("_stext"));
        noted().or_else(|| Some(text()?.0.wrapping_sub(LINKED_TEXT))).unwrap_or(0)
    }
}
