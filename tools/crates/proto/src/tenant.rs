//! What a tenant asks of its Udom0, inside TLS.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, Signed, SymmetricKey};

use crate::administrators::Administrators;
use crate::domb::Role;
use crate::save::SaveKey;
use crate::sd::Parcel;
use crate::spec::{Device, Disk, Spec, Vif};
use crate::{Cause, DomId, Fault, Mac, Name, RequestId, Rights};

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
    /// As `Unpause`, and the VM waits no longer for the successors of its dead monitors.
    Unmonitor {
        name: Name,
    },
    /// Adds to an SD's rights over a VM. Udom0 makes the hypercall itself. Replies the [`Rights`]
    /// that it now holds.
    Grant(Delegation),
    /// Replies the [`Rights`] that are left, once the others have ended.
    Revoke(Delegation),
    /// Replies `Vec<Delegation>`, as Xen has them.
    Grants,
    /// Pauses a VM meanwhile. Replies [`crate::dump::Dump`]. Extents follow, at guest-physical
    /// offsets.
    DumpCore {
        name: Name,
    },
    /// Replies `Vec<Sd>`.
    Sds,
    /// Passed to an SD's agent, as [`crate::sd::Request::Call`].
    Call {
        sd: Name,
        verb: Name,
        arguments: Vec<String>,
    },
    /// Hands an SD a parcel, of which Udom0 keeps a copy for the SD's restarts. Replies whether it
    /// is wanted. If so one frame follows, and then a second reply, `()`, once the SD has accepted it.
    Deliver {
        sd: Name,
        /// As it was listed, so that no other that has taken its name gets the parcel.
        instance: Option<Nonce>,
        parcel: Parcel,
        /// Leaves alone any that Udom0 has a copy of.
        unless_held: bool,
    },
    /// Replies `()` once every SD on the way of this VM's devices is serving them.
    Connected {
        name: Name,
    },
    /// Replies `()` once this SD is serving the device of a VM that may be on another host.
    Serving {
        sd: Name,
        vm: Name,
        device: Device,
    },
    /// Passed to an SD's agent, as [`crate::sd::Request::Export`].
    Export {
        sd: Name,
    },
    /// Likewise.
    Import {
        sd: Name,
    },
    /// Replies `Vec<Note>`, perhaps several about one volume.
    Notes,
    /// Replies the number of the latest alert, a `u64`. Each [`crate::alerts::Record`] after `since`
    /// follows as a message, and then `null`. With `follow` the stream goes on, with a further `null`
    /// at least every minute. A `since` beyond the latest is taken as 0.
    Alerts {
        since: u64,
        follow: bool,
    },
    /// Offers a list, which domB takes if its serial is higher than that of the one it has. Replies
    /// the list now in force, an `Option<Signed<Administrators>>`.
    Administrators(Option<Signed<Administrators>>),
    /// Raises one in the name of `ssc`. Replies `()`.
    Alert(crate::alerts::Alert),
    /// Passed to domB.
    Vm(VmOp),
    /// Passed to Sdom0, whose answers are not to be trusted.
    Store(StoreOp),
    /// Only a dashboard answers it.
    Cloud(crate::dashboard::Op),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Delegation {
    pub sd: Name,
    pub vm: Name,
    pub rights: Rights,
}

/// A service domain that is not dead.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Sd {
    pub name: Name,
    pub state: State,
    /// The release's image that it runs, if any.
    pub stock: Option<Name>,
    /// None until its agent has answered. An SD with its own kernel has no agent.
    pub verbs: Option<Vec<Name>>,
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum VmOp {
    /// Builds and seals a VM, and leaves it paused so that the tenant can check the reply, a
    /// `Signed<Measurement>`, before anything runs.
    Create {
        spec: Box<Spec>,
        nonce: Nonce,
    },
    /// Replies `Vec<Vm>`, the dead included.
    List,
    /// Replies `Signed<Measurement>`.
    Attest {
        name: Name,
        nonce: Nonce,
    },
    /// Replies `()`. Then the stream carries console bytes both ways, starting with the output
    /// that no console has yet shown. It follows the VM through reboots, and ends when it dies.
    Console {
        name: Name,
    },
    /// Replies `()`, then one frame of at most [`MAX_LOG`] bytes: the latest console output.
    Log {
        name: Name,
    },
    /// Asks the guest to power off. Replies `()` at once or, with `wait`, once it has.
    Shutdown {
        name: Name,
        wait: bool,
    },
    /// Asks the guest to reboot. Replies `()`.
    Reboot {
        name: Name,
    },
    /// Ends a VM at once, or forgets a dead one. Replies `()`.
    Destroy {
        name: Name,
    },
    /// As [`crate::save`] says. The VM is then destroyed, unless it is to `keep_running`.
    Save {
        name: Name,
        key: SaveKey,
        keep_running: bool,
    },
    /// As [`crate::save`] says, with the key of that one stream. The last reply is a `Restored`,
    /// and the VM is paused as after `Create`. Unless `unmonitored`, it waits for its monitors.
    Restore {
        key: SymmetricKey,
        nonce: Nonce,
        force: bool,
        unmonitored: bool,
    },
    /// Replies whether Udom0 now stops, as it does when the tenant has no VM left running.
    Logout,
    Migrate(crate::migrate::Op),
    /// About the operator's offers.
    Mtsd(crate::mtsd::Op),
    /// These take the place of all that the tenant had on this host. Replies `()`.
    Transits(Vec<crate::transit::Transit>),
}

pub const MAX_LOG: usize = 128 << 10;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Vm {
    pub name: Name,
    #[serde(default)]
    pub role: Role,
    /// For an SD: whether it runs the release's agent, and which of the release's images.
    #[serde(default)]
    pub agent: bool,
    #[serde(default)]
    pub stock: Option<Name>,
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
    /// Tells it from others that have had its name. It outlasts a reboot.
    #[serde(default)]
    pub instance: Option<Nonce>,
    #[serde(default)]
    pub disks: Vec<Disk>,
    #[serde(default)]
    pub vifs: Vec<Vif>,
    #[serde(default)]
    pub vtpm: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum State {
    Building,
    Running,
    Paused,
    PausedByOperator,
    PausedBySd,
    Saving,
    /// In a save of the operator's.
    Parked,
    /// A whole copy from another host, which waits to be claimed.
    Arriving,
    Stopping,
    /// A dashboard cannot reach its host. It may be running.
    Lost,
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
    /// It suspended itself unasked, or asked for a soft reset, from which nothing here resumes it.
    Unsupported,
    /// It kept stopping within seconds of each restart.
    RestartLoop,
    RestartFailed(Fault),
    Evicted,
    /// A dashboard has seen a quote from a later boot of its host.
    HostFailed,
    /// With the token that lets it run on the other host.
    Migrated(Signed<crate::migrate::Verdict>),
}

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum StoreOp {
    /// Replies [`Account`].
    Account,
    /// Replies `Vec<Audited>`, oldest first.
    Audit,
    /// Replies whether the image is wanted, that is, not cached. If it is, `size` raw bytes follow,
    /// and then a second reply, `()`.
    PutImage { name: Digest, size: u64 },
    /// Replies its size, a `u64`. Its raw bytes follow.
    GetImage { name: Digest },
    /// Replies the `IpAddr` at which other hosts reach this one.
    Uplink,
    /// Has these MAC addresses get these IP addresses next, if they are free. Replies `()`.
    Prefer(Vec<Lease>),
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
    /// Replies the size, a `u64`. Each [`Access`] then follows as a message.
    Open { name: Name, writable: bool },
    /// Puts one volume in the place of another, which need not exist. Replies `()`.
    Rename { from: Name, to: Name, origin: Option<Digest> },
    /// About the pieces of checkpoints.
    Checkpoints(crate::checkpoint::StoreOp),
}

/// To an open volume. The first failure is the next reply, and the last.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Access {
    /// Replies `()`, then a frame. At most [`crate::extents::MAX_EXTENT`] bytes, as for `Write`.
    Read { offset: u64, length: usize },
    /// A frame follows. It has no reply.
    Write { offset: u64 },
    /// Replies `()` once all that was written is durable.
    Flush,
    /// Replies the first offset from here on that is in no hole, an `Option<u64>`.
    NextData { offset: u64 },
    /// Replies `()` once the volume is free for others.
    Close,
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

/// Something that the operator did, by its own account.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Audited {
    /// Seconds since 1970.
    pub time: u64,
    pub request: RequestId,
    /// A [`crate::node::Action`], or one of a later release.
    pub action: Name,
    pub domid: Option<DomId>,
    /// None on success.
    pub cause: Option<Cause>,
}

/// What the operator allows a tenant, and how much of it is taken. Udom0 is not counted.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Account {
    pub name: Name,
    pub addresses: Option<Ipv4Net>,
    pub memory_mib: Allowance,
    pub vcpus: Allowance,
    pub disk_bytes: Allowance,
    /// In each direction, for all its VMs together.
    #[serde(default)]
    pub net_bits_per_second: Option<u64>,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Allowance {
    pub used: u64,
    pub limit: Option<u64>,
}
