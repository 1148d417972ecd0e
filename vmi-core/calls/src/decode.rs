//! One walk over a call's signature, which either fetches its memory or writes its line.

use std::ops::Range;

use uw_record::{Call, Fetch, Invocation, Phase};

use crate::areas::{identity, multiplexed};
use crate::errors::{EBADF, EFAULT, Failure};
use crate::names::{self, Name};
use crate::numerals::{Hex, Octal};
use crate::printer::{Notation, Printer, Separator, Style};
use crate::reader::MemorySource;
use crate::signature::{Arg, Reads, Returns};

/// Where `= result` starts, unless the line is already longer.
const RESULT_COLUMN: usize = 40;

/// Asks for what [`render`] will need from this phase of the call, and says whether all of it could
/// be read. It does not allocate.
///
/// A page that the process has not touched cannot be read at entry, but the call itself brings it
/// in. So when the entry was incomplete, fetch it again at the exit.
pub fn fetch(invocation: &Invocation, phase: Phase, style: Style, fetch: &mut impl Fetch) -> bool {
    match names::entry(invocation.abi, names::slot(invocation.number)).reads {
        Reads::Nothing => true,
        Reads::Descriptors if !style.paths => true,
        _ => {
            let mut p = Printer::new(invocation, style, MemorySource::Live(fetch, phase), None);
            decode(&mut p);
            !p.reader.lacking
        }
    }
}

/// Appends the call as strace shows it: `openat(AT_FDCWD, "/etc/passwd", O_RDONLY) = 3`.
///
/// The result is aligned counting from the start of the line that `out` ends in.
pub fn render(call: &Call, style: Style, out: &mut String) {
    let source = MemorySource::Kept(&call.data);
    decode(&mut Printer::new(&call.invocation, style, source, Some(out)));
}

/// The same in another notation. It also gives where in `out` each of the `arguments` lies.
pub fn render_in(
    notation: Notation,
    call: &Call,
    style: Style,
    out: &mut String,
    arguments: &mut Vec<Range<usize>>,
) {
    arguments.clear();
    let p = Printer::new(&call.invocation, style, MemorySource::Kept(&call.data), Some(out));
    decode(&mut Printer { notation, arguments: Some(arguments), ..p });
}

/// The addresses of the paths that a call takes or gives.
pub fn path_arguments(call: &Call) -> Vec<u64> {
    let mut paths = Vec::new();
    let p = Printer::new(&call.invocation, Style::default(), MemorySource::Kept(&call.data), None);
    decode(&mut Printer { paths: Some(&mut paths), ..p });
    paths
}

/// Whether [`render`] has the result and all the memory that it wants.
pub fn is_complete(call: &Call, style: Style) -> bool {
    let mut p = Printer::new(&call.invocation, style, MemorySource::Kept(&call.data), None);
    let returns = decode(&mut p);
    // What the kernel could not read either is not missing.
    let has_memory = !p.reader.lacking || matches!(p.error(), Some(EFAULT | EBADF));
    has_memory && (call.invocation.ret.is_some() || matches!(returns, Returns::Never))
}

fn decode(p: &mut Printer<'_>) -> Returns {
    let entry = multiplexed::unpack(p);
    match entry.name {
        Some(name) => put!(p, "{name}("),
        None => put!(p, "{}(", Name(p.call.abi, p.call.number)),
    }
    arguments(p, entry.signature.args, &mut Separator::new(", "));
    put!(p, ") ");
    p.line.pad_to(RESULT_COLUMN);
    put!(p, "= ");
    result(p.at_exit(), entry.signature.returns);
    entry.signature.returns
}

fn arguments(p: &mut Printer<'_>, args: &[Arg], comma: &mut Separator) {
    for arg in args {
        let next = p.index + arg.registers(p.call.abi);
        let is_shown = !matches!(arg, Arg::Skip | Arg::Choose(..));
        if is_shown {
            comma.put(p);
        }
        let start = p.line.position();
        argument(p.at_entry(), arg, comma);
        if let Some(arguments) = p.arguments.as_mut().filter(|_| is_shown) {
            arguments.push(start..p.line.position());
        }
        p.index = next;
    }
}

fn argument(p: &mut Printer<'_>, arg: &Arg, comma: &mut Separator) {
    let value = p.near(0);
    let wide = |p: &Printer<'_>| if p.is_i386() { value | p.near(1) << 32 } else { value };
    match *arg {
        Arg::Int => put!(p, "{}", value as i32),
        Arg::Uint => put!(p, "{}", value as u32),
        Arg::Long => put!(p, "{}", p.long(value)),
        Arg::Ulong => put!(p, "{value}"),
        Arg::HexInt => put!(p, "{}", Hex(value & 0xffff_ffff)),
        Arg::HexLong => put!(p, "{}", Hex(value)),
        Arg::Pointer => p.address(value),
        Arg::Wide => put!(p, "{}", wide(p) as i64),
        Arg::UnsignedWide => put!(p, "{}", wide(p)),
        Arg::Id => identity::id(p, value),
        Arg::Mode => put!(p, "{}", Octal(value & 0xffff)),
        Arg::Flags(set) => put!(p, "{}", set.flags(value as u32)),
        Arg::LongFlags(set) => put!(p, "{}", set.flags(value)),
        Arg::Named(set) => put!(p, "{}", set.one(value as u32)),
        Arg::Scalar(show) | Arg::Memory(show) => show(p, value),
        Arg::Skip => {}
        Arg::Fd => p.descriptor(value as i32),
        Arg::DirFd => p.folder(value as i32),
        Arg::Path => p.path(value),
        Arg::Text => p.text(value),
        Arg::Sent => p.buffer(value, p.near(1)),
        Arg::Received => {
            let length = p.success().unwrap_or(0);
            p.at_exit().buffer(value, length);
        }
        Arg::In(shape) => p.shape(value, shape),
        Arg::Out(shape) => p.at_exit().shape(value, shape),
        Arg::Choose(_, choose) => arguments(p, choose(p), comma),
    }
}

fn result(p: &mut Printer<'_>, returns: Returns) {
    let Some(value) = p.success() else {
        return match p.error() {
            Some(error) => put!(p, "{}", Failure(error)),
            None => put!(p, "?"),
        };
    };
    match returns {
        Returns::Decimal | Returns::Never => put!(p, "{value}"),
        Returns::Location => put!(p, "{}", Hex(value)),
        Returns::Descriptor => p.descriptor(value as i32),
        Returns::Noted(show) => show(p, value),
    }
}
