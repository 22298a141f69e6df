//! How a tenant moves a VM between two domBs.
//!
//! ```text
//! source                     ssc                     target
//!                            Receive ------------->
//!   <----------------------- Send
//!   <============ attest each other; pre-copy ======>
//!   Ready ----------------->
//!   <----------------------- Suspend
//!   ================ the rest =====================>
//!   <=============== its signed digest =============   It has a whole copy, which cannot run.
//!   Delivered ------------->
//!   <----------------------- Commit                    Until here, any failure leaves the source's.
//!   Released(token) ------->
//!                            Claim(token) --------->   It runs.
//! ```

use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey, Signed, Statement};

use crate::Name;

pub const MAX_TRUST: usize = 1 << 20;
/// A tenant's saves, restores and moving VMs on one host.
pub const MAX_TRANSFERS: usize = 8;

/// The first reply to each of the first two is `()`, and one frame follows it: the tenant's `Trust`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    /// Replies `()` once the source may connect, and again once the VM runs.
    Receive(Passage),
    /// Each further reply is a [`Step`].
    Send {
        name: Name,
        passage: Passage,
        address: IpAddr,
        max_pause_ms: u64,
        /// The token may come while the VM is still being torn down.
        #[serde(default)]
        hurry: bool,
    },
    /// Runs a VM that is arriving. With no token, that is on the tenant's word alone. Replies `()`.
    Claim { name: Name, token: Option<Signed<Verdict>> },
    /// Replies its `Spec`.
    Describe { name: Name },
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Passage {
    /// Names this move of this VM, and is its `instance` on the target.
    pub id: Nonce,
    /// The other domB.
    pub peer: PublicKey,
    /// Seconds since 1970, by the tenant's clock, since a host's is the operator's.
    pub now: u64,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Step {
    /// In round 0, how far it has got through memory.
    Copying {
        round: u32,
        bytes: u64,
    },
    Ready,
    Delivered,
    Released(Signed<Verdict>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Order {
    Suspend,
    /// For all of a group's passages or for none, on the stream of any one.
    Commit(Vec<Nonce>),
}

/// A domB's word on a stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Verdict {
    pub passage: Nonce,
    pub digest: Digest,
    pub word: Word,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Word {
    Received,
    /// The commit token: the source's copy will never run again.
    Released,
    Withdrawn,
}

impl Statement for Verdict {
    const KIND: &'static str = "migration verdict v1";
}
