//! What a tenant asks of its dashboard, beyond what it asks of any Udom0.
//!
//! A dashboard answers as one host that has all the tenant's VMs. It numbers them itself, and signs
//! their measurements with its TLS key once it has checked the signature of their own domB.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Nonce, Signed, SymmetricKey};

use crate::Name;
use crate::domb::Role;
use crate::front::Mandate;
use crate::spec::{self, Spec};
use crate::tenant::{Delegation, Lease, Vm};

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    /// From the tenant itself, at each login and whenever its trust has changed. Replies as `Serial`.
    Unlock(Box<Unlock>),
    /// Replies how often its books have been stored, a `u64`.
    Serial,
    /// Finds hosts for all of these VMs or for none. Replies `()`. The places are kept until the
    /// caller sends `()` or hangs up, and then it replies as `Serial`.
    Reserve(Wish),
    /// As [`crate::tenant::VmOp::Restore`], for a save with this specification and these addresses.
    Restore { spec: Box<Spec>, addresses: Vec<Lease>, opening: Opening },
    /// Moves a VM, and what must share its host, to another. Each reply is an `Option<String>`: a
    /// step that has begun, and at last `None`.
    Migrate { name: Name, manner: Manner },
    /// Gives a lost VM up. It is destroyed if its host ever answers again. Replies `()`.
    Abandon { name: Name },
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Unlock {
    /// That of its books.
    pub key: SymmetricKey,
    pub mandate: Signed<Mandate>,
    /// An `ssc_attest::Trust`.
    pub trust: serde_json::Value,
    /// Seconds since 1970, by the tenant's clock, since a host's is the operator's.
    pub now: u64,
    /// Books with a lower serial have been rolled back.
    pub serial: u64,
}

#[derive(Debug, Serialize, Deserialize)]
pub struct Opening {
    pub key: SymmetricKey,
    pub nonce: Nonce,
    pub force: bool,
    pub unmonitored: bool,
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Manner {
    pub max_pause_ms: u64,
    pub without_state: bool,
    /// Settles an earlier move whose source has not answered since.
    pub force: bool,
}

#[derive(Debug, Default, Serialize, Deserialize)]
pub struct Wish {
    /// Those that run already stay where they are, unless a pair below needs otherwise.
    pub vms: Vec<Need>,
    /// The pairs that are to be joined by rights.
    pub rights: Vec<[Name; 2]>,
    /// For a program, its `MUST_COLOCATE` pairs. They take the place of any between its VMs.
    pub must: Option<Vec<[Name; 2]>>,
}

impl Wish {
    pub fn of<'s>(specs: impl IntoIterator<Item = &'s Spec>, rights: &[Delegation]) -> Self {
        let rights = rights.iter().map(|held| [held.sd.clone(), held.vm.clone()]).collect();
        Self { vms: specs.into_iter().map(Need::from).collect(), rights, must: None }
    }
}

/// What matters to a VM's place.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Need {
    pub name: Name,
    pub role: Role,
    pub stock: Option<Name>,
    pub memory_mib: u32,
    pub vcpus: u32,
    pub vtpm: bool,
    /// The SDs that its devices pass through.
    pub backends: Vec<Name>,
}

fn backends(disks: &[spec::Disk], vifs: &[spec::Vif]) -> Vec<Name> {
    spec::routes(disks, vifs).flat_map(|(_, through)| through).cloned().collect()
}

impl From<&Spec> for Need {
    fn from(spec: &Spec) -> Self {
        let &Spec { role, memory_mib, vcpus, vtpm, .. } = spec;
        let (name, stock) = (spec.name.clone(), spec.stock().cloned());
        let backends = backends(&spec.disks, &spec.vifs);
        Self { name, role, stock, memory_mib, vcpus, vtpm, backends }
    }
}

impl From<&Vm> for Need {
    fn from(vm: &Vm) -> Self {
        let &Vm { role, memory_mib, vcpus, vtpm, .. } = vm;
        let (name, stock) = (vm.name.clone(), vm.stock.clone());
        Self { name, role, stock, memory_mib, vcpus, vtpm, backends: backends(&vm.disks, &vm.vifs) }
    }
}
