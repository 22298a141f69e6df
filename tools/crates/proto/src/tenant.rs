//! What a tenant asks of its Udom0, inside TLS.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce};

use crate::spec::Spec;
use crate::{DomId, Fault, Mac, Name};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Udom0 makes the hypercall itself. Replies `()`.
    Pause {
        name: Name,
    },
    Unpause {
        name: Name,
    },
    /// Passed to domB.
    Vm(VmOp),
    /// Passed to Sdom0, whose answers are not to be trusted.
    Store(StoreOp),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VmOp {
    /// Builds and seals a VM, and leaves it paused so that the tenant can check the reply, a
    /// `Signed<Measurement>`, before anything runs.
    Create { spec: Box<Spec>, nonce: Nonce },
    /// Replies `Vec<Vm>`, the dead included.
    List,
    /// Replies `Signed<Measurement>`.
    Attest { name: Name, nonce: Nonce },
    /// Replies `()`. Then the stream carries console bytes both ways, starting with the output
    /// that no console has yet shown. It follows the VM through reboots, and ends when it dies.
    Console { name: Name },
    /// Replies `()`, then one frame of at most [`MAX_LOG`] bytes: the latest console output.
    Log { name: Name },
    /// Asks the guest to power off. Replies `()` at once or, with `wait`, once it has.
    Shutdown { name: Name, wait: bool },
    /// Asks the guest to reboot. Replies `()`.
    Reboot { name: Name },
    /// Ends a VM at once, or forgets a dead one. Replies `()`.
    Destroy { name: Name },
    /// Replies whether Udom0 now stops, as it does when the tenant has no VM left running.
    Logout,
}

pub const MAX_LOG: usize = 128 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    pub name: Name,
    /// None while it is built or restarted, and once it is dead.
    pub domid: Option<DomId>,
    pub state: State,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub cpu_seconds: f64,
    pub restarts: u32,
    /// As Sdom0 assigned them.
    pub addresses: Vec<Lease>,
    pub death: Option<Death>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Building,
    Running,
    Paused,
    PausedByOperator,
    Stopping,
    Dead,
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Lease {
    pub mac: Mac,
    pub ip: Ipv4Addr,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Death {
    PoweredOff,
    /// It rebooted, and `on_reboot` is `destroy`.
    Rebooted,
    Crashed,
    Watchdog,
    /// It suspended itself or asked for a soft reset, from which nothing here resumes it.
    Unsupported,
    /// It kept stopping within seconds of each restart.
    RestartLoop,
    RestartFailed(Fault),
    Evicted,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoreOp {
    /// Replies [`Account`].
    Account,
    /// Replies whether the image is wanted, that is, not cached. If it is, `size` raw bytes follow,
    /// and then a second reply, `()`.
    PutImage { name: Digest, size: u64 },
    /// Replies `Vec<Volume>`.
    Volumes,
    /// Replies `()`.
    Create { name: Name, size: u64 },
    /// Replies `()`. Extents follow, then a second reply, `()`, once the volume is whole and
    /// durable. An existing volume is refused unless `replace` is set.
    Import { name: Name, size: u64, origin: Option<Digest>, replace: bool },
    /// Replies the size, a `u64`. Extents follow.
    Export { name: Name },
    /// Grows a volume that is not in use. Replies `()`.
    Resize { name: Name, size: u64 },
    /// Replies `()`.
    Delete { name: Name },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Volume {
    pub name: Name,
    pub size: u64,
    pub allocated: u64,
    pub in_use: bool,
    /// The importer's own mark, by which it knows the local file that this came from.
    pub origin: Option<Digest>,
}

/// What the operator allows a tenant, and how much of it is taken. Udom0 is not counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: Name,
    pub addresses: Option<Ipv4Net>,
    pub memory_mib: Allowance,
    pub vcpus: Allowance,
    pub disk_bytes: Allowance,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub used: u64,
    pub limit: Option<u64>,
}
