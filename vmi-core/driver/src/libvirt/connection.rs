//! Safe handles to libvirt's daemon and to one of its domains.

use std::ffi::{CStr, CString, c_char, c_int, c_longlong, c_uint};
use std::os::fd::{AsRawFd, BorrowedFd};
use std::ptr::{null, null_mut};
use std::sync::mpsc::SyncSender;

use super::api::{Api, Pointer, WithFiles};
use crate::Error;

/// `VIR_ERR_NO_DOMAIN` and `VIR_DOMAIN_EVENT_ID_LIFECYCLE`
const NO_DOMAIN: c_int = 42;
const LIFECYCLE: c_int = 0;

type Deregister = unsafe extern "C" fn(Pointer, c_int) -> c_int;

/// A domain as libvirt lists it.
#[derive(Clone, Debug)]
pub struct Listed {
    pub name: CString,
    pub uuid: CString,
    /// libvirt's id, which is new for each QEMU process. `None` if the domain is shut off.
    pub run: Option<u32>,
}

/// A connection to libvirt's daemon.
pub struct Connection {
    api: &'static Api,
    pointer: Pointer,
    callbacks: Vec<(Deregister, c_int)>,
}

/// A domain on one connection, which libvirt keeps open for as long as this lasts.
pub struct DomainHandle {
    api: &'static Api,
    pointer: Pointer,
}

// SAFETY: libvirt's objects may be used from any thread.
unsafe impl Send for Connection {}
// SAFETY: as above.
unsafe impl Send for DomainHandle {}

impl Connection {
    /// Connects to a URI, or to libvirt's default if it is empty, as virsh does.
    pub fn open(uri: &CStr) -> Result<Self, Error> {
        let api = Api::get()?;
        // SAFETY: the argument is null or a string.
        let pointer =
            unsafe { (api.virConnectOpen)(if uri == c"" { null() } else { uri.as_ptr() }) };
        if pointer.is_null() {
            return Err(Error::LibvirtUnreachable(api.last_error()));
        }
        Ok(Self { api, pointer, callbacks: Vec::new() })
    }

    /// Whether the daemon is still there.
    pub fn is_alive(&self) -> bool {
        // SAFETY: the connection is open.
        unsafe { (self.api.virConnectIsAlive)(self.pointer) == 1 }
    }

    /// Lists every domain, running or not.
    pub fn domains(&self) -> Result<Vec<Listed>, Error> {
        let (api, mut array) = (self.api, null_mut());
        // SAFETY: on success `array` holds `count` domains, and it and they are ours to free.
        unsafe {
            let count = api.check((api.virConnectListAllDomains)(self.pointer, &mut array, 0))?;
            let handle = |at| DomainHandle { api, pointer: *array.add(at) };
            let handles: Vec<_> = (0..count as usize).map(handle).collect();
            libc::free(array.cast());
            handles.iter().map(DomainHandle::listed).collect()
        }
    }

    /// Looks a domain up by its UUID or else by its name.
    pub(super) fn find(&self, name: &CStr) -> Result<Option<DomainHandle>, Error> {
        let api = self.api;
        for look_up in [api.virDomainLookupByUUIDString, api.virDomainLookupByName] {
            // SAFETY: the connection is open, and the name is a string.
            let pointer = unsafe { look_up(self.pointer, name.as_ptr()) };
            if !pointer.is_null() {
                return Ok(Some(DomainHandle { api, pointer }));
            }
        }
        // SAFETY: it takes nothing.
        let is_absent = unsafe { (api.virGetLastErrorCode)() } == NO_DOMAIN;
        if is_absent { Ok(None) } else { Err(Error::Libvirt(api.last_error())) }
    }

    /// Sends to `signal` whenever any domain starts, stops, pauses or resumes.
    pub fn on_lifecycle(&mut self, signal: SyncSender<()>) -> Result<(), Error> {
        extern "C" fn on_event(_: Pointer, _: Pointer, _: c_int, _: c_int, data: Pointer) -> c_int {
            send_signal(data);
            0
        }
        let (register, data) = (self.api.virConnectDomainEventRegisterAny, callback_data(signal));
        // SAFETY: the connection is open, and both callbacks take `data` for what it is.
        let id =
            unsafe { register(self.pointer, null_mut(), LIFECYCLE, on_event, data, free_data) };
        self.callbacks.push((self.api.virConnectDomainEventDeregisterAny, self.api.check(id)?));
        Ok(())
    }

    /// Sends to `signal` whenever this domain is reset.
    pub(super) fn on_reset(
        &mut self,
        of: &DomainHandle,
        signal: SyncSender<()>,
    ) -> Result<(), Error> {
        type CText = *const c_char;
        extern "C" fn on_event(
            _: Pointer,
            _: Pointer,
            _: CText,
            _: c_longlong,
            _: c_uint,
            _: CText,
            data: Pointer,
        ) {
            send_signal(data);
        }
        let (api, event, data) = (self.api, c"RESET".as_ptr(), callback_data(signal));
        let register = api.virConnectDomainQemuMonitorEventRegister;
        // SAFETY: the connection is open, and both callbacks take `data` for what it is.
        let id = unsafe { register(self.pointer, of.pointer, event, on_event, data, free_data, 0) };
        self.callbacks.push((api.virConnectDomainQemuMonitorEventDeregister, api.check(id)?));
        Ok(())
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // SAFETY: the connection is open, and is not used again.
        unsafe {
            self.callbacks.iter().for_each(|(deregister, id)| _ = deregister(self.pointer, *id));
            (self.api.virConnectClose)(self.pointer);
        }
    }
}

fn callback_data(signal: SyncSender<()>) -> Pointer {
    Box::into_raw(Box::new(signal)).cast()
}

/// Sends the signal of a callback. It runs on libvirt's only event thread, and so never waits.
fn send_signal(data: Pointer) {
    // SAFETY: `data` is from `callback_data`, and libvirt frees it only after the last callback.
    let _ = unsafe { &*data.cast::<SyncSender<()>>() }.try_send(());
}

extern "C" fn free_data(data: Pointer) {
    // SAFETY: as above, and libvirt calls this once.
    drop(unsafe { Box::from_raw(data.cast::<SyncSender<()>>()) });
}

impl DomainHandle {
    /// The domain's name, UUID and id, as they were when it was looked up.
    pub fn listed(&self) -> Result<Listed, Error> {
        let (api, mut uuid) = (self.api, [0; 37]);
        // SAFETY: the handle is valid and has a name, and a UUID takes 37 bytes with its NUL.
        unsafe {
            api.check((api.virDomainGetUUIDString)(self.pointer, uuid.as_mut_ptr()))?;
            Ok(Listed {
                name: CStr::from_ptr((api.virDomainGetName)(self.pointer)).into(),
                uuid: CStr::from_ptr(uuid.as_ptr()).into(),
                run: Some((api.virDomainGetID)(self.pointer)).filter(|&id| id != c_uint::MAX),
            })
        }
    }

    /// The domain's live definition.
    pub fn xml(&self) -> Result<String, Error> {
        // SAFETY: the handle is valid, and the answer is null or ours to free.
        unsafe { self.take_text((self.api.virDomainGetXMLDesc)(self.pointer, 0)) }
    }

    /// Whether a command would have to wait for a job of libvirt's. QEMU is not asked.
    pub fn is_busy(&self) -> Result<bool, Error> {
        // A state and its details, which are both 0 when all is free, and then a time.
        let mut info = [0; 2];
        // SAFETY: the handle is valid, and `info` has the size of virDomainControlInfo.
        let status = unsafe { (self.api.virDomainGetControlInfo)(self.pointer, &mut info, 0) };
        self.api.check(status)?;
        Ok(info[0] != 0)
    }

    /// The names of the snapshots that libvirt knows of.
    pub fn snapshots(&self) -> Result<Vec<String>, Error> {
        // SAFETY: the handle is valid.
        let room = self.api.check(unsafe { (self.api.virDomainSnapshotNum)(self.pointer, 0) })?;
        let mut names = vec![null_mut(); room as usize + 1];
        let list = self.api.virDomainSnapshotListNames;
        // SAFETY: there is room for so many names.
        let count = self.api.check(unsafe { list(self.pointer, names.as_mut_ptr(), room, 0) })?;
        // SAFETY: each name that was filled in is ours to free.
        names[..count as usize].iter().map(|&name| unsafe { self.take_text(name) }).collect()
    }

    /// Resumes the domain, or pauses it.
    pub fn set_running(&self, running: bool) -> Result<(), Error> {
        let change = if running { self.api.virDomainResume } else { self.api.virDomainSuspend };
        // SAFETY: the handle is valid.
        self.api.check(unsafe { change(self.pointer) }).map(drop)
    }

    /// Sends a QMP request, and gives QEMU's whole answer.
    pub fn command(&self, request: &CStr, fd: Option<BorrowedFd<'_>>) -> Result<String, Error> {
        let (domain, request, mut answer) = (self.pointer, request.as_ptr(), null_mut());
        // SAFETY: the handle and the descriptor are valid, and `answer` stays null on a failure.
        unsafe {
            if let Some(fd) = fd {
                let send = WithFiles::get()?.virDomainQemuMonitorCommandWithFiles;
                send(domain, request, 1, &fd.as_raw_fd(), null_mut(), null_mut(), &mut answer, 0);
            } else {
                (self.api.virDomainQemuMonitorCommand)(domain, request, &mut answer, 0);
            }
            self.take_text(answer)
        }
    }

    /// # Safety
    /// `text` is a string that is ours to free, or null if the last call failed.
    unsafe fn take_text(&self, text: *mut c_char) -> Result<String, Error> {
        if text.is_null() {
            return Err(Error::Libvirt(self.api.last_error()));
        }
        // SAFETY: the caller vouches for it.
        unsafe {
            let copy = CStr::from_ptr(text).to_string_lossy().into_owned();
            libc::free(text.cast());
            Ok(copy)
        }
    }
}

impl Drop for DomainHandle {
    fn drop(&mut self) {
        // SAFETY: the handle is valid, and is not used again.
        unsafe { (self.api.virDomainFree)(self.pointer) };
    }
}
