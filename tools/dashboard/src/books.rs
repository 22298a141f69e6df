//! All that a dashboard must know after a restart. It holds no key of the tenant's, and no
//! configuration.
//!
//! Stored, it is a 32-byte salt, the JSON under AES-256-GCM with a key derived from that salt, and
//! the tag.

use std::collections::{BTreeMap, BTreeSet};
use std::net::IpAddr;

use serde::{Deserialize, Serialize};
use ssc_attest::AttestedHost;
use ssc_attest::file::Version;
use ssc_crypto::{Digest, Nonce, Signed, SymmetricKey, TAG};
use ssc_proto::leases::History;
use ssc_proto::migrate::Verdict;
use ssc_proto::tenant::{Audited, Death, Lease, State, Vm};
use ssc_proto::{Cause, DomId, Fault, Name};

use crate::mtsds::Agreement;

/// As Xen's own.
const MAX_NUMBER: u16 = 0x7fef;
const MAX_ENDED: usize = 32;

#[derive(Default, Serialize, Deserialize)]
pub struct Books {
    version: Version,
    /// It rises each time that they are stored.
    pub serial: u64,
    last_number: u16,
    pub vms: BTreeMap<Name, Record>,
    /// By the controller's names for them. Each has a Udom0, or is about to.
    pub hosts: BTreeMap<Name, Host>,
    /// The programs' `MUST_COLOCATE` pairs.
    pub must: BTreeSet<[Name; 2]>,
    pub leases: History,
    pub moving: Option<Move>,
    pub agreements: Vec<Agreement>,
    /// What was in hosts' logs, with VMs by their numbers.
    pub audit: Vec<Audited>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Record {
    /// What the tenant takes for its domid.
    pub number: DomId,
    /// As the tenant sees it. Its `instance` is the dashboard's own, and outlasts a move.
    pub vm: Vm,
    pub leases: Vec<Lease>,
    /// None once it has ended, and its host no longer has its log.
    pub seat: Option<Seat>,
    /// Of the configuration that an SD last took.
    pub config: Option<Digest>,
    /// The volumes whose keys an SD has been given.
    pub keys: BTreeSet<Name>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub host: Name,
    /// As its domB lists it. None while it is being built.
    pub instance: Option<Nonce>,
    /// The last that it was seen with.
    pub domid: Option<DomId>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Host {
    pub address: IpAddr,
    /// No other machine can take its name for as long as it is listed.
    pub attested: AttestedHost,
    /// The ends of tunnels, by their domains' names.
    pub helpers: BTreeMap<Name, Helper>,
    /// Domains that are to be destroyed. One with no instance is known by its name alone.
    pub strays: Vec<(Name, Option<Nonce>)>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Helper {
    /// Its tunnels' key is derived from this.
    pub salt: Nonce,
    pub lease: Lease,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub from: Name,
    pub to: Name,
    pub members: BTreeMap<Name, Member>,
    /// Once it is, the members' seats are on the target.
    pub committed: bool,
    /// Those of the two hosts that have rebooted meanwhile.
    pub rebooted: BTreeSet<Name>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Member {
    /// Its instances on the source and on the target.
    pub here: Option<Nonce>,
    pub there: Option<Nonce>,
    pub token: Option<Signed<Verdict>>,
}

impl Move {
    pub fn new(from: &Name, to: &Name, members: BTreeMap<Name, Member>) -> Self {
        let (from, to) = (from.clone(), to.clone());
        Self { from, to, members, committed: false, rebooted: BTreeSet::new() }
    }
}

impl Record {
    /// None unless it is alive, or may be.
    pub fn host(&self) -> Option<&Name> {
        self.seat.as_ref().map(|seat| &seat.host).filter(|_| self.vm.state != State::Dead)
    }

    pub fn instance(&self) -> Option<Nonce> {
        self.seat.as_ref()?.instance
    }

    pub fn end(&mut self, death: Death) {
        let vm = &mut self.vm;
        vm.death.get_or_insert(death);
        (vm.state, vm.domid, vm.addresses, self.seat) = (State::Dead, None, Vec::new(), None);
    }
}

impl Books {
    /// Each with its host.
    pub fn live(&self) -> impl Iterator<Item = (&Record, &Name)> {
        self.vms.values().filter_map(|record| Some((record, record.host()?)))
    }

    pub fn host_of(&self, name: &Name) -> Option<&Name> {
        self.vms.get(name)?.host()
    }

    pub fn is_moving(&self, name: &Name) -> bool {
        self.moving.as_ref().is_some_and(|moving| moving.members.contains_key(name))
    }

    pub fn active_leases(&self) -> Vec<Lease> {
        let helpers = self.hosts.values().flat_map(|host| host.helpers.values());
        let own = self.live().flat_map(|(record, _)| record.leases.iter().copied());
        own.chain(helpers.map(|helper| helper.lease)).collect()
    }

    pub fn next_number(&mut self) -> DomId {
        loop {
            self.last_number = self.last_number % MAX_NUMBER + 1;
            if self.vms.values().all(|record| record.number.0 != self.last_number) {
                return DomId(self.last_number);
            }
        }
    }

    pub fn add_stray(&mut self, host: &Name, name: &Name, instance: Option<Nonce>) {
        if let Some(host) = self.hosts.get_mut(host) {
            host.strays.push((name.clone(), instance));
        }
    }

    /// Whatever is left of it on its host is destroyed in due course.
    pub fn forget(&mut self, name: &Name) {
        if let Some(seat) = self.vms.remove(name).and_then(|record| record.seat) {
            self.add_stray(&seat.host, name, seat.instance);
        }
    }

    /// Drops what no longer concerns any VM, but for those that are `awaited`.
    pub fn prune(&mut self, awaited: impl Fn(&Name) -> bool) {
        let vms = &self.vms;
        self.must.retain(|pair| pair.iter().any(|name| vms.contains_key(name) || awaited(name)));
        let ended = vms.values().filter(|record| record.seat.is_none());
        let mut ended: Vec<_> = ended.map(|it| (it.number, it.vm.name.clone())).collect();
        ended.sort();
        for (_, name) in ended.iter().rev().skip(MAX_ENDED) {
            self.vms.remove(name);
        }
    }

    pub fn seal(&self, key: &SymmetricKey) -> Vec<u8> {
        let (salt, mut text) =
            (Nonce::fresh(), serde_json::to_vec(self).expect("it is plain data"));
        let tag = key.derive("dashboard books", &salt.0).sealer().seal(0, &[], &mut text);
        [&salt.0[..], &text, &tag].concat()
    }

    /// `serial` is the latest that the tenant knows of.
    pub fn open(sealed: &[u8], key: &SymmetricKey, serial: u64) -> Result<Self, Fault> {
        let refuse = |why: &str| Fault::new(Cause::Locked, format!("the dashboard's books {why}"));
        let decrypt = || {
            let (salt, rest) = sealed.split_first_chunk::<32>()?;
            let (text, tag) = rest.split_last_chunk::<TAG>()?;
            let (mut opener, mut text) =
                (key.derive("dashboard books", salt).opener(), text.to_vec());
            opener.open(0, &[], &mut text, tag).then_some(text)
        };
        let books: Self = match decrypt() {
            Some(text) => serde_json::from_slice(&text)
                .map_err(|_| refuse("are from a later release than this dashboard"))?,
            None if sealed.is_empty() => Self::default(),
            None => return Err(refuse("have been altered: the operator must restore them")),
        };
        if books.serial < serial {
            return Err(refuse(
                "are older than those that you last saw, so they may leave VMs out\nIf the \
                 operator has restored a backup, run `ssc login --accept-rollback`.",
            ));
        }
        Ok(books)
    }
}

#[cfg(test)]
pub mod tests;
