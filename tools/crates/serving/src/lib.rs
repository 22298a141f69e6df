//! TCP connections, and bounds on what their peers can hold.

mod slots;

use std::borrow::Borrow;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, TcpListener, TcpStream, ToSocketAddrs};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

use rustix::net::sockopt;
pub use slots::{Slot, Slots};

const POISONED: &str = "a panic ends the program, so no lock outlives one";

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(POISONED)
}

/// Tries each of a name's addresses in turn, for `patience` each.
pub fn dial(address: &str, patience: Duration) -> io::Result<TcpStream> {
    let mut outcome = Err(io::Error::other("the name has no address"));
    for candidate in address.to_socket_addrs()? {
        outcome = outcome.or_else(|_| TcpStream::connect_timeout(&candidate, patience));
    }
    outcome
}

/// A peer that has vanished from an idle connection is noticed after two minutes.
pub fn keep_alive(stream: &TcpStream) -> io::Result<()> {
    sockopt::set_socket_keepalive(stream, true)?;
    sockopt::set_tcp_keepidle(stream, Duration::from_secs(60))?;
    sockopt::set_tcp_keepintvl(stream, Duration::from_secs(10))?;
    Ok(sockopt::set_tcp_keepcnt(stream, 6)?)
}

pub fn listen_everywhere(port: u16) -> io::Result<TcpListener> {
    // On Linux, IPv6's wildcard takes IPv4 connections too.
    TcpListener::bind((Ipv6Addr::UNSPECIFIED, port))
        .or_else(|_| TcpListener::bind((Ipv4Addr::UNSPECIFIED, port)))
}

/// Connections, for ever. A failure to accept one is a passing shortage of descriptors or memory.
pub fn arrivals<S>(incoming: impl Iterator<Item = io::Result<S>>) -> impl Iterator<Item = S> {
    incoming.filter_map(|next| next.inspect_err(|_| thread::sleep(Duration::from_millis(100))).ok())
}

/// One IPv6 caller commonly has a whole /64.
pub fn origin(address: IpAddr) -> IpAddr {
    match address.to_canonical() {
        IpAddr::V6(address) => Ipv6Addr::from_bits(address.to_bits() >> 64 << 64).into(),
        ipv4 => ipv4,
    }
}

/// A stream whose reads share one deadline.
pub struct Hurried<S> {
    pub stream: S,
    pub deadline: Instant,
}

impl<S: Borrow<TcpStream>> Read for Hurried<S> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.deadline.saturating_duration_since(Instant::now());
        if left.is_zero() {
            return Err(io::ErrorKind::TimedOut.into());
        }
        self.stream.borrow().set_read_timeout(Some(left))?;
        self.stream.borrow().read(buffer)
    }
}

impl<S: Borrow<TcpStream>> Write for Hurried<S> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.borrow().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.borrow().flush()
    }
}
