//! A QMP client that keeps up with the two events that every trap sends.

use std::io::{self, ErrorKind};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::path::Path;
use std::time::{Duration, Instant};

use rustix::net::sockopt::{Timeout, set_socket_timeout, socket_peercred};
use rustix::net::{AddressFamily, SocketAddrUnix, SocketFlags, SocketType, connect, socket_with};
use serde_json::{Value, json};

use super::wire::{PATIENCE, Wire};
use crate::Error;

const GREETING: Duration = Duration::from_secs(3);

#[derive(Debug)]
pub struct Qmp {
    pub wire: Wire,
    next_id: u64,
    reset: bool,
    /// The peer is our own bridge, which may name QEMU's process in its greeting.
    bridged: Option<Option<i32>>,
}

impl Qmp {
    /// Returns the client and QEMU's version.
    pub fn connect(path: &Path) -> Result<(Self, String), Error> {
        let socket = dial(path).map_err(|error| match error.kind() {
            ErrorKind::NotFound => Error::NoSocket(path.into()),
            ErrorKind::ConnectionRefused => Error::NotListening(path.into()),
            ErrorKind::PermissionDenied => Error::SocketDenied(path.into()),
            ErrorKind::WouldBlock => Error::Silent(path.into()),
            _ => Error::Connect(path.into(), error),
        })?;
        let mut qmp = Self::adopt(socket);
        let version = qmp.greeting().map_err(|error| match error {
            Error::Timeout if qmp.wire.unread().is_empty() => Error::Silent(path.into()),
            _ => Error::NotQmp(path.into()),
        })?;
        qmp.execute("qmp_capabilities", json!({}))?;
        Ok((qmp, version))
    }

    /// Takes over a connection whose last user may have left an answer half read.
    pub fn adopt(socket: UnixStream) -> Self {
        Self {
            wire: Wire::new(socket),
            next_id: u64::from(std::process::id()) << 32,
            reset: false,
            bridged: None,
        }
    }

    fn greeting(&mut self) -> Result<String, Error> {
        let deadline = Instant::now() + GREETING;
        while Instant::now() < deadline {
            let message = self.message(deadline)?.ok_or(Error::Timeout)?;
            let version = &message["QMP"]["version"]["qemu"];
            if version.is_object() {
                self.bridged = message.get("bridge-to").map(|pid| pid.as_i64().map(|it| it as i32));
                return Ok(format!(
                    "{}.{}.{}",
                    version["major"], version["minor"], version["micro"]
                ));
            }
            // What QEMU could not deliver to its last client may come first.
            if !message.is_object() && !message.is_null() {
                break;
            }
        }
        Err(Error::Answer("a connection"))
    }

    pub fn peer_pid(&self) -> Option<i32> {
        let peer = socket_peercred(self.wire.as_fd()).ok();
        self.bridged.unwrap_or(peer.map(|peer| peer.pid.as_raw_nonzero().get()))
    }

    pub fn execute(&mut self, command: &str, arguments: Value) -> Result<Value, Error> {
        self.execute_passing(command, arguments, &[])
    }

    pub fn execute_passing(
        &mut self,
        command: &str,
        arguments: Value,
        fds: &[BorrowedFd<'_>],
    ) -> Result<Value, Error> {
        self.next_id += 1;
        let request = json!({"execute": command, "arguments": arguments, "id": self.next_id});
        self.wire.send(format!("{request}\n").as_bytes(), fds)?;
        let deadline = Instant::now() + PATIENCE;
        loop {
            let mut message = self.message(deadline)?.ok_or(Error::Timeout)?;
            if message["id"] == self.next_id {
                return match message["error"]["desc"].as_str() {
                    Some(reason) => {
                        Err(Error::Refused { command: command.into(), reason: reason.into() })
                    }
                    None => Ok(message["return"].take()),
                };
            }
            if Instant::now() > deadline {
                return Err(Error::Timeout);
            }
        }
    }

    /// Runs a command of the human monitor.
    pub fn human(&mut self, line: &str) -> Result<String, Error> {
        let answer = self.execute("human-monitor-command", json!({"command-line": line}))?;
        Ok(answer.as_str().unwrap_or_default().into())
    }

    /// Reads the events that have come, and says whether the guest was reset since the last time.
    pub fn was_reset(&mut self) -> Result<bool, Error> {
        while self.message(Instant::now())?.is_some() {}
        Ok(std::mem::take(&mut self.reset))
    }

    /// The next line: null for an event or a torn line, a string for what cannot be QMP.
    fn message(&mut self, deadline: Instant) -> Result<Option<Value>, Error> {
        let length = loop {
            if let Some(end) = self.wire.unread().iter().position(|&byte| byte == b'\n') {
                break end + 1;
            }
            if !self.wire.fill(deadline)? {
                return Ok(None);
            }
        };
        let line = self.wire.take(length).trim_ascii();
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

fn dial(path: &Path) -> io::Result<UnixStream> {
    let socket = socket_with(AddressFamily::UNIX, SocketType::STREAM, SocketFlags::CLOEXEC, None)?;
    // Connecting blocks while the listener's backlog is full.
    set_socket_timeout(&socket, Timeout::Send, Some(GREETING))?;
    connect(&socket, &SocketAddrUnix::new(path)?)?;
    Ok(socket.into())
}
