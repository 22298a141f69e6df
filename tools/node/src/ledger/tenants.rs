//! The operator's changes, and the rules that keep tenants apart.

use std::net::Ipv4Addr;

use ipnet::Ipv4Net;
use ssc_crypto::PublicKey;
use ssc_proto::admin::{Interface, Terms};
use ssc_proto::spec::MAX_VCPUS;
use ssc_proto::{Cause, Fault, Name, TenantId};

use super::Ledger;
use crate::config::{Host, POOL_PREFIX, Segment, Tenant, check_range, overlap};
use crate::network::{Surroundings, check_rate};
use crate::sched::check_cap;

/// Leaves room for a gateway and one VM.
const LONGEST_PREFIX: u8 = 30;

impl Ledger {
    pub fn add_tenant(
        &mut self,
        name: Name,
        key: PublicKey,
        terms: Terms,
        around: &Surroundings,
    ) -> Result<(), Fault> {
        let id = TenantId::from(&key);
        if let Some(Tenant { name, .. }) = self.config.tenants.get(&id) {
            let detail = format!("that key is already the tenant {name}; each needs its own");
            return Err(Fault::new(Cause::DuplicateName, detail));
        }
        if self.config.named(&name).is_ok() {
            let detail = format!("a tenant is already named {name}; choose another name");
            return Err(Fault::new(Cause::DuplicateName, detail));
        }
        let segment = match self.segments().remove(&id) {
            // The tenant was removed by force, and its VMs still run.
            Some(segment) => segment,
            None => Segment {
                bridge: format!("ssc{id:.12}").parse().expect("15 letters and digits"),
                range: terms.addresses.map_or_else(|| self.spare_range(around), Ok)?,
            },
        };
        self.put_tenant(id, Tenant::unlimited(name, key, segment), terms, around)
    }

    pub fn set_tenant(
        &mut self,
        id: TenantId,
        terms: Terms,
        around: &Surroundings,
    ) -> Result<(), Fault> {
        self.put_tenant(id, self.config.tenant(id)?.clone(), terms, around)
    }

    fn put_tenant(
        &mut self,
        id: TenantId,
        mut tenant: Tenant,
        terms: Terms,
        around: &Surroundings,
    ) -> Result<(), Fault> {
        tenant.apply(terms);
        tenant.net_bits_per_second.map_or(Ok(()), check_rate)?;
        check_cap(tenant.share.cap, MAX_VCPUS, "the largest VM")?;
        if self.segments().get(&id) != Some(&tenant.segment) {
            if self.vms_of(id).next().is_some() {
                let detail = format!(
                    "{} has running VMs; its range and bridge can change once they have stopped",
                    tenant.name
                );
                return Err(Fault::new(Cause::InUse, detail));
            }
            self.check_segment(id, &tenant.segment, around)?;
        }
        Ok(self.change_config(|config| drop(config.tenants.insert(id, tenant)))?)
    }

    pub fn remove_tenant(&mut self, id: TenantId, force: bool) -> Result<(), Fault> {
        let domids: Vec<_> =
            self.domains_of(id).map(|domain| domain.admission.domid.to_string()).collect();
        if !force && !domids.is_empty() {
            let detail = format!(
                "{} still has domains ({}); evict them, or use --force to leave them running",
                self.config.label(id),
                domids.join(", ")
            );
            return Err(Fault::new(Cause::InUse, detail));
        }
        self.change_config(|config| drop(config.tenants.remove(&id)))?;
        self.history.tenants.remove(&id);
        self.save_history();
        Ok(())
    }

    pub fn check_host(&self, host: &Host, pool: Option<Ipv4Net>) -> Result<(), Fault> {
        pool.map_or(Ok(()), |pool| check_range(pool, POOL_PREFIX))?;
        self.check_unclaimed(&host.uplink, None)?;
        let moves = self.config.host.as_ref().is_some_and(|old| old != host);
        if moves && !(self.domains().is_empty() && self.transfers.is_empty()) {
            let detail = "tenants have domains here; the uplink and the storage can change \
                          once `sscadm list` shows none";
            return Err(Fault::new(Cause::InUse, detail));
        }
        Ok(())
    }

    pub fn set_host(&mut self, host: Host, pool: Option<Ipv4Net>) -> Result<(), Fault> {
        self.check_host(&host, pool)?;
        Ok(self.change_config(|config| {
            config.host = Some(host);
            config.pool = pool.unwrap_or(config.pool);
        })?)
    }

    fn check_segment(
        &self,
        id: TenantId,
        Segment { bridge, range }: &Segment,
        around: &Surroundings,
    ) -> Result<(), Fault> {
        check_range(*range, LONGEST_PREFIX)?;
        self.check_unclaimed(bridge, Some(id))?;
        let mut others = self.segments();
        let is_own = others.remove(&id).is_some_and(|own| own.bridge == *bridge);
        let is_uplink = self.config.host.as_ref().is_some_and(|host| host.uplink == *bridge);
        let detail = if is_uplink || (!is_own && around.interfaces.contains(&bridge.to_string())) {
            format!("the host already has {bridge}; a tenant's bridge needs a new name")
        } else if let Some((other, theirs)) = others.iter().find(|(_, s)| overlap(s.range, *range))
        {
            let other = self.config.label(*other);
            format!("{range} overlaps {}, the range of {other}; choose another", theirs.range)
        } else if let Some(own) = self.host_addresses(around).iter().find(|a| range.contains(*a)) {
            format!("{range} holds this host's own address {own}; choose another range")
        } else {
            return Ok(());
        };
        Err(Fault::new(Cause::InUse, detail))
    }

    fn check_unclaimed(&self, bridge: &Interface, but: Option<TenantId>) -> Result<(), Fault> {
        match self.segments().iter().find(|(id, s)| Some(**id) != but && s.bridge == *bridge) {
            Some((owner, _)) => {
                let owner = self.config.label(*owner);
                let detail = format!("{bridge} is the bridge of {owner}; choose another name");
                Err(Fault::new(Cause::InUse, detail))
            }
            None => Ok(()),
        }
    }

    fn spare_range(&self, around: &Surroundings) -> Result<Ipv4Net, Fault> {
        let taken: Vec<_> = (self.segments().into_values().map(|segment| segment.range))
            .chain(self.host_addresses(around).into_iter().map(Ipv4Net::from))
            .collect();
        let pool = self.config.pool;
        (pool.subnets(POOL_PREFIX).into_iter().flatten())
            .find(|range| taken.iter().all(|taken| !overlap(*taken, *range)))
            .ok_or_else(|| {
                let detail = format!(
                    "the pool {pool} has no free /{POOL_PREFIX}; \
                     give --addresses, or a larger --pool to `sscadm host init`"
                );
                Fault::new(Cause::OutOfAddresses, detail)
            })
    }

    /// The host's addresses but for tenants' gateways.
    fn host_addresses(&self, around: &Surroundings) -> Vec<Ipv4Addr> {
        let gateways: Vec<_> = self.segments().values().map(Segment::gateway).collect();
        around.addresses.iter().copied().filter(|own| !gateways.contains(own)).collect()
    }
}
