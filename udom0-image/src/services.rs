//! The links to the agents in the tenant's SDs, which are no more trusted than the VMs they read.

use std::collections::{BTreeMap, BTreeSet};
use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::domb::{FromUdom0, Role};
use ssc_proto::sd::Request;
use ssc_proto::tenant::{Sd, State, Vm};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, wire};
use ssc_xen::{Store, Watch, vchan};

use crate::Udom0;

const BOOT_TIME: Duration = Duration::from_secs(120);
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
                // Dropping the SD's own streams refuses them.
                let (link, _) = Link::start(channel, Side::Dialer)?;
                lock(&self.agents).insert(domid, Agent { link: link.clone(), verbs: None });
                std::thread::spawn(move || self.attend(udom0, domid, &link));
            }
            awaited = listed;
        }
    }

    /// Learns an agent's verbs, and then takes its alerts for as long as it lasts.
    fn attend(&self, udom0: &Udom0, domid: u16, link: &Link) -> Result<Infallible, Fault> {
        let id = RequestId::fresh();
        let vm = udom0.vms(id)?.into_iter().find(|vm| vm.domid == Some(DomId(domid)));
        let name = vm.ok_or_else(|| Fault::new(Cause::NotFound, "the SD has gone"))?.name;
        let mut verbs: Vec<Name> = wire::call(&mut link.open()?, id, &Request::Verbs)?;
        verbs.truncate(MAX_VERBS);
        lock(&self.agents).entry(domid).and_modify(|agent| agent.verbs = Some(verbs));
        self.changed.notify_all();

        let mut stream = link.open()?;
        wire::call::<()>(&mut stream, id, &Request::Alerts)?;
        loop {
            let alert = wire::receive_within(&mut stream, MAX_MESSAGE)?;
            let number = || udom0.ask_domb(id, &FromUdom0::AlertNumber { take: true });
            udom0.alerts.add(&name, alert, number)?;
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

    /// A stream to an SD's agent, which may still be booting.
    pub fn open(&self, udom0: &Udom0, id: RequestId, name: &Name) -> Result<UnixStream, Fault> {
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
                return Ok(link.open()?);
            }
        }
        let detail = format!("the agent in {name} does not answer: see `ssc dmesg {name}`");
        Err(Fault::new(Cause::Service, detail))
    }
}
