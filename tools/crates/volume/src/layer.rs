//! One layer of encryption: its kind, its parameters and its key. These come only from the tenant.

use std::{fmt, io};

use serde::{Deserialize, Serialize};

use crate::Device;
use crate::crypt::{self, Crypt};
use crate::vault::{self, Access, Anchor, Vault};

/// Each is named for the stock SD that serves it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Kind {
    Crypt,
    Vault,
}

impl Kind {
    pub fn named(name: &str) -> Option<Self> {
        [Self::Crypt, Self::Vault]
            .into_iter()
            .find(|kind| kind.to_string().eq_ignore_ascii_case(name))
    }
}

impl fmt::Display for Kind {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "kind", rename_all = "lowercase", deny_unknown_fields)]
pub enum Layer {
    Crypt { cipher: crypt::Cipher, key: crypt::Key },
    Vault { key: vault::Key, anchor: Option<Anchor> },
}

impl Layer {
    pub fn fresh(kind: Kind) -> Self {
        match kind {
            Kind::Crypt => {
                Self::Crypt { cipher: crypt::Cipher::AesXts, key: crypt::Key(ssc_crypto::random()) }
            }
            Kind::Vault => Self::Vault { key: vault::Key(ssc_crypto::random()), anchor: None },
        }
    }

    pub fn kind(&self) -> Kind {
        match self {
            Self::Crypt { .. } => Kind::Crypt,
            Self::Vault { .. } => Kind::Vault,
        }
    }

    /// Names the key, and gives nothing of it away.
    pub fn id(&self) -> u64 {
        match self {
            Self::Crypt { key, .. } => key_id(&key.0),
            Self::Vault { key, .. } => key_id(&key.0),
        }
    }

    pub fn anchor(&self) -> Option<Anchor> {
        match self {
            Self::Crypt { .. } => None,
            Self::Vault { anchor, .. } => *anchor,
        }
    }

    /// Takes an anchor if it is of this very vault, and later than the one that it has.
    pub fn advance(&mut self, new: Anchor) {
        let is_later =
            new.vault == self.id() && self.anchor().is_none_or(|old| old.sequence < new.sequence);
        if let (Self::Vault { anchor, .. }, true) = (self, is_later) {
            *anchor = Some(new);
        }
    }

    /// What a volume of this size takes of the device below.
    pub fn stored_size(&self, size: u64) -> u64 {
        match self {
            Self::Crypt { .. } => size + crypt::HEADER,
            Self::Vault { .. } => vault::stored_size(size),
        }
    }

    /// Only for a device that is blank. Nothing that fails to open is ever formatted.
    pub fn format<'d>(
        &self,
        below: Box<dyn Device + 'd>,
        size: u64,
    ) -> io::Result<Box<dyn Device + 'd>> {
        Ok(match self {
            Self::Crypt { key, .. } => Box::new(Crypt::format(below, key)?),
            Self::Vault { key, .. } => Box::new(Vault::format(below, key, size)?),
        })
    }

    pub fn open<'d>(
        &self,
        below: Box<dyn Device + 'd>,
        access: Access,
    ) -> io::Result<Box<dyn Device + 'd>> {
        Ok(match self {
            Self::Crypt { key, .. } => Box::new(Crypt::open(below, key)?),
            Self::Vault { key, anchor } => Box::new(Vault::open(below, key, *anchor, access)?),
        })
    }
}

pub(crate) fn key_id(key: &[u8]) -> u64 {
    let digest = ssc_crypto::Digest::of(&[b"ssc volume key id\0", key].concat());
    u64::from_be_bytes(std::array::from_fn(|index| digest.0[index]))
}
