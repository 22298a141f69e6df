//! A connection from the tenant or one of its administrators, once it has proved its key.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ssc_crypto::tls::{Endpoint, Stream};

use crate::callers::Callers;

/// Anyone can open a relayed stream, and there are only so many.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Caller {
    stream: Stream<UnixStream>,
    _admission: Arc<UnixStream>,
}

impl Caller {
    pub fn accept(endpoint: &Endpoint, callers: &Callers, relayed: UnixStream) -> io::Result<Self> {
        relayed.set_read_timeout(Some(SILENCE))?;
        // Or a stalled relay could keep a VM paused for its dump.
        relayed.set_write_timeout(Some(4 * SILENCE))?;
        let (stream, key) =
            endpoint.accept_any(relayed, callers.keys()).map_err(io::Error::other)?;
        Ok(Self { _admission: callers.admit(key, stream.get_ref())?, stream })
    }
}

impl Read for Caller {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Caller {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl AsFd for Caller {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

impl ssc_link::Socket for Caller {
    /// Inside TLS, so that the tenant can tell the end from a cut.
    fn finish(&mut self) -> io::Result<()> {
        let sent = self.stream.shutdown().map(drop);
        sent.map_err(|error| error.into_io_error().unwrap_or_else(io::Error::other))
    }
}
