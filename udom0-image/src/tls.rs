//! The tenant's connection, once it has proved its key.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ssc_crypto::tls::{Endpoint, Stream};

/// Anyone can open a relayed stream, and there are only so many.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Tenant(Stream<UnixStream>);

impl Tenant {
    pub fn accept(endpoint: &Endpoint, relayed: UnixStream) -> io::Result<Self> {
        relayed.set_read_timeout(Some(SILENCE))?;
        endpoint.accept(relayed).map(Self).map_err(io::Error::other)
    }
}

impl Read for Tenant {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.0.read(buffer)
    }
}

impl Write for Tenant {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

impl AsFd for Tenant {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.get_ref().as_fd()
    }
}

impl ssc_link::Socket for Tenant {
    /// Inside TLS, so that the tenant can tell the end from a cut.
    fn finish(&mut self) -> io::Result<()> {
        let sent = self.0.shutdown().map(drop);
        sent.map_err(|error| error.into_io_error().unwrap_or_else(io::Error::other))
    }
}
