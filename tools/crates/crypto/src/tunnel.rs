//! X25519 keys, written as WireGuard reads them.

use openssl::base64::encode_block;
use openssl::pkey::{Id, PKey};

use crate::SymmetricKey;

pub struct TunnelKey(pub SymmetricKey);

impl TunnelKey {
    pub fn secret(&self) -> String {
        encode_block(&self.0.0)
    }

    pub fn public(&self) -> String {
        let key = PKey::private_key_from_raw_bytes(&self.0.0, Id::X25519);
        encode_block(&key.and_then(|key| key.raw_public_key()).expect("any 32 bytes are a key"))
    }
}
