//! A volume on the host, as a device.

use std::io;

use serde::de::DeserializeOwned;
use ssc_proto::extents::MAX_EXTENT;
use ssc_proto::tenant::{Access, Request, StoreOp};
use ssc_proto::{Cause, Name, wire};
use ssc_volume::{Device, SECTOR};

use crate::failure::Failure;
use crate::host::{Stream, Udom0, broken_upload};

pub struct Remote {
    stream: Stream,
    size: u64,
    broken: bool,
}

impl Remote {
    pub fn open(udom0: &Udom0, name: &Name, writable: bool) -> Result<Self, Failure> {
        let (size, stream): (u64, _) =
            udom0.open(Request::Store(StoreOp::Open { name: name.clone(), writable }))?;
        Ok(Self { stream, size: size - size % SECTOR as u64, broken: false })
    }

    fn talk<T>(&mut self, talk: impl FnOnce(&mut Stream) -> Result<T, Failure>) -> io::Result<T> {
        talk(&mut self.stream).inspect_err(|_| self.broken = true).map_err(io::Error::other)
    }
}

fn ask<T: DeserializeOwned>(stream: &mut Stream, access: &Access) -> Result<T, Failure> {
    wire::send(stream, access).map_err(|error| broken_upload(stream, error))?;
    Ok(wire::outcome(stream)?)
}

fn nonsense() -> Failure {
    Failure::new(Cause::Internal, "the host's answer does not fit the request\nTell the provider.")
}

impl Device for Remote {
    fn size(&self) -> u64 {
        self.size
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let mut pieces = buffer.chunks_mut(MAX_EXTENT).zip((offset..).step_by(MAX_EXTENT));
        self.talk(|stream| {
            pieces.try_for_each(|(piece, offset)| {
                ask::<()>(stream, &Access::Read { offset, length: piece.len() })?;
                let bytes = wire::read_frame(stream, piece.len())?;
                (bytes.len() == piece.len())
                    .then(|| piece.copy_from_slice(&bytes))
                    .ok_or_else(nonsense)
            })
        })
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut pieces = bytes.chunks(MAX_EXTENT).zip((offset..).step_by(MAX_EXTENT));
        self.talk(|stream| {
            let send = |(piece, offset)| {
                wire::send(stream, &Access::Write { offset })?;
                wire::write_frame(stream, piece)
            };
            pieces.try_for_each(send).map_err(|error| broken_upload(stream, error))
        })
    }

    fn flush(&mut self) -> io::Result<()> {
        self.talk(|stream| ask(stream, &Access::Flush))
    }

    fn next_data(&mut self, offset: u64) -> io::Result<Option<u64>> {
        let size = self.size;
        self.talk(|stream| match ask::<Option<u64>>(stream, &Access::NextData { offset })? {
            Some(found) if found < offset => Err(nonsense()),
            found => Ok(found.filter(|found| *found < size)),
        })
    }
}

impl Drop for Remote {
    /// Waits, so that the next request finds the volume free.
    fn drop(&mut self) {
        if !self.broken {
            let _ = ask::<()>(&mut self.stream, &Access::Close);
        }
    }
}
