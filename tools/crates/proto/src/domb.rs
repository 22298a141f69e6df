//! What domB answers. It knows each caller by the link that the request came over.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, PublicKey, Signed};

use crate::administrators::Administrators;
use crate::front::{Mandate, Ticket};
use crate::mtsd::{Consent, Image};
use crate::tenant::{Delegation, State, VmOp};
use crate::{DomId, Rights, TenantId};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromNode {
    /// Replies [`HostInfo`].
    Info,
    /// Replies `Vec<Domain>`: every tenant domain, from the moment that it is offered for admission.
    List,
    /// As in [`crate::front::Request`].
    Challenge { tenant: TenantId },
    Open {
        tenant: PublicKey,
        #[serde(default)]
        administrator: Option<PublicKey>,
        ticket: Signed<Ticket>,
        #[serde(default)]
        mandate: Option<Signed<Mandate>>,
        /// Which image to start, if the tenant has no Udom0.
        #[serde(default)]
        dashboard: bool,
    },
    /// Destroys a VM or a Udom0. Replies `()` once it has been released.
    Evict { domid: DomId },
    /// Saves a VM, as [`crate::save`] says, if its tenant allows.
    Park { domid: DomId },
    /// Restores and runs the VM that is parked in this save. The last reply is its [`DomId`].
    Resume { save: Nonce },
    /// Replies `()`. The stream is then a link to another host's domB.
    Peer { passage: Nonce },
    /// Asks every VM to power off, and evicts what is left after the grace. No domain is built
    /// again in this boot. Replies `()`.
    Drain { grace_seconds: u32 },
    /// Replies `Vec<Standing>`: each tenant's latest agreement to each image.
    Agreements,
    /// Replies the [`crate::mtsd::Stage`] that follows.
    ReleaseMtsd { tenant: TenantId, consent: Signed<Consent> },
    /// Replies `Signed<Report>`.
    Report { tenant: TenantId, image: Image, nonce: Nonce },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromUdom0 {
    /// A Udom0's first request. Replies its tenant's [`PublicKey`].
    Register {
        tls_key: PublicKey,
    },
    Vm(VmOp),
    /// As in [`crate::tenant::Request`].
    Administrators(Option<Signed<Administrators>>),
    /// Udom0 is about to tell Xen of a grant or a revocation. Replies [`Parties`].
    Delegate {
        delegation: Delegation,
        add: bool,
    },
    /// For that SD, as [`crate::checkpoint`] says.
    Checkpoint {
        sd: crate::Name,
        take: crate::checkpoint::Take,
    },
    /// Numbers an alert, or with `take` false tells the latest number. Replies a `u64`.
    AlertNumber {
        take: bool,
    },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum ToUdom0 {
    /// The key of the tenant's dashboard, in place of any earlier one. Replies `()`.
    Dashboard(PublicKey),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Parties {
    /// The SD's and the VM's, unless either has no domain just now.
    pub domids: Option<(DomId, DomId)>,
    pub before: Rights,
    pub after: Rights,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostInfo {
    pub domb: DomId,
    pub domb_key: PublicKey,
    pub domb_mib: u32,
    pub domb_vcpus: u32,
    pub cpus: u32,
    pub total_mib: u64,
    pub free_mib: u64,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Role {
    Udom0,
    #[default]
    UdomU,
    Sd,
    Mtsd,
}

impl std::fmt::Display for Role {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

/// All that the operator learns of a domain. Its name is not part of it.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Domain {
    pub domid: DomId,
    pub tenant: TenantId,
    pub role: Role,
    pub state: State,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub cpu_seconds: f64,
}
