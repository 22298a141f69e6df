//! A TLS connection whose peer has proved its key.

use std::io::{self, Read, Write};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use ssc_crypto::PublicKey;
use ssc_crypto::tls::{Endpoint, Stream};

use crate::Reception;

/// Anyone can open a relayed stream, and there are only so many.
const SILENCE: Duration = Duration::from_secs(30);

pub struct Connection {
    stream: Stream<UnixStream>,
    _admission: Option<Arc<UnixStream>>,
}

impl Reception {
    /// Returns the caller's key too.
    pub fn accept(&self, relayed: UnixStream) -> io::Result<(Connection, PublicKey)> {
        relayed.set_read_timeout(Some(SILENCE))?;
        // Or a stalled relay could keep a VM paused for its dump.
        relayed.set_write_timeout(Some(4 * SILENCE))?;
        let (stream, key) =
            self.endpoint.accept_any(relayed, self.callers.keys()).map_err(io::Error::other)?;
        let _admission = Some(self.callers.admit(key, stream.get_ref())?);
        Ok((Connection { _admission, stream }, key))
    }
}

impl Connection {
    pub fn open(endpoint: &Endpoint, relayed: UnixStream) -> io::Result<Self> {
        Ok(Self { stream: endpoint.connect(relayed).map_err(io::Error::other)?, _admission: None })
    }

    /// For each read from now on.
    pub fn be_patient(&self, time: Option<Duration>) -> io::Result<()> {
        self.stream.get_ref().set_read_timeout(time)
    }
}

impl Read for Connection {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for Connection {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

impl AsFd for Connection {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.stream.get_ref().as_fd()
    }
}

impl ssc_link::Socket for Connection {
    /// Inside TLS, so that the tenant can tell the end from a cut.
    fn finish(&mut self) -> io::Result<()> {
        let sent = self.stream.shutdown().map(drop);
        sent.map_err(|error| error.into_io_error().unwrap_or_else(io::Error::other))
    }
}
