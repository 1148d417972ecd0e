//! The signatures of all calls, one file to an area, each with the decoders of its structures.

use uw_record::Abi;

use crate::signature::Arg::HexLong;
use crate::signature::{CallSignature, Returns};

mod aio;
mod clone;
mod event;
mod fcntl;
mod file;
mod futex;
pub mod identity;
mod io;
mod ioctl;
mod ipc;
mod memory;
mod message;
mod mount;
pub mod multiplexed;
mod prctl;
mod process;
pub mod signal;
mod sockaddr;
mod socket;
mod stat;
mod system;
mod terminal;
mod time;

/// The signature of a call that no table has.
pub const UNKNOWN: CallSignature =
    CallSignature { names: &[], args: &[HexLong; 6], returns: Returns::Decimal };

const SHARED: &[&[CallSignature]] = &[
    aio::CALLS,
    clone::CALLS,
    event::CALLS,
    fcntl::CALLS,
    file::CALLS,
    futex::CALLS,
    identity::CALLS,
    io::CALLS,
    ioctl::CALLS,
    ipc::CALLS,
    memory::CALLS,
    message::CALLS,
    mount::CALLS,
    multiplexed::CALLS,
    prctl::CALLS,
    process::CALLS,
    signal::CALLS,
    socket::CALLS,
    stat::CALLS,
    system::CALLS,
    time::CALLS,
];

/// Calls that take other arguments on i386 than their namesakes on x86-64.
const I386: &[&[CallSignature]] = &[event::I386, io::I386, memory::I386];

/// Every signature of an ABI. Of two for one name, the later holds.
pub fn signatures(abi: Abi) -> impl Iterator<Item = &'static CallSignature> {
    SHARED.iter().chain(if abi == Abi::I386 { I386 } else { &[] }).copied().flatten()
}
