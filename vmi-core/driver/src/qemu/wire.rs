//! A socket to QEMU, read with deadlines into a bounded buffer.

use std::io::{self, IoSlice};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::io::Errno;
use rustix::net::{
    RecvFlags, SendAncillaryBuffer, SendAncillaryMessage, SendFlags, Shutdown, recv, sendmsg,
    shutdown,
};

use super::lease::Lease;
use crate::Error;
use crate::socket::readable;

/// QEMU answers from its main loop, which a snapshot or a slow disk can hold up for long.
pub const PATIENCE: Duration = Duration::from_secs(60);
const LONGEST_MESSAGE: usize = 16 << 20;
const RENEWAL: Duration = Duration::from_millis(100);
const CHUNK: usize = 16 << 10;

#[derive(Debug)]
pub struct Wire {
    socket: UnixStream,
    buffer: Vec<u8>,
    taken: usize,
    /// Set while a warden holds a copy of the socket. Waiting for QEMU is then a sign of life.
    pub lease: Option<Arc<Lease>>,
}

impl Wire {
    pub fn new(socket: UnixStream) -> Self {
        Self { socket, buffer: Vec::new(), taken: 0, lease: None }
    }

    fn renew(&self) -> Result<(), Error> {
        self.lease.as_ref().map_or(Ok(()), |lease| lease.renew())
    }

    pub fn send(&self, mut bytes: &[u8], mut fds: &[BorrowedFd<'_>]) -> Result<(), Error> {
        self.renew()?;
        while !bytes.is_empty() {
            let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
            let mut control = SendAncillaryBuffer::new(&mut space);
            if !fds.is_empty() {
                control.push(SendAncillaryMessage::ScmRights(fds));
            }
            match sendmsg(&self.socket, &[IoSlice::new(bytes)], &mut control, SendFlags::NOSIGNAL) {
                Ok(sent) => (bytes, fds) = (&bytes[sent..], &[]),
                Err(Errno::INTR) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
        Ok(())
    }

    pub fn unread(&self) -> &[u8] {
        &self.buffer[self.taken..]
    }

    pub fn take(&mut self, length: usize) -> &[u8] {
        self.taken += length;
        &self.buffer[self.taken - length..self.taken]
    }

    /// Receives more bytes. False if none came before the deadline.
    pub fn fill(&mut self, deadline: Instant) -> Result<bool, Error> {
        self.buffer.drain(..std::mem::take(&mut self.taken));
        if self.buffer.len() > LONGEST_MESSAGE {
            return Err(io::Error::other("a message is longer than 16 MiB").into());
        }
        self.buffer.reserve(CHUNK);
        loop {
            let until = deadline.min(Instant::now() + RENEWAL);
            let ready = readable(&self.socket, until)?;
            self.renew()?;
            if !ready && until == deadline {
                return Ok(false);
            }
            let spare = rustix::buffer::spare_capacity(&mut self.buffer);
            match recv(&self.socket, spare, RecvFlags::DONTWAIT) {
                Ok((0, _)) => return Err(Error::Closed),
                Ok(_) => return Ok(true),
                Err(Errno::INTR | Errno::AGAIN) => {}
                Err(errno) => return Err(errno.into()),
            }
        }
    }

    /// Ends the connection for every process that holds it.
    pub fn hang_up(&self) {
        let _ = shutdown(&self.socket, Shutdown::Both);
    }
}

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.socket.as_fd()
    }
}
