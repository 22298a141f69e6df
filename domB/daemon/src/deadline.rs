//! Bounds on how long, and with how much, a peer may keep domB waiting.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use serde::de::DeserializeOwned;
use ssc_proto::Fault;
use ssc_proto::wire::{self, Call};

const PATIENCE: Duration = Duration::from_secs(120);
/// Twice the largest valid request.
const MAX_REQUEST: usize = 32 << 10;

/// Bounds each wait, but not their sum.
pub fn be_impatient(stream: &UnixStream) -> io::Result<()> {
    stream.set_read_timeout(Some(PATIENCE))?;
    stream.set_write_timeout(Some(PATIENCE))
}

/// A stream whose peer cannot stretch an exchange by trickling bytes.
pub struct Deadline<'s>(&'s UnixStream, Instant);

impl<'s> Deadline<'s> {
    pub fn new(stream: &'s UnixStream) -> Self {
        Self(stream, Instant::now() + PATIENCE)
    }
}

impl Read for Deadline<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let left = self.1.checked_duration_since(Instant::now()).ok_or(io::ErrorKind::TimedOut)?;
        self.0.set_read_timeout(Some(left))?;
        self.0.read(buffer)
    }
}

impl Write for Deadline<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

pub fn accept<Op: DeserializeOwned>(stream: &UnixStream) -> Result<Call<Op>, Fault> {
    be_impatient(stream)?;
    wire::accept_within(&mut Deadline::new(stream), MAX_REQUEST)
}

/// Or has hung up.
pub fn has_spoken(stream: &UnixStream) -> bool {
    poll(&mut [PollFd::new(stream, PollFlags::IN)], Some(&Timespec::default())) != Ok(0)
}
