//! Tenant domains' weights and caps.
//!
//! Xen holds each domain's own, which end with it. The ledger holds each tenant's, which every new
//! domain is given before it is plugged, so a reboot escapes nothing.

use std::io;

use rustix::io::Errno;
use ssc_proto::admin::{Scheduled, Share, ShareChange};
use ssc_proto::domb::Role;
use ssc_proto::node::Admission;
use ssc_proto::{Cause, DomId, Fault, TenantId};

use crate::agent::Agent;
use crate::sync::lock;

/// A cap is in percent of one CPU.
const WHOLE_CPU: u32 = 100;

impl Agent {
    /// The caller has the domain's turn.
    pub(crate) fn give_first_share(&self, admission: &Admission) -> Result<(), Fault> {
        match self.tenants_share(admission)? {
            share if share == Share::default() => Ok(()),
            share => Ok(self.machine.set_share(admission.domid, share)?),
        }
    }

    /// Passes on to a tenant's domains those parts of its share that `change` named.
    pub(crate) fn spread_share(&self, tenant: TenantId, change: ShareChange) -> Result<(), Fault> {
        if change.is_empty() {
            return Ok(());
        }
        let domids: Vec<_> =
            lock(&self.ledger).domains_of(tenant).map(|domain| domain.admission.domid).collect();
        let spread = |domid| {
            let _turn = self.turns.take(domid);
            let admission = self.plugged(domid)?;
            let (old, new) = (self.share(domid)?, self.tenants_share(&admission)?);
            let weight = if change.weight.is_some() { new.weight } else { old.weight };
            let cap = if change.cap.is_some() { new.cap } else { old.cap };
            self.set_share(domid, Share { weight, cap })
        };
        let outcomes: Vec<_> = domids.into_iter().map(spread).filter(is_present).collect();
        outcomes.into_iter().collect()
    }

    pub(crate) fn change_share(&self, domid: DomId, change: ShareChange) -> Result<(), Fault> {
        let _turn = self.turns.take(domid);
        let vcpus = self.plugged(domid)?.vcpus;
        let share = change.applied_to(self.share(domid)?);
        check_cap(share.cap, vcpus, &format!("domain {domid}"))?;
        self.set_share(domid, share)
    }

    pub(crate) fn scheduled(&self, domid: DomId) -> Result<Scheduled, Fault> {
        let Admission { tenant, role, vcpus, .. } = self.plugged(domid)?;
        let tenant = lock(&self.ledger).config().label(tenant);
        Ok(Scheduled { domid, role: role.into(), tenant, vcpus, share: self.share(domid)? })
    }

    pub(crate) fn all_scheduled(&self) -> Result<Vec<Scheduled>, Fault> {
        let mut domids: Vec<_> =
            lock(&self.ledger).domains().iter().map(|domain| domain.admission.domid).collect();
        domids.sort();
        domids.into_iter().map(|domid| self.scheduled(domid)).filter(is_present).collect()
    }

    /// Udom0 is spared the cap, so that a capped tenant can still manage its VMs.
    fn tenants_share(&self, admission: &Admission) -> Result<Share, Fault> {
        let Share { weight, cap } = lock(&self.ledger).config().tenant(admission.tenant)?.share;
        let most = if admission.role == Role::Udom0 { 0 } else { admission.vcpus * WHOLE_CPU };
        Ok(Share { weight, cap: cap.min(most.try_into().unwrap_or(u16::MAX)) })
    }

    /// Before its plug, a domain may not be sealed yet, and Xen keeps it from Sdom0.
    fn plugged(&self, domid: DomId) -> Result<Admission, Fault> {
        let detail = match lock(&self.ledger).domain(domid) {
            _ if [self.machine.sdom0(), self.machine.domb()].contains(&domid) => {
                let detail = format!(
                    "domain {domid} is the host's own; `sscadm sched` lists the tenants' domains"
                );
                return Err(Fault::new(Cause::BadRequest, detail));
            }
            Some(domain) if domain.plugged => return Ok(domain.admission.clone()),
            Some(_) => format!("domain {domid} is still being built; try again in a moment"),
            None => format!("there is no domain {domid}; see `sscadm list`"),
        };
        Err(Fault::new(Cause::NotFound, detail))
    }

    fn share(&self, domid: DomId) -> Result<Share, Fault> {
        self.machine.share(domid).map_err(|error| refusal(domid, &error))
    }

    fn set_share(&self, domid: DomId, share: Share) -> Result<(), Fault> {
        self.machine.set_share(domid, share).map_err(|error| refusal(domid, &error))
    }
}

pub fn check_cap(cap: u16, vcpus: u32, whose: &str) -> Result<(), Fault> {
    let most = vcpus * WHOLE_CPU;
    if u32::from(cap) <= most {
        return Ok(());
    }
    let detail = format!(
        "a cap of {cap}% is more than {whose} can use, at {WHOLE_CPU}% for each vCPU; \
         give at most {most}, or none"
    );
    Err(Fault::new(Cause::BadRequest, detail))
}

/// Domains come and go during a walk over them.
fn is_present<T>(outcome: &Result<T, Fault>) -> bool {
    !matches!(outcome, Err(Fault { cause: Cause::NotFound, .. }))
}

fn refusal(domid: DomId, error: &io::Error) -> Fault {
    if Errno::from_io_error(error) == Some(Errno::SRCH) {
        return Fault::new(Cause::NotFound, format!("domain {domid} has ended; see `sscadm list`"));
    }
    let detail = format!("Xen refused ({error}); see domain {domid}'s state in `sscadm list`");
    Fault::new(Cause::WrongState, detail)
}
