//! What the leader knows: etcd's records, and each host's latest report.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::net::IpAddr;
use std::time::Instant;

use ssc_cloud::{Pool, Program, Report, State, Tenancy};
use ssc_crypto::{Nonce, PublicKey};
use ssc_proto::{Cause, Fault, Name, TenantId};

use crate::place::Offer;
use crate::room::{self, Room, Size};
use crate::store::{Cloud, Member, Placement};

pub struct Books {
    pub cloud: Cloud,
    /// A host that has been removed stays, as VMs may be placed on it.
    hosts: BTreeMap<Name, Host>,
    names: HashMap<PublicKey, Name>,
    programs: HashMap<Program, Placement>,
}

#[derive(Default)]
struct Host {
    member: Option<Member>,
    heard: Option<Heard>,
    placed: HashMap<TenantId, Size>,
    pending: Size,
}

pub struct Heard {
    pub report: Report,
    pub connection: Nonce,
    /// No later than the end of the host's lease.
    pub until: Instant,
}

impl Host {
    fn report(&self, now: Instant) -> Option<&Report> {
        self.heard.as_ref().filter(|heard| now < heard.until).map(|heard| &heard.report)
    }

    fn recount(&mut self) {
        if let Some(heard) = &self.heard {
            self.pending = room::pending(&heard.report, &self.placed);
        }
    }
}

pub fn no_such_host(name: &Name) -> Fault {
    Fault::new(Cause::NotFound, format!("there is no host {name}; see `sscadm hosts`"))
}

impl Books {
    pub fn new(cloud: Cloud) -> Self {
        Self { cloud, hosts: BTreeMap::new(), names: HashMap::new(), programs: HashMap::new() }
    }

    pub fn set_members(&mut self, members: BTreeMap<Name, Member>) {
        for (name, host) in &mut self.hosts {
            if host.member.map(|old| old.key) != members.get(name).map(|new| new.key) {
                (host.member, host.heard) = (None, None);
            }
        }
        self.names = members.iter().map(|(name, member)| (member.key, name.clone())).collect();
        for (name, member) in members {
            self.hosts.entry(name).or_default().member = Some(member);
        }
    }

    pub fn keys(&self) -> Vec<PublicKey> {
        self.names.keys().copied().collect()
    }

    pub fn member(&self, key: PublicKey) -> Option<(Name, Pool)> {
        let name = self.names.get(&key)?;
        Some((name.clone(), self.hosts[name].member?.pool))
    }

    pub fn hear(&mut self, key: PublicKey, heard: Heard) {
        if let Some(host) = self.names.get(&key).and_then(|name| self.hosts.get_mut(name)) {
            host.heard = Some(heard);
            host.recount();
        }
    }

    pub fn hang_up(&mut self, key: PublicKey, connection: Nonce) {
        if let Some(host) = self.names.get(&key).and_then(|name| self.hosts.get_mut(name)) {
            host.heard.take_if(|heard| heard.connection == connection);
        }
    }

    pub fn unheard(&self) -> impl Iterator<Item = &Name> {
        let hosts = self.hosts.iter();
        hosts.filter(|(_, host)| host.member.is_some() && host.heard.is_none()).map(|it| it.0)
    }

    pub fn report(&self, name: &Name) -> Result<&Report, Fault> {
        let host = self.hosts.get(name).filter(|host| host.member.is_some());
        let silent = || Fault::new(Cause::WrongState, format!("{name} is not reporting"));
        host.ok_or_else(|| no_such_host(name))?.report(Instant::now()).ok_or_else(silent)
    }

    /// A VM that has just been placed counts, though it may not be in the report yet.
    pub fn tenants(&self, name: &Name) -> Result<BTreeMap<TenantId, Tenancy>, Fault> {
        let mut all = self.report(name)?.tenants.clone();
        for (tenant, placed) in &self.hosts[name].placed {
            let tenancy = all.entry(*tenant).or_default();
            tenancy.vms = tenancy.vms.max(placed.vms as u32);
        }
        Ok(all)
    }

    /// That of the host on which a tenant's dashboard runs or, if it has only just started, may run.
    pub fn dashboard_address(&self, tenant: TenantId) -> Option<IpAddr> {
        let candidates = self.hosts.values().filter_map(|host| {
            host.member.filter(|member| member.pool == Pool::Dashboard)?;
            let report = host.report(Instant::now())?;
            Some((report.tenants.get(&tenant)?.has_udom0, report.address?))
        });
        candidates.max().map(|(_, address)| address)
    }

    pub fn placement(&self, program: &Program) -> Option<&Placement> {
        self.programs.get(program)
    }

    pub fn book(&mut self, program: &Program, new: Option<Placement>) {
        let old = self.programs.remove(program);
        let mut changes = BTreeMap::<&Name, [Size; 2]>::new();
        for (side, placement) in [&old, &new].into_iter().enumerate() {
            for seat in placement.iter().flat_map(Placement::values) {
                let sum = &mut changes.entry(&seat.host).or_default()[side];
                *sum = *sum + seat.shape.into();
            }
        }
        for (name, [freed, taken]) in changes {
            let host = self.hosts.entry(name.clone()).or_default();
            let placed = host.placed.remove(&program.tenant).unwrap_or_default() + taken - freed;
            host.placed.extend((placed.vms > 0).then_some((program.tenant, placed)));
            host.recount();
        }
        self.programs.extend(new.map(|new| (program.clone(), new)));
    }

    pub fn offers(&self, tenant: TenantId) -> Vec<Offer<'_>> {
        let now = Instant::now();
        let offers = self.hosts.iter().filter_map(|(name, host)| {
            let report = host.report(now).filter(|report| report.ready)?;
            let placed = host.placed.get(&tenant).copied().unwrap_or_default();
            Some(Offer {
                host: name,
                pool: host.member.filter(|member| !member.drained)?.pool,
                room: Room::of(report, host.pending, tenant, placed)?,
                total_mib: report.load.total_mib,
                busy_percent: report.load.busy_percent,
            })
        });
        offers.collect()
    }

    /// `alive` are those with a lease, or None if it is too early to call any host down.
    pub fn survey(&self, alive: Option<&BTreeSet<Name>>) -> Vec<ssc_cloud::Host> {
        let now = Instant::now();
        let hosts = self.hosts.iter().filter_map(|(name, host)| {
            let report = host.report(now);
            let state = match report {
                Some(Report { ready: true, .. }) => State::Up,
                Some(_) => State::Unready,
                None if alive.is_none_or(|alive| alive.contains(name)) => State::Silent,
                None => State::Down,
            };
            let placed = host.placed.values().fold(Size::default(), |sum, size| sum + *size);
            Some(ssc_cloud::Host {
                name: name.clone(),
                pool: host.member?.pool,
                state,
                drained: host.member?.drained,
                load: report.map(|report| report.load),
                placed_vms: placed.vms,
                placed_mib: placed.memory_mib,
            })
        });
        hosts.collect()
    }
}
