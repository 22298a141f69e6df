//! Sockets: those that processes have open, and those in the TCP and UDP hash tables.
//!
//! The first gives owners, and reaches every network namespace. The second adds sockets that no
//! process holds: the kernel's own, and connections that are opening or closing.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, SocketAddr};

use serde::Serialize;

use crate::memory::escaped;
use crate::space::{Address, Space};
use crate::walk::{self, MAX_ITEMS};
use crate::{Error, Kernel, Memory, Result, processes};

const AF_UNIX: u16 = 1;
const AF_INET: u16 = 2;
const AF_INET6: u16 = 10;
/// Types and protocol numbers.
const TCP: (u16, u16) = (1, 6);
const UDP: (u16, u16) = (2, 17);
const UNIX_PATH_MAX: usize = 108;
const MAX_DESCRIPTORS: u32 = 1 << 21;
const MAX_BUCKETS: u32 = 1 << 21;
/// From 1. Every family uses TCP's numbers.
const STATES: [&str; 12] = [
    "established",
    "syn-sent",
    "syn-received",
    "fin-wait-1",
    "fin-wait-2",
    "time-wait",
    "unconnected",
    "close-wait",
    "last-ack",
    "listen",
    "closing",
    "syn-received",
];

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Socket {
    /// `tcp`, `tcp6`, `udp`, `udp6` or `unix`.
    pub protocol: &'static str,
    /// An address and port; or a path, which starts with `@` if it is abstract.
    pub local: Option<String>,
    pub remote: Option<SocketAddr>,
    pub state: &'static str,
    pub owners: Vec<Owner>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize)]
pub struct Owner {
    pub pid: u32,
    pub name: String,
}

pub fn sockets(memory: &mut dyn Memory, kernel: &Kernel) -> Result<Vec<Socket>> {
    kernel.space(memory).steadily(|space| {
        let mut found = Found::default();
        for (task, _) in processes::census(space, kernel)?.all() {
            let (pid, name) = processes::identify(space, kernel, task)?;
            for (sock, socket) in open_sockets(space, kernel, task)? {
                found.add(sock, socket)?.owners.push(Owner { pid, name: name.clone() });
            }
        }
        add_hashed(space, kernel, &mut found)?;
        let mut sockets: Vec<_> = found.sockets.into_values().collect();
        sockets.sort_unstable();
        Ok(sockets)
    })
}

#[derive(Default)]
struct Found {
    sockets: BTreeMap<Address, Socket>,
    /// A socket counts once for each owner, and once if it is hashed.
    sightings: usize,
}

impl Found {
    fn add(&mut self, sock: Address, socket: Socket) -> Result<&mut Socket> {
        self.sightings += 1;
        if self.sightings > MAX_ITEMS {
            return Err(Error::TooMany("sockets"));
        }
        Ok(self.sockets.entry(sock).or_insert(socket))
    }
}

/// Those of the kinds that we list, by the address of each one's `struct sock`.
pub(crate) fn open_sockets(
    space: &mut Space,
    kernel: &Kernel,
    task: Address,
) -> Result<Vec<(Address, Socket)>> {
    let (at, mut sockets) = (&kernel.offsets, Vec::new());
    for sock in space.steadily(|space| held_by(space, kernel, task))? {
        let kind = (space.u16(sock + at.sock_type)?, space.u16(sock + at.sock_protocol)?);
        sockets.extend(describe(space, kernel, sock, kind)?.map(|socket| (sock, socket)));
    }
    Ok(sockets)
}

/// The `struct sock`s among a task's open files.
fn held_by(space: &mut Space, kernel: &Kernel, task: Address) -> Result<BTreeSet<Address>> {
    let (at, mut socks) = (&kernel.offsets, BTreeSet::new());
    let files = space.pointer(task + at.task_files)?;
    if files.is_null() {
        return Ok(socks);
    }
    let table = space.pointer(files + at.files_table)?;
    let (count, array) = (space.u32(table + at.fd_count)?, space.pointer(table + at.fd_array)?);
    if count > MAX_DESCRIPTORS {
        return Err(Error::TooMany("open files"));
    }
    for descriptor in 0..u64::from(count) {
        let file = space.pointer(array + 8 * descriptor)?;
        if file.is_null()
            || space.pointer(file + at.file_operations)? != kernel.globals.socket_file_ops
        {
            continue;
        }
        let socket = space.pointer(file + at.file_private)?;
        let sock = space.pointer(socket + at.socket_sock)?;
        if !sock.is_null() && socks.insert(sock) && socks.len() > MAX_ITEMS {
            return Err(Error::TooMany("sockets"));
        }
    }
    Ok(socks)
}

fn add_hashed(space: &mut Space, kernel: &Kernel, found: &mut Found) -> Result<()> {
    let (at, size) = (&kernel.offsets, &kernel.sizes);
    let (tcp, udp) = (kernel.globals.tcp_hashinfo, kernel.globals.udp_table);
    let connected = (at.connected_buckets, at.connected_mask, at.connected_head);
    let listening = (at.listening_buckets, at.listening_mask, at.listening_head);
    for (kind, table, (buckets, mask, head), stride) in [
        (TCP, tcp, connected, size.connected_bucket),
        (TCP, tcp, listening, size.listening_bucket),
        (UDP, udp, (at.udp_buckets, at.udp_mask, at.udp_head), size.udp_bucket),
    ] {
        let (buckets, mask) = (space.pointer(table + buckets)?, space.u32(table + mask)?);
        if mask >= MAX_BUCKETS {
            return Err(Error::TooMany("hash buckets"));
        }
        for bucket in 0..=u64::from(mask) {
            let head = buckets + bucket * stride + head;
            for node in space.steadily(|space| walk::chain(space, head))? {
                let sock = node - at.sock_link;
                if let Some(socket) = describe(space, kernel, sock, kind)? {
                    found.add(sock, socket)?;
                }
            }
        }
    }
    Ok(())
}

/// For TCP it reads only `sock_common`, which is all that a half-open or closed connection has.
fn describe(
    space: &mut Space,
    kernel: &Kernel,
    sock: Address,
    kind: (u16, u16),
) -> Result<Option<Socket>> {
    let at = &kernel.offsets;
    let family = space.u16(sock + at.sock_family)?;
    let protocol = match (family, kind) {
        (AF_INET, TCP) => "tcp",
        (AF_INET6, TCP) => "tcp6",
        (AF_INET, UDP) => "udp",
        (AF_INET6, UDP) => "udp6",
        (AF_UNIX, _) => "unix",
        _ => return Ok(None),
    };
    let [state] = space.array(sock + at.sock_state)?;
    let state = *STATES.get(usize::from(state.wrapping_sub(1))).unwrap_or(&"unknown");
    let mut socket = Socket { protocol, local: None, remote: None, state, owners: Vec::new() };
    if family == AF_UNIX {
        socket.local = unix_path(space, kernel, sock)?;
        return Ok(Some(socket));
    }
    let local_port = space.u16(sock + at.sock_local_port)?;
    let remote_port = u16::from_be_bytes(space.array(sock + at.sock_remote_port)?);
    let mut endpoint = |port: u16, v4: u64, v6: u64| -> Result<_> {
        let ip = match family {
            AF_INET => IpAddr::from(space.array::<4>(sock + v4)?),
            _ => IpAddr::from(space.array::<16>(sock + v6)?),
        };
        Ok((port != 0).then_some(SocketAddr::new(ip, port)))
    };
    socket.local = endpoint(local_port, at.sock_local_v4, at.sock_local_v6)?.map(|e| e.to_string());
    socket.remote = endpoint(remote_port, at.sock_remote_v4, at.sock_remote_v6)?;
    Ok(Some(socket))
}

fn unix_path(space: &mut Space, kernel: &Kernel, sock: Address) -> Result<Option<String>> {
    let at = &kernel.offsets;
    let address = space.pointer(sock + at.unix_address)?;
    if address.is_null() {
        return Ok(None);
    }
    // The name starts with the two bytes of its family.
    let length = (space.u32(address + at.unix_length)? as usize).saturating_sub(2);
    let path = space.bulk(address + at.unix_name + 2, length.min(UNIX_PATH_MAX))?;
    Ok(Some(match &path[..] {
        [0, name @ ..] => format!("@{}", name.escape_ascii()),
        path => escaped(path),
    }))
}
