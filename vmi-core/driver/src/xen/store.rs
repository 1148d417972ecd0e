//! Xenstore, where the toolstack keeps the names of domains.

use std::ffi::CString;
use std::ptr::NonNull;

use super::api::{Host, XenHandle, opened};
use crate::error::xen::Error;

/// A connection to Xenstore.
pub struct Store(&'static Host, XenHandle);

impl Store {
    /// Connects to Xenstore.
    pub fn open(host: &'static Host) -> Result<Self, Error> {
        // SAFETY: it takes only flags.
        Ok(Self(host, opened(unsafe { (host.api.xs_open)(0) })?))
    }

    /// The name of the domain with this id.
    pub fn name_of(&self, id: u32) -> Option<String> {
        let (path, mut length) = (CString::new(format!("/local/domain/{id}/name")).ok()?, 0);
        // SAFETY: the result is null, or `length` bytes that are ours to free.
        unsafe {
            let value = NonNull::new((self.0.api.xs_read)(self.1, 0, path.as_ptr(), &mut length))?;
            let bytes = std::slice::from_raw_parts(value.as_ptr().cast(), length as usize);
            let name = String::from_utf8_lossy(bytes).into_owned();
            libc::free(value.as_ptr());
            Some(name)
        }
    }
}

impl Drop for Store {
    fn drop(&mut self) {
        // SAFETY: the handle is open, and is not used again.
        unsafe { (self.0.api.xs_close)(self.1) }
    }
}
