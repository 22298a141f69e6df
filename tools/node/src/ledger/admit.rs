//! A domain's entry in the books, from admission to release.

use std::io;
use std::time::SystemTime;

use ssc_proto::domb::Role;
use ssc_proto::node::Admission;
use ssc_proto::tenant::{Account, Allowance, Lease};
use ssc_proto::{Cause, DomId, Fault, TenantId};

use super::{Attachment, Domain, Ledger};
use crate::stored;

impl Ledger {
    pub fn admit(&mut self, admission: Admission) -> Result<Vec<Lease>, Fault> {
        let Admission { domid, tenant, .. } = admission;
        let segment = self.config.tenant(tenant)?.segment.clone();
        if self.domain(domid).is_some() {
            return Err(Fault::new(Cause::WrongState, "the domain is admitted twice"));
        }
        if admission.role != Role::Udom0 {
            self.config.host()?;
            let (memory, vcpus) = self.allowances(tenant)?;
            check_quota(memory, admission.memory_mib, "MiB of memory")?;
            check_quota(vcpus, admission.vcpus, "vCPUs")?;
        }
        for disk in &admission.disks {
            self.folder(tenant)?.volume(&disk.volume)?;
            let check = if admission.arriving { Self::check_free_here } else { Self::check_free };
            check(self, tenant, &disk.volume, disk.writable)?;
        }
        let leases = self.lease(&admission)?;
        let admitted = SystemTime::UNIX_EPOCH.elapsed().map_or(0, |since| since.as_secs());
        let domain =
            Domain { admission, admitted, segment, leases: leases.clone(), plugged: false };
        self.change_running(|running| running.domains.push(domain))?;
        Ok(leases)
    }

    fn lease(&mut self, Admission { tenant, vifs, .. }: &Admission) -> Result<Vec<Lease>, Fault> {
        if vifs.is_empty() {
            return Ok(Vec::new());
        }
        let range = self.config.tenant(*tenant)?.segment.range;
        let active: Vec<_> = self.domains_of(*tenant).flat_map(|vm| &vm.leases).copied().collect();
        let leases =
            self.history.tenants.entry(*tenant).or_default().assign(range, &active, vifs)?;
        self.save_history();
        Ok(leases)
    }

    pub fn prefer(&mut self, tenant: TenantId, leases: &[Lease]) {
        self.history.tenants.entry(tenant).or_default().note(leases);
        self.save_history();
    }

    /// The history is a convenience, so a full disk does not stop a VM over it.
    pub(super) fn save_history(&self) {
        if let Err(error) = stored::save(&self.history_file, &self.history) {
            eprintln!("cannot remember leases: {error}");
        }
    }

    pub fn note_attachment(&mut self, attachment: Attachment) -> io::Result<()> {
        self.change_running(|running| running.attachments.push(attachment))
    }

    pub fn note_plugged(&mut self, domid: DomId) -> io::Result<()> {
        self.change_running(|running| {
            for domain in &mut running.domains {
                domain.plugged |= domain.admission.domid == domid;
            }
        })
    }

    pub fn release(&mut self, domid: DomId) -> io::Result<()> {
        let is_kept = |domain: &Domain| domain.admission.domid != domid;
        self.change_running(|running| running.domains.retain(is_kept)).map(|()| self.prune_locks())
    }

    pub fn account(&self, id: TenantId) -> Result<Account, Fault> {
        let tenant = self.config.tenant(id)?;
        let (memory_mib, vcpus) = self.allowances(id)?;
        let used = match self.disk_used(id) {
            Err(Fault { cause: Cause::HostNotReady, .. }) => 0,
            other => other?,
        };
        Ok(Account {
            name: tenant.name.clone(),
            addresses: Some(tenant.segment.range),
            memory_mib,
            vcpus,
            disk_bytes: Allowance { used, limit: tenant.disk_bytes },
            net_bits_per_second: tenant.net_bits_per_second,
        })
    }

    /// Of memory and of vCPUs.
    pub fn allowances(&self, id: TenantId) -> Result<(Allowance, Allowance), Fault> {
        let tenant = self.config.tenant(id)?;
        let allowance = |limit, of: fn(&Admission) -> u32| Allowance {
            used: self.vms_of(id).map(|vm| u64::from(of(&vm.admission))).sum(),
            limit,
        };
        Ok((
            allowance(tenant.memory_mib, |vm| vm.memory_mib),
            allowance(tenant.vcpus, |vm| vm.vcpus),
        ))
    }
}

fn check_quota(Allowance { used, limit }: Allowance, wanted: u32, unit: &str) -> Result<(), Fault> {
    match limit {
        Some(limit) if used + u64::from(wanted) > limit => {
            let remedy = if u64::from(wanted) > limit { "make it smaller" } else { "stop a VM" };
            let detail = format!(
                "your quota is {limit} {unit}, your VMs have {used}, and this one needs {wanted}; \
                 {remedy}, or ask the operator for more"
            );
            Err(Fault::new(Cause::OverQuota, detail))
        }
        _ => Ok(()),
    }
}
