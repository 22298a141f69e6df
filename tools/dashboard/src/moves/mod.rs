//! Moves VMs from one host to another. Only those that must share a host go together, and tunnels
//! join them to the rest.
//!
//! ```text
//! note the move -> start SDs and helpers -> copy -> commit -> re-route -> claim -> tidy
//! ```
//!
//! The books and the source's list always show how far it got, so [`Job::settle`] can finish it or
//! undo it after any failure, a restart of the dashboard included.

mod copy;
mod settle;

use std::collections::BTreeSet;

use ssc_cloud::Blocker;
use ssc_crypto::Nonce;
use ssc_proto::dashboard::{Manner, Need};
use ssc_proto::domb::Role;
use ssc_proto::migrate::{MAX_TRANSFERS, Op};
use ssc_proto::sd::Parcel;
use ssc_proto::spec::Spec;
use ssc_proto::tenant::{Request, State, Vm, VmOp};
use ssc_proto::{Cause, Fault, Name, vtpm};

use crate::books::{Member, Move, Record};
use crate::cloud::{Job, Turn};
use crate::mesh;
use crate::placing::{Hold, Quest};
use crate::ties::{Pair, Ties, partition};

/// For a move that the tenant has not asked for in so many words.
pub const USUAL: Manner = Manner { max_pause_ms: 2000, without_state: false, force: false };

pub type Group = BTreeSet<Name>;
/// Hears of each step. An error cancels the move, unless it is committed.
pub type Progress<'p> = &'p mut dyn FnMut(String) -> Result<(), Fault>;

/// For the operator, and for the tenant.
pub struct Blocked(pub Blocker, pub Fault);

impl From<Fault> for Blocked {
    fn from(fault: Fault) -> Self {
        let is_full = fault.cause == Cause::NoRoom;
        Self(if is_full { Blocker::NoRoom } else { Blocker::Failed(fault.cause) }, fault)
    }
}

impl From<Blocked> for Fault {
    fn from(blocked: Blocked) -> Self {
        blocked.1
    }
}

pub fn is_stub(vm: &Vm) -> bool {
    vm.stock.as_ref().is_some_and(|stock| stock.as_str() == vtpm::IMAGE)
}

impl Job {
    /// Does something to a VM that would be lost if it were done in the middle of a move.
    pub fn steadily<T>(
        &self,
        name: &Name,
        work: impl Fn(&Name) -> Result<T, Fault>,
    ) -> Result<T, Fault> {
        if !self.books().is_moving(name) {
            let host = self.locate(name)?;
            let outcome = work(&host);
            let books = self.books();
            if !books.is_moving(name) && books.host_of(name).is_none_or(|now| *now == host) {
                return outcome;
            }
        }
        let _turn = self.turn()?;
        self.check_settled(name)?;
        work(&self.locate(name)?)
    }

    /// For a caller that has the turn.
    pub fn check_settled(&self, name: &Name) -> Result<(), Fault> {
        let detail = format!(
            "{name}'s move waits for a host to answer. If that has died, run `ssc migrate --force \
             {name}` or `ssc destroy --force {name}`"
        );
        if self.books().is_moving(name) {
            Err(Fault::new(Cause::WrongState, detail))
        } else {
            Ok(())
        }
    }

    /// The sets of VMs on a host that must stay together, and all their ties.
    pub fn groups(&self, host: &Name) -> Result<(Vec<Group>, Ties), Fault> {
        self.survey(host)?;
        let rights = self.grants_on(host)?.into_iter().map(|held| [held.sd, held.vm]);
        let books = self.books();
        let names = books.live().filter(|(_, at)| *at == host).map(|(it, _)| it.vm.name.clone());
        let ties = Ties::of(&books, &[], rights);
        Ok((partition(names.collect(), ties.must.iter()), ties))
    }

    pub fn records(&self, names: &Group) -> Vec<Record> {
        let books = self.books();
        names.iter().filter_map(|name| books.vms.get(name).cloned()).collect()
    }

    /// The target's domB finds the rest, such as a CPU feature, before it is sent any page.
    pub fn check_movable(&self, group: &Group) -> Result<(), Blocked> {
        let refuse =
            |blocker, detail: String| Err(Blocked(blocker, Fault::new(Cause::WrongState, detail)));
        if self.books().moving.is_some() {
            return refuse(Blocker::Unsettled, "an earlier move waits for a host to answer".into());
        }
        let records = self.records(group);
        for record @ Record { vm, .. } in &records {
            let (name, is_sd) = (&vm.name, vm.role == Role::Sd && !is_stub(vm));
            // A checkpoint gives way.
            if ![State::Running, State::Saving].contains(&vm.state) {
                return refuse(
                    Blocker::NotRunning,
                    format!("{name} is {}, and so cannot move", vm.state),
                );
            } else if is_sd && !(vm.disks.is_empty() && vm.vifs.is_empty()) {
                let why = "is an SD with devices of its own, which two hosts cannot serve at once";
                return refuse(Blocker::OwnDevices, format!("{name} {why}"));
            } else if !self.parcels.suffice(&self.books(), record) {
                let why = "key or configuration: log in from the machine that has it";
                return refuse(
                    Blocker::LacksParcel,
                    format!("your dashboard lacks {name}'s {why}"),
                );
            }
        }
        if guests(&records) > MAX_TRANSFERS {
            return refuse(
                Blocker::TooManyVms,
                format!("at most {MAX_TRANSFERS} VMs can move as one"),
            );
        }
        Ok(())
    }

    pub fn place_anew(
        &self,
        (names, ties): (&Group, &Ties),
        from: &Name,
        onto: Option<&Name>,
        dry_run: bool,
    ) -> Result<Hold, Fault> {
        let needs: Vec<_> =
            self.records(names).iter().map(|record| Need::from(&record.vm)).collect();
        self.place(Quest { needs: &needs, ties, avoid: [from.clone()].into(), onto, dry_run })
    }

    pub fn migrate(&self, name: &Name, manner: Manner, progress: Progress) -> Result<(), Fault> {
        let turn = self.turn()?;
        let was_moving = self.books().is_moving(name);
        if self.settle(&turn, manner.force)? && was_moving {
            return Ok(());
        } else if manner.force {
            return Err(Fault::new(Cause::WrongState, "no whole copy waits for --force"));
        }
        self.move_group(&turn, name, None, manner, progress)
    }

    /// Brings the first of a pair to the host of the second, or else the other way about.
    pub fn unite(&self, turn: &Turn, pair: &Pair) -> Result<(), Fault> {
        let hosts = pair.each_ref().map(|name| self.books().host_of(name).cloned());
        let [Some(first), Some(second)] = &hosts else { return Ok(()) };
        let bring = |name, onto| self.move_group(turn, name, Some(onto), USUAL, &mut |_| Ok(()));
        if first == second {
            return Ok(());
        }
        bring(&pair[0], second).or_else(|_| bring(&pair[1], first)).map_err(|fault| {
            let [a, b] = pair;
            Fault::new(fault.cause, format!("{a} and {b} must share a host, and cannot: {fault}"))
        })
    }

    fn move_group(
        &self,
        turn: &Turn,
        name: &Name,
        onto: Option<&Name>,
        manner: Manner,
        progress: Progress,
    ) -> Result<(), Fault> {
        let from = self.locate(name)?;
        let (groups, ties) = self.groups(&from)?;
        let dead = || Fault::new(Cause::WrongState, format!("{name} is dead"));
        let group = groups.into_iter().find(|group| group.contains(name)).ok_or_else(dead)?;
        self.check_movable(&group)?;
        let hold = self.place_anew((&group, &ties), &from, onto, false)?;
        self.relocate(turn, &group, [&from, &hold.hosts[name]], manner, progress)
    }

    pub fn relocate(
        &self,
        turn: &Turn,
        names: &Group,
        [from, to]: [&Name; 2],
        manner: Manner,
        progress: Progress,
    ) -> Result<(), Fault> {
        let records = self.records(names);
        let is_strange =
            |vm: &Vm| names.contains(&vm.name) && vm.death.is_none() && !mesh::is_helper(vm);
        self.weave(turn);
        if let Some(Vm { name, .. }) = self.list(to)?.into_iter().find(is_strange) {
            let detail =
                format!("you have another {name}, which was started without the dashboard");
            return Err(Fault::new(Cause::DuplicateName, detail));
        }
        let member = |record: &Record| {
            let there = (record.vm.role == Role::UdomU).then(Nonce::fresh);
            (record.vm.name.clone(), Member { here: record.instance(), there, token: None })
        };
        let members = records.iter().map(member).collect();
        let moving = Move::new(from, to, members);
        let copied = (self.change(|books| books.moving = Some(moving)))
            .and_then(|()| self.supply(turn, &records, [from, to], progress))
            .and_then(|()| self.copy(&records, manner, progress));
        if copied.is_ok() {
            let _ = progress("resume".into());
        }
        match self.settle(turn, false) {
            Ok(true) => Ok(()),
            Ok(false) => copied.and(Err(Fault::new(Cause::WrongState, "the VMs ended meanwhile"))),
            Err(fault) => copied.and(Err(fault)),
        }
    }

    /// Gives the target all that the VMs will need there.
    fn supply(
        &self,
        turn: &Turn,
        records: &[Record],
        [from, to]: [&Name; 2],
        progress: Progress,
    ) -> Result<(), Fault> {
        progress("prepare".into())?;
        self.bind(to)?;
        let mut troubles = self.weave(turn);
        troubles.remove(to).or(troubles.remove(from)).map_or(Ok(()), Err)?;
        self.gather_notes(from)?;
        let (mut started, others) = (Vec::new(), records.iter().filter(|it| !is_stub(&it.vm)));
        for record @ Record { vm: Vm { name, role, .. }, .. } in others {
            let describe = VmOp::Migrate(Op::Describe { name: name.clone() });
            let spec: Spec = self.call(from, Request::Vm(describe))?;
            self.forward_images(to, &spec)?;
            if *role == Role::Sd {
                progress(format!("start {name}"))?;
                let there = self.start(to, &spec)?.instance;
                self.amend_member(name, |member| member.there = there)?;
                started.push((record, there));
            }
        }
        // A vault must not open before its forerunner has had its last write. Those of the target's
        // own VMs have, as their tunnels were cut above.
        let is_due = |parcel: &Parcel| {
            let (Parcel::Key(volume), books) = (parcel, self.books()) else { return true };
            let mut disks =
                books.live().filter(|(_, at)| *at == to).flat_map(|(it, _)| &it.vm.disks);
            disks.any(|disk| disk.volume == *volume)
        };
        started.into_iter().try_for_each(|(sd, there)| self.furnish((to, there), sd, is_due, false))
    }

    fn amend_member(&self, name: &Name, amend: impl FnOnce(&mut Member)) -> Result<(), Fault> {
        self.change(|books| {
            books.moving.as_mut().and_then(|it| it.members.get_mut(name)).map(amend)
        })
        .map(drop)
    }
}

/// How many have memory that must be copied.
pub fn guests(records: &[Record]) -> usize {
    records.iter().filter(|record| record.vm.role == Role::UdomU).count()
}
