//! Bounds on what a peer on the network can hold, for the node agent and the controller.

mod slots;

use std::borrow::Borrow;
use std::io::{self, Read, Write};
use std::net::{IpAddr, Ipv6Addr, TcpStream};
use std::sync::{Mutex, MutexGuard};
use std::thread;
use std::time::{Duration, Instant};

pub use slots::{Slot, Slots};

const POISONED: &str = "a panic ends the program, so no lock outlives one";

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().expect(POISONED)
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
