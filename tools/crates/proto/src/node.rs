//! What the node agent answers on its links to domB and to each Udom0.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce};

use crate::domb::Role;
use crate::mtsd::Image;
use crate::spec::{Disk, Vif};
use crate::tenant::{StoreOp, VmOp};
use crate::{Cause, DomId, Name, TenantId};

/// A domain's life, as Sdom0 sees it, is `Admit`, then `Plug`, then `Release`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromDomb {
    /// Checks the quotas and reserves volumes and addresses for a domain that is still empty.
    /// Replies `Vec<Lease>`, one for each vif.
    Admit(Admission),
    /// The domain is sealed and its devices are in xenstore: finish their backends or, for a Udom0,
    /// start connecting to it. Replies `()`.
    Plug { domid: DomId },
    /// An SD has restarted: finish again the backends that serve it on behalf of `domid`.
    /// Replies `()`.
    Replug { domid: DomId, sd: DomId },
    /// The domain and its xenstore nodes are gone. It may never have been admitted. Replies `()`.
    Release { domid: DomId },
    /// Replies a `Nonce` for each of its disks, which stays the same until the volume is next
    /// given to a writer.
    Stamps { domid: DomId },
    /// It goes on writing to its disks. Replies `()`.
    Unstamp { domid: DomId },
    /// It never ran, so its disks get back the stamps that they had. Replies `()`.
    Restamp { domid: DomId, stamps: Vec<Nonce> },
    /// Locks the volumes of a domain that is `arriving`. Replies `()`.
    Seize { domid: DomId },
    /// Replies `ssc_attest::Evidence`.
    Evidence { nonce: Nonce },
    /// Replies `()`. The stream is then a link to that host's domB.
    Dial { address: std::net::IpAddr, passage: Nonce },
    /// Replies the file's size, a `u64`. Its raw bytes follow.
    Fetch(File),
    /// A cached image failed its check: drop it, so that the tenant can send it again. Replies `()`.
    Discard { tenant: TenantId, name: Digest },
    /// Replies `()`.
    Record { tenant: TenantId, event: Event },
    /// Replies [`crate::mtsd::Offers`].
    Offers { tenant: TenantId },
    /// An offer has been accepted or, if not `in_force`, released by both sides. Replies `()`.
    Agreed { offer: Digest, in_force: bool },
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum FromUdom0 {
    Store(StoreOp),
    /// Replies `()`.
    Record(Event),
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Admission {
    pub domid: DomId,
    pub tenant: TenantId,
    pub role: Role,
    pub memory_mib: u32,
    pub vcpus: u32,
    /// Without their SDs' names.
    pub disks: Vec<Disk>,
    pub vifs: Vec<Vif>,
    /// One for each disk, and for each vif.
    pub disk_ends: Vec<Frontend>,
    pub vif_ends: Vec<Frontend>,
    /// The offers that bind its tenant.
    #[serde(default)]
    pub agreements: Vec<Digest>,
    /// Another host still uses its volumes.
    #[serde(default)]
    pub arriving: bool,
    /// For a Udom0.
    #[serde(default)]
    pub dashboard: bool,
}

/// The frontend that Sdom0 serves for a device: the VM's own, or that of the last SD on its way.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Frontend {
    pub domid: DomId,
    pub number: u32,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum File {
    Udom0Kernel,
    Udom0Ramdisk,
    Dashboard,
    Grub,
    SdKernel,
    /// The initramfs that holds the SD agent.
    SdAgent,
    StockSd(Name),
    Mtsd(Image),
    /// That of an offer.
    Database(Digest),
    Cached {
        tenant: TenantId,
        name: Digest,
    },
}

/// Has no room for text, so nothing of a tenant's can reach the operator's log through it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Event {
    pub action: Action,
    pub domid: Option<DomId>,
    /// None on success.
    pub cause: Option<Cause>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Action {
    Quote,
    Enrol,
    Login,
    Logout,
    Relay,
    Create,
    List,
    Attest,
    Console,
    Pause,
    Unpause,
    Shutdown,
    Reboot,
    Destroy,
    Save,
    Restore,
    Migrate,
    Checkpoint,
    /// A VM stopped by itself.
    Stop,
    Restart,
    /// Any request about rights, service domains, alerts or a dump. The operator is not told which.
    Service,
    Administrators,
    Mtsd,
    Account,
    Upload,
    VolumeList,
    VolumeCreate,
    VolumeImport,
    VolumeExport,
    VolumeResize,
    VolumeOpen,
    VolumeRename,
    VolumeDelete,
    OperatorPause,
    OperatorUnpause,
    Evict,
    Park,
    Resume,
    Sched,
    TenantAdd,
    TenantSet,
    TenantRemove,
    HostInit,
    HostJoin,
    HostLeave,
    HostTrust,
    HostUnenrol,
    HostShutdown,
    Drain,
    Rebalance,
    MtsdOffer,
    MtsdRelease,
}

impl std::fmt::Display for Action {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

impl From<&VmOp> for Action {
    fn from(op: &VmOp) -> Self {
        match op {
            VmOp::Create { .. } => Self::Create,
            VmOp::List => Self::List,
            VmOp::Attest { .. } => Self::Attest,
            VmOp::Console { .. } | VmOp::Log { .. } => Self::Console,
            VmOp::Shutdown { .. } => Self::Shutdown,
            VmOp::Reboot { .. } => Self::Reboot,
            VmOp::Destroy { .. } => Self::Destroy,
            VmOp::Save { .. } => Self::Save,
            VmOp::Restore { .. } => Self::Restore,
            VmOp::Migrate(_) => Self::Migrate,
            VmOp::Transits(_) => Self::Service,
            VmOp::Logout => Self::Logout,
            VmOp::Mtsd(_) => Self::Mtsd,
        }
    }
}
