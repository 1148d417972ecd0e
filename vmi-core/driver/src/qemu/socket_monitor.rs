//! A QMP client that keeps up with the two events that every trap sends.

use std::io::{self, ErrorKind};
use std::os::fd::BorrowedFd;
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use serde_json::{Value, json};

use super::stream::Stream;
use crate::socket::TIMEOUT;
use crate::watchdog::Lease;
use crate::{Error, Monitor};

const GREETING: Duration = Duration::from_secs(3);

/// A connection to a QMP socket.
#[derive(Debug)]
pub struct SocketMonitor {
    pub stream: Stream,
    timeout: Duration,
    next_id: u64,
    reset: bool,
    /// The peer is the relay of another underwatch, which may name QEMU's process in its greeting.
    relayed: Option<Option<i32>>,
}

impl SocketMonitor {
    /// Connects and negotiates. `timeout` replaces the usual limits on the greeting and answers.
    pub fn connect(
        path: &Path,
        timeout: Option<Duration>,
        lease: Arc<Lease>,
    ) -> Result<Self, Error> {
        let greeting = timeout.unwrap_or(GREETING);
        let socket = dial(path, greeting).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NoSocket(path.into()),
            ErrorKind::ConnectionRefused => Error::NotListening(path.into()),
            ErrorKind::PermissionDenied => Error::SocketDenied(path.into()),
            ErrorKind::WouldBlock => Error::Silent(path.into()),
            _ => Error::Connect(path.into(), error),
        })?;
        let mut monitor = Self::adopt(socket, Some(lease));
        monitor.timeout = timeout.unwrap_or(TIMEOUT);
        monitor.greeting(Instant::now() + greeting).map_err(|error| match error {
            Error::Timeout if monitor.stream.unread().is_empty() => Error::Silent(path.into()),
            _ => Error::NotQmp(path.into()),
        })?;
        monitor.execute("qmp_capabilities", json!({}))?;
        Ok(monitor)
    }

    /// Takes over a connection whose last user may have left an answer half read.
    pub fn adopt(socket: UnixStream, lease: Option<Arc<Lease>>) -> Self {
        let (stream, next_id) = (Stream::new(socket, lease), u64::from(std::process::id()) << 32);
        Self { stream, timeout: TIMEOUT, next_id, reset: false, relayed: None }
    }

    fn greeting(&mut self, deadline: Instant) -> Result<(), Error> {
        while Instant::now() < deadline {
            let message = self.message(deadline)?.ok_or(Error::Timeout)?;
            if message["QMP"]["version"]["qemu"].is_object() {
                self.relayed = message.get("bridge-to").map(|pid| pid.as_i64().map(|it| it as i32));
                return Ok(());
            }
            // What QEMU could not deliver to its last client may come first.
            if !message.is_object() && !message.is_null() {
                break;
            }
        }
        Err(Error::Answer("a connection"))
    }

    /// The next line: null for an event or a torn line, a string for what cannot be QMP.
    fn message(&mut self, deadline: Instant) -> Result<Option<Value>, Error> {
        let length = loop {
            if let Some(end) = self.stream.unread().iter().position(|&byte| byte == b'\n') {
                break end + 1;
            }
            if !self.stream.fill(deadline)? {
                return Ok(None);
            }
        };
        let line = self.stream.take(length).trim_ascii();
        if line.ends_with(br#""event": "STOP"}"#) || line.ends_with(br#""event": "RESUME"}"#) {
            return Ok(Some(Value::Null));
        }
        let message = serde_json::from_slice::<Value>(line).unwrap_or_else(|_| {
            if line.ends_with(b"}") || line.is_empty() { Value::Null } else { "".into() }
        });
        self.reset |= message["event"] == "RESET";
        Ok(Some(message))
    }
}

impl Monitor for SocketMonitor {
    fn execute_with(
        &mut self,
        command: &str,
        arguments: Value,
        fd: Option<BorrowedFd<'_>>,
    ) -> Result<Value, Error> {
        self.next_id += 1;
        let request = json!({"execute": command, "arguments": arguments, "id": self.next_id});
        self.stream.send(format!("{request}\n").as_bytes(), fd)?;
        let deadline = Instant::now() + self.timeout;
        loop {
            let message = self.message(deadline)?.ok_or(Error::Timeout)?;
            if message["id"] == self.next_id {
                return Error::check_answer(command, message);
            } else if Instant::now() > deadline {
                return Err(Error::Timeout);
            }
        }
    }

    fn was_reset(&mut self) -> Result<bool, Error> {
        while self.message(Instant::now())?.is_some() {}
        Ok(std::mem::take(&mut self.reset))
    }

    fn process_id(&self) -> Option<i32> {
        let peer = socket_peercred(&self.stream.socket).ok();
        self.relayed.unwrap_or(peer.map(|peer| peer.pid.as_raw_nonzero().get()))
    }

    /// Sends `cont` without an id, so that the stalled client ignores the answer.
    fn resume_without_reply(&mut self) -> Result<(), Error> {
        self.stream.send(b"{\"execute\": \"cont\"}\n", None)
    }
}

fn dial(path: &Path, timeout: Duration) -> io::Result<UnixStream> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // Connecting blocks while the listener's backlog is full.
    set_socket_timeout(&socket, Timeout::Send, Some(timeout))?;
    connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}
