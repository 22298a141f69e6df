//! What `sscadm` asks of the node agent, on a socket that only root can open.

use std::fmt;
use std::num::NonZeroU16;
use std::path::PathBuf;
use std::str::FromStr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey};

use crate::mtsd::{Image, Manifest, Stage};
use crate::tenant::{Account, State};
use crate::{Cause, DomId, Name, RequestId, TenantId, domb};

pub const SOCKET: &str = "/run/ssc/admin.sock";
/// The most that a provider's exported file may take.
pub const MAX_STATEMENTS: usize = 1 << 20;

/// A request replies `()` unless it says otherwise.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies [`Info`].
    Info,
    /// Replies `Vec<Domain>`.
    List,
    /// Replies [`Sample`].
    Sample,
    /// Replies `Vec<Scheduled>`, of one tenant domain or of all.
    Shares {
        domid: Option<DomId>,
    },
    /// Replies [`Scheduled`].
    Sched {
        domid: DomId,
        change: ShareChange,
    },
    Pause {
        domid: DomId,
    },
    Unpause {
        domid: DomId,
    },
    Evict {
        domid: DomId,
    },
    /// These two go on as in [`domb::FromNode`].
    Park {
        domid: DomId,
    },
    Resume {
        save: Nonce,
    },
    /// Replies `Vec<Tenant>`.
    Tenants,
    /// Replies [`Tenant`].
    TenantAdd {
        name: Name,
        key: PublicKey,
        terms: Terms,
    },
    /// Replies [`Tenant`].
    TenantSet {
        name: Name,
        terms: Terms,
    },
    TenantRemove {
        name: Name,
        force: bool,
    },
    HostInit {
        bridge: Interface,
        storage: PathBuf,
        pool: Option<Ipv4Net>,
    },
    Unenrol,
    /// One frame follows the first reply: a provider's exported file. Then comes a second reply.
    Trust,
    /// As `Trust`, with a controller's invitation.
    Join,
    Leave,
    /// Replies `Vec<ssc_cloud::Host>`.
    Hosts,
    /// An `ssc_cloud::Request`, which is passed to the controller.
    Cloud(serde_json::Value),
    /// Replies `Vec<Event>`, oldest first, again and again until one is empty.
    /// `tenant` is a name, or the id of a tenant that may have been removed.
    Events {
        tenant: Option<Name>,
        request: Option<RequestId>,
    },
    /// Replies once no tenant domain is left.
    Drain {
        grace_seconds: u32,
    },
    Mtsd(MtsdOp),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum MtsdOp {
    /// One frame follows the first reply: the database, or nothing. Then comes the `Offer`.
    Offer { tenant: Name, image: Image },
    /// Replies `Vec<Mtsd>`.
    List,
    /// Replies `ssc_attest::report::Certified`.
    Report { tenant: Name, image: Image },
    /// Replies the `Stage` that follows.
    Release { tenant: Name, image: Image },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Mtsd {
    pub tenant: String,
    pub id: Digest,
    pub stage: Stage,
    /// Whether the tenant may create nothing until it has accepted this again.
    pub required: bool,
    pub manifest: Manifest,
}

/// Changes to what a tenant is allowed. An absent one leaves things as they are.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Terms {
    pub memory_mib: Option<Quota>,
    pub vcpus: Option<Quota>,
    pub disk_bytes: Option<Quota>,
    pub net_bits_per_second: Option<Quota>,
    pub share: ShareChange,
    pub bridge: Option<Interface>,
    pub addresses: Option<Ipv4Net>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Quota {
    Unlimited,
    AtMost(u64),
}

impl Quota {
    pub fn limit(self) -> Option<u64> {
        match self {
            Self::Unlimited => None,
            Self::AtMost(limit) => Some(limit),
        }
    }
}

/// A domain's claim on the CPUs, as Xen's credit2 scheduler takes it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Share {
    pub weight: u16,
    /// In percent of one CPU, or 0 for none.
    pub cap: u16,
}

impl Default for Share {
    /// What Xen gives a new domain.
    fn default() -> Self {
        Self { weight: 256, cap: 0 }
    }
}

/// An absent part stays as it is.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShareChange {
    pub weight: Option<NonZeroU16>,
    pub cap: Option<u16>,
}

impl ShareChange {
    pub fn is_empty(self) -> bool {
        self == Self::default()
    }

    pub fn applied_to(self, old: Share) -> Share {
        let weight = self.weight.map_or(old.weight, NonZeroU16::get);
        Share { weight, cap: self.cap.unwrap_or(old.cap) }
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Scheduled {
    pub domid: DomId,
    pub role: Role,
    pub tenant: String,
    pub vcpus: u32,
    #[serde(flatten)]
    pub share: Share,
}

/// Every domain's counters at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sample {
    /// Seconds since Sdom0 started.
    pub uptime: f64,
    pub domains: Vec<Counters>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Counters {
    pub domain: Domain,
    /// None where Xen does not tell Sdom0.
    pub cpu_seconds: Option<f64>,
    pub bytes: Traffic,
}

/// What has passed through Sdom0's backends, named from the guest's side.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Traffic {
    pub disk_read: u64,
    pub disk_written: u64,
    pub net_received: u64,
    pub net_sent: u64,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Info {
    pub version: String,
    pub enrolled: bool,
    pub domb_key: PublicKey,
    pub cpus: u32,
    pub total_mib: u64,
    pub free_mib: u64,
    pub tenants: usize,
    pub vms: usize,
    /// None before `host init`, as is `storage`.
    pub bridge: Option<Interface>,
    pub storage: Option<PathBuf>,
    pub storage_free_bytes: Option<u64>,
    pub pool: Ipv4Net,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Sdom0,
    DomB,
    Udom0,
    UdomU,
    Sd,
    Mtsd,
}

impl From<domb::Role> for Role {
    fn from(role: domb::Role) -> Self {
        match role {
            domb::Role::Udom0 => Self::Udom0,
            domb::Role::UdomU => Self::UdomU,
            domb::Role::Sd => Self::Sd,
            domb::Role::Mtsd => Self::Mtsd,
        }
    }
}

impl fmt::Display for Role {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    pub domid: DomId,
    pub role: Role,
    /// The tenant's name or, if it has none any more, its id. None for the host's own domains.
    pub tenant: Option<String>,
    pub state: State,
    /// None where Xen does not tell Sdom0, as is `vcpus`.
    pub memory_mib: Option<u64>,
    pub vcpus: Option<u32>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Tenant {
    #[serde(flatten)]
    pub account: Account,
    pub id: TenantId,
    pub key: PublicKey,
    pub bridge: Interface,
    pub vms: usize,
    /// What each of its domains starts with.
    #[serde(flatten)]
    pub share: Share,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Event<Tenant = String> {
    /// Seconds since 1970.
    pub time: u64,
    pub request: RequestId,
    pub tenant: Option<Tenant>,
    pub action: String,
    pub domid: Option<DomId>,
    /// None on success.
    pub cause: Option<Cause>,
    /// How many events from the same source were dropped, as a flood, just before this one.
    pub dropped: u64,
}

/// The name of a bridge. One that has parsed is safe in a path and in `ip` and `nft` scripts.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(try_from = "String")]
pub struct Interface(String);

impl FromStr for Interface {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let well_formed = text.len() <= 15
            && text.starts_with(|c: char| c.is_ascii_alphabetic())
            && text.chars().all(|c| c.is_ascii_alphanumeric() || "._-".contains(c));
        if !well_formed {
            return Err(
                "a bridge's name is 1 to 15 ASCII letters, digits, '.', '_' or '-', and starts with a letter",
            );
        }
        if text.starts_with("vif") || ["all", "default", "lo"].contains(&text) {
            return Err("all, default, lo and names that start with vif are reserved");
        }
        Ok(Self(text.into()))
    }
}

impl TryFrom<String> for Interface {
    type Error = &'static str;

    fn try_from(text: String) -> Result<Self, Self::Error> {
        text.parse()
    }
}

impl fmt::Display for Interface {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(&self.0)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_bridge_name_cannot_escape_a_script_or_pass_for_a_guest() {
        let parse = |text: &str| serde_json::from_value::<Interface>(text.into());
        assert_eq!(parse("br-lan.10").unwrap().to_string(), "br-lan.10");
        for bad in ["", "a b", "a\nb", "a\"", "../a", "a*", "vif1.0", "all", "sixteen-letters1"] {
            assert!(parse(bad).is_err(), "{bad:?}");
        }
    }
}
