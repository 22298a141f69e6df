//! Brings the books into line with what the hosts list.

use std::collections::BTreeMap;

use ssc_init::lock;
use ssc_proto::tenant::{Account, Death, Delegation, Request, Sd, State, StoreOp, Vm};
use ssc_proto::{Cause, Fault, Name};

use crate::books::{Books, Record, Seat};
use crate::cloud::Job;
use crate::moves::is_stub;
use crate::veil::veil;
use crate::{mesh, sdom0};

impl Job {
    /// As the tenant may see them.
    pub fn vms(&self) -> Vec<Vm> {
        self.everywhere(|host| drop(self.survey(host)));
        self.books().vms.values().map(|record| record.vm.clone()).collect()
    }

    /// Returns the host's own list.
    pub fn survey(&self, host: &Name) -> Result<Vec<Vm>, Fault> {
        // A list says nothing of a VM that was built, or moved there, after it was asked for.
        let before = seats(&self.books(), host);
        let listed = self.list(host);
        let mut books = self.books();
        for (name, seat) in seats(&books, host) {
            if before.get(&name).is_some_and(|old| old.instance == seat.instance) {
                absorb(&mut books, &name, listed.as_deref().ok()).then(|| self.touch());
            }
        }
        let mut helpers = books.hosts.get(host).into_iter().flat_map(|host| host.helpers.keys());
        if listed.as_ref().is_ok_and(|vms| helpers.any(|name| mesh::helper(vms, name).is_none())) {
            *lock(&self.woven) = None;
        }
        listed
    }

    /// The host that has a VM or its log.
    pub fn locate(&self, name: &Name) -> Result<Name, Fault> {
        let Record { seat, vm, .. } =
            self.books().vms.get(name).cloned().ok_or_else(|| Fault::no_such_vm(name))?;
        let ended = || Fault::new(Cause::WrongState, format!("{name} is {}", vm.state));
        let host = seat.ok_or_else(ended)?.host;
        if self.login(&host).is_err() || self.is_lost(name) { Err(lost(name)) } else { Ok(host) }
    }

    /// One that was is looked for again.
    pub fn is_lost(&self, name: &Name) -> bool {
        let lost_on = || {
            let books = self.books();
            books.vms.get(name).filter(|record| record.vm.state == State::Lost)?.host().cloned()
        };
        lost_on().is_some_and(|host| self.survey(&host).is_err() || lost_on().is_some())
    }

    /// From the hosts that answer.
    pub fn sds(&self) -> Vec<Sd> {
        let listed = self.everywhere(|host| self.call::<Vec<Sd>>(host, Request::Sds));
        let describe = |(record, host): (&Record, &Name)| {
            let Vm { name, stock, .. } = record.vm.clone();
            match listed.get(host)? {
                Ok(sds) => sds.iter().find(|sd| sd.name == name).cloned(),
                Err(_) => Some(Sd { name, state: State::Lost, stock, verbs: None }),
            }
        };
        let books = self.books();
        let sds = books.live().filter(|(record, _)| record.vm.role == ssc_proto::domb::Role::Sd);
        sds.filter_map(describe).collect()
    }

    /// Likewise.
    pub fn grants(&self) -> Vec<Delegation> {
        let all = self.everywhere(|host| self.grants_on(host).unwrap_or_default());
        let mut all: Vec<_> = all.into_values().flatten().collect();
        // In the order of their hosts, they would show which share one.
        all.sort_by(|a, b| (&a.vm, &a.sd).cmp(&(&b.vm, &b.sd)));
        all
    }

    pub fn grants_on(&self, host: &Name) -> Result<Vec<Delegation>, Fault> {
        let mut grants: Vec<Delegation> = self.call(host, Request::Grants)?;
        let books = self.books();
        grants.retain(|held| [&held.sd, &held.vm].iter().all(|it| books.host_of(it) == Some(host)));
        Ok(grants)
    }

    /// The terms on the dashboard's own host hold for the whole cloud.
    pub fn account(&self) -> Result<Account, Fault> {
        let ask = ssc_cloud::dashboard::Request::Store(StoreOp::Account);
        let mut account: Account = sdom0::ask(self.reception, self.id, ask)?;
        let books = self.books();
        let sum = |of: fn(&Vm) -> u32| books.live().map(|(it, _)| u64::from(of(&it.vm))).sum();
        (account.memory_mib.used, account.vcpus.used) =
            (sum(|vm| vm.memory_mib), sum(|vm| vm.vcpus));
        Ok(account)
    }
}

pub fn lost(name: &Name) -> Fault {
    let detail = format!(
        "{name} is lost: its host does not answer, or no longer has it, and it may still be running. If you are sure that \
         it is not, run `ssc destroy --force {name}`"
    );
    Fault::new(Cause::WrongState, detail)
}

fn seats(books: &Books, host: &Name) -> BTreeMap<Name, Seat> {
    let seat = |(name, record): (&Name, &Record)| Some((name.clone(), record.seat.clone()?));
    books.vms.iter().filter_map(seat).filter(|(_, seat)| seat.host == *host).collect()
}

/// Takes in what a VM's host lists, if that has answered. Returns whether the VM has ended.
pub fn absorb(books: &mut Books, name: &Name, listed: Option<&[Vm]>) -> bool {
    let is_moving = books.is_moving(name);
    let Some(Record { number, vm, leases, seat: Some(seat), .. }) = books.vms.get_mut(name) else {
        return false;
    };
    let was_alive = vm.state != State::Dead;
    let found = listed.map(|all| all.iter().find(|it| it.instance == seat.instance));
    let seen = match found {
        None if was_alive => {
            vm.state = State::Lost;
            return false;
        }
        None => return false,
        Some(None) if seat.instance.is_none() => {
            vm.state = State::Building;
            return false;
        }
        Some(None | Some(Vm { state: State::Dead | State::Arriving, .. })) if is_moving => {
            vm.state = State::Saving;
            return false;
        }
        // A stub goes with its VM, and a host forgets the dead.
        Some(None) if !was_alive || is_stub(vm) => return books.vms.remove(name).is_some(),
        // Something that these books know nothing of may have moved it.
        Some(None | Some(Vm { death: Some(Death::Migrated(_)), .. })) => {
            vm.state = State::Lost;
            return false;
        }
        Some(Some(seen)) => seen.clone(),
    };
    seat.domid = seen.domid.or(seat.domid);
    if !seen.addresses.is_empty() {
        leases.clone_from(&seen.addresses);
    }
    let death = match seen.death.clone() {
        Some(Death::RestartFailed(fault)) => Some(Death::RestartFailed(veil(fault))),
        other => other,
    };
    *vm = Vm { domid: seen.domid.map(|_| *number), instance: vm.instance, death, ..seen };
    was_alive && vm.state == State::Dead
}
