//! How `sd:checkpoint` has a checkpoint made and stored. Udom0 passes its requests on.
//!
//! ```text
//! SD                          domB
//! Take ---------------------->
//!   <------------------------- Begun
//! its number, a u32 --------->
//!   <========================= (), then the stream; the guest suspends itself before the end
//! () ------------------------>      The SD has noted the disks' state.
//!   <------------------------- ()   Only now does the guest run on.
//! ```

use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, SecretKey, SymmetricKey, hex_bytes};

use crate::save::SaveKey;
use crate::{Name, Vdev};

pub const IMAGE: &str = "checkpoint";
/// A tenant's, on one storage.
pub const MAX_PIECES: usize = 4096;
pub const MAX_FRAME: usize = 512 << 10;

hex_bytes!(
    /// Stands for a VM's name, which the operator is not to learn.
    Tag, 8
);

impl Tag {
    pub fn of(names: &SymmetricKey, vm: &Name) -> Self {
        let SymmetricKey(mac) = names.derive("checkpoint tag", vm.as_str().as_bytes());
        Self(std::array::from_fn(|index| mac[index]))
    }
}

/// These are in the SD's specification, so domB has them and the SD does not.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Keys {
    pub streams: SaveKey,
    /// The same for all of a tenant's SDs, so that each goes on from the last.
    pub names: SymmetricKey,
}

impl Keys {
    pub fn derive(tenant: &SecretKey, label: Nonce) -> Self {
        Self { streams: SaveKey::derive(tenant, label), names: names_key(tenant) }
    }

    /// It is not a save's key, or an increment could pass for a whole VM.
    pub fn of_stream(&self, id: Nonce) -> SymmetricKey {
        self.streams.secret.derive("checkpoint stream", &id.0)
    }
}

pub fn names_key(tenant: &SecretKey) -> SymmetricKey {
    SymmetricKey(tenant.derive("checkpoint names", &[]))
}

/// Ties the disks to the memory that they go with.
pub fn disks_key(stream: &SymmetricKey) -> SymmetricKey {
    stream.derive("checkpoint disks", &[])
}

/// The file that holds what a checkpoint adds to the one before. `base` is the number of the full
/// checkpoint with which its chain starts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Piece {
    pub tag: Tag,
    pub number: u32,
    pub base: u32,
}

impl fmt::Display for Piece {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{}.{}", self.tag, self.number, self.base)
    }
}

impl FromStr for Piece {
    type Err = ();

    fn from_str(text: &str) -> Result<Self, ()> {
        let read = || {
            let mut parts = text.split('.');
            let tag = parts.next()?.parse().ok()?;
            let mut next = || parts.next()?.parse().ok();
            Some(Self { tag, number: next()?, base: next()? })
        };
        read().filter(|piece| piece.to_string() == text).ok_or(())
    }
}

/// A checkpoint's place in its chain, as its manifest has it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub number: u32,
    /// The stream that this one adds to. A full checkpoint has none.
    pub previous: Option<Nonce>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromSd {
    Take(Take),
    Store(StoreOp),
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Take {
    pub vm: Name,
    pub previous: Option<Nonce>,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Begun {
    pub tag: Tag,
    /// Also if domB has not followed the VM's writes ever since `previous`.
    pub is_full: bool,
    /// Those that the VM can write to.
    pub disks: Vec<Vdev>,
    pub disks_key: SymmetricKey,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoreOp {
    /// Replies `Vec<Stored>`.
    List,
    /// Replies `()`. Frames follow, up to an empty one, and then a second `()` once it is durable.
    Put(Piece),
    /// Replies a `u64`. That many raw bytes follow, from its start.
    Get { piece: Piece, most: u64 },
    /// Replies `()`.
    Delete(Piece),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Stored {
    pub piece: Piece,
    pub size: u64,
}
