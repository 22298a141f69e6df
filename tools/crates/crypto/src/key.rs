//! Ed25519 keys.

use openssl::pkey::{Id, PKey, Private};
use openssl::sign::{Signer, Verifier};

use crate::Digest;

#[derive(Debug, thiserror::Error)]
pub enum KeyError {
    #[error("not an unencrypted Ed25519 private key in PEM form")]
    NotEd25519,
}

crate::hex_bytes!(PublicKey, 32);

impl PublicKey {
    pub fn fingerprint(&self) -> Digest {
        Digest::of(&self.0)
    }

    pub(crate) fn verifies(&self, message: &[u8], signature: &[u8]) -> bool {
        PKey::public_key_from_raw_bytes(&self.0, Id::ED25519)
            .and_then(|key| Verifier::new_without_digest(&key)?.verify_oneshot(signature, message))
            .unwrap_or(false)
    }
}

#[derive(Clone)]
pub struct SecretKey(pub(crate) PKey<Private>);

const WELL_FORMED: &str = "OpenSSL can use any Ed25519 key";

impl SecretKey {
    pub fn generate() -> Self {
        Self(PKey::generate_ed25519().expect("nothing is safe without random numbers"))
    }

    pub fn from_pem(pem: &[u8]) -> Result<Self, KeyError> {
        match PKey::private_key_from_pem_passphrase(pem, b"") {
            Ok(key) if key.id() == Id::ED25519 => Ok(Self(key)),
            _ => Err(KeyError::NotEd25519),
        }
    }

    pub fn to_pem(&self) -> Vec<u8> {
        self.0.private_key_to_pem_pkcs8().expect(WELL_FORMED)
    }

    pub fn public(&self) -> PublicKey {
        let raw = self.0.raw_public_key().expect(WELL_FORMED);
        PublicKey(raw.try_into().expect(WELL_FORMED))
    }

    /// A value that only this key's holder can compute: HMAC-SHA-256 of a purpose and a context.
    pub fn derive(&self, purpose: &'static str, context: &[u8]) -> [u8; 32] {
        crate::symmetric::derive(&self.0.raw_private_key().expect(WELL_FORMED), purpose, context)
    }

    pub(crate) fn sign(&self, message: &[u8]) -> Vec<u8> {
        Signer::new_without_digest(&self.0)
            .and_then(|mut signer| signer.sign_oneshot_to_vec(message))
            .expect(WELL_FORMED)
    }
}
