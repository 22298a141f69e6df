//! Finds the ELF file inside a kernel file.

use std::borrow::Cow;
use std::io::Read;

use super::{Error, MAX_UNPACKED};

const ELF_MAGIC: &[u8] = b"\x7fELF";
const XZ_MEMORY: u64 = 80 << 20;

pub fn elf_within(file: &[u8]) -> Result<Cow<'_, [u8]>, Error> {
    if file.starts_with(ELF_MAGIC) {
        return Ok(file.into());
    }
    let elf = match file.get(0x202..0x206) {
        Some(b"HdrS") => decompress(payload(file)?)?.ok_or(Error::UnknownCompression)?,
        _ => decompress(file)?.ok_or(Error::UnknownFormat)?,
    };
    if elf.starts_with(ELF_MAGIC) { Ok(elf.into()) } else { Err(Error::UnknownFormat) }
}

/// The compressed kernel in a bzImage, by the fields of the x86 boot protocol from version 2.08.
fn payload(image: &[u8]) -> Result<&[u8], Error> {
    let field = |at: usize| {
        let bytes = image.get(at..).and_then(<[u8]>::first_chunk).ok_or(Error::Truncated)?;
        Ok(u32::from_le_bytes(*bytes) as usize)
    };
    if field(0x206)? & 0xffff < 0x208 {
        return Err(Error::NotPvh);
    }
    let setup_sectors = match field(0x1f1)? & 0xff {
        0 => 4,
        sectors => sectors,
    };
    let start = (setup_sectors + 1) * 512 + field(0x248)?;
    image.get(start..start + field(0x24c)?).ok_or(Error::Truncated)
}

/// Reads the first stream only: Linux's build appends the unpacked size to it.
fn decompress(packed: &[u8]) -> Result<Option<Vec<u8>>, Error> {
    match packed {
        [0x1f, 0x8b, ..] => read_all("gzip", flate2::bufread::GzDecoder::new(packed)),
        [0xfd, b'7', b'z', b'X', b'Z', 0, ..] => unxz(packed),
        [0x28, 0xb5, 0x2f, 0xfd, ..] => unzstd(packed),
        _ => return Ok(None),
    }
    .map(Some)
}

/// Pages of it cost nothing until they are written.
fn room() -> Vec<u8> {
    Vec::with_capacity(MAX_UNPACKED + 1)
}

fn within_limit(unpacked: Vec<u8>) -> Result<Vec<u8>, Error> {
    if unpacked.len() > MAX_UNPACKED { Err(Error::TooLarge) } else { Ok(unpacked) }
}

fn read_all(format: &'static str, decoder: impl Read) -> Result<Vec<u8>, Error> {
    let mut unpacked = room();
    let read = decoder.take(MAX_UNPACKED as u64 + 1).read_to_end(&mut unpacked);
    read.map_err(|_| Error::Corrupt(format))?;
    within_limit(unpacked)
}

fn unxz(packed: &[u8]) -> Result<Vec<u8>, Error> {
    use xz2::stream::{Action, Status, Stream};
    let mut unpacked = room();
    let status = Stream::new_stream_decoder(XZ_MEMORY, 0)
        .and_then(|mut stream| stream.process_vec(packed, &mut unpacked, Action::Finish));
    let unpacked = within_limit(unpacked)?;
    if matches!(status, Ok(Status::StreamEnd)) { Ok(unpacked) } else { Err(Error::Corrupt("xz")) }
}

/// In one call, which needs no window: Linux asks for one of 128 MiB.
fn unzstd(packed: &[u8]) -> Result<Vec<u8>, Error> {
    use zstd::zstd_safe::{decompress, find_frame_compressed_size, get_error_name};
    let mut unpacked = room();
    match find_frame_compressed_size(packed)
        .and_then(|end| decompress(&mut unpacked, &packed[..end]))
    {
        Ok(_) => within_limit(unpacked),
        Err(code) if get_error_name(code).contains("too small") => Err(Error::TooLarge),
        Err(_) => Err(Error::Corrupt("zstd")),
    }
}
