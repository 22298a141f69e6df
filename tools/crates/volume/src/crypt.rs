//! `sd:crypt`'s format: a header that only tells a wrong key, then dm-crypt's plain sectors.

use std::io;

use openssl::cipher_ctx::CipherCtx;
use serde::{Deserialize, Serialize};
use ssc_crypto::Digest;

use crate::vault::Anchor;
use crate::{BLOCK, Device, SECTOR, is_zero, tampered};

pub const HEADER: u64 = BLOCK as u64;
const MAGIC: &[u8] = b"SSCCRYPT\0\0\0\x01";

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 64]);

/// By dm-crypt's names.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cipher {
    #[serde(rename = "aes-xts-plain64")]
    AesXts,
}

impl std::fmt::Display for Cipher {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

fn header(key: &Key) -> Vec<u8> {
    let mut header = [MAGIC, &Digest::of(&[b"ssc crypt check\0", &key.0[..]].concat()).0].concat();
    header.resize(BLOCK, 0);
    header
}

/// The header is compared, never parsed, so nothing on the disk can choose the cipher.
pub fn check(below: &mut impl Device, key: &Key) -> io::Result<()> {
    let mut found = vec![0; BLOCK];
    if below.size() > HEADER {
        below.read(0, &mut found)?;
    }
    match found == header(key) {
        true => Ok(()),
        false if found.starts_with(MAGIC) => {
            Err(tampered("the key is not this volume's, or its header has been altered"))
        }
        false => Err(tampered("the volume has no header of sd:crypt's")),
    }
}

/// Encrypts whole sectors in place, the first of which is at `offset`.
pub fn encrypt(key: &Key, offset: u64, bytes: &mut [u8]) -> io::Result<()> {
    let mut context = CipherCtx::new()?;
    context.encrypt_init(Some(openssl::cipher::Cipher::aes_256_xts()), Some(&key.0), None)?;
    for (sector, number) in bytes.chunks_mut(SECTOR).zip(offset / SECTOR as u64..) {
        context.encrypt_init(None, None, Some(&u128::from(number).to_le_bytes()))?;
        context.cipher_update_inplace(sector, SECTOR)?;
    }
    Ok(())
}

pub struct Crypt<D> {
    below: D,
    key: Key,
}

impl<D: Device> Crypt<D> {
    pub fn format(mut below: D, key: &Key) -> io::Result<Self> {
        below.write(0, &header(key))?;
        below.flush()?;
        Ok(Self { below, key: key.clone() })
    }

    pub fn open(mut below: D, key: &Key) -> io::Result<Self> {
        check(&mut below, key).map(|()| Self { below, key: key.clone() })
    }
}

impl<D: Device> Device for Crypt<D> {
    fn size(&self) -> u64 {
        self.below.size() - HEADER
    }

    /// A sector that is stored as zeroes is a hole, and reads as zeroes.
    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.below.read(HEADER + offset, buffer)?;
        let mut context = CipherCtx::new()?;
        context.decrypt_init(
            Some(openssl::cipher::Cipher::aes_256_xts()),
            Some(&self.key.0),
            None,
        )?;
        let sectors = buffer.chunks_mut(SECTOR).zip(offset / SECTOR as u64..);
        for (sector, number) in sectors.filter(|(sector, _)| !is_zero(sector)) {
            context.decrypt_init(None, None, Some(&u128::from(number).to_le_bytes()))?;
            context.cipher_update_inplace(sector, SECTOR)?;
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut bytes = bytes.to_vec();
        encrypt(&self.key, offset, &mut bytes)?;
        self.below.write(HEADER + offset, &bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.below.flush()
    }

    fn next_data(&mut self, offset: u64) -> io::Result<Option<u64>> {
        Ok(self.below.next_data(HEADER + offset)?.map(|found| found - HEADER))
    }

    fn grow(&mut self, size: u64) -> io::Result<()> {
        self.below.grow(HEADER + size)
    }

    fn anchors(&self) -> Vec<Anchor> {
        self.below.anchors()
    }
}
