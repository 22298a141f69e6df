//! Keys, signed statements and pinned TLS. All of the cryptography is OpenSSL's.

mod bytes;
mod cipher;
mod key;
mod signed;
mod symmetric;
pub mod tls;
mod tunnel;

pub use bytes::{Digest, Hasher, Nonce, random};
pub use cipher::{ImageKey, Keystream};
pub use key::{KeyError, PublicKey, SecretKey};
pub use signed::{SignatureError, Signed, Statement};
pub use symmetric::{Gcm, SymmetricKey, TAG};
pub use tunnel::TunnelKey;
