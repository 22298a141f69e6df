//! AES-256-GCM over one block, bound to its place.

use std::io;

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use serde::{Deserialize, Serialize};

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Key(#[serde(with = "hex")] pub [u8; 32]);

/// What a parent holds about a block. It fits only the very bytes that it was made with.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub struct Seal {
    nonce: [u8; 12],
    tag: [u8; 16],
    /// For a node, which of its two slots it is in.
    pub slot: bool,
}

impl Seal {
    pub const SIZE: usize = 29;

    /// Of a block that was never written.
    pub fn is_hole(&self) -> bool {
        *self == Self::default()
    }

    pub fn to_bytes(self) -> [u8; Self::SIZE] {
        let mut bytes = [u8::from(self.slot); Self::SIZE];
        bytes[..12].copy_from_slice(&self.nonce);
        bytes[12..28].copy_from_slice(&self.tag);
        bytes
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        let (nonce, tag) =
            (std::array::from_fn(|i| bytes[i]), std::array::from_fn(|i| bytes[12 + i]));
        Self { nonce, tag, slot: bytes[28] != 0 }
    }
}

#[derive(Clone, Copy)]
pub enum Place {
    Tree {
        level: u32,
        index: u64,
    },
    Superblock,
    /// After the record, or the superblock, that has this seal.
    Record(Seal),
}

impl Place {
    fn to_bytes(self) -> Vec<u8> {
        match self {
            Self::Tree { level, index } => {
                [&[b'T', level as u8][..], &index.to_be_bytes()].concat()
            }
            Self::Superblock => b"S".into(),
            Self::Record(previous) => [&b"R"[..], &previous.to_bytes()[..28]].concat(),
        }
    }
}

pub struct Sealer {
    encrypter: CipherCtx,
    decrypter: CipherCtx,
    /// It starts at random each time, so that no rollback of the disk can bring one back.
    nonce: u128,
}

impl Sealer {
    pub fn new(key: &Key) -> io::Result<Self> {
        let (mut encrypter, mut decrypter) = (CipherCtx::new()?, CipherCtx::new()?);
        encrypter.encrypt_init(Some(Cipher::aes_256_gcm()), Some(&key.0), None)?;
        decrypter.decrypt_init(Some(Cipher::aes_256_gcm()), Some(&key.0), None)?;
        Ok(Self { encrypter, decrypter, nonce: u128::from_le_bytes(ssc_crypto::random()) })
    }

    /// Encrypts in place.
    pub fn seal(&mut self, place: Place, bytes: &mut [u8]) -> io::Result<Seal> {
        self.nonce = self.nonce.wrapping_add(1);
        let counter = self.nonce.to_le_bytes();
        let mut seal = Seal { nonce: std::array::from_fn(|i| counter[i]), ..Seal::default() };
        let (context, length) = (&mut self.encrypter, bytes.len());
        context.encrypt_init(None, None, Some(&seal.nonce))?;
        context.cipher_update(&place.to_bytes(), None)?;
        context.cipher_update_inplace(bytes, length)?;
        context.cipher_final(&mut [])?;
        context.tag(&mut seal.tag)?;
        Ok(seal)
    }

    /// Decrypts in place, and returns whether the bytes are genuine. If not, they are wiped.
    #[must_use]
    pub fn open(&mut self, place: Place, seal: &Seal, bytes: &mut [u8]) -> bool {
        let (context, length) = (&mut self.decrypter, bytes.len());
        let mut open = || {
            context.decrypt_init(None, None, Some(&seal.nonce))?;
            context.cipher_update(&place.to_bytes(), None)?;
            context.cipher_update_inplace(bytes, length)?;
            context.set_tag(&seal.tag)?;
            context.cipher_final(&mut [])
        };
        open().inspect_err(|_| bytes.fill(0)).is_ok()
    }

    /// For a block that has no parent: `head`, its own seal, and then `body`, padded.
    pub fn wrap(
        &mut self,
        place: Place,
        head: &[u8],
        mut body: Vec<u8>,
    ) -> io::Result<(Seal, Vec<u8>)> {
        body.resize(crate::BLOCK - head.len() - Seal::SIZE, 0);
        let seal = self.seal(place, &mut body)?;
        Ok((seal, [head, &seal.to_bytes(), &body].concat()))
    }

    pub fn unwrap(&mut self, place: Place, head: &[u8], block: &[u8]) -> Option<(Seal, Vec<u8>)> {
        let (seal, body) = block.strip_prefix(head)?.split_at(Seal::SIZE);
        let (seal, mut body) = (Seal::from_bytes(seal), body.to_vec());
        self.open(place, &seal, &mut body).then_some((seal, body))
    }
}
