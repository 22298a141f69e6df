//! Bytes in AES-256-GCM chunks. A chunk's number is its nonce, and its tag also covers the header,
//! its length and whether it is the last. So it fits one place in one stream. A stream's digest is
//! the SHA-256 of its tags.

use std::io::{self, Read, Write};
use std::ops::Range;

use ssc_crypto::{Digest, Gcm, Hasher, SymmetricKey, TAG};

use crate::chunks::LAST;
use crate::{CHUNK, Chunks, Error, Header};

const WORD: usize = 4;

pub struct Sealer<W> {
    to: W,
    header: Vec<u8>,
    cipher: Gcm,
    number: u64,
    tags: Hasher,
    chunk: Vec<u8>,
}

impl<W: Write> Sealer<W> {
    pub fn new(mut to: W, header: &Header, key: &SymmetricKey) -> io::Result<Self> {
        let (header, mut chunk) = (header.encode(), Vec::with_capacity(WORD + CHUNK + TAG));
        to.write_all(&header)?;
        chunk.resize(WORD, 0);
        Ok(Self { to, header, cipher: key.sealer(), number: 0, tags: Hasher::default(), chunk })
    }

    pub fn put(&mut self, mut bytes: &[u8]) -> io::Result<()> {
        while let Some((part, rest)) = bytes.split_at_checked(WORD + CHUNK - self.chunk.len()) {
            self.chunk.extend(part);
            self.send(0)?;
            bytes = rest;
        }
        self.chunk.extend(bytes);
        Ok(())
    }

    /// Behind its length.
    pub fn part(&mut self, bytes: &[u8]) -> io::Result<()> {
        self.put(&(bytes.len() as u32).to_be_bytes()).and_then(|()| self.put(bytes))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        if self.chunk.len() > WORD { self.send(0) } else { Ok(()) }
    }

    pub fn finish(mut self) -> io::Result<Digest> {
        self.send(LAST).map(|()| self.tags.finish())
    }

    fn send(&mut self, flags: u32) -> io::Result<()> {
        let (word, text) = self.chunk.split_at_mut(WORD);
        word.copy_from_slice(&(flags | text.len() as u32).to_be_bytes());
        let tag = self.cipher.seal(self.number, &[&self.header[..], word].concat(), text);
        self.number += 1;
        self.tags.update(&tag);
        self.chunk.extend(tag);
        let sent = self.to.write_all(&self.chunk);
        self.chunk.truncate(WORD);
        sent
    }
}

/// Gives out no byte of a chunk that has not passed its check.
pub struct Opener<R> {
    chunks: Chunks<R>,
    cipher: Gcm,
    number: u64,
    tags: Hasher,
    unread: Range<usize>,
}

impl<R: Read> Opener<R> {
    pub fn new(chunks: Chunks<R>, key: &SymmetricKey) -> Self {
        Self { chunks, cipher: key.opener(), number: 0, tags: Hasher::default(), unread: 0..0 }
    }

    pub fn finish(mut self) -> Result<Digest, Error> {
        if self.has_more()? { Err(Error::Malformed("end")) } else { Ok(self.tags.finish()) }
    }

    /// False only at the stream's authentic end.
    fn has_more(&mut self) -> Result<bool, Error> {
        while self.unread.is_empty() && self.chunks.advance()? {
            let Chunks { header, bytes, .. } = &mut self.chunks;
            let (word, rest) = bytes.split_at_mut(WORD);
            let (text, tag) = rest.split_at_mut(rest.len() - TAG);
            if !self.cipher.open(self.number, &[&header.encode()[..], word].concat(), text, tag) {
                return Err(if self.number == 0 {
                    Error::WrongKey
                } else {
                    Error::Altered(self.number)
                });
            }
            self.tags.update(tag);
            (self.number, self.unread) = (self.number + 1, WORD..WORD + text.len());
        }
        Ok(!self.unread.is_empty())
    }

    pub fn number(&mut self, size: usize) -> Result<u64, Error> {
        let mut bytes = Vec::new();
        self.take(size, &mut bytes)?;
        Ok(bytes.iter().fold(0, |number, byte| (number << 8) | u64::from(*byte)))
    }

    pub fn part(&mut self, what: &'static str, most: usize) -> Result<Vec<u8>, Error> {
        let (length, mut part) = (self.number(4)? as usize, Vec::new());
        if length > most {
            return Err(Error::Malformed(what));
        }
        self.take(length, &mut part).map(|()| part)
    }

    /// Replaces what `into` holds.
    pub fn take(&mut self, length: usize, into: &mut Vec<u8>) -> Result<(), Error> {
        into.clear();
        while into.len() < length {
            if !self.has_more()? {
                return Err(Error::Malformed("end"));
            }
            let part = self.unread.len().min(length - into.len());
            into.extend(&self.chunks.bytes[self.unread.start..][..part]);
            self.unread.start += part;
        }
        Ok(())
    }
}
