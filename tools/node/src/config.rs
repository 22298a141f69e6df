//! What the operator has decided: the host's uplink and storage, and who its tenants are.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;
use std::path::PathBuf;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use ssc_crypto::PublicKey;
use ssc_proto::admin::{Interface, Quota, Share, Terms};
use ssc_proto::{Cause, Fault, Name, TenantId};

/// The size of a range that is cut from the pool.
pub const POOL_PREFIX: u8 = 24;

#[derive(Clone, Serialize, Deserialize)]
pub struct Config {
    pub host: Option<Host>,
    pub pool: Ipv4Net,
    pub tenants: BTreeMap<TenantId, Tenant>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Host {
    pub uplink: Interface,
    pub storage: PathBuf,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Tenant {
    pub name: Name,
    pub key: PublicKey,
    pub memory_mib: Option<u64>,
    pub vcpus: Option<u64>,
    pub disk_bytes: Option<u64>,
    pub net_bits_per_second: Option<u64>,
    #[serde(default)]
    pub share: Share,
    pub segment: Segment,
}

/// A tenant's own piece of network.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Segment {
    pub bridge: Interface,
    pub range: Ipv4Net,
}

impl Default for Config {
    fn default() -> Self {
        let pool = Ipv4Net::new_assert(Ipv4Addr::new(10, 128, 0, 0), 16);
        Self { host: None, pool, tenants: BTreeMap::new() }
    }
}

impl Config {
    pub fn host(&self) -> Result<&Host, Fault> {
        let detail = "this host has no storage or network yet; \
                      its operator must run `sscadm host init`";
        self.host.as_ref().ok_or_else(|| Fault::new(Cause::HostNotReady, detail))
    }

    pub fn tenant(&self, id: TenantId) -> Result<&Tenant, Fault> {
        let detail = "this host does not know your key; \
                      give the output of `ssc key public` to its operator";
        self.tenants.get(&id).ok_or_else(|| Fault::new(Cause::UnknownTenant, detail))
    }

    pub fn named(&self, name: &Name) -> Result<TenantId, Fault> {
        let found = self.tenants.iter().find(|(_, tenant)| tenant.name == *name);
        found.map(|(id, _)| *id).ok_or_else(|| {
            let detail = format!("no tenant is named {name}; see `sscadm tenant list`");
            Fault::new(Cause::NotFound, detail)
        })
    }

    /// A tenant's name or, once it has none, its id.
    pub fn label(&self, id: TenantId) -> String {
        self.tenants.get(&id).map_or_else(|| id.to_string(), |tenant| tenant.name.to_string())
    }
}

impl Tenant {
    pub fn unlimited(name: Name, key: PublicKey, segment: Segment) -> Self {
        let (memory_mib, vcpus, disk_bytes, net_bits_per_second, share) = Default::default();
        Self { name, key, memory_mib, vcpus, disk_bytes, net_bits_per_second, share, segment }
    }

    pub fn apply(&mut self, terms: Terms) {
        self.memory_mib = terms.memory_mib.map_or(self.memory_mib, Quota::limit);
        self.vcpus = terms.vcpus.map_or(self.vcpus, Quota::limit);
        self.disk_bytes = terms.disk_bytes.map_or(self.disk_bytes, Quota::limit);
        self.net_bits_per_second =
            terms.net_bits_per_second.map_or(self.net_bits_per_second, Quota::limit);
        self.share = terms.share.applied_to(self.share);
        self.segment.range = terms.addresses.unwrap_or(self.segment.range);
        if let Some(bridge) = terms.bridge {
            self.segment.bridge = bridge;
        }
    }
}

impl Segment {
    pub fn gateway(&self) -> Ipv4Addr {
        ssc_proto::leases::gateway(self.range)
    }
}

pub fn overlap(a: Ipv4Net, b: Ipv4Net) -> bool {
    a.contains(&b) || b.contains(&a)
}

/// Checks that `range` is a network of ordinary addresses, with a prefix of at most `longest`.
pub fn check_range(range: Ipv4Net, longest: u8) -> Result<(), Fault> {
    let reserved = [([0, 0, 0, 0], 8), ([127, 0, 0, 0], 8), ([169, 254, 0, 0], 16), ([224; 4], 3)]
        .map(|(address, prefix)| Ipv4Net::new_assert(address.into(), prefix).trunc());
    let detail = if !(8..=longest).contains(&range.prefix_len()) {
        format!("{range} must have a prefix from /8 to /{longest}")
    } else if range != range.trunc() {
        format!("{range} does not start its network; did you mean {}?", range.trunc())
    } else if let Some(reserved) = reserved.iter().find(|reserved| overlap(**reserved, range)) {
        format!("{range} overlaps {reserved}, which cannot be routed; choose another range")
    } else {
        return Ok(());
    };
    Err(Fault::new(Cause::BadRequest, detail))
}
