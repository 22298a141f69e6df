//! What all of domB's threads share.

use std::collections::BTreeMap;
use std::io;
use std::sync::{Arc, Mutex};

use ssc_crypto::{PublicKey, SecretKey};
use ssc_init::lock;
use ssc_proto::{Name, TenantId};
use ssc_xen::{Store, Xen};

use crate::images::Release;
use crate::login::Challenges;
use crate::node::Node;
use crate::registry::Registry;
use crate::udom0::Udom0;
use crate::vm::Vm;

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
    /// Held while a kernel is unpacked: there is memory for one at a time.
    pub unpacking: Mutex<()>,
    tenants: Mutex<BTreeMap<TenantId, Arc<Tenant>>>,
}

pub struct Tenant {
    pub id: TenantId,
    pub key: PublicKey,
    /// Held while Udom0 starts or retires.
    pub udom0: Mutex<Option<Udom0>>,
    /// They outlive Udom0. The dead are kept too, to be explained.
    pub vms: Mutex<BTreeMap<Name, Arc<Vm>>>,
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
            unpacking: Mutex::default(),
            tenants: Mutex::default(),
        })
    }

    pub fn tenant(&self, key: PublicKey) -> Arc<Tenant> {
        let id = TenantId::from(&key);
        let new = || Arc::new(Tenant { id, key, udom0: Mutex::default(), vms: Mutex::default() });
        Arc::clone(lock(&self.tenants).entry(id).or_insert_with(new))
    }
}
