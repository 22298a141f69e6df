//! A volume's contents in transit. Zeroes are left out and the rest is compressed.
//!
//! Each frame holds a 64-bit big-endian offset and one zstd frame of at most [`MAX_EXTENT`] bytes.
//! Offsets rise. An empty frame ends the stream, so one that was cut short is never taken as whole.

use std::io::{self, Read, Write};

use crate::wire::{invalid, read_frame, write_frame};

pub const MAX_EXTENT: usize = 1 << 20;

pub struct Sender<W> {
    stream: W,
    compressor: zstd::bulk::Compressor<'static>,
}

impl<W: Write> Sender<W> {
    pub fn new(stream: W, zstd_level: i32) -> io::Result<Self> {
        let mut compressor = zstd::bulk::Compressor::new(zstd_level)?;
        compressor.include_checksum(true)?;
        Ok(Self { stream, compressor })
    }

    pub fn send(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        for (extent, at) in bytes.chunks(MAX_EXTENT).zip((offset..).step_by(MAX_EXTENT)) {
            if extent.iter().any(|byte| *byte != 0) {
                let packed = self.compressor.compress(extent)?;
                write_frame(&mut self.stream, &[&at.to_be_bytes()[..], &packed].concat())?;
            }
        }
        Ok(())
    }

    pub fn finish(mut self) -> io::Result<()> {
        write_frame(&mut self.stream, &[])
    }
}

/// Hands each extent of a volume of `size` bytes to `write`, and returns at the end marker.
pub fn receive(
    stream: &mut impl Read,
    size: u64,
    mut write: impl FnMut(u64, &[u8]) -> io::Result<()>,
) -> io::Result<()> {
    let mut decompressor = zstd::bulk::Decompressor::new()?;
    let mut extent = vec![0; MAX_EXTENT];
    let mut end = 0;
    loop {
        let frame = read_frame(stream, 2 * MAX_EXTENT)?;
        if frame.is_empty() {
            return Ok(());
        }
        let (offset, packed) =
            frame.split_first_chunk().ok_or(invalid("an extent is too short"))?;
        let offset = u64::from_be_bytes(*offset);
        let length = decompressor
            .decompress_to_buffer(packed, extent.as_mut_slice())
            .map_err(|error| invalid(format!("an extent is corrupt: {error}")))?;
        if offset < end || offset.saturating_add(length as u64) > size {
            return Err(invalid("an extent is out of order or beyond the volume's end"));
        }
        end = offset + length as u64;
        write(offset, &extent[..length])?;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn skips_zeroes_and_refuses_a_short_or_overlong_stream() {
        let mut volume = vec![0; 3 * MAX_EXTENT];
        volume[2 * MAX_EXTENT + 5] = 9;
        let mut stream = Vec::new();
        let mut sender = Sender::new(&mut stream, 1).unwrap();
        sender.send(0, &volume).unwrap();
        sender.finish().unwrap();

        let offsets = |mut stream: &[u8], size: usize| {
            let mut seen = Vec::new();
            receive(&mut stream, size as u64, |at, bytes| {
                assert_eq!(bytes, &volume[at as usize..][..MAX_EXTENT]);
                seen.push(at as usize);
                Ok(())
            })
            .map(|()| seen)
        };
        assert_eq!(offsets(&stream, volume.len()).unwrap(), [2 * MAX_EXTENT]);
        assert!(offsets(&stream[..stream.len() - 4], volume.len()).is_err());
        assert!(offsets(&stream, volume.len() - 1).is_err());
    }
}
