//! Many streams over one channel between two domains.
//!
//! Each stream appears as a `UnixStream`, so ordinary blocking code, timeouts and TLS work on it.
//! The peer is hostile: what it can make us hold is bounded, a stalled stream holds up no other,
//! and any breach of the protocol ends the link.

mod frame;
mod pump;
mod splice;

use std::io;
use std::os::fd::AsFd;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, mpsc};
use std::thread;

pub use splice::{Socket, splice};

/// The most streams that each side may have open.
pub const MAX_STREAMS: usize = 64;

/// A byte channel that never blocks. Its descriptor becomes readable when it may have changed.
pub trait Channel: AsFd + Send + 'static {
    /// Returns 0 when there is nothing to read, and an error once the peer has gone.
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize>;
    /// Returns 0 when there is no room.
    fn send(&mut self, bytes: &[u8]) -> io::Result<usize>;
    /// Called once each time that the descriptor was readable.
    fn acknowledge(&mut self) -> io::Result<()>;
}

/// The two ends of a link must differ.
#[derive(Clone, Copy)]
pub enum Side {
    Offerer,
    Dialer,
}

#[derive(Clone)]
pub struct Link(Arc<pump::Mailbox>);

/// The streams that the peer opens, until the link ends.
pub struct Incoming(mpsc::Receiver<UnixStream>);

impl Link {
    pub fn start(channel: impl Channel, side: Side) -> io::Result<(Self, Incoming)> {
        let (accepted, incoming) = mpsc::sync_channel(MAX_STREAMS);
        Ok((Self(pump::start(channel, side, accepted)?), Incoming(incoming)))
    }

    pub fn open(&self) -> io::Result<UnixStream> {
        let (ours, theirs) = UnixStream::pair()?;
        self.0.post(pump::Order::Open(ours))?;
        Ok(theirs)
    }

    /// Ends every stream, and returns once the channel has been dropped.
    pub fn close(&self) {
        let (done, dropped) = mpsc::channel();
        if self.0.post(pump::Order::Close(done)).is_ok() {
            let _ = dropped.recv();
        }
    }
}

impl Iterator for Incoming {
    type Item = UnixStream;

    fn next(&mut self) -> Option<UnixStream> {
        self.0.recv().ok()
    }
}

impl Incoming {
    /// Handles each stream on a thread of its own, until the link ends. A peer that abandons its
    /// streams cannot pile threads up: beyond [`MAX_STREAMS`] of them, new streams are closed.
    pub fn serve(self, handle: impl Fn(UnixStream) + Send + Sync + 'static) {
        let handle = Arc::new(handle);
        for stream in self {
            if Arc::strong_count(&handle) <= MAX_STREAMS {
                let handle = Arc::clone(&handle);
                let _ = thread::Builder::new().spawn(move || handle(stream));
            }
        }
    }
}

#[cfg(test)]
mod tests;
