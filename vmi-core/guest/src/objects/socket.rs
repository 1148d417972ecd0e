//! `socket` and `sock`: who talks to whom. Reading one does not allocate.

use std::fmt::{self, Display, Formatter};
use std::net::{IpAddr, SocketAddr};

use uw_record::Escaped;

use super::file::{S_IFMT, S_IFSOCK};
use super::path::SOCKFS;
use crate::bytes::{u64_at, until_nul};
use crate::{Budget, Kernel, ReadError, Task, VirtAddr};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
const AF_NETLINK: u16 = 16;
const AF_PACKET: u16 = 17;
const SOCK_STREAM: u16 = 1;
const UNIX_PATH_MAX: usize = 108;

/// By the kernel's numbers, which are ABI. The twelfth is a connection that is not made yet.
const STATES: [&str; 13] = [
    "UNKNOWN",
    "ESTABLISHED",
    "SYN_SENT",
    "SYN_RECV",
    "FIN_WAIT1",
    "FIN_WAIT2",
    "TIME_WAIT",
    "CLOSE",
    "CLOSE_WAIT",
    "LAST_ACK",
    "LISTEN",
    "CLOSING",
    "SYN_RECV",
];
const TIME_WAIT: u8 = 6;
const CLOSE: u8 = 7;
const NEW_SYN_RECV: u8 = 12;

/// Linux gives the table of connections at most 512 Ki buckets unless it is told otherwise.
const MAX_BUCKETS: u64 = 1 << 24;
const BUCKETS_A_READ: u64 = 512;

/// The address of one end of a socket.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Endpoint {
    Ip(SocketAddr),
    /// A name of no length is none, and one that begins with a NUL is abstract.
    Unix {
        name: [u8; UNIX_PATH_MAX],
        length: usize,
    },
    Netlink {
        protocol: u8,
        port: u32,
    },
    Packet {
        interface: u32,
        protocol: u16,
    },
}

const UNNAMED: Endpoint = Endpoint::Unix { name: [0; UNIX_PATH_MAX], length: 0 };

/// Escaped, and with an abstract name behind `@` as in `/proc/net/unix`.
impl Display for Endpoint {
    fn fmt(&self, f: &mut Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Ip(address) => address.fmt(f),
            Self::Unix { ref name, length } => match &name[..length] {
                [0, name @ ..] => write!(f, "@{}", Escaped(name)),
                path => Escaped(until_nul(path)).fmt(f),
            },
            Self::Netlink { protocol, port } => write!(f, "{protocol}:{port}"),
            Self::Packet { interface, protocol } => write!(f, "{interface}:{protocol}"),
        }
    }
}

/// One reading of a socket.
#[derive(Clone, Copy, Debug)]
pub struct Socket {
    /// Where its `struct sock` is.
    pub address: VirtAddr,
    /// 0 if it has none, as when it has been closed or not been accepted yet.
    pub inode: u64,
    /// That of the other end of a UNIX socket, or 0.
    pub peer_inode: u64,
    /// The inode number of its network namespace.
    pub namespace: u32,
    /// `None` for a family whose addresses are not read.
    pub local: Option<Endpoint>,
    pub remote: Option<Endpoint>,
    handler: [u8; 32],
    kind: u16,
    state: u8,
}

impl Socket {
    /// The kernel's name for the protocol, such as `TCPv6` or `UNIX-STREAM`.
    pub fn handler(&self) -> &[u8] {
        until_nul(&self.handler)
    }

    /// The protocol as the files in `/proc/net` are named, such as `tcp6` or `unix`. Escaped.
    pub fn protocol(&self) -> String {
        let name = Escaped(&self.handler().to_ascii_lowercase()).to_string();
        name.trim_start_matches("af_").trim_end_matches("-stream").replace("v6", "6")
    }

    /// The type that it was made with.
    pub fn kind(&self) -> &'static str {
        let kinds = ["other", "stream", "dgram", "raw", "rdm", "seqpacket"];
        kinds.get(usize::from(self.kind)).unwrap_or(&kinds[0])
    }

    /// The state as netstat names it. A closed socket that needs no connection is `UNCONN`.
    pub fn state(&self) -> &'static str {
        match self.state {
            CLOSE if self.kind != SOCK_STREAM => "UNCONN",
            state => STATES.get(usize::from(state)).unwrap_or(&STATES[0]),
        }
    }

    /// Whether it neither listens nor has a connection.
    pub fn is_closed(&self) -> bool {
        self.state == CLOSE
    }
}

impl<'a> Task<'a> {
    /// The process's sockets, by their descriptors. Any other descriptor gives `None`, so that a
    /// caller can give up in the middle of a million of those.
    pub fn sockets(
        &self,
    ) -> Result<impl Iterator<Item = Result<Option<(i32, Socket)>, ReadError>> + use<'a>, ReadError>
    {
        let kernel = self.kernel;
        kernel.layout.inspection.sock?;
        self.read_files(move |fd, file| Ok(kernel.socket_of(file)?.map(|socket| (fd, socket))))
    }
}

impl Kernel {
    /// The socket behind a `struct file`, if it is one. *Hot.*
    pub(super) fn socket_of(&self, file: u64) -> Result<Option<Socket>, ReadError> {
        let (memory, layout) = (&self.memory, &self.layout);
        let [inode, socket] = memory.fields(file, [layout.file.inode, layout.file.private_data])?;
        let [mode, superblock] =
            memory.fields(inode, [layout.inode.mode, layout.inode.superblock])?;
        // A socket that was opened with `O_PATH` is only a name.
        if mode & S_IFMT != S_IFSOCK
            || socket == 0
            || memory.field(superblock, layout.inode.magic)? as u32 != SOCKFS
        {
            return Ok(None);
        }
        self.socket(VirtAddr(memory.field(socket, layout.inspection.sock?.of_socket)?)).map(Some)
    }

    /// Reads the `struct sock` at an address, or what stands for one before and after a TCP
    /// connection. *Hot.*
    pub fn socket(&self, address: VirtAddr) -> Result<Socket, ReadError> {
        let (memory, at, sock) = (&self.memory, self.layout.inspection.sock?, address.0);
        let [family, state, handler, namespace] =
            memory.fields(sock, [at.family, at.state, at.handler, at.namespace])?;
        let mut it = Socket {
            address,
            inode: 0,
            peer_inode: 0,
            namespace: memory.field(namespace, at.namespace_number)? as u32,
            local: None,
            remote: None,
            handler: [0; 32],
            kind: SOCK_STREAM,
            state: state as u8,
        };
        memory.read(handler.wrapping_add(at.handler_name), &mut it.handler)?;
        match it.state {
            TIME_WAIT => it.state = memory.field(sock, at.waiting_state)? as u8,
            NEW_SYN_RECV => {}
            _ => (it.inode, it.kind) = self.inode_and_kind(sock)?,
        }
        self.read_ends(family as u16, &mut it)?;
        Ok(it)
    }

    fn inode_and_kind(&self, sock: u64) -> Result<(u64, u16), ReadError> {
        let at = self.layout.inspection.sock?;
        let socket = self.memory.field(sock, at.socket)?;
        if socket == 0 {
            return Ok((0, SOCK_STREAM));
        }
        let offsets = [at.inode + self.layout.inode.number, at.kind];
        self.memory.fields(socket, offsets).map(|[inode, kind]| (inode, kind as u16))
    }

    fn read_ends(&self, family: u16, it: &mut Socket) -> Result<(), ReadError> {
        let (memory, known, sock) = (&self.memory, &self.layout.inspection, it.address.0);
        let at = known.sock?;
        let [local, remote] = match (family, known.ipv6, known.unix, known.netlink, known.packet) {
            (AF_INET, ..) => self.ip_ends::<4>(sock, [at.local_host, at.remote_host])?,
            (AF_INET6, Some(at), ..) => {
                self.ip_ends::<16>(sock, [at.local_host, at.remote_host])?
            }
            (AF_UNIX, _, Some(at), ..) => match memory.field(sock, at.peer)? {
                0 => [self.unix_end(sock)?, UNNAMED],
                peer => {
                    it.peer_inode = self.inode_and_kind(peer)?.0;
                    [self.unix_end(sock)?, self.unix_end(peer)?]
                }
            },
            (AF_NETLINK, .., Some(netlink), _) => {
                let [protocol, ports @ ..] =
                    memory.fields(sock, [at.protocol, netlink.port, netlink.remote_port])?;
                ports.map(|port| Endpoint::Netlink { protocol: protocol as u8, port: port as u32 })
            }
            (AF_PACKET, .., Some(at)) => {
                let [interface, protocol] = memory.fields(sock, [at.interface, at.protocol])?;
                let (interface, protocol) = (interface as u32, u16::from_be(protocol as u16));
                [Endpoint::Packet { interface, protocol }, UNNAMED]
            }
            _ => return Ok(()),
        };
        (it.local, it.remote) = (Some(local), Some(remote));
        Ok(())
    }

    fn ip_ends<const N: usize>(
        &self,
        sock: u64,
        hosts: [u64; 2],
    ) -> Result<[Endpoint; 2], ReadError>
    where
        IpAddr: From<[u8; N]>,
    {
        let at = self.layout.inspection.sock?;
        let [local, remote] = self.memory.fields(sock, [at.local_port, at.remote_port])?;
        let end = |offset, port| {
            let mut host = [0; N];
            self.memory.read(sock.wrapping_add(offset), &mut host)?;
            Ok::<_, ReadError>(Endpoint::Ip(SocketAddr::new(host.into(), port)))
        };
        Ok([end(hosts[0], local as u16)?, end(hosts[1], u16::from_be(remote as u16))?])
    }

    fn unix_end(&self, sock: u64) -> Result<Endpoint, ReadError> {
        let Some(at) = self.layout.inspection.unix else { return Ok(UNNAMED) };
        let address = self.memory.field(sock, at.address)?;
        if address == 0 {
            return Ok(UNNAMED);
        }
        // A `sockaddr_un` begins with two bytes for its family.
        let length = (self.memory.field(address, at.length)? as u32).saturating_sub(2);
        let (mut name, length) = ([0; UNIX_PATH_MAX], UNIX_PATH_MAX.min(length as usize));
        self.memory.read(address.wrapping_add(at.name + 2), &mut name[..length])?;
        Ok(Endpoint::Unix { name, length })
    }

    /// Where each TCP connection is, in any namespace and whether or not a process has it open.
    pub fn tcp_connections(&self, budget: &mut Budget) -> Result<Vec<VirtAddr>, ReadError> {
        let (memory, (at, table)) = (&self.memory, self.layout.inspection.tcp_table?);
        let [buckets, mask] = memory.fields(table, [at.buckets, at.mask])?;
        let count = u64::from(mask as u32) + 1;
        if count > MAX_BUCKETS {
            return Err(ReadError::TooLarge(VirtAddr(table)));
        }
        let (mut found, mut buffer) = (std::collections::BTreeSet::new(), [0; 4096]);
        for first in (0..count).step_by(BUCKETS_A_READ as usize) {
            let heads = &mut buffer[..(count - first).min(BUCKETS_A_READ) as usize * 8];
            memory.read(buckets.wrapping_add(first * 8), heads)?;
            for mut link in heads.chunks_exact(8).filter_map(|head| u64_at(head, 0)) {
                // A chain ends in an odd number.
                while link & 1 == 0 && found.insert(link) {
                    budget.spend(2 * size_of_val(&link))?;
                    link = memory.field(link, 0)?;
                }
            }
        }
        Ok(found.into_iter().map(|link| VirtAddr(link.wrapping_sub(at.link))).collect())
    }
}
