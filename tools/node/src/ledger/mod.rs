//! The books: who may have what, and who has it now.
//!
//! One lock covers them, so a check and the reservation that follows it are one step. Each change
//! is saved before it takes effect, so a refusal or a failure reserves nothing.

mod admit;
mod tenants;
#[cfg(test)]
pub mod tests;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssc_proto::domb::Role;
use ssc_proto::node::Admission;
use ssc_proto::tenant::Lease;
use ssc_proto::{DomId, Name, TenantId};

use crate::config::{Config, Segment};
use crate::loopdev::Loop;
use crate::storage::{Lock, Transfer};
use crate::stored;

#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Histories {
    tenants: BTreeMap<TenantId, ssc_proto::leases::History>,
}

pub struct Ledger {
    config: Config,
    history: Histories,
    running: Running,
    /// Imports, exports and uploads under way. They end with the agent, so they are not saved.
    pub transfers: Vec<Transfer>,
    /// On each domain's volumes. They end with the agent too, which takes them again as it starts.
    pub locks: BTreeMap<DomId, Vec<Lock>>,
    config_file: PathBuf,
    history_file: PathBuf,
    running_file: PathBuf,
}

/// What outlives the agent, but not the host's boot.
#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Running {
    /// In order of admission.
    domains: Vec<Domain>,
    attachments: Vec<Attachment>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Domain {
    pub admission: Admission,
    /// Seconds since 1970.
    pub admitted: u64,
    /// Kept here too, since a domain can outlive its tenant's registration.
    pub segment: Segment,
    pub leases: Vec<Lease>,
    pub plugged: bool,
}

impl Domain {
    /// Sdom0 treats a service domain as any other VM.
    pub fn is_vm(&self) -> bool {
        self.admission.role != Role::Udom0
    }
}

/// It outlives its domain for as long as blkback holds the device.
#[derive(Clone, Serialize, Deserialize)]
pub struct Attachment {
    pub domid: DomId,
    pub tenant: TenantId,
    pub volume: Name,
    pub writable: bool,
    pub device: Loop,
}

impl Ledger {
    pub fn open(state: &Path, run: &Path) -> io::Result<Self> {
        let (config_file, history_file) = (state.join("node.json"), state.join("leases.json"));
        let running_file = run.join("domains.json");
        Ok(Self {
            config: stored::load(&config_file)?.unwrap_or_default(),
            history: stored::load(&history_file)?.unwrap_or_default(),
            running: stored::load(&running_file)?.unwrap_or_default(),
            transfers: Vec::new(),
            locks: BTreeMap::new(),
            config_file,
            history_file,
            running_file,
        })
    }

    pub fn config(&self) -> &Config {
        &self.config
    }

    pub fn domains(&self) -> &[Domain] {
        &self.running.domains
    }

    pub fn domain(&self, domid: DomId) -> Option<&Domain> {
        self.domains().iter().find(|domain| domain.admission.domid == domid)
    }

    pub fn domains_of(&self, tenant: TenantId) -> impl Iterator<Item = &Domain> {
        self.domains().iter().filter(move |domain| domain.admission.tenant == tenant)
    }

    pub fn vms_of(&self, tenant: TenantId) -> impl Iterator<Item = &Domain> {
        self.domains_of(tenant).filter(|domain| domain.is_vm())
    }

    pub fn attachments(&self) -> &[Attachment] {
        &self.running.attachments
    }

    /// The segments of all tenants, and of removed ones whose VMs still run.
    pub fn segments(&self) -> BTreeMap<TenantId, Segment> {
        let in_use = (self.domains().iter().filter(|domain| domain.is_vm()))
            .map(|domain| (domain.admission.tenant, domain.segment.clone()));
        let given = self.config.tenants.iter().map(|(id, tenant)| (*id, tenant.segment.clone()));
        given.chain(in_use).collect()
    }

    fn change_config(&mut self, change: impl FnOnce(&mut Config)) -> io::Result<()> {
        commit(&self.config_file, &mut self.config, change)
    }

    fn change_running(&mut self, change: impl FnOnce(&mut Running)) -> io::Result<()> {
        commit(&self.running_file, &mut self.running, |running| {
            running.attachments.retain(|attachment| attachment.device.is_attached());
            change(running);
        })
    }
}

fn commit<T: Clone + Serialize>(
    file: &Path,
    book: &mut T,
    change: impl FnOnce(&mut T),
) -> io::Result<()> {
    let mut draft = book.clone();
    change(&mut draft);
    stored::save(file, &draft)?;
    *book = draft;
    Ok(())
}
