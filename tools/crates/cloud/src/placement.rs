//! A program as the controller sees it, and the controller's answers.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use ssc_proto::{Cause, Fault, Name};

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
// A constraint that this release does not know must not be dropped in silence.
#[serde(deny_unknown_fields)]
pub struct Demand {
    pub vms: BTreeMap<Name, Shape>,
    /// Pairs that a right or `MUST_COLOCATE` joins.
    #[serde(default)]
    pub must: Vec<[Name; 2]>,
    /// Pairs that `MAY_COLOCATE` joins, which are faster on one host.
    #[serde(default)]
    pub may: Vec<[Name; 2]>,
    /// The hosts of VMs that run already, whatever the controller has on record.
    #[serde(default)]
    pub running: BTreeMap<Name, Name>,
    /// Hosts that are to get nothing more.
    #[serde(default)]
    pub avoid: BTreeSet<Name>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Shape {
    pub memory_mib: u32,
    pub vcpus: u32,
}

impl Demand {
    pub const MAX_VMS: usize = 1000;

    pub fn check(&self) -> Result<(), Fault> {
        if !(1..=Self::MAX_VMS).contains(&self.vms.len()) {
            let detail =
                format!("a program has 1 to {} VMs, not {}", Self::MAX_VMS, self.vms.len());
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        let empty = self.vms.iter().find(|(_, shape)| shape.memory_mib == 0 || shape.vcpus == 0);
        if let Some((vm, _)) = empty {
            return Err(Fault::new(Cause::BadRequest, format!("{vm} has no memory or no vCPU")));
        }
        let mut named = self.must.iter().chain(&self.may).flatten().chain(self.running.keys());
        named.find(|vm| !self.vms.contains_key(vm)).map_or(Ok(()), |vm| {
            let detail = format!("a constraint names {vm}, which is not in the program");
            Err(Fault::new(Cause::BadRequest, detail))
        })
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Decision {
    /// Each VM's host.
    Placed(BTreeMap<Name, Name>),
    Refused(Refusal),
}

/// For the tenant's eyes, so no field depends on any host's size or load.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Refusal {
    /// Something does not fit, or is over a quota. This is the largest group that needs room,
    /// whichever was the one to fail: its VMs must share a host.
    NoRoom { vms: Vec<Name>, memory_mib: u64, oversized: bool },
    /// These must now share a host, and are placed on different ones.
    Apart { vms: [Name; 2] },
    /// The tenant has been refused too often. The request was not tried.
    Throttled { seconds: u64 },
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Location {
    pub host: Name,
    /// Its host is down or removed. It may still be running, so it is never placed anew unasked.
    pub lost: bool,
}
