//! What strace's `-yy` shows of a descriptor: a socket's addresses, or a device's numbers.

use std::io::{self, Cursor, Write};

use uw_record::Detail;

use super::file::{S_IFBLK, S_IFCHR, S_IFMT};
use crate::{Endpoint, Socket, Task};

/// By their numbers, from Linux's `netlink.h`.
const NETLINK_PROTOCOLS: &str = "ROUTE UNUSED USERSOCK FIREWALL SOCK_DIAG NFLOG XFRM SELINUX ISCSI \
    AUDIT FIB_LOOKUP CONNECTOR NETFILTER IP6_FW DNRTMSG KOBJECT_UEVENT GENERIC 17 SCSITRANSPORT \
    ECRYPTFS RDMA CRYPTO SMC";
const MINOR_BITS: u32 = 20;

impl Task<'_> {
    /// Hands the details of a descriptor to `take`, if it has any. *Hot.*
    pub(crate) fn with_detail(&self, fd: i32, take: impl FnOnce(Detail<'_>)) -> Option<()> {
        let (kernel, file) = (self.kernel, self.file(fd)?);
        if let Some(socket) = kernel.socket_of(file).ok()? {
            // strace knows no other families.
            socket.local.filter(|end| !matches!(end, Endpoint::Packet { .. }))?;
            let mut text = Cursor::new([0; 128]);
            write_ends(&socket, &mut text).ok()?;
            let ends = &text.get_ref()[..text.position() as usize];
            let name = match &socket.local {
                Some(Endpoint::Unix { name, length }) => &name[..*length],
                _ => &[],
            };
            take(Detail::Socket { protocol: socket.handler(), ends, name });
            return Some(());
        }
        let (memory, layout) = (&kernel.memory, &kernel.layout);
        let offsets = [layout.inode.mode, layout.inspection.device_number?];
        let inode = memory.field(file, layout.file.inode).ok()?;
        let [mode, number] = memory.fields(inode, offsets).ok()?;
        let (major, minor) = (number as u32 >> MINOR_BITS, number as u32 % (1 << MINOR_BITS));
        let is_block = mode & S_IFMT == S_IFBLK;
        (is_block || mode & S_IFMT == S_IFCHR)
            .then(|| take(Detail::Device { is_block, major, minor }))
    }
}

/// Writes a socket's addresses as strace does. One that is neither bound nor connected is shown by
/// its inode number.
fn write_ends(socket: &Socket, out: &mut impl Write) -> io::Result<()> {
    let is_tcp = matches!(socket.handler(), b"TCP" | b"TCPv6");
    match (socket.local, socket.remote) {
        (Some(Endpoint::Ip(local)), Some(Endpoint::Ip(remote)))
            if (is_tcp && !socket.is_closed()) || (!is_tcp && local.port() != 0) =>
        {
            write!(out, "{local}")?;
            let is_connected = remote.port() != 0 || !remote.ip().is_unspecified();
            if is_connected { write!(out, "->{remote}") } else { Ok(()) }
        }
        (Some(Endpoint::Netlink { protocol, port: port @ 1.. }), _) => {
            match NETLINK_PROTOCOLS.split(' ').nth(protocol.into()) {
                Some(name) => write!(out, "{name}:{port}"),
                None => write!(out, "{protocol}:{port}"),
            }
        }
        _ if socket.peer_inode != 0 => write!(out, "{}->{}", socket.inode, socket.peer_inode),
        _ => write!(out, "{}", socket.inode),
    }
}
