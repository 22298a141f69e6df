//! Compressed files, and the cpio archives of an initramfs.

use std::io::Read;

use anyhow::{Context, Result, ensure};
use xz2::stream::{Action, Status, Stream};

const MAX_UNPACKED: usize = 1 << 30;
const GZIP: &[u8] = b"\x1f\x8b";
const XZ: &[u8] = b"\xfd7zXZ\0";
const ZSTD: &[u8] = b"\x28\xb5\x2f\xfd";
const CPIO: &[u8] = b"07070";
const CPIO_HEADER: usize = 110;
const DAMAGED: &str = "it is damaged or cut short";

pub fn is_packed(start: &[u8]) -> bool {
    [GZIP, XZ, ZSTD, CPIO].iter().any(|magic| start.starts_with(magic))
}

/// Joins its parts, of which an initramfs may have several, each packed in its own way.
pub fn unpack(mut rest: &[u8]) -> Result<Vec<u8>> {
    let mut all = Vec::new();
    while is_packed(rest) {
        if rest.starts_with(CPIO) {
            let before = rest;
            take_member(&mut rest).context(DAMAGED)?;
            all.extend_from_slice(&before[..before.len() - rest.len()]);
        } else {
            take_stream(&mut rest, &mut all)?;
        }
        rest = without_padding(rest);
    }
    // Debian's may end in a few lines of boot configuration.
    ensure!(
        rest.is_empty() || rest.ends_with(b"#BOOTCONFIG\n"),
        "a part of it is not compressed with gzip, xz or zstd"
    );
    Ok(all)
}

/// Unpacks the one compressed stream that `rest` starts with.
pub fn take_stream(rest: &mut &[u8], into: &mut Vec<u8>) -> Result<()> {
    let room = (MAX_UNPACKED + 1 - into.len()) as u64;
    if rest.starts_with(GZIP) {
        flate2::bufread::GzDecoder::new(rest).take(room).read_to_end(into).context(DAMAGED)?;
    } else if rest.starts_with(ZSTD) {
        let decoder = zstd::Decoder::with_buffer(rest)?.single_frame();
        decoder.take(room).read_to_end(into).context(DAMAGED)?;
    } else {
        ensure!(rest.starts_with(XZ), "it is not compressed with gzip, xz or zstd");
        let (mut stream, mut status) = (Stream::new_stream_decoder(1 << 28, 0)?, Status::Ok);
        while status == Status::Ok && into.len() <= MAX_UNPACKED {
            into.reserve(1 << 20);
            let unread = &rest[stream.total_in() as usize..];
            status = stream.process_vec(unread, into, Action::Run).context(DAMAGED)?;
        }
        ensure!(status != Status::MemNeeded, DAMAGED);
        *rest = &rest[stream.total_in() as usize..];
    }
    ensure!(into.len() <= MAX_UNPACKED, "it unpacks to over {} GiB", MAX_UNPACKED >> 30);
    Ok(())
}

/// Of the archives that `rest` starts with.
pub fn members(mut rest: &[u8]) -> Result<Vec<(String, &[u8])>> {
    let mut members = Vec::new();
    while rest.starts_with(CPIO) {
        let (name, body) = take_member(&mut rest).context(DAMAGED)?;
        let name = String::from_utf8_lossy(name.strip_prefix(b"./").unwrap_or(name));
        members.push((format!("/{}", name.trim_matches(['/', '\0'])), body));
        rest = without_padding(rest);
    }
    Ok(members)
}

fn take_member<'a>(rest: &mut &'a [u8]) -> Option<(&'a [u8], &'a [u8])> {
    let field = |at: usize| {
        usize::from_str_radix(std::str::from_utf8(rest.get(at..at + 8)?).ok()?, 16).ok()
    };
    let name = CPIO_HEADER..CPIO_HEADER + field(94)?;
    let start = name.end.next_multiple_of(4);
    let body = start..start + field(54)?;
    let member = (rest.get(name)?, rest.get(body.clone())?);
    *rest = &rest[body.end..];
    Some(member)
}

fn without_padding(bytes: &[u8]) -> &[u8] {
    &bytes[bytes.iter().take_while(|byte| **byte == 0).count()..]
}
