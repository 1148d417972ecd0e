//! One domain, by its id. A guest that reboots comes back as another.

use super::api::{Host, Info, XenHandle, check};
use super::store::Store;
use crate::error::xen::Error;
use crate::{RunState, VcpuState};

const TESTED_VERSION: &str = "4.17";
const DEAD: u32 = 1 << 0;
/// HVM or PVH.
const TRANSLATED: u32 = 1 << 1;
const SHUT_DOWN: u32 = 1 << 2;
const PAUSED: u32 = 1 << 3;
const REASON_SHIFT: u32 = 16;
const REBOOT: u8 = 1;
const SUSPEND: u8 = 2;
/// `HVM_SAVE_CODE(CPU)`, and the words of `hvm_hw_cpu` with `cr0`, `cr3`, `cr4` and `idtr_base`.
const CPU_RECORD: (u16, [usize; 4]) = (2, [82, 84, 85, 109]);

/// A domain of this host's Xen.
#[derive(Clone, Copy, Debug)]
pub struct XenDomain {
    pub(super) host: &'static Host,
    pub id: u32,
}

impl XenDomain {
    /// Names a domain by its id, without checking that it exists.
    pub fn with_id(id: u32) -> Result<Self, Error> {
        Ok(Self { host: Host::get()?, id })
    }

    /// Finds a running domain by its name or its id, as `xl` does.
    pub fn find(name: &str) -> Result<Self, crate::Error> {
        let host = Host::get()?;
        let store = Store::open(host)?;
        let mut id = 0;
        while let Some(info) = first_from(host, id)? {
            id = info.id.into();
            let named = name.parse() == Ok(id) || store.name_of(id).is_some_and(|it| it == name);
            if named && info.flags & (DEAD | SHUT_DOWN) == 0 {
                return match info.flags & TRANSLATED {
                    0 => Err(Error::Paravirtual(name.into()).into()),
                    _ => Ok(Self { host, id }),
                };
            } else if named
                && info.flags & DEAD == 0
                && (info.flags >> REASON_SHIFT) as u8 == SUSPEND
            {
                // It runs on after a checkpoint, or a migration that fails.
                return Err(crate::Error::Ended);
            }
            id += 1;
        }
        Err(crate::Error::NoDomain(name.into()))
    }

    /// Xen's version, such as 4.17.
    pub fn version(&self) -> &'static str {
        &self.host.version
    }

    /// Names what is untested about this host. Only one version of Xen has been tested, and only
    /// under emulation.
    pub fn untried(&self) -> String {
        match self.version() {
            TESTED_VERSION => "Xen on real hardware".into(),
            version => format!("Xen {version}"),
        }
    }

    pub(super) fn info(&self) -> Result<Info, crate::Error> {
        let info = first_from(self.host, self.id)?;
        info.filter(|it| u32::from(it.id) == self.id && it.flags & DEAD == 0)
            .ok_or(crate::Error::Ended)
    }

    pub(super) fn vcpu_count(&self) -> Result<u32, crate::Error> {
        Ok(self.info()?.last_vcpu.wrapping_add(1))
    }

    /// The paging state of a vCPU. Xen has none for one that is offline.
    pub(super) fn vcpu_state(&self, vcpu: u16) -> Option<VcpuState> {
        let ((code, at), mut record) = (CPU_RECORD, [0u64; 256]);
        let (to, size) = (record.as_mut_ptr().cast(), size_of_val(&record) as u32);
        let read = self.host.api.xc_domain_hvm_getcontext_partial;
        // SAFETY: Xen writes at most `size` bytes.
        let status = unsafe { read(self.host.control, self.id, code, vcpu, to, size) };
        let [cr0, cr3, cr4, idt_base] = at.map(|word| record[word]);
        (status == 0).then_some(VcpuState { cr0, cr3, cr4, idt_base })
    }

    /// Calls one of the many functions that take only the handle and the id.
    pub(super) fn call(
        &self,
        function: unsafe extern "C" fn(XenHandle, u32) -> i32,
        doing: &'static str,
    ) -> Result<(), Error> {
        // SAFETY: the handle is open, and Xen checks the id.
        check(unsafe { function(self.host.control, self.id) }, doing).map(drop)
    }

    /// Pauses the domain. Xen counts pauses, so each needs an [`unpause`](Self::unpause) of its
    /// own.
    pub(super) fn pause(&self) -> Result<(), Error> {
        self.call(self.host.api.xc_domain_pause, "pause the domain")
    }

    pub(super) fn unpause(&self) -> Result<(), Error> {
        self.call(self.host.api.xc_domain_unpause, "resume the domain")
    }

    pub(super) fn run_state(&self) -> Result<RunState, crate::Error> {
        Ok(match self.info()?.flags & (SHUT_DOWN | PAUSED) {
            0 => RunState::Running,
            PAUSED => RunState::Paused,
            _ => RunState::Other,
        })
    }

    /// Whether the domain has shut down to reboot. It fails if it has for another reason.
    pub(super) fn is_rebooting(&self) -> Result<bool, crate::Error> {
        match self.info()?.flags {
            flags if flags & SHUT_DOWN == 0 => Ok(false),
            flags if (flags >> REASON_SHIFT) as u8 == REBOOT => Ok(true),
            _ => Err(crate::Error::Ended),
        }
    }
}

fn first_from(host: &Host, id: u32) -> Result<Option<Info>, Error> {
    let mut info = Info::default();
    // SAFETY: there is room for the one entry that is asked for.
    let found = unsafe { (host.api.xc_domain_getinfolist)(host.control, id, 1, &mut info) };
    Ok((check(found, "list the domains")? == 1).then_some(info))
}
