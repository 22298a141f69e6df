//! `sd:integrity`'s work: parts of a plain volume that must stay as the tenant hashed them.

use std::collections::BTreeSet;
use std::io;

use ssc_crypto::Digest;
use ssc_proto::sd::MAX_PARCEL;
use ssc_proto::wire::{read_frame, write_frame};

use crate::{BLOCK, Device, SECTOR, tampered};

const MAGIC: &[u8] = b"SSCGUARD\0\0\0\x01";
const ENCODED: usize = 8 + 4 + 4 + 32;
/// A part of this length is an ext4 inode.
pub const INODE: usize = 128;
/// Its mode, owner, size, flags and map of blocks. Times, links and the checksum may change.
const INODE_FIELDS: [std::ops::Range<usize>; 6] =
    [0..8, 24..26, 32..36, 40..100, 108..112, 120..124];

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
struct Part {
    offset: u64,
    length: u32,
    file: u32,
    digest: Digest,
}

fn digest(bytes: &[u8]) -> Digest {
    match bytes.len() {
        INODE => Digest::of(&INODE_FIELDS.map(|field| &bytes[field]).concat()),
        _ => Digest::of(bytes),
    }
}

impl Part {
    fn end(&self) -> u64 {
        self.offset + u64::from(self.length)
    }

    /// Whether `bytes`, which start at `offset`, hold all of it unchanged.
    fn is_in(&self, offset: u64, bytes: &[u8]) -> bool {
        let within = |start: u64| bytes.get(start as usize..)?.get(..self.length as usize);
        self.offset
            .checked_sub(offset)
            .and_then(within)
            .is_some_and(|found| digest(found) == self.digest)
    }
}

#[derive(Default)]
pub struct Manifest {
    files: Vec<String>,
    parts: BTreeSet<Part>,
}

impl Manifest {
    /// `bytes` are one inode, or whole sectors up to a block: a file's tail of [`INODE`] bytes would
    /// be taken for an inode. A file's parts are added one after another.
    pub fn add(&mut self, file: &str, offset: u64, bytes: &[u8]) {
        if self.files.last().is_none_or(|last| last != file) {
            self.files.push(file.into());
        }
        let (length, file) = (bytes.len() as u32, self.files.len() as u32 - 1);
        self.parts.insert(Part { offset, length, file, digest: digest(bytes) });
    }

    pub fn files(&self) -> usize {
        self.files.len()
    }

    pub fn encode(&self) -> io::Result<Vec<u8>> {
        let mut bytes = MAGIC.to_vec();
        write_frame(&mut bytes, &serde_json::to_vec(&self.files)?)?;
        for Part { offset, length, file, digest } in &self.parts {
            bytes.extend(
                [&offset.to_be_bytes()[..], &length.to_be_bytes(), &file.to_be_bytes(), &digest.0]
                    .concat(),
            );
        }
        Ok(bytes)
    }

    pub fn decode(bytes: &[u8]) -> io::Result<Self> {
        let malformed = || io::Error::other("the list of hashes is malformed");
        let mut rest = bytes.strip_prefix(MAGIC).ok_or_else(malformed)?;
        let files: Vec<String> = serde_json::from_slice(&read_frame(&mut rest, MAX_PARCEL)?)?;
        let part = |bytes: &[u8]| {
            let (offset, bytes) = bytes.split_first_chunk()?;
            let (length, bytes) = bytes.split_first_chunk()?;
            let (file, digest) = bytes.split_first_chunk()?;
            let (length, file) = (u32::from_be_bytes(*length), u32::from_be_bytes(*file));
            let part = Part {
                offset: u64::from_be_bytes(*offset),
                length,
                file,
                digest: Digest(digest.try_into().ok()?),
            };
            (length as usize <= BLOCK && (file as usize) < files.len() && part.offset < 1 << 62)
                .then_some(part)
        };
        let parts = rest.chunks(ENCODED).map(part).collect::<Option<_>>().ok_or_else(malformed)?;
        Ok(Self { files, parts })
    }

    fn touching(&self, offset: u64, length: usize) -> Vec<&Part> {
        let at = |offset| Part { offset, length: 0, file: 0, digest: Digest([0; 32]) };
        let near =
            self.parts.range(at(offset.saturating_sub(BLOCK as u64))..at(offset + length as u64));
        near.filter(|part| part.end() > offset).collect()
    }

    fn verify(&self, parts: &[&Part], offset: u64, bytes: &[u8], what: &str) -> io::Result<()> {
        match parts.iter().find(|part| !part.is_in(offset, bytes)) {
            Some(part) => Err(tampered(format!("{} {what}", self.files[part.file as usize]))),
            None => Ok(()),
        }
    }
}

pub struct Guard<D> {
    pub below: D,
    pub manifest: Manifest,
}

impl<D: Device> Device for Guard<D> {
    fn size(&self) -> u64 {
        self.below.size()
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        let parts = self.manifest.touching(offset, buffer.len());
        let Some((first, last)) = parts.first().zip(parts.iter().max_by_key(|part| part.end()))
        else {
            return self.below.read(offset, buffer);
        };
        // What is handed on is the very copy that was checked.
        let start = offset.min(first.offset - first.offset % SECTOR as u64);
        let end = (offset + buffer.len() as u64).max(last.end().next_multiple_of(SECTOR as u64));
        let mut whole = vec![0; (end - start) as usize];
        self.below.read(start, &mut whole)?;
        self.manifest.verify(
            &parts,
            start,
            &whole,
            "has been changed on the disk, and is not read",
        )?;
        buffer.copy_from_slice(&whole[(offset - start) as usize..][..buffer.len()]);
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let parts = self.manifest.touching(offset, bytes.len());
        self.manifest.verify(
            &parts,
            offset,
            bytes,
            "is protected, and a write to it is refused",
        )?;
        self.below.write(offset, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.below.flush()
    }
}
