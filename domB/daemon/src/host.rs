//! What all of domB's threads share.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, Mutex};

use ssc_crypto::{PublicKey, SecretKey};
use ssc_init::lock;
use ssc_proto::{Fault, Name, TenantId};
use ssc_xen::{Store, Xen};

use crate::administrators::Roster;
use crate::delegations::Delegations;
use crate::images::Release;
use crate::login::Challenges;
use crate::moves::Moves;
use crate::moves::source::Deliveries;
use crate::mutual::Agreements;
use crate::node::Node;
use crate::registry::Registry;
use crate::share::Share;
use crate::udom0::Udom0;
use crate::vm::Vm;
use crate::wiring::Wiring;

pub struct Host {
    pub xen: Xen,
    pub store: Store,
    pub own: u16,
    /// Made afresh at each boot, and recorded in the TPM before the latch.
    pub key: SecretKey,
    pub release: Release,
    pub node: Node,
    pub domains: Registry,
    pub challenges: Challenges,
    pub moves: Moves,
    /// Held while a kernel is unpacked: there is memory for one at a time.
    pub unpacking: Mutex<()>,
    tenants: Mutex<BTreeMap<TenantId, &'static Tenant>>,
}

/// Kept until the host stops.
pub struct Tenant {
    pub id: TenantId,
    pub key: PublicKey,
    /// Held while Udom0 starts or retires.
    pub udom0: Mutex<Option<Udom0>>,
    /// They outlive Udom0. The dead are kept too, to be explained.
    pub vms: Mutex<BTreeMap<Name, Arc<Vm>>>,
    pub delegations: Delegations,
    pub wiring: Wiring,
    pub deliveries: Deliveries,
    pub mutual: Agreements,
    pub administrators: Roster,
    pub latest_alert: AtomicU64,
    pub share: Share,
}

impl Tenant {
    pub fn find(&self, name: &Name) -> Result<Arc<Vm>, Fault> {
        if self.mutual.named(name).is_some() {
            return Err(Fault::beyond_reach(name));
        }
        lock(&self.vms).get(name).cloned().ok_or_else(|| Fault::no_such_vm(name))
    }

    /// Takes `vm` off the list, unless its name has passed to another already.
    pub fn replace(&self, name: &Name, vm: &Arc<Vm>, with: Option<Arc<Vm>>) {
        let mut vms = lock(&self.vms);
        if vms.get(name).is_some_and(|listed| Arc::ptr_eq(listed, vm)) {
            vms.remove(name);
            vms.extend(with.map(|other| (name.clone(), other)));
        }
    }
}

impl Host {
    pub fn new(xen: Xen, store: Store, own: u16) -> io::Result<Self> {
        Ok(Self {
            xen,
            store,
            own,
            key: SecretKey::generate(),
            release: serde_json::from_slice(&std::fs::read("/release.json")?)?,
            node: Node::default(),
            domains: Registry::default(),
            challenges: Challenges::new(),
            moves: Moves::default(),
            unpacking: Mutex::default(),
            tenants: Mutex::default(),
        })
    }

    pub fn known_tenant(&self, key: &PublicKey) -> Option<&'static Tenant> {
        lock(&self.tenants).get(&TenantId::from(key)).copied()
    }

    /// Whether devices wait for an SD to have this domid again.
    pub fn keeps(&self, domid: u16) -> bool {
        self.tenants().iter().any(|tenant| tenant.wiring.keeps(domid))
    }

    pub fn tenants(&self) -> Vec<&'static Tenant> {
        lock(&self.tenants).values().copied().collect()
    }

    pub fn tenant(&self, key: PublicKey) -> &'static Tenant {
        let id = TenantId::from(&key);
        lock(&self.tenants).entry(id).or_insert_with(|| {
            Box::leak(Box::new(Tenant {
                id,
                key,
                udom0: Mutex::default(),
                vms: Mutex::default(),
                delegations: Delegations::default(),
                wiring: Wiring::default(),
                deliveries: Deliveries::default(),
                mutual: Agreements::default(),
                administrators: Roster::default(),
                latest_alert: AtomicU64::default(),
                share: Share::default(),
            }))
        })
    }
}
