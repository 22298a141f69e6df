//! A flow as the guest sees it, and which of the guest's sockets it belongs to.

use std::fmt;
use std::net::{IpAddr, SocketAddr};

use etherparse::{LaxNetSlice, LaxSlicedPacket, TransportSlice};
use ssc_memscan::Socket;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    In,
    Out,
}

#[derive(Clone, Copy, Debug)]
pub struct Flow {
    /// Who opened it.
    pub direction: Direction,
    /// `tcp` or `udp`.
    pub protocol: &'static str,
    pub local: SocketAddr,
    pub remote: SocketAddr,
    /// A TCP connection that was open already, so that `direction` is a guess.
    pub is_old: bool,
}

impl Flow {
    pub fn of(packet: &[u8], direction: Direction) -> Option<Self> {
        let packet = LaxSlicedPacket::from_ip(packet).ok()?;
        let (from, to): (IpAddr, IpAddr) = match packet.net? {
            LaxNetSlice::Ipv4(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
            LaxNetSlice::Ipv6(ip) => {
                (ip.header().source_addr().into(), ip.header().destination_addr().into())
            }
        };
        let (protocol, from_port, to_port, is_old) = match packet.transport? {
            TransportSlice::Tcp(tcp) => {
                ("tcp", tcp.source_port(), tcp.destination_port(), tcp.ack())
            }
            TransportSlice::Udp(udp) => ("udp", udp.source_port(), udp.destination_port(), false),
            _ => return None,
        };
        let (from, to) = (SocketAddr::new(from, from_port), SocketAddr::new(to, to_port));
        let (local, remote) = if direction == Direction::Out { (from, to) } else { (to, from) };
        Some(Self { direction, protocol, local, remote, is_old })
    }

    /// The port that was called.
    pub fn port(&self) -> u16 {
        if self.direction == Direction::In { self.local.port() } else { self.remote.port() }
    }

    /// Whether the socket can send or take its packets.
    pub fn fits(&self, socket: &Socket) -> bool {
        let plain = |end: SocketAddr| SocketAddr::new(end.ip().to_canonical(), end.port());
        let is_here = |local: SocketAddr| {
            let is_any = local.ip().is_unspecified() && (local.is_ipv6() || self.local.is_ipv4());
            local == self.local || (is_any && local.port() == self.local.port())
        };
        let local = socket.local.as_ref().and_then(|local| local.parse().ok());
        socket.protocol.starts_with(self.protocol)
            && local.map(plain).is_some_and(is_here)
            // Even a connected UDP socket can send to anyone.
            && (self.protocol == "udp"
                || (socket.state == "listen" && (self.is_old || self.direction == Direction::In))
                || socket.remote.map(plain) == Some(self.remote))
    }
}

impl fmt::Display for Flow {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { protocol, local, remote, .. } = self;
        match self.direction {
            Direction::In => write!(f, "in {protocol} {} from {}", local.port(), remote.ip()),
            Direction::Out => write!(f, "out {protocol} {} to {}", remote.port(), remote.ip()),
        }
    }
}
