//! The functions of Xen's libraries that we call, as Xen 4.17's headers declare them.

use std::ffi::{c_char, c_int, c_uint, c_void};
use std::sync::OnceLock;
use std::{fs, io};

use crate::error::xen::Error;
use crate::library::functions;

/// A handle of one of Xen's libraries.
pub type XenHandle = *mut c_void;

functions!(Api {
    fn xc_interface_open(*const Logger, *const Logger, c_uint) -> XenHandle;
    fn xc_domain_getinfolist(XenHandle, u32, c_uint, *mut Info) -> c_int;
    fn xc_domain_pause(XenHandle, u32) -> c_int;
    fn xc_domain_unpause(XenHandle, u32) -> c_int;
    fn xc_domain_nr_gpfns(XenHandle, u32, *mut u64) -> c_int;
    fn xc_domain_get_pod_target(XenHandle, u32, *mut u64, *mut u64, *mut u64) -> c_int;
    fn xc_domain_hvm_getcontext_partial(XenHandle, u32, u16, u16, *mut c_void, u32) -> c_int;
    fn xc_vm_event_get_version(XenHandle) -> c_int;
    fn xc_monitor_enable(XenHandle, u32, *mut u32) -> *mut c_void;
    fn xc_monitor_disable(XenHandle, u32) -> c_int;
    fn xc_monitor_resume(XenHandle, u32) -> c_int;
    fn xc_monitor_software_breakpoint(XenHandle, u32, bool) -> c_int;
    fn xenforeignmemory_open(*const Logger, c_uint) -> XenHandle;
    fn xenforeignmemory_map(XenHandle, u32, c_int, usize, *const u64, *mut c_int) -> *mut c_void;
    fn xenevtchn_open(*const Logger, c_uint) -> XenHandle;
    fn xenevtchn_close(XenHandle) -> c_int;
    fn xenevtchn_fd(XenHandle) -> c_int;
    fn xenevtchn_bind_interdomain(XenHandle, u32, u32) -> c_int;
    fn xenevtchn_pending(XenHandle) -> c_int;
    fn xenevtchn_unmask(XenHandle, u32) -> c_int;
    fn xenevtchn_notify(XenHandle, u32) -> c_int;
    fn xendevicemodel_open(*const Logger, c_uint) -> XenHandle;
    fn xendevicemodel_inject_event(XenHandle, u16, c_int, u8, u8, u32, u8, u64) -> c_int;
    fn xs_open(u64) -> XenHandle;
    fn xs_close(XenHandle);
    fn xs_read(XenHandle, u32, *const c_char, *mut c_uint) -> *mut c_void;
});

/// What Xen says of a domain. `xen_domctl_getdomaininfo`, with room for what later versions add.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default)]
pub struct Info {
    pub id: u16,
    pub flags: u32,
    _pages: u64,
    pub max_pages: u64,
    _counters: [u64; 5],
    _online_vcpus: u32,
    pub last_vcpu: u32,
    _rest: [u64; 32],
}

/// `xentoollog_logger`: for messages, for progress, and to destroy it.
#[repr(C)]
pub struct Logger([extern "C" fn(); 3]);

/// A logger that drops everything. Without it the libraries print their errors beside ours.
pub static NULL_LOGGER: Logger = Logger([ignore; 3]);

extern "C" fn ignore() {}

/// The libraries, and their handles to the hypervisor. They last as long as the process.
#[derive(Debug)]
pub struct Host {
    pub api: Api,
    /// Such as `4.17`.
    pub version: String,
    pub control: XenHandle,
    pub memory: XenHandle,
    pub devices: XenHandle,
}

// SAFETY: Xen's libraries let threads share these handles.
unsafe impl Send for Host {}
// SAFETY: as above.
unsafe impl Sync for Host {}

impl Host {
    /// Loads the libraries and opens the handles, once.
    pub fn get() -> Result<&'static Self, Error> {
        static HOST: OnceLock<Host> = OnceLock::new();
        match HOST.get() {
            Some(host) => Ok(host),
            None => Self::open().map(|host| HOST.get_or_init(|| host)),
        }
    }

    fn open() -> Result<Self, Error> {
        let part = |name| fs::read_to_string(format!("/sys/hypervisor/version/{name}"));
        let (Ok(major), Ok(minor)) = (part("major"), part("minor")) else {
            return Err(Error::NotXen);
        };
        let version = format!("{}.{}", major.trim(), minor.trim());
        // libxenctrl works only with the hypervisor of its own version.
        let api = Api::load(&[
            &format!("libxenctrl.so.{version}"),
            "libxenforeignmemory.so.1",
            "libxenevtchn.so.1",
            "libxendevicemodel.so.1",
            "libxenstore.so.4",
        ])
        .map_err(|cause| Error::NoLibrary { version: version.clone(), cause })?;
        // SAFETY: the logger is static, and no flags are given.
        let (control, memory, devices) = unsafe {
            (
                opened((api.xc_interface_open)(&NULL_LOGGER, &NULL_LOGGER, 0))?,
                opened((api.xenforeignmemory_open)(&NULL_LOGGER, 0))?,
                opened((api.xendevicemodel_open)(&NULL_LOGGER, 0))?,
            )
        };
        Ok(Self { api, version, control, memory, devices })
    }
}

/// A null handle becomes an error that says how to get access.
pub fn opened(handle: XenHandle) -> Result<XenHandle, Error> {
    if handle.is_null() { Err(Error::Denied(io::Error::last_os_error())) } else { Ok(handle) }
}

/// A negative status becomes an error that says what we were doing.
pub fn check(status: c_int, doing: &'static str) -> Result<u32, Error> {
    u32::try_from(status).map_err(|_| Error::last(doing))
}

#[cfg(test)]
mod tests {
    use std::mem::offset_of;

    use super::Info;

    #[test]
    fn a_domains_facts_lie_where_xens_header_has_them() {
        let offsets = [offset_of!(Info, flags), offset_of!(Info, max_pages)];
        assert_eq!((offsets, offset_of!(Info, last_vcpu)), ([4, 16], 68));
    }
}
