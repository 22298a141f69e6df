//! How a save travels. `ssc-migration` has the stream itself.
//!
//! To save: domB replies the most bytes that the VM's memory can take, a `u64`, and the stream
//! follows. The caller sends `()` once it has stored all of it, and gets a second reply, `()`.
//! Without that word the VM runs on.
//!
//! To restore: domB replies `()`, the caller sends the stream, and a second reply ends it.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, SecretKey, Signed, SymmetricKey};

use crate::spec::Measurement;

/// What domB needs to make saves that only the tenant can open, and that nobody else can forge.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SaveKey {
    pub label: Nonce,
    pub secret: SymmetricKey,
}

impl SaveKey {
    pub fn derive(tenant: &SecretKey, label: Nonce) -> Self {
        Self { label, secret: SymmetricKey(tenant.derive("save key", &label.0)) }
    }
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Restored {
    pub measurement: Signed<Measurement>,
    /// Whether Sdom0 still has its kernel and ramdisk.
    pub can_reboot: bool,
}
