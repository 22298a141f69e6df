//! Who, besides the tenant itself, may log in as a tenant.

use serde::{Deserialize, Serialize};
use ssc_crypto::{PublicKey, Statement};

use crate::Name;

pub const MAX_ADMINISTRATORS: usize = 32;

/// Signed by the tenant's own key. It travels only inside TLS, and domB keeps the newest.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Administrators {
    pub serial: u64,
    pub members: Vec<Administrator>,
}

impl Statement for Administrators {
    const KIND: &'static str = "administrators v1";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Administrator {
    pub name: Name,
    pub key: PublicKey,
}
