//! The SD's requests, which go by way of Udom0.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use anyhow::{Context, Result};
use serde::de::DeserializeOwned;
use ssc_proto::checkpoint::{FromSd, MAX_FRAME, Piece, StoreOp, Stored, Tag};
use ssc_proto::{Fault, RequestId, wire};

/// Longer than a guest may take to suspend itself.
const PATIENCE: Duration = Duration::from_secs(180);

pub fn open<T: DeserializeOwned>(request: FromSd) -> Result<(T, UnixStream)> {
    let mut stream = UnixStream::connect(ssc_sd::LINK_SOCKET)?;
    stream.set_read_timeout(Some(PATIENCE)).and(stream.set_write_timeout(Some(PATIENCE)))?;
    wire::send(
        &mut stream,
        &wire::Call { version: wire::VERSION, id: RequestId::fresh(), op: request },
    )?;
    let reply: Result<T, Fault> =
        wire::receive(&mut stream).context("Udom0 or the host does not answer: run `ssc login`")?;
    Ok((reply?, stream))
}

/// One VM's, the oldest first.
pub fn list(tag: Tag) -> Result<Vec<Piece>> {
    let (all, _): (Vec<Stored>, _) = open(FromSd::Store(StoreOp::List))?;
    let mut its: Vec<_> = all.iter().map(|it| it.piece).filter(|piece| piece.tag == tag).collect();
    its.sort();
    Ok(its)
}

pub fn delete(piece: Piece) -> Result<()> {
    open::<()>(FromSd::Store(StoreOp::Delete(piece))).map(drop)
}

/// The host discards it unless it is committed.
pub struct Upload {
    stream: UnixStream,
    size: u64,
}

impl Upload {
    pub fn begin(piece: Piece) -> Result<Self> {
        open::<()>(FromSd::Store(StoreOp::Put(piece))).map(|((), stream)| Self { stream, size: 0 })
    }

    /// A host that refuses more says why before it hangs up.
    fn send(&mut self, frame: &[u8]) -> io::Result<()> {
        wire::write_frame(&mut self.stream, frame).map_err(|error| {
            let _ = self.stream.set_read_timeout(Some(Duration::from_secs(1)));
            match wire::receive::<Result<(), Fault>>(&mut self.stream) {
                Ok(Err(fault)) => io::Error::other(fault),
                _ => error,
            }
        })
    }

    /// Returns its size.
    pub fn commit(mut self) -> Result<u64> {
        self.send(&[])?;
        Ok(wire::outcome(&mut self.stream).map(|()| self.size)?)
    }
}

impl Write for Upload {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        let Some(frame) = bytes.chunks(MAX_FRAME).next() else { return Ok(0) };
        self.size += frame.len() as u64;
        self.send(frame).map(|()| frame.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
