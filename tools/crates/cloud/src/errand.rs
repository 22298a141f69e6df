//! What the operator asks of a tenant's dashboard: to move VMs off a host.
//!
//! ```text
//! sscadm --Request::Warrant--> controller
//! sscadm --front::Request::Errand(warrant)--> the dashboard's node agent --Errand--> dashboard
//! ```
//!
//! Each reply is an `Option<Outcome>`, and the last is `None`.

use std::fmt;

use serde::{Deserialize, Serialize};
use ssc_crypto::Statement;
use ssc_proto::{Cause, DomId, Name, TenantId};

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Errand {
    pub from: Name,
    pub dry_run: bool,
    /// To rebalance: moves only the largest set of VMs that has at most this many MiB, to this host.
    pub share: Option<(u64, Name)>,
}

/// The front port is open to tenants, who could learn of hosts by errands of their own.
#[derive(Debug, Serialize, Deserialize)]
pub struct Warrant {
    pub tenant: TenantId,
    pub errand: Errand,
    /// Seconds since 1970.
    pub expires: u64,
}

impl Statement for Warrant {
    const KIND: &'static str = "errand warrant v1";
}

/// About VMs that move together. It has no room for a tenant's text.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Outcome {
    /// On the host that they were to leave.
    pub domids: Vec<DomId>,
    pub memory_mib: u64,
    #[serde(flatten)]
    pub fate: Fate,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Fate {
    To(Name),
    Blocked(Blocker),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Blocker {
    NoDashboard,
    Locked,
    Unmanaged,
    Starting,
    NotRunning,
    OwnDevices,
    TooManyVms,
    LacksParcel,
    NoRoom,
    Unsettled,
    Failed(Cause),
}

impl fmt::Display for Blocker {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::NoDashboard => "the tenant has no dashboard running, and must log in",
            Self::Locked => "the tenant's dashboard is locked until the tenant logs in",
            Self::Unmanaged => "they were not started through the tenant's dashboard",
            Self::Starting => "the tenant is starting them there just now",
            Self::NotRunning => "one of them is paused, parked, lost or busy",
            Self::OwnDevices => "one is an SD with a disk or a NIC of its own",
            Self::TooManyVms => "more VMs must share a host than can move at once",
            Self::LacksParcel => {
                "the dashboard lacks an SD's key or configuration, which a login from the machine \
                 that has it would give"
            }
            Self::NoRoom => "no other host has room for them",
            Self::Unsettled => "an earlier move waits for a host that does not answer",
            Self::Failed(cause) => return write!(f, "the move failed ({cause})"),
        })
    }
}
