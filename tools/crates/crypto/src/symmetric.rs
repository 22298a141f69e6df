//! Derived keys, and AES-256-GCM under them.

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use openssl::error::ErrorStack;
use openssl::hash::MessageDigest;
use openssl::pkey::PKey;
use openssl::sign::Signer;
use serde::{Deserialize, Serialize};

pub const TAG: usize = 16;
const HAS_GCM: &str = "OpenSSL has AES-256-GCM";

/// HMAC-SHA-256 of a purpose and a context.
pub(crate) fn derive(secret: &[u8], purpose: &str, context: &[u8]) -> [u8; 32] {
    let mac = || {
        let (secret, message) =
            (PKey::hmac(secret)?, [b"ssc derive\0", purpose.as_bytes(), b"\0", context].concat());
        Signer::new(MessageDigest::sha256(), &secret)?.sign_oneshot_to_vec(&message)
    };
    mac().expect("OpenSSL has HMAC").try_into().expect("SHA-256 has 32 bytes")
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct SymmetricKey(#[serde(with = "hex")] pub [u8; 32]);

impl std::fmt::Debug for SymmetricKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("SymmetricKey(..)")
    }
}

impl SymmetricKey {
    pub fn derive(&self, purpose: &'static str, context: &[u8]) -> Self {
        Self(derive(&self.0, purpose, context))
    }

    pub fn sealer(&self) -> Gcm {
        let mut context = CipherCtx::new().expect(HAS_GCM);
        context.encrypt_init(Some(Cipher::aes_256_gcm()), Some(&self.0), None).expect(HAS_GCM);
        Gcm(context)
    }

    pub fn opener(&self) -> Gcm {
        let mut context = CipherCtx::new().expect(HAS_GCM);
        context.decrypt_init(Some(Cipher::aes_256_gcm()), Some(&self.0), None).expect(HAS_GCM);
        Gcm(context)
    }
}

pub struct Gcm(CipherCtx);

fn nonce(number: u64) -> Vec<u8> {
    [&[0; 4][..], &number.to_be_bytes()].concat()
}

impl Gcm {
    /// Encrypts in place, and returns the tag. No number may be used twice under one key.
    pub fn seal(&mut self, number: u64, associated: &[u8], text: &mut [u8]) -> [u8; TAG] {
        let mut tag = [0; TAG];
        (self.0.encrypt_init(None, None, Some(&nonce(number))))
            .and_then(|()| self.run(associated, text))
            .and_then(|()| self.0.tag(&mut tag))
            .expect(HAS_GCM);
        tag
    }

    /// Decrypts in place. Unless it returns true, `text` is not to be used.
    #[must_use]
    pub fn open(&mut self, number: u64, associated: &[u8], text: &mut [u8], tag: &[u8]) -> bool {
        (self.0.decrypt_init(None, None, Some(&nonce(number))))
            .and_then(|()| self.0.set_tag(tag))
            .and_then(|()| self.run(associated, text))
            .is_ok_and(|()| tag.len() == TAG)
    }

    fn run(&mut self, associated: &[u8], text: &mut [u8]) -> Result<(), ErrorStack> {
        self.0.cipher_update(associated, None)?;
        self.0.cipher_update_inplace(text, text.len())?;
        self.0.cipher_final(&mut []).map(drop)
    }
}
