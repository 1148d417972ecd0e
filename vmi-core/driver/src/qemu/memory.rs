//! Finds a guest's RAM in QEMU's process: mapped where it is shared, read through QEMU where not.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io::ErrorKind;
use std::ops::Range;
use std::os::unix::fs::MetadataExt;
use std::path::PathBuf;

use super::layout::{self, MapsLine};
use crate::{Backing, Error, Monitor, PhysAddr, Ram, Region};

/// A guest-physical range, and where it starts in QEMU's address space.
type HostRange = (Range<u64>, u64);

/// Finds the RAM of the QEMU behind a monitor.
pub fn find(qmp: &mut dyn Monitor) -> Result<Ram, Error> {
    let pieces = pieces(qmp)?;
    let (pid, areas) = process(qmp, &pieces)?;
    let mut mapped = HashMap::new();
    let mut region = |(range, host): &HostRange| {
        let shared = holding(&areas, *host).filter(|area| area.shared).and_then(|area| {
            let file = mapped.entry((area.device, area.inode)).or_insert_with(|| map(pid, area));
            Some((file.clone()?, host - area.addresses.start + area.offset))
        });
        let (backing, offset) = shared.unwrap_or((Backing::process(pid), *host));
        Region { start: PhysAddr(range.start), length: range.end - range.start, backing, offset }
    };
    let ram = Ram::new(pieces.iter().map(&mut region).collect());
    // Yama can forbid reading a process that the same user runs.
    if pieces.iter().any(|(range, _)| ram.read_u64(PhysAddr(range.start)).is_err()) {
        return Err(Error::MemoryDenied(pid));
    }
    Ok(ram)
}

fn pieces(qmp: &mut dyn Monitor) -> Result<Vec<HostRange>, Error> {
    let backends = qmp.ask("query-memdev")?;
    let backends = backends.as_array().into_iter().flatten();
    let mut names: Vec<_> = backends.filter_map(|backend| backend["id"].as_str()).collect();
    // Before QEMU 5.0 the default RAM is not a backend.
    names.push("pc.ram");
    let mut pieces: Vec<HostRange> = Vec::new();
    for range in layout::ram_ranges(&qmp.human("info mtree")?, &names) {
        let answer = qmp.human(&format!("gpa2hva {:#x}", range.start))?;
        let Some(host) = layout::host_address(&answer, &names) else { continue };
        match pieces.last_mut() {
            Some((last, at)) if last.end == range.start && *at + last.end - last.start == host => {
                last.end = range.end;
            }
            _ => pieces.push((range, host)),
        }
    }
    if pieces.is_empty() { Err(Error::Answer("info mtree")) } else { Ok(pieces) }
}

/// Finds QEMU's process and its mappings.
///
/// The socket's peer is QEMU unless another process made the socket, and a vCPU's thread id is
/// valid here unless QEMU has its own PID namespace. So both are tried, and the one that maps the
/// guest's RAM is taken.
fn process(qmp: &mut dyn Monitor, pieces: &[HostRange]) -> Result<(i32, Vec<MapsLine>), Error> {
    let thread = qmp.ask("query-cpus-fast")?[0]["thread-id"].as_i64();
    let mut error = Error::NoProcess;
    for pid in qmp.process_id().into_iter().chain(thread.map(|id| id as i32)) {
        match fs::read(format!("/proc/{pid}/maps")) {
            Ok(maps) => {
                let areas = layout::areas(&String::from_utf8_lossy(&maps));
                if pieces.iter().all(|(_, host)| holding(&areas, *host).is_some()) {
                    return Ok((pid, areas));
                }
            }
            Err(cause) if cause.kind() == ErrorKind::PermissionDenied => {
                if matches!(error, Error::NoProcess) {
                    error = Error::MemoryDenied(pid);
                }
            }
            Err(_) => {}
        }
    }
    Err(error)
}

fn holding(areas: &[MapsLine], address: u64) -> Option<&MapsLine> {
    areas.iter().find(|area| area.addresses.contains(&address))
}

/// Opens the file behind an area even if it has no name. `map_files` needs root; `fd` does not.
fn map(pid: i32, area: &MapsLine) -> Option<Backing> {
    let Range { start, end } = area.addresses;
    let by_address = PathBuf::from(format!("/proc/{pid}/map_files/{start:x}-{end:x}"));
    let descriptors = fs::read_dir(format!("/proc/{pid}/fd")).into_iter().flatten().flatten();
    let by_descriptor = descriptors.map(|entry| entry.path()).filter(|path| {
        fs::metadata(path).is_ok_and(|file| (file.dev(), file.ino()) == (area.device, area.inode))
    });
    let file = [by_address].into_iter().chain(by_descriptor).find_map(|p| File::open(p).ok())?;
    Backing::map(file).ok()
}
