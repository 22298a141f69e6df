//! The outside of a stream, which needs no key.

use std::io::Read;

use ssc_crypto::{Nonce, SymmetricKey, TAG};
use ssc_proto::save::SaveKey;
use ssc_proto::{Fault, wire};

use crate::Error;

const MAGIC: &[u8; 8] = b"SSCSAVE\0";
const VERSION: u32 = 1;
/// The most plain bytes in a chunk.
pub const CHUNK: usize = 256 << 10;
pub(crate) const LAST: u32 = 1 << 31;
/// On a connection, this in a chunk's place means that a fault follows.
pub const ABANDONED: [u8; 4] = [0; 4];

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Header {
    /// From which the tenant derives the [`SaveKey`].
    pub label: Nonce,
    /// No two streams share it, and so none share a key.
    pub id: Nonce,
}

impl Header {
    pub fn fresh(key: &SaveKey) -> Self {
        Self { label: key.label, id: Nonce::fresh() }
    }

    /// The key that opens this stream, and no other.
    pub fn key(&self, key: &SaveKey) -> SymmetricKey {
        key.secret.derive("save stream", &self.id.0)
    }

    pub fn encode(&self) -> Vec<u8> {
        [&MAGIC[..], &VERSION.to_be_bytes(), &self.label.0, &self.id.0].concat()
    }

    pub fn read(from: &mut impl Read) -> Result<Self, Error> {
        let mut magic = Vec::new();
        from.take(MAGIC.len() as u64).read_to_end(&mut magic)?;
        if !MAGIC.starts_with(&magic) {
            return Err(Error::NotASave);
        }
        match u32::from_be_bytes(array(from)?) {
            VERSION => Ok(Self { label: Nonce(array(from)?), id: Nonce(array(from)?) }),
            other => Err(Error::Version(other)),
        }
    }
}

fn array<const N: usize>(from: &mut impl Read) -> Result<[u8; N], Error> {
    let mut bytes = [0; N];
    from.read_exact(&mut bytes)?;
    Ok(bytes)
}

/// Reads nothing beyond the last chunk.
pub struct Chunks<R> {
    pub header: Header,
    from: R,
    /// The latest chunk: its length, ciphertext and tag.
    pub(crate) bytes: Vec<u8>,
    ended: bool,
}

impl<R: Read> Chunks<R> {
    pub fn new(mut from: R) -> Result<Self, Error> {
        Ok(Self { header: Header::read(&mut from)?, from, bytes: Vec::new(), ended: false })
    }

    /// Returns whether there was another.
    pub(crate) fn advance(&mut self) -> Result<bool, Error> {
        if self.ended {
            return Ok(false);
        }
        let word = array(&mut self.from)?;
        let length = (u32::from_be_bytes(word) & !LAST) as usize;
        if word == ABANDONED {
            return Err(Error::Abandoned);
        } else if length > CHUNK {
            return Err(Error::Length);
        }
        self.bytes.resize(word.len() + length + TAG, 0);
        self.bytes[..word.len()].copy_from_slice(&word);
        self.from.read_exact(&mut self.bytes[word.len()..])?;
        self.ended = u32::from_be_bytes(word) & LAST != 0;
        Ok(true)
    }

    /// The next chunk of a stream that has been stored, as it is.
    pub fn next_stored(&mut self) -> Result<Option<&[u8]>, Error> {
        Ok(self.advance()?.then_some(&self.bytes))
    }

    /// The next chunk from a connection to domB, as it is to be stored.
    pub fn relay(&mut self) -> Result<Option<&[u8]>, Fault> {
        match self.advance() {
            Err(Error::Abandoned) => {
                wire::outcome(&mut self.from).and_then(|()| Err(Error::Abandoned.into()))
            }
            outcome => Ok(outcome?.then_some(&self.bytes)),
        }
    }
}
