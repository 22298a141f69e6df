//! The links to the agents in the tenant's SDs, which are no more trusted than the VMs they read.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ssc_init::lock;
use ssc_link::{Incoming, Link, Side};
use ssc_proto::domb::Role;
use ssc_proto::sd::{Note, Request};
use ssc_proto::tenant::{Sd, State, Vm};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, checkpoint, spec, wire};
use ssc_xen::{Store, Watch, vchan};

use crate::{Udom0, checkpoints, parcels};

const BOOT_TIME: Duration = Duration::from_secs(120);
const NOTES_TIME: Duration = Duration::from_secs(10);
const MAX_VERBS: usize = 128;
const MAX_MESSAGE: usize = 16 << 10;

struct Agent {
    link: Link,
    verbs: Option<Vec<Name>>,
}

#[derive(Default)]
pub struct Services {
    agents: Mutex<BTreeMap<u16, Agent>>,
    changed: Condvar,
}

impl Services {
    /// domB lists the SDs in xenstore. This takes each one's offer, and lets go when it is unlisted.
    pub fn maintain(&'static self, udom0: &'static Udom0, own: u16) -> io::Result<Infallible> {
        let (store, mut changes) = (Store::open()?, Watch::new(ssc_init::SERVICES_NODE)?);
        let mut awaited = BTreeSet::new();
        loop {
            changes.wait()?;
            let listed = store.read(ssc_init::SERVICES_NODE)?.unwrap_or_default();
            let mut listed: BTreeSet<u16> = listed.split(' ').flat_map(str::parse).collect();
            lock(&self.agents).retain(|domid, agent| {
                listed.remove(domid) || {
                    agent.link.close();
                    false
                }
            });
            for &domid in listed.difference(&awaited) {
                changes.add(&vchan::rendezvous(domid, own))?;
            }
            for &domid in awaited.difference(&listed) {
                changes.remove(&vchan::rendezvous(domid, own))?;
            }
            for &domid in &listed {
                let Ok(channel) = vchan::dial(own, domid) else { continue };
                let (link, requests) = Link::start(channel, Side::Dialer)?;
                lock(&self.agents).insert(domid, Agent { link: link.clone(), verbs: None });
                std::thread::spawn(move || self.attend(udom0, domid, &link, requests));
            }
            awaited = listed;
        }
    }

    /// Gives an agent its parcels and learns its verbs. Then takes its alerts while it lasts.
    fn attend(
        &self,
        udom0: &'static Udom0,
        domid: u16,
        link: &Link,
        requests: Incoming,
    ) -> Result<Infallible, Fault> {
        let id = RequestId::fresh();
        let vm = udom0.vms(id)?.into_iter().find(|vm| vm.domid == Some(DomId(domid)));
        let sd = vm.ok_or_else(|| Fault::new(Cause::NotFound, "the SD has gone"))?;
        let name = sd.name.clone();
        if sd.stock.as_ref().is_some_and(|stock| stock.as_str() == checkpoint::IMAGE) {
            let name = name.clone();
            let serve = move |stream| drop(checkpoints::serve(udom0, &name, stream));
            std::thread::spawn(move || requests.serve(serve));
        } else {
            // This refuses the SD's own streams.
            drop(requests);
        }
        for (parcel, held) in udom0.parcels.of(&sd) {
            // The agent raises an alert of its own.
            let _ = parcels::send(id, link.open()?, parcel, &held);
        }
        let notes = link.open()?;
        std::thread::spawn(move || follow_notes(udom0, &sd, notes));
        let mut verbs: Vec<Name> = wire::call(&mut link.open()?, id, &Request::Verbs)?;
        verbs.truncate(MAX_VERBS);
        lock(&self.agents).entry(domid).and_modify(|agent| agent.verbs = Some(verbs));
        self.changed.notify_all();

        let mut stream = link.open()?;
        wire::call::<()>(&mut stream, id, &Request::Alerts)?;
        loop {
            let alert = wire::receive_within(&mut stream, MAX_MESSAGE)?;
            udom0.reception.alert(id, &name, alert)?;
            wire::send(&mut stream, &())?;
        }
    }

    pub fn describe(&self, vms: Vec<Vm>) -> Vec<Sd> {
        let agents = lock(&self.agents);
        let describe = |Vm { name, state, stock, domid, .. }| {
            let verbs = domid.and_then(|domid: DomId| agents.get(&domid.0)?.verbs.clone());
            Sd { name, state, stock, verbs }
        };
        let is_sd = |vm: &Vm| vm.role == Role::Sd && vm.state != State::Dead;
        vms.into_iter().filter(is_sd).map(describe).collect()
    }

    /// The latest, from each SD that is running, and those that were kept.
    pub fn notes(&self, udom0: &Udom0, id: RequestId) -> Result<Vec<Note>, Fault> {
        let ask = |sd: &Vm| {
            let mut stream = lock(&self.agents).get(&sd.domid?.0)?.link.open().ok()?;
            stream.set_read_timeout(Some(NOTES_TIME)).ok()?;
            let notes = wire::call(&mut stream, id, &Request::Notes { follow: false }).ok()?;
            Some(udom0.parcels.credible(sd, notes))
        };
        let vms = udom0.vms(id)?;
        let running = vms.iter().filter(|vm| vm.state == State::Running);
        Ok(running.filter_map(ask).flatten().chain(udom0.parcels.notes()).collect())
    }

    /// From the outside inwards, since an SD waits for the one beyond it.
    pub fn connected(&self, udom0: &Udom0, id: RequestId, name: &Name) -> Result<(), Fault> {
        let vm = udom0.find(id, name)?;
        for (device, through) in spec::routes(&vm.disks, &vm.vifs) {
            for sd in through.iter().rev() {
                self.serving(udom0, id, sd, name, device)?;
            }
        }
        Ok(())
    }

    pub fn serving(
        &self,
        udom0: &Udom0,
        id: RequestId,
        sd: &Name,
        vm: &Name,
        device: spec::Device,
    ) -> Result<(), Fault> {
        if !udom0.find(id, sd)?.agent {
            return Ok(());
        }
        let blame = |fault: Fault| {
            Fault::new(Cause::Service, format!("{sd} cannot serve {device}: {}", fault.detail))
        };
        let asked = Request::Connected { vm: vm.clone(), device };
        wire::call(&mut self.open(udom0, id, sd)?.1, id, &asked).map_err(blame)
    }

    /// An SD, and a stream to its agent, which may still be booting.
    pub fn open(
        &self,
        udom0: &Udom0,
        id: RequestId,
        name: &Name,
    ) -> Result<(Vm, UnixStream), Fault> {
        for _ in 0..BOOT_TIME.as_secs() {
            let vm = udom0.find(id, name)?;
            let refuse = |why: &str| Err(Fault::new(Cause::WrongState, format!("{name} {why}")));
            match vm.state {
                _ if vm.role != Role::Sd => return refuse("is not a service domain"),
                _ if !vm.agent => return refuse("runs a kernel of its own, and so has no agent"),
                State::Running | State::Building => {}
                state => return refuse(&format!("is {state}: see `ssc list --all`")),
            }
            let link = |agents: &BTreeMap<u16, Agent>| {
                let agent = agents.get(&vm.domid?.0)?;
                agent.verbs.is_some().then(|| agent.link.clone())
            };
            let second = Duration::from_secs(1);
            let waited =
                self.changed.wait_timeout_while(lock(&self.agents), second, |a| link(a).is_none());
            if let Some(link) = link(&waited.unwrap_or_else(PoisonError::into_inner).0) {
                return Ok((vm, link.open()?));
            }
        }
        let detail = format!("the agent in {name} does not answer: see `ssc dmesg {name}`");
        Err(Fault::new(Cause::Service, detail))
    }
}

fn follow_notes(udom0: &Udom0, sd: &Vm, mut agent: UnixStream) -> Result<Infallible, Fault> {
    let mut notes = wire::call(&mut agent, RequestId::fresh(), &Request::Notes { follow: true })?;
    loop {
        udom0.parcels.remember(sd, notes);
        notes = wire::outcome(&mut agent)?;
    }
}
