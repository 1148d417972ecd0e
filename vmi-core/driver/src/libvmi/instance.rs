//! One guest's `vmi_instance_t`.

use std::ffi::CString;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::ptr::{null, null_mut};
use std::sync::{Mutex, PoisonError};

use super::api::{Api, InitData, SUCCESS, Vmi};
use crate::VcpuState;
use crate::error::libvmi::Error;
use crate::mapping::populated;
use crate::ram::ExternalRam;

const BY_NAME: u64 = 1;
/// LibVMI's `VMI_INIT_EVENTS`.
pub const WITH_EVENTS: u64 = 4;
const KVMI_SOCKET: u64 = 2;
/// `CR0`, `CR3`, `CR4` and `IDTR_BASE`.
const REGISTERS: [u64; 4] = [18, 20, 21, 55];

/// The driver that LibVMI uses, as `vmi_mode_t`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mode {
    Xen,
    Kvm,
    File,
    Bareflank,
}

/// An open guest, behind the lock that LibVMI needs.
#[derive(Debug)]
pub struct Instance {
    pub api: &'static Api,
    pub mode: Mode,
    /// The RAM file, if the guest is one. It is used only to find holes, which a scan then skips.
    file: Option<File>,
    /// LibVMI takes no locks of its own.
    vmi: Mutex<Vmi>,
    /// A second instance, used while the first is locked. A poller takes the lock again at once,
    /// and would keep every other reader waiting.
    spare: Option<Mutex<Vmi>>,
}

// SAFETY: the instance is used only under its lock, and is tied to no thread.
unsafe impl Send for Instance {}
// SAFETY: as above.
unsafe impl Sync for Instance {}

impl Instance {
    /// Opens a guest. `target` is a file, a domain's name, or `NAME,kvmi=SOCKET`.
    pub fn open(target: &str, flags: u64) -> Result<Self, crate::Error> {
        let (api, refused) = (Api::get()?, || Error::Refused(target.into()));
        let (name, socket) = target.split_once(",kvmi=").unwrap_or((target, ""));
        let file = if socket.is_empty() { as_file(name)? } else { None };
        let mut mode = match socket {
            "" => file.as_ref().map(|_| Mode::File),
            _ => Some(Mode::Kvm),
        };
        let [name, socket] = [name, socket].map(CString::new);
        let (name, socket) = name.ok().zip(socket.ok()).ok_or_else(refused)?;
        let data = InitData { count: 1, kind: KVMI_SOCKET, value: socket.as_ptr() };
        let data = if socket.is_empty() { null() } else { &raw const data };
        let (flags, mut found) = (flags | BY_NAME, -1);
        if mode.is_none() {
            // SAFETY: the name is a C string, and the result is one integer.
            unsafe {
                (api.vmi_get_access_mode)(null_mut(), name.as_ptr(), flags, data, &mut found)
            };
            let modes = [Mode::Xen, Mode::Kvm, Mode::File, Mode::Bareflank];
            mode = modes.into_iter().find(|&mode| mode as i32 == found);
        }
        let mode = mode.ok_or_else(|| crate::Error::NoDomain(target.into()))?;
        let init = || {
            let mut vmi = null_mut();
            // SAFETY: the name and the data outlive the call, which copies what it keeps.
            let status = unsafe {
                (api.vmi_init)(&mut vmi, mode as i32, name.as_ptr(), flags, data, null_mut())
            };
            (status == SUCCESS).then(|| Mutex::new(vmi))
        };
        let vmi = init().ok_or_else(refused)?;
        // A domain has one event ring, and KVMi one connection.
        let allows_two = flags & WITH_EVENTS == 0 && matches!(mode, Mode::Xen | Mode::File);
        Ok(Self { api, mode, file, vmi, spare: allows_two.then(init).flatten() })
    }

    /// Calls `work` with the instance locked.
    pub fn with<T>(&self, work: impl FnOnce(Vmi) -> T) -> T {
        let other = self.spare.as_ref().unwrap_or(&self.vmi);
        let locked = self.vmi.try_lock().or_else(|_| other.lock());
        work(*locked.unwrap_or_else(PoisonError::into_inner))
    }

    /// Calls one of the functions that take only the instance.
    pub fn call<T>(&self, function: unsafe extern "C" fn(Vmi) -> T) -> T {
        // SAFETY: the instance is open and locked.
        self.with(|vmi| unsafe { function(vmi) })
    }

    /// The paging state of a vCPU, if the driver has its registers.
    pub fn vcpu_state(&self, vcpu: u32) -> Option<VcpuState> {
        let [cr0, cr3, cr4, idt_base] = REGISTERS.map(|register| {
            let (read, mut value) = (self.api.vmi_get_vcpureg, 0);
            // SAFETY: the instance is open and locked, and the result is one word.
            let status = self.with(|vmi| unsafe { read(vmi, &mut value, register, vcpu.into()) });
            (status == SUCCESS).then_some(value)
        });
        Some(VcpuState { cr0: cr0?, cr3: cr3?, cr4: cr4?, idt_base: idt_base? })
    }
}

/// Opens `name` if it is a file, or gives `None` if it may be a domain's name, which never has a
/// slash. Only a regular file will do, since LibVMI would wait for ever on a pipe.
fn as_file(name: &str) -> Result<Option<File>, Error> {
    let opened = std::fs::metadata(name).and_then(|it| match it.is_file() && it.len() > 0 {
        true => File::open(name),
        false => Err(io::Error::other("it is empty, or not a regular file")),
    });
    match opened {
        Err(cause) if name.contains('/') => Err(Error::NoFile(name.into(), cause)),
        opened => Ok(opened.ok()),
    }
}

impl ExternalRam for Instance {
    fn read(&self, offset: u64, buffer: &mut [u8]) -> Option<()> {
        let (length, to) = (buffer.len(), buffer.as_mut_ptr());
        // SAFETY: the instance is open and locked, and LibVMI writes at most `length` bytes.
        let status = self.with(|vmi| unsafe {
            // On Xen the cache holds mappings. Elsewhere it holds copies, which go stale.
            if self.mode != Mode::Xen {
                (self.api.vmi_pagecache_flush)(vmi);
            }
            (self.api.vmi_read_pa)(vmi, offset, length, to, null_mut())
        });
        (status == SUCCESS).then_some(())
    }

    fn write(&self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let (write, from) = (self.api.vmi_write_pa, bytes.as_ptr());
        // SAFETY: the instance is open and locked, and LibVMI only reads `bytes`.
        match self.with(|vmi| unsafe { write(vmi, offset, bytes.len(), from, null_mut()) }) {
            SUCCESS => Ok(()),
            _ => Err(io::Error::other(Error::Failed("write to this guest"))),
        }
    }

    fn is_mapped(&self) -> bool {
        false
    }

    fn populated(&self, within: Range<u64>) -> Vec<Range<u64>> {
        match &self.file {
            Some(file) => populated(file, within),
            None => vec![within],
        }
    }
}

impl Drop for Instance {
    fn drop(&mut self) {
        for vmi in std::iter::once(&mut self.vmi).chain(&mut self.spare) {
            let vmi = *vmi.get_mut().unwrap_or_else(PoisonError::into_inner);
            // SAFETY: the instance is open, and is not used again.
            unsafe { (self.api.vmi_destroy)(vmi) };
        }
    }
}
