//! Moves VMs off a host for the operator, who hears of domids, sizes and fixed codes only.

use std::collections::BTreeMap;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use ssc_cloud::{Blocker, Errand, Fate, Outcome};
use ssc_proto::domb::Role;
use ssc_proto::migrate::MAX_TRANSFERS;
use ssc_proto::tenant::Vm;
use ssc_proto::wire::{self, Call};
use ssc_proto::{Fault, Name};

use crate::cloud::{Job, Turn};
use crate::moves::{Blocked, Group, USUAL, guests};
use crate::placing::Hold;
use crate::ties::{Ties, partition};
use crate::{Dashboard, mesh};

const PATIENCE: Duration = Duration::from_secs(60);

struct Runner<'r> {
    job: Job,
    turn: Turn,
    errand: &'r Errand,
    operator: &'r UnixStream,
    /// A dry run keeps its places to the end, as the VMs would.
    holds: Vec<Hold>,
}

pub fn serve(dashboard: &'static Dashboard, mut operator: UnixStream) -> Result<(), Fault> {
    operator.set_read_timeout(Some(PATIENCE))?;
    operator.set_write_timeout(Some(PATIENCE))?;
    let Call { id, op: errand, .. } = wire::accept(&mut operator)?;
    let outcome = dashboard.job(id).and_then(|job| {
        let (turn, holds) = (job.turn()?, Vec::new());
        let outcome = Runner { job, turn, errand: &errand, operator: &operator, holds }.run();
        let _ = job.tell_controller();
        outcome
    });
    let outcome =
        outcome.map_err(|fault| Fault::new(fault.cause, "the tenant's dashboard could not do it"));
    Ok(wire::send(&mut operator, &outcome.map(|()| None::<Outcome>))?)
}

impl Runner<'_> {
    fn run(mut self) -> Result<(), Fault> {
        let (job, Errand { from, share, dry_run }) = (self.job, self.errand);
        if share.is_none() {
            self.report_strangers()?;
        } else if !job.books().hosts.contains_key(from) {
            return Ok(());
        }
        let (groups, ties) = job.groups(from)?;
        let mut movable = Vec::new();
        for group in groups {
            match job.check_movable(&group) {
                Ok(()) => movable.push(group),
                Err(Blocked(blocker, _)) if share.is_none() => {
                    self.tell(self.describe(&group, Fate::Blocked(blocker)))?
                }
                Err(_) => {}
            }
        }
        // Those that devices connect go together if they can, which spares them tunnels.
        let all = movable.iter().flatten().cloned().collect();
        let mut families = partition(all, ties.must.iter().chain(&ties.may));
        if let Some((most, _)) = share {
            families.retain(|family| self.memory_mib(family) <= *most);
            families.sort_by_key(|family| self.memory_mib(family));
            families = families.pop().into_iter().collect();
        }
        for family in &families {
            self.send_off(family, &movable, &ties)?;
        }
        if share.is_none() && !dry_run && job.places.any(|_, host| host == from) {
            self.tell(self.describe(&Group::new(), Fate::Blocked(Blocker::Starting)))?;
        }
        if !dry_run {
            share.is_none().then(|| job.bury(from));
            job.weave(&self.turn);
        }
        job.leave_if_idle(&self.turn, from);
        job.store()
    }

    /// This logs in, which is the only way to see what the tenant has started there by itself.
    fn report_strangers(&self) -> Result<(), Fault> {
        let mut listed = self.job.list(&self.errand.from)?;
        let books = self.job.books();
        let is_known = |vm: &Vm| books.vms.values().any(|record| record.instance() == vm.instance);
        let strays = books.hosts.get(&self.errand.from).map_or(&[][..], |host| &host.strays);
        listed.retain(|vm| vm.death.is_none() && vm.role != Role::Mtsd && !mesh::is_helper(vm));
        listed.retain(|vm| !is_known(vm) && strays.iter().all(|(name, _)| *name != vm.name));
        drop(books);
        let domids = listed.iter().filter_map(|vm| vm.domid).collect();
        let memory_mib = listed.iter().map(|vm| u64::from(vm.memory_mib)).sum();
        let outcome = Outcome { domids, memory_mib, fate: Fate::Blocked(Blocker::Unmanaged) };
        if listed.is_empty() { Ok(()) } else { self.tell(outcome) }
    }

    fn send_off(&mut self, family: &Group, groups: &[Group], ties: &Ties) -> Result<(), Fault> {
        let (job, Errand { from, share, dry_run }) = (self.job, self.errand);
        let onto = share.as_ref().map(|(_, host)| host);
        let hold = match job.place_anew((family, ties), from, onto, *dry_run) {
            Ok(hold) => hold,
            Err(fault) => {
                return self.tell(self.describe(family, Fate::Blocked(Blocked::from(fault).0)));
            }
        };
        let mut batches = BTreeMap::<&Name, Vec<Group>>::new();
        for group in groups.iter().filter(|group| group.is_subset(family)) {
            let Some(to) = group.first().map(|name| &hold.hosts[name]) else { continue };
            let (batches, count) = (batches.entry(to).or_default(), |it| guests(&job.records(it)));
            match batches.iter().position(|batch| count(batch) + count(group) <= MAX_TRANSFERS) {
                Some(index) => batches[index].extend(group.iter().cloned()),
                None => batches.push(group.clone()),
            }
        }
        for (to, batch) in batches.iter().flat_map(|(to, all)| all.iter().map(move |it| (*to, it)))
        {
            let mut outcome = self.describe(batch, Fate::To(to.clone()));
            let moved = job.check_movable(batch).and_then(|()| match dry_run {
                true => Ok(()),
                false => Ok(job.relocate(&self.turn, batch, [from, to], USUAL, &mut |_| Ok(()))?),
            });
            if let Err(Blocked(blocker, _)) = moved {
                outcome.fate = Fate::Blocked(blocker);
            }
            self.tell(outcome)?;
        }
        self.holds.extend(dry_run.then_some(hold));
        Ok(())
    }

    fn memory_mib(&self, group: &Group) -> u64 {
        self.job.records(group).iter().map(|record| u64::from(record.vm.memory_mib)).sum()
    }

    fn describe(&self, group: &Group, fate: Fate) -> Outcome {
        let seats = self.job.records(group).into_iter().filter_map(|record| record.seat);
        let mut domids: Vec<_> = seats.filter_map(|seat| seat.domid).collect();
        // Or their order would tell something of their names.
        domids.sort();
        Outcome { domids, memory_mib: self.memory_mib(group), fate }
    }

    /// An operator that has hung up gets no further move.
    fn tell(&self, outcome: Outcome) -> Result<(), Fault> {
        wire::reply(&mut { self.operator }, &Some(outcome))
    }
}
