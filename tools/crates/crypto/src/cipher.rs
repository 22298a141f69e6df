//! Encryption of the kernels and ramdisks that Sdom0 caches.

use openssl::cipher::Cipher;
use openssl::cipher_ctx::CipherCtx;
use serde::{Deserialize, Serialize};

use crate::{Digest, SecretKey};

/// An AES-256-CTR key for one image. It is derived from the image's hash, so no key ever meets two
/// plaintexts and the counter can start at zero. Integrity comes from that hash, which every
/// reader checks.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct ImageKey(#[serde(with = "hex")] [u8; 32]);

impl std::fmt::Debug for ImageKey {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("ImageKey(..)")
    }
}

impl ImageKey {
    pub fn derive(tenant: &SecretKey, image: &Digest) -> Self {
        Self(tenant.derive("image key", &image.0))
    }

    /// The image's name in the cache, from which the operator cannot tell what it is.
    pub fn cache_name(&self) -> Digest {
        Digest::of(&[b"ssc image name\0".as_slice(), &self.0].concat())
    }

    pub fn keystream(&self) -> Keystream {
        let start = || {
            let mut context = CipherCtx::new()?;
            context.encrypt_init(Some(Cipher::aes_256_ctr()), Some(&self.0), Some(&[0; 16]))?;
            Ok::<_, openssl::error::ErrorStack>(context)
        };
        Keystream(start().expect("OpenSSL has AES-256-CTR"))
    }
}

pub struct Keystream(CipherCtx);

impl Keystream {
    /// Encrypts, or decrypts, the image's next bytes.
    pub fn apply(&mut self, bytes: &mut [u8]) {
        for chunk in bytes.chunks_mut(1 << 30) {
            let length = chunk.len();
            self.0.cipher_update_inplace(chunk, length).expect("CTR takes any length");
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn round_trips_in_any_chunks_and_differs_by_tenant() {
        let plain = vec![7; 100];
        let hash = Digest::of(&plain);
        let key = ImageKey::derive(&SecretKey::generate(), &hash);
        let mut bytes = plain.clone();
        key.keystream().apply(&mut bytes);
        assert_ne!(bytes, plain);
        let mut stream = key.keystream();
        bytes.chunks_mut(13).for_each(|chunk| stream.apply(chunk));
        assert_eq!(bytes, plain);
        assert_ne!(key.cache_name(), ImageKey::derive(&SecretKey::generate(), &hash).cache_name());
    }
}
