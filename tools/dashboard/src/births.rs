//! New VMs: their places, their entries in the books, their images and their measurements.

use std::collections::BTreeSet;
use std::io::{self, Read};

use ssc_cloud::dashboard::Request as ToSdom0;
use ssc_crypto::{Nonce, Signed};
use ssc_proto::dashboard::{Need, Wish};
use ssc_proto::domb::Role;
use ssc_proto::spec::{Action, Boot, Measurement, Spec, Vif};
use ssc_proto::tenant::{Allowance, Lease, Request, State, StoreOp, Vm, VmOp};
use ssc_proto::{Cause, Fault, Name, TenantId, leases, vtpm, wire};

use crate::books::{Record, Seat};
use crate::cloud::{Job, Turn};
use crate::hosts::outcome;
use crate::placing::{Hold, Quest};
use crate::survey::{absorb, lost};
use crate::ties::Ties;
use crate::{mesh, sdom0};

pub fn stub_spec(name: Name) -> Spec {
    Spec::of_service(name, vtpm::IMAGE.parse().expect("it is a name"), Action::Destroy)
}

impl Job {
    /// None if all the VMs run already.
    pub fn reserve(&self, turn: &Turn, wish: Wish) -> Result<Option<Hold>, Fault> {
        let Wish { vms: mut needs, rights, must } = wish;
        let stubs = needs.iter().filter(|need| need.vtpm).map(|need| vtpm::stub_of(&need.name));
        let stubs: Vec<_> = stubs.collect::<Result<_, _>>()?;
        needs.extend(stubs.into_iter().map(|name| Need::from(&stub_spec(name))));
        self.vms();
        let (names, before) = (needs.iter().map(|it| it.name.clone()), self.books().must.clone());
        let (names, is_program): (BTreeSet<_>, _) = (names.collect(), must.is_some());
        if let Some(must) = must {
            let is_within = |pair: &[Name; 2]| pair.iter().all(|name| names.contains(name));
            let mut books = self.books();
            books.must.retain(|pair| !is_within(pair));
            books.must.extend(must.into_iter().filter(is_within));
        }
        needs.retain(|need| self.books().host_of(&need.name).is_none());
        let mut ties = Ties::of(&self.books(), &needs, rights);
        let place = || {
            self.check_quota(&needs)?;
            let own = ties.must.iter().filter(|pair| pair.iter().any(|name| names.contains(name)));
            own.into_iter().try_for_each(|pair| self.unite(turn, pair))?;
            if needs.is_empty() {
                return Ok(None);
            } else if !is_program {
                ties.may.extend(self.companion(&needs));
            }
            let (needs, ties, avoid) = (&needs[..], &ties, BTreeSet::new());
            self.place(Quest { needs, ties, avoid, onto: None, dry_run: false }).map(Some)
        };
        let hold = { place }().inspect_err(|_| self.books().must.clone_from(&before))?;
        if self.books().must != before {
            self.change(|_| ())?;
        }
        Ok(hold)
    }

    /// An SD and a VM that are made one by one are likely to be joined by a right next.
    fn companion(&self, needs: &[Need]) -> Option<[Name; 2]> {
        let (new, books) = (needs.first().filter(|new| new.backends.is_empty())?, self.books());
        let others = books.live().map(|(record, _)| record);
        let others = others.filter(|it| it.vm.role == Role::Sd || new.role == Role::Sd);
        Some([new.name.clone(), others.max_by_key(|it| it.number)?.vm.name.clone()])
    }

    fn check_quota(&self, needs: &[Need]) -> Result<(), Fault> {
        let account = self.account()?;
        let check = |Allowance { used, limit }, of: fn(&Need) -> u32, unit| {
            let wanted: u64 = needs.iter().map(|need| u64::from(of(need))).sum();
            match limit.filter(|limit| wanted > 0 && used + wanted > *limit) {
                None => Ok(()),
                Some(limit) => Err(Fault::new(
                    Cause::OverQuota,
                    format!(
                        "your quota is {limit} {unit}, your VMs have {used}, and this needs {wanted}"
                    ),
                )),
            }
        };
        check(account.memory_mib, |need| need.memory_mib, "MiB of memory")?;
        check(account.vcpus, |need| need.vcpus, "vCPUs")
    }

    pub fn create(&self, spec: &Spec, nonce: Nonce) -> Result<Signed<Measurement>, Fault> {
        let create = Request::Vm(VmOp::Create { spec: Box::new(spec.clone()), nonce });
        let (host, signed) = self.bear(spec, &[], |host| self.call(host, create))?;
        self.countersign(&host, &signed)
    }

    /// Has `build` make a VM on the host that is chosen for it. It keeps any addresses that it `had`.
    pub fn bear<T>(
        &self,
        spec: &Spec,
        had: &[Lease],
        build: impl FnOnce(&Name) -> Result<T, Fault>,
    ) -> Result<(Name, T), Fault> {
        let (name, turn) = (&spec.name, self.turn()?);
        self.check_name(spec)?;
        let (need, mut hold) = (Need::from(spec), None);
        let ties = Ties::of(&self.books(), std::slice::from_ref(&need), []);
        // What it is tied to may have moved since its place was kept.
        let is_near = |host: &Name| {
            let books = self.books();
            let tied = ties.must.iter().filter(|pair| pair.contains(name)).flatten();
            tied.filter_map(|other| books.host_of(other)).all(|theirs| theirs == host)
        };
        let host = match self.places.kept_for(&need).filter(is_near) {
            Some(host) => host,
            None => {
                hold = self.reserve(&turn, Wish { vms: vec![need], ..Wish::default() })?;
                hold.as_ref()
                    .and_then(|hold| hold.hosts.get(name).cloned())
                    .ok_or_else(|| taken(name))?
            }
        };
        let leases = self.lease(spec, had)?;
        let mut is_sent = false;
        let built = self.enlist(spec, &host, leases.clone()).and_then(|()| {
            self.prepare(&turn, &host, spec, leases)?;
            is_sent = true;
            build(&host)
        });
        drop(hold);
        match &built {
            Ok(_) => self.conclude_births(&turn, &host)?,
            // If only the answer was lost it exists, but has never run.
            Err(fault) if is_sent && fault.cause != Cause::DuplicateName => {
                drop(self.change(|books| books.forget(name)));
            }
            Err(_) => drop(self.change(|books| books.vms.remove(name))),
        }
        let woven = self.weave_for(&turn, name);
        built.and_then(|built| woven.map(|()| (host, built)))
    }

    fn check_name(&self, spec: &Spec) -> Result<(), Fault> {
        let name = &spec.name;
        spec.check()?;
        if *name == mesh::hub() || (matches!(spec.boot, Boot::Service(_)) && !spec.vifs.is_empty())
        {
            let detail =
                format!("the name {}, and a switch with a vif, are the dashboard's", mesh::hub());
            return Err(Fault::new(Cause::BadRequest, detail));
        }
        let host = self.books().host_of(name).cloned();
        host.map(|host| self.survey(&host));
        match self.books().vms.get(name).map(|record| record.vm.state) {
            None | Some(State::Dead) => Ok(()),
            Some(State::Lost) => Err(lost(name)),
            Some(_) => Err(taken(name)),
        }
    }

    /// A host knows only of its own VMs, so it would grant a wish for the address of another's.
    fn lease(&self, spec: &Spec, had: &[Lease]) -> Result<Vec<Lease>, Fault> {
        let wish =
            |vif: &Vif| had.iter().find(|old| old.mac == vif.mac).map(|old| old.ip).or(vif.ip);
        let public = spec.vifs.iter().filter(|vif| vif.network.is_none());
        let vifs: Vec<_> = public.map(|vif| Vif { ip: wish(vif), ..vif.clone() }).collect();
        if vifs.is_empty() {
            return Ok(Vec::new());
        }
        let (range, mut books) = (self.range()?, self.books());
        let active = books.active_leases();
        let mut wishes =
            vifs.iter().filter_map(|vif| vif.ip).filter(|ip| leases::offers(range, *ip));
        if let Some(ip) = wishes.find(|ip| active.iter().any(|held| held.ip == *ip)) {
            return Err(Fault::new(Cause::InUse, format!("the address {ip} is in use")));
        }
        books.leases.assign(range, &active, &vifs)
    }

    pub fn range(&self) -> Result<ipnet::Ipv4Net, Fault> {
        let none = || Fault::new(Cause::OutOfAddresses, "you have no range of addresses");
        self.account()?.addresses.ok_or_else(none)
    }

    fn enlist(&self, spec: &Spec, host: &Name, leases: Vec<Lease>) -> Result<(), Fault> {
        let Spec { name, role, memory_mib, vcpus, disks, vifs, vtpm, .. } = spec.clone();
        let vm = Vm {
            name,
            role,
            agent: matches!(spec.boot, Boot::Service(_)),
            stock: spec.stock().cloned(),
            domid: None,
            state: State::Building,
            memory_mib,
            vcpus,
            cpu_seconds: 0.0,
            restarts: 0,
            addresses: Vec::new(),
            death: None,
            instance: Some(Nonce::fresh()),
            disks,
            vifs,
            vtpm,
        };
        let seat = Some(Seat { host: host.clone(), instance: None, domid: None });
        self.change(|books| {
            books.forget(&spec.name);
            let (number, keys) = (books.next_number(), BTreeSet::new());
            let record = Record { number, vm, leases, seat, config: None, keys };
            books.vms.insert(spec.name.clone(), record);
        })
    }

    fn prepare(
        &self,
        turn: &Turn,
        host: &Name,
        spec: &Spec,
        leases: Vec<Lease>,
    ) -> Result<(), Fault> {
        self.bind(host)?;
        self.forward_images(host, spec)?;
        self.weave_for(turn, &spec.name)?;
        if leases.is_empty() {
            Ok(())
        } else {
            self.call(host, Request::Store(StoreOp::Prefer(leases)))
        }
    }

    /// They stay encrypted. One that is missing here too is for domB to miss.
    pub fn forward_images(&self, host: &Name, spec: &Spec) -> Result<(), Fault> {
        for image in spec.images() {
            let (name, size) = (image.key.cache_name(), image.size);
            let (wanted, mut to) =
                self.open(host, Request::Store(StoreOp::PutImage { name, size }))?;
            if wanted {
                let get = ToSdom0::Store(StoreOp::GetImage { name });
                let mut from = sdom0::send(self.reception, self.id, get)?;
                if wire::outcome::<u64>(&mut from) == Ok(size) {
                    io::copy(&mut from.take(size), &mut to)?;
                    outcome::<()>(&mut to)?;
                }
            }
        }
        Ok(())
    }

    /// Learns the instances of the VMs that were being built on a host, and drops those that were not.
    pub fn conclude_births(&self, _: &Turn, host: &Name) -> Result<(), Fault> {
        let listed = self.list(host)?;
        self.change(|books| {
            let is_unborn = |(it, at): &(&Record, &Name)| {
                *at == host && it.instance().is_none() && !books.is_moving(&it.vm.name)
            };
            let unborn = books.live().filter(is_unborn).map(|(it, _)| it.vm.name.clone());
            for name in unborn.collect::<Vec<_>>() {
                let is_it = |vm: &&Vm| vm.name == name && !mesh::is_helper(vm);
                match (listed.iter().find(is_it), books.vms.get_mut(&name)) {
                    (Some(vm), Some(Record { seat: Some(seat), .. })) => {
                        seat.instance = vm.instance
                    }
                    _ => drop(books.vms.remove(&name)),
                }
                absorb(books, &name, Some(&listed));
            }
        })
    }

    /// As its own domB has signed it.
    pub fn authentic(
        &self,
        host: &Name,
        signed: &Signed<Measurement>,
    ) -> Result<Measurement, Fault> {
        let measured = signed.verify(&self.login(host)?.attested.domb_key).ok();
        measured
            .filter(|it| it.tenant == TenantId::from(&self.reception.tenant))
            .ok_or_else(|| Fault::new(Cause::Untrusted, "a host's measurement is not authentic"))
    }

    /// The tenant checks the rest, its nonce included.
    pub fn countersign(
        &self,
        host: &Name,
        signed: &Signed<Measurement>,
    ) -> Result<Signed<Measurement>, Fault> {
        let measured = self.authentic(host, signed)?;
        let number = self.books().vms.get(&measured.name).map(|record| record.number);
        let domid = number.ok_or_else(|| Fault::no_such_vm(&measured.name))?;
        Ok(Signed::new(&Measurement { domid, ..measured }, &self.reception.key))
    }

    pub fn destroy(&self, name: &Name, abandon: bool) -> Result<(), Fault> {
        let turn = self.turn()?;
        let record = self.books().vms.get(name).cloned().ok_or_else(|| Fault::no_such_vm(name))?;
        if !abandon {
            self.check_settled(name)?;
        }
        if let Some(Seat { host, .. }) = &record.seat {
            let ended = if self.is_lost(name) { Err(lost(name)) } else { self.end(host, name) };
            match ended {
                // Its vTPM's stub has gone too.
                Ok(()) => record.vm.vtpm.then(|| self.survey(host)).map_or((), drop),
                Err(_) if abandon || record.host().is_none() => {}
                Err(_) if self.login(host).is_err() => return Err(lost(name)),
                Err(fault) => return Err(fault),
            }
        }
        self.change(|books| {
            let left =
                books.moving.as_mut().and_then(|it| Some((it.members.remove(name)?, it.clone())));
            if let Some((member, moving)) = left {
                books.add_stray(&moving.from, name, member.here);
                books.add_stray(&moving.to, name, member.there);
            }
            books.moving.take_if(|moving| moving.members.is_empty());
            books.forget(name);
        })?;
        // Its volumes are free only once the SDs on other hosts have let go of them.
        self.weave(&turn);
        Ok(())
    }
}

fn taken(name: &Name) -> Fault {
    let detail = format!("you already have a VM named {name}: destroy it, or set another name");
    Fault::new(Cause::DuplicateName, detail)
}
