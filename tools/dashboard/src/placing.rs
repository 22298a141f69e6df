//! Asks the controller for hosts, and checks its answers. It hears sizes and pairs, under aliases.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Mutex;
use std::thread;
use std::time::{Duration, Instant};

use serde::de::DeserializeOwned;
use ssc_cloud::dashboard::Request;
use ssc_cloud::{Decision, Demand, Refusal, Shape};
use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_proto::dashboard::Need;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name};

use crate::cloud::Job;
use crate::hosts::Presence;
use crate::ties::Ties;
use crate::{mesh, sdom0};

/// Long enough for another controller to take over, and to hear from the hosts.
const FAILOVER: Duration = Duration::from_secs(45);
const MAX_TRIES: usize = 6;

/// Each VM's host.
pub type Hosts = BTreeMap<Name, Name>;
type Taken = Vec<(Name, Shape)>;

#[derive(Default)]
pub struct Places {
    holds: Mutex<BTreeMap<Nonce, Vec<(Need, Name)>>>,
    /// What the controller is known to have on record. Held while it is asked.
    told: Mutex<Option<Taken>>,
}

/// Keeps places for VMs that are yet to be built or moved.
pub struct Hold {
    job: Job,
    id: Nonce,
    pub hosts: Hosts,
}

impl Drop for Hold {
    fn drop(&mut self) {
        lock(&self.job.places.holds).remove(&self.id);
    }
}

impl Places {
    /// The place that is kept for a VM of this name and size.
    pub fn kept_for(&self, need: &Need) -> Option<Name> {
        let fits = |it: &Need| it.name == need.name && shape(it) == shape(need);
        lock(&self.holds).values().flatten().find(|(it, _)| fits(it)).map(|(_, host)| host.clone())
    }

    pub fn any(&self, is_meant: impl Fn(&Name, &Name) -> bool) -> bool {
        lock(&self.holds).values().flatten().any(|(need, host)| is_meant(&need.name, host))
    }
}

pub struct Quest<'q> {
    /// New VMs, or live ones that are to leave their host.
    pub needs: &'q [Need],
    pub ties: &'q Ties,
    pub avoid: BTreeSet<Name>,
    pub onto: Option<&'q Name>,
    /// Attests no host, and starts no Udom0.
    pub dry_run: bool,
}

fn shape(&Need { memory_mib, vcpus, .. }: &Need) -> Shape {
    Shape { memory_mib, vcpus }
}

/// A demand, with the meaning of its aliases.
pub struct Question {
    pub demand: Demand,
    prefix: Nonce,
    aliases: BTreeMap<Name, Name>,
}

impl Question {
    fn about(taken: &Taken) -> Self {
        let (demand, aliases) = Default::default();
        let mut question = Self { demand, prefix: Nonce::fresh(), aliases };
        for (host, shape) in taken {
            question.add(*shape, Some(host));
        }
        question
    }

    /// No alias is used twice, so nothing that the controller remembers binds a new VM.
    fn add(&mut self, shape: Shape, host: Option<&Name>) -> Name {
        let alias = format!("{:.8}-{}", self.prefix, self.demand.vms.len());
        let alias: Name = alias.parse().expect("it is a name");
        self.demand.vms.insert(alias.clone(), shape);
        self.demand.running.extend(host.map(|host| (alias.clone(), host.clone())));
        alias
    }

    /// `helpers` counts the ends of tunnels that each VM's host must have room for.
    pub fn new(quest: &Quest, live: &[(Need, Name)], helpers: &BTreeMap<Name, u32>) -> Self {
        let mut question = Self::about(&Vec::new());
        let mut known = BTreeMap::new();
        for (need, host) in live {
            known.insert(&need.name, question.add(shape(need), Some(host)));
        }
        for need in quest.needs {
            let count = helpers.get(&need.name).copied().unwrap_or(0);
            let memory_mib = need.memory_mib.saturating_add(count * mesh::HELPER_MIB);
            let alias =
                question.add(Shape { memory_mib, vcpus: need.vcpus.saturating_add(count) }, None);
            known.insert(&need.name, alias.clone());
            question.aliases.insert(need.name.clone(), alias);
        }
        let [must, may] = [&quest.ties.must, &quest.ties.may].map(|pairs| {
            let is_new = |name: &Name| question.aliases.contains_key(name);
            let pairs = pairs.iter().filter(|pair| pair.iter().any(is_new));
            pairs
                .filter_map(|[a, b]| Some([known.get(a)?.clone(), known.get(b)?.clone()]))
                .collect()
        });
        (question.demand.must, question.demand.may) = (must, may);
        question.demand.avoid.clone_from(&quest.avoid);
        if let Some(host) = quest.onto {
            let anchor = question.add(Shape { memory_mib: 1, vcpus: 1 }, Some(host));
            let pairs = question.aliases.values().map(|alias| [alias.clone(), anchor.clone()]);
            question.demand.must.extend(pairs);
        }
        question
    }

    /// The new VMs' hosts, if the answer keeps every rule. Its word on running VMs counts for nothing.
    pub fn check(&self, answer: &BTreeMap<Name, Name>) -> Option<Hosts> {
        let Demand { running, must, avoid, .. } = &self.demand;
        let host = |alias| running.get(alias).or_else(|| answer.get(alias));
        let place = |(name, alias): (&Name, _)| {
            Some((name.clone(), host(alias).filter(|host| !avoid.contains(*host))?.clone()))
        };
        let hosts = self.aliases.iter().map(place).collect::<Option<_>>()?;
        must.iter().all(|[a, b]| host(a) == host(b)).then_some(hosts)
    }

    /// Only the tenant's own names and sizes appear.
    fn explain(&self, refusal: &Refusal, needs: &[Need]) -> Fault {
        let detail = match refusal {
            Refusal::NoRoom { vms, oversized, .. } => {
                let named = || needs.iter().filter(|need| vms.contains(&self.aliases[&need.name]));
                let names: Vec<_> = named().map(|need| need.name.as_str()).collect();
                let size = format_size(named().map(|need| u64::from(need.memory_mib) << 20).sum());
                let pool = if *oversized { ", and is oversized" } else { "" };
                format!(
                    "the cloud has no room for all of it. Its largest part that must share a host is \
                     {}, which has {size}{pool}",
                    names.join(" + ")
                )
            }
            Refusal::Apart { .. } => {
                "it must share a host with several VMs that run apart: end or migrate one".into()
            }
            Refusal::Throttled { seconds } => {
                format!("too many requests have found no room: try again in {seconds} s")
            }
        };
        Fault::new(Cause::NoRoom, detail)
    }
}

/// For each VM that has a backend elsewhere a proxy, and for that backend a hub.
fn helpers_for(ties: &Ties, host: impl Fn(&Name) -> Option<Name>) -> BTreeMap<Name, u32> {
    let cut: BTreeSet<_> = ties.may.iter().filter(|[vm, sd]| host(vm) != host(sd)).collect();
    let mut counts: BTreeMap<_, _> = cut.iter().map(|[_, sd]| (sd.clone(), 1)).collect();
    cut.iter().for_each(|[vm, _]| *counts.entry(vm.clone()).or_default() += 1);
    counts
}

impl Job {
    /// The live VMs, and the places that are kept.
    fn occupants(&self) -> Vec<(Need, Name)> {
        let books = self.books();
        let holds = lock(&self.places.holds);
        let kept = holds.values().flatten();
        let kept = kept.filter(|(need, host)| books.host_of(&need.name) != Some(host)).cloned();
        kept.chain(books.live().map(|(it, host)| (Need::from(&it.vm), host.clone()))).collect()
    }

    fn controller<T: DeserializeOwned>(
        &self,
        request: impl Fn() -> Request,
        deadline: Instant,
    ) -> Result<T, Fault> {
        loop {
            match sdom0::ask(self.reception, self.id, request()) {
                Ok(answer) => return Ok(answer),
                Err(Fault { cause: Cause::Unreachable, .. }) if Instant::now() < deadline => {
                    thread::sleep(Duration::from_secs(1));
                }
                Err(Fault { cause: Cause::OverLimit, .. }) => {
                    let detail = format!("a tenant may have {} VMs in a cloud", Demand::MAX_VMS);
                    return Err(Fault::new(Cause::OverLimit, detail));
                }
                Err(_) => {
                    let detail =
                        "the cloud cannot place VMs just now; those that run are not affected";
                    return Err(Fault::new(Cause::Unreachable, detail));
                }
            }
        }
    }

    /// Frees the places that are no longer needed.
    pub fn tell_controller(&self) -> Result<(), Fault> {
        self.tell(&mut lock(&self.places.told), Instant::now())
    }

    fn tell(&self, told: &mut Option<Taken>, deadline: Instant) -> Result<(), Fault> {
        let taken: Taken =
            self.occupants().into_iter().map(|(it, host)| (host, shape(&it))).collect();
        if told.as_ref() != Some(&taken) {
            *told = None;
            let place = || Request::Place(Question::about(&taken).demand);
            let request = || if taken.is_empty() { Request::Release } else { place() };
            self.controller::<serde_json::Value>(request, deadline)?;
            *told = Some(taken);
        }
        Ok(())
    }

    /// Each host in the answer has been attested, and has the tenant's Udom0.
    pub fn place(&self, mut quest: Quest) -> Result<Hold, Fault> {
        let (mut told, deadline) = (lock(&self.places.told), Instant::now() + FAILOVER);
        let is_out = |(_, presence): &(_, &Presence)| matches!(presence, Presence::Out);
        quest.avoid.extend(lock(&self.logins).iter().filter(is_out).map(|(host, _)| host.clone()));
        let (mut helpers, mut trouble) = (BTreeMap::new(), None);
        for _ in 0..MAX_TRIES {
            self.tell(&mut told, deadline)?;
            let question = Question::new(&quest, &self.occupants(), &helpers);
            *told = None;
            let hosts = match self
                .controller(|| Request::Place(question.demand.clone()), deadline)?
            {
                Decision::Placed(answer) => question.check(&answer).ok_or_else(|| {
                    let detail =
                        "the controller's placement breaks your constraints, and was not used";
                    Fault::new(Cause::Untrusted, detail)
                })?,
                Decision::Refused(refusal) => {
                    return Err(trouble.unwrap_or_else(|| question.explain(&refusal, quest.needs)));
                }
            };
            let host = |name: &Name| hosts.get(name).or(self.books().host_of(name)).cloned();
            let mut needed = helpers_for(quest.ties, host);
            needed
                .retain(|name, count| hosts.contains_key(name) && helpers.get(name) < Some(count));
            if !needed.is_empty() {
                helpers.extend(needed);
                continue;
            }
            let hold = Hold { job: *self, id: Nonce::fresh(), hosts };
            let kept =
                quest.needs.iter().map(|need| (need.clone(), hold.hosts[&need.name].clone()));
            lock(&self.places.holds).insert(hold.id, kept.collect());
            let mut chosen = hold.hosts.values().filter(|_| !quest.dry_run);
            match chosen.find_map(|host| Some((host.clone(), self.login(host).err()?))) {
                None => return Ok(hold),
                Some((host, fault)) => {
                    quest.avoid.insert(host);
                    trouble = Some(fault);
                }
            }
        }
        Err(trouble.unwrap_or_else(|| {
            Fault::new(Cause::NoRoom, "the cloud found no lasting place for it")
        }))
    }
}

#[cfg(test)]
mod tests;
