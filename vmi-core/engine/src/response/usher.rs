//! The line to the process that resumes a polled guest if we die or stall while we hold it.

use std::io::IoSlice;
use std::mem::MaybeUninit;
use std::os::fd::{BorrowedFd, OwnedFd};
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use rustix::net::{SendAncillaryBuffer, SendAncillaryMessage, SendFlags, sendmsg};

/// Whoever guards the guest resumes it after a second, and its memory is then not ours to write.
pub const HOLD: Duration = Duration::from_millis(700);

/// The seconds after which the usher resumes the guest, as the digit that it is sent.
#[derive(Clone, Copy)]
#[repr(u8)]
pub enum Patience {
    Kill = b'1',
    /// Under libvirt a late `cont` cannot be called back, so a slow flush must not bring one on.
    Command = b'9',
}

pub struct Usher {
    line: OwnedFd,
    /// One usher serves every guest of the process.
    guest: Vec<u8>,
    is_waiting: AtomicBool,
}

impl Usher {
    pub fn new(line: OwnedFd, guest: Vec<u8>) -> Self {
        Self { line, guest, is_waiting: false.into() }
    }

    /// QMP takes one client, and a monitor that is only stopped still is that client. So the
    /// usher gets our own connection. Telling it again starts the time anew.
    pub fn halting(&self, qmp: BorrowedFd<'_>, patience: Patience) {
        self.is_waiting.store(true, Ordering::Relaxed);
        self.send(&[patience as u8], &[qmp]);
    }

    pub fn dismiss(&self) {
        if self.is_waiting.swap(false, Ordering::Relaxed) {
            self.send(b"0", &[]);
        }
    }

    fn send(&self, state: &[u8], fds: &[BorrowedFd<'_>]) {
        let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
        let mut control = SendAncillaryBuffer::new(&mut space);
        if !fds.is_empty() {
            control.push(SendAncillaryMessage::ScmRights(fds));
        }
        let message = [IoSlice::new(state), IoSlice::new(&self.guest)];
        // The halt is worth more than its safety net.
        let _ =
            sendmsg(&self.line, &message, &mut control, SendFlags::NOSIGNAL | SendFlags::DONTWAIT);
    }
}
