//! What hosts and the controller say to each other: sizes and constraints, never images or keys.
//!
//! A connection is mutual TLS. The leading controller greets with a reply of `()`, and then answers
//! one [`Request`] after another, in the framing of [`ssc_proto::wire`].

pub mod dashboard;
mod errand;
mod invitation;
mod placement;
mod session;
#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fmt;
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use ssc_proto::{Name, TenantId};

pub use errand::{Blocker, Errand, Fate, Outcome, Warrant};
pub use invitation::{Address, Invitation};
pub use placement::{Decision, Demand, Location, Refusal, Shape};
pub use session::Session;

pub const PORT: u16 = 7444;

/// Only a host of [`Pool::Dashboard`] may speak of programs.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Renews the host's lease. Replies the milliseconds until the next is due.
    Report(Report),
    /// Replies `Vec<Host>`.
    Hosts,
    /// Reserves room for all of a program or for none. Replies [`Decision`]. It is safe to repeat.
    Place { program: Program, demand: Demand },
    /// Replies `BTreeMap<Name, Location>`, by VM.
    Locate { program: Program },
    /// Replies `()`, even if there is no such program.
    Release { program: Program },
    /// Replies the `IpAddr` that the host reports.
    Address { host: Name },
    /// Closes a host to placements, or opens it again. Replies `()`.
    Drain { host: Name, drained: bool },
    /// Replies `BTreeMap<TenantId, Tenancy>`.
    Tenants { host: Name },
    /// Replies the `IpAddr` of the host of that tenant's dashboard, and a `Signed<Warrant>` for it.
    Warrant { tenant: TenantId, errand: Errand },
}

/// The operator can read this name and those of the VMs, so they should be aliases.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Program {
    pub tenant: TenantId,
    pub name: Name,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    /// Whether the host is enrolled and has its storage.
    pub ready: bool,
    /// At which other hosts reach it.
    #[serde(default)]
    pub address: Option<IpAddr>,
    #[serde(flatten)]
    pub load: Load,
    /// All who may use the host.
    pub tenants: BTreeMap<TenantId, Tenancy>,
}

#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    pub cpus: u32,
    /// Of all CPUs together, since the last report.
    pub busy_percent: u8,
    pub total_mib: u32,
    pub free_mib: u32,
    /// Tenants' domains, Udom0s included.
    pub domains: u32,
}

/// What a tenant's VMs use on a host, and may use.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Tenancy {
    pub has_udom0: bool,
    pub vms: u32,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub memory_quota_mib: Option<u64>,
    pub vcpus_quota: Option<u64>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Host {
    pub name: Name,
    pub pool: Pool,
    pub state: State,
    /// Whether it is closed to placements.
    #[serde(default)]
    pub drained: bool,
    /// None unless it is reporting.
    pub load: Option<Load>,
    pub placed_vms: u64,
    pub placed_mib: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Pool {
    General,
    /// Takes oversized groups, and only those.
    Large,
    /// Runs tenants' dashboards and nothing else, and asks for placements on their behalf.
    Dashboard,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Up,
    /// It reports that it cannot run VMs yet.
    Unready,
    /// It is not reporting, but may only be reconnecting.
    Silent,
    /// It has no lease. It may be dead, or only cut off.
    Down,
}

impl fmt::Display for Pool {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl fmt::Display for State {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}
