//! A tenant's grants, as its Udom0 reports them. Xen's own table decides what an SD can do. This one
//! shows each SD its targets in xenstore, and lets a right outlast a reboot, which makes a new domain:
//! otherwise a guest could shake off its monitor by rebooting.

use std::io;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use rustix::io::Errno;
use ssc_init::lock;
use ssc_proto::domb::{Parties, Role};
use ssc_proto::tenant::Delegation;
use ssc_proto::{Cause, DomId, Fault, Right, Rights};
use ssc_xen::Holding;

use crate::host::{Host, Tenant};
use crate::saves::live;
use crate::vm::{Phase, Vm};
use crate::xenstore;

const MAX_HOLDERS: usize = 14;
const TEARDOWN_TIME: Duration = Duration::from_secs(60);

struct Held {
    sd: Arc<Vm>,
    vm: Arc<Vm>,
    rights: Rights,
}

#[derive(Default)]
pub struct Delegations(Mutex<Vec<Held>>);

/// Returns the domains that Udom0 must now tell Xen about, if both exist.
pub fn change(
    host: &Host,
    tenant: &Tenant,
    asked: &Delegation,
    add: bool,
) -> Result<Parties, Fault> {
    let (sd, vm) = (tenant.find(&asked.sd)?, tenant.find(&asked.vm)?);
    let refuse = |detail| Err(Fault::new(Cause::BadRequest, detail));
    if sd.role() != Role::Sd {
        return refuse(format!("{} cannot hold rights, as it lacks role = \"sd\"", asked.sd));
    } else if vm.role() != Role::UdomU {
        return refuse(format!("{} is a service domain, over which none has rights", asked.vm));
    }
    let change =
        |held: Rights| if add { held.with(asked.rights) } else { held.without(asked.rights) };
    let parties = tenant.delegations.change(host, (&sd, &vm), change)?;
    if parties.before.without(parties.after).contains(Right::Checkpoint) {
        tenant.delegations.end_checkpoints(host, &vm);
    }
    // A domain that is on its way out has its rights until Xen has destroyed it.
    let gone = |party: &Vm| party.wait(TEARDOWN_TIME, |now| !matches!(now.phase, Phase::Stopping));
    if parties.domids.is_none() && !(gone(&sd) && gone(&vm)) {
        return Err(Fault::new(Cause::WrongState, "a domain is still stopping: try again"));
    }
    Ok(parties)
}

impl Delegations {
    fn change(
        &self,
        host: &Host,
        (sd, vm): (&Arc<Vm>, &Arc<Vm>),
        change: impl FnOnce(Rights) -> Rights,
    ) -> Result<Parties, Fault> {
        let mut all = lock(&self.0);
        let index = all.iter().position(|h| Arc::ptr_eq(&h.sd, sd) && Arc::ptr_eq(&h.vm, vm));
        let before = index.map(|index| all[index].rights).unwrap_or_default();
        let (after, domids) = (change(before), sd.domid().and_then(|sd| Ok((sd, vm.domid()?))));
        if !after.without(before).is_empty() {
            domids.clone()?;
        }
        let holders = all.iter().filter(|held| Arc::ptr_eq(&held.vm, vm)).count();
        if index.is_none() && !after.is_empty() && holders >= MAX_HOLDERS {
            let detail = format!("at most {MAX_HOLDERS} SDs may hold rights over one VM");
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        index.map(|index| all.swap_remove(index));
        if !after.is_empty() {
            all.push(Held { sd: Arc::clone(sd), vm: Arc::clone(vm), rights: after });
        }
        // Only names depend on this, and a revocation must go on to Xen whatever happens.
        let _ = show(host, &all, vm);
        Ok(Parties { before, after, domids: domids.ok().map(|(sd, vm)| (DomId(sd), DomId(vm))) })
    }

    /// For a VM that has come from another host, before `carry_over`. An SD that has gone gets nothing.
    pub fn adopt(&self, host: &Host, vm: &Arc<Vm>, rights: &[Delegation]) {
        for held in rights {
            let sd = vm.plan.tenant.find(&held.sd).ok().filter(|sd| sd.role() == Role::Sd);
            sd.map(|sd| self.change(host, (&sd, vm), |_| held.rights));
        }
    }

    pub fn held(&self, sd: &Arc<Vm>, vm: &Arc<Vm>) -> Rights {
        let all = lock(&self.0);
        let held = all.iter().find(|held| Arc::ptr_eq(&held.sd, sd) && Arc::ptr_eq(&held.vm, vm));
        held.map(|held| held.rights).unwrap_or_default()
    }

    pub fn over(&self, vm: &Vm) -> Vec<Delegation> {
        let describe = |held: &Held| Delegation {
            sd: held.sd.name().clone(),
            vm: vm.name().clone(),
            rights: held.rights,
        };
        lock(&self.0).iter().filter(|held| std::ptr::eq(&*held.vm, vm)).map(describe).collect()
    }

    /// For a VM or SD that has been rebuilt, and has yet to run.
    pub fn carry_over(&self, host: &Host, rebuilt: &Vm) -> io::Result<()> {
        let all = lock(&self.0);
        for held in all.iter().filter(|held| held.concerns(rebuilt)) {
            // If the other is being rebuilt too, this is done in its turn.
            let (Ok(holder), Ok(vm)) = (held.sd.domid(), held.vm.domid()) else { continue };
            match host.xen.grant(vm, Holding { holder, rights: held.rights.bits() }) {
                Err(error) if Errno::from_io_error(&error) == Some(Errno::SRCH) => {}
                outcome => outcome.and_then(|()| show(host, &all, &held.vm))?,
            }
        }
        Ok(())
    }

    /// For one that is dead. Xen has ended its rights already.
    pub fn forget(&self, host: &Host, dead: &Vm) {
        let mut all = lock(&self.0);
        let (ended, others): (Vec<_>, _) = all.drain(..).partition(|held| held.concerns(dead));
        *all = others;
        drop(all);
        let checkpointed = ended.iter().filter(|held| held.rights.contains(Right::Checkpoint));
        checkpointed.for_each(|held| self.end_checkpoints(host, &held.vm));
    }

    fn end_checkpoints(&self, host: &Host, vm: &Vm) {
        if !self.over(vm).iter().any(|held| held.rights.contains(Right::Checkpoint)) {
            live::stop_logging(host, vm);
        }
    }
}

impl Held {
    fn concerns(&self, party: &Vm) -> bool {
        std::ptr::eq(&*self.sd, party) || std::ptr::eq(&*self.vm, party)
    }
}

fn show(host: &Host, all: &[Held], vm: &Arc<Vm>) -> io::Result<()> {
    let over_it = all.iter().filter(|held| Arc::ptr_eq(&held.vm, vm));
    let holders: Vec<_> = over_it.filter_map(|held| held.sd.domid().ok()).collect();
    let Ok(domid) = vm.domid() else { return Ok(()) };
    host.domains.while_running(domid, || xenstore::show_to(host, domid, &holders))
}
