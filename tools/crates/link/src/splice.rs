//! Joins two sockets, in one thread, as TLS requires.

use std::io::{self, ErrorKind, Read, Write};
use std::ops::Range;
use std::os::fd::AsFd;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::net::{Shutdown, shutdown};

pub trait Socket: Read + Write + AsFd {
    /// Tells the peer that no more data follows. Called again if it would block.
    fn finish(&mut self) -> io::Result<()> {
        Ok(shutdown(self.as_fd(), Shutdown::Write)?)
    }
}

impl Socket for std::net::TcpStream {}
impl Socket for std::os::unix::net::UnixStream {}

/// One direction. It stops at its source's end, or when its sink will take no more.
struct Flow {
    buffer: Vec<u8>,
    pending: Range<usize>,
    drained: bool,
    stopped: bool,
}

impl Flow {
    fn new() -> Self {
        Self { buffer: vec![0; 64 << 10], pending: 0..0, drained: false, stopped: false }
    }

    /// Takes one step, and returns whether another may be possible without waiting.
    fn advance(&mut self, from: &mut impl Socket, to: &mut impl Socket) -> bool {
        let would_block = |error: &io::Error| error.kind() == ErrorKind::WouldBlock;
        if self.stopped {
            return false;
        } else if !self.pending.is_empty() {
            match to.write(&self.buffer[self.pending.clone()]) {
                Err(error) if would_block(&error) => return false,
                Ok(0) | Err(_) => self.stopped = true,
                Ok(length) => self.pending.start += length,
            }
        } else if self.drained {
            match to.finish() {
                Err(error) if would_block(&error) => return false,
                _ => self.stopped = true,
            }
        } else {
            match from.read(&mut self.buffer) {
                Err(error) if would_block(&error) => return false,
                Ok(0) | Err(_) => self.drained = true,
                Ok(length) => self.pending = 0..length,
            }
        }
        true
    }

    /// What its source and its sink must be polled for.
    fn waits(&self) -> (PollFlags, PollFlags) {
        match (self.stopped, self.pending.is_empty() && !self.drained) {
            (true, _) => (PollFlags::empty(), PollFlags::empty()),
            (false, true) => (PollFlags::IN, PollFlags::empty()),
            (false, false) => (PollFlags::empty(), PollFlags::OUT),
        }
    }
}

/// Copies both ways until neither way can carry any more.
pub fn splice(mut a: impl Socket, mut b: impl Socket) -> io::Result<()> {
    rustix::io::ioctl_fionbio(&a, true)?;
    rustix::io::ioctl_fionbio(&b, true)?;
    let (mut forth, mut back) = (Flow::new(), Flow::new());
    loop {
        while forth.advance(&mut a, &mut b) | back.advance(&mut b, &mut a) {}
        if forth.stopped && back.stopped {
            return Ok(());
        }
        let ((read_a, write_b), (read_b, write_a)) = (forth.waits(), back.waits());
        // A socket whose own bytes have all been passed on is watched for a hang-up alone.
        let sockets = [
            (a.as_fd(), read_a | write_a, forth.stopped),
            (b.as_fd(), read_b | write_b, back.stopped),
        ];
        let watched = || sockets.iter().filter(|(_, flags, done)| *done || !flags.is_empty());
        let mut fds: Vec<_> = watched().map(|(fd, flags, _)| PollFd::new(fd, *flags)).collect();
        rustix::io::retry_on_intr(|| poll(&mut fds, None))?;
        let gone = |fd: &PollFd| fd.revents().intersects(PollFlags::HUP | PollFlags::ERR);
        if watched().zip(&fds).any(|((_, _, done), fd)| *done && gone(fd)) {
            return Ok(());
        }
    }
}
