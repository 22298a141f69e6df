//! The helpers, tunnels and transits that follow from where the VMs are.

use std::collections::BTreeMap;
use std::net::Ipv4Addr;

use ssc_proto::Name;
use ssc_proto::domb::Role;
use ssc_proto::spec::{self, Device};
use ssc_proto::transit::{Kind, Transit};

use crate::books::{Books, Record};

/// Within the tunnels. No range of a tenant's overlaps these.
const PROXIES: u32 = Ipv4Addr::new(240, 0, 0, 0).to_bits();
const HUBS: u32 = Ipv4Addr::new(241, 0, 0, 0).to_bits();

pub fn hub() -> Name {
    "ssc-hub".parse().expect("it is a name")
}

/// A helper's end of one device's tunnel.
#[derive(Clone, Debug, PartialEq)]
pub struct End {
    pub number: u32,
    pub vm: Name,
    pub device: Device,
    /// Its own and its peer's. They stay the same wherever the two are.
    pub addresses: [Ipv4Addr; 2],
    /// A host, and a helper on it.
    pub peer: (Name, Name),
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Plan {
    /// By host, and then by name.
    helpers: BTreeMap<Name, BTreeMap<Name, Vec<End>>>,
    transits: BTreeMap<Name, Vec<Transit>>,
}

/// A device whose VM is `near` and passes through an SD that is `far`.
struct Crossing {
    transit: Transit,
    near: Name,
    far: Name,
}

fn crossings<'b>(books: &'b Books, host_of: impl Fn(&Name) -> Option<&'b Name>) -> Vec<Crossing> {
    let mut all = Vec::new();
    for (Record { number, vm, leases, .. }, _) in books.live() {
        let disks = vm.disks.iter().cloned().map(Kind::Disk);
        let kinds = disks.chain(vm.vifs.iter().cloned().map(Kind::Vif));
        for (((device, through), kind), index) in
            spec::routes(&vm.disks, &vm.vifs).zip(kinds).zip(0..)
        {
            let vif = if let Kind::Vif(vif) = &kind { Some(vif) } else { None };
            let address =
                leases.iter().find(|it| Some(it.mac) == vif.map(|vif| vif.mac)).map(|it| it.ip);
            for (sd, hop) in through.iter().zip(0..) {
                let is_sd = books.vms.get(sd).is_some_and(|record| record.vm.role == Role::Sd);
                let hosts =
                    host_of(&vm.name).zip(host_of(sd)).filter(|(near, far)| is_sd && near != far);
                let Some((near, far)) = hosts else { continue };
                let is_end =
                    vif.is_some_and(|vif| vif.network.is_some()) && through.last() == Some(sd);
                let transit = Transit {
                    // A VM has at most 24 devices, each with at most 8 SDs.
                    number: (u32::from(number.0) << 8) | (index << 3) | hop,
                    vm: vm.name.clone(),
                    device,
                    kind: kind.clone(),
                    address,
                    hub: hub(),
                    sd: sd.clone(),
                    returns: !is_end,
                };
                all.push(Crossing { transit, near: near.clone(), far: far.clone() });
            }
        }
    }
    all
}

impl Plan {
    /// Before a move is committed, it also has whichever helpers of the next plan can start early.
    pub fn of(books: &Books) -> Self {
        let (mut plan, moving) =
            (Self::default(), books.moving.as_ref().filter(|it| !it.committed));
        let is_member = |name: &Name| moving.is_some_and(|it| it.members.contains_key(name));
        for crossing in crossings(books, |name| books.host_of(name)) {
            let Crossing { transit, near, far } = &crossing;
            // The SD's successor needs the proxy's name, and takes up its devices.
            if is_member(&transit.sd) && moving.is_some_and(|it| it.to == *near) {
                continue;
            }
            plan.add_proxy(&crossing);
            let (peer, addresses) = ((near.clone(), transit.sd.clone()), [HUBS, PROXIES]);
            plan.helper(far, &hub()).push(end(transit, addresses, peer));
            let is_built = books.vms[&transit.sd].instance().is_some();
            plan.transits.entry(far.clone()).or_default().extend(is_built.then(|| transit.clone()));
        }
        if let Some(moving) = moving {
            let next =
                |name: &Name| if is_member(name) { Some(&moving.to) } else { books.host_of(name) };
            for crossing in crossings(books, next) {
                plan.helper(&crossing.far, &hub());
                if is_member(&crossing.transit.vm) {
                    plan.add_proxy(&crossing);
                }
            }
        }
        plan
    }

    fn helper(&mut self, host: &Name, name: &Name) -> &mut Vec<End> {
        self.helpers.entry(host.clone()).or_default().entry(name.clone()).or_default()
    }

    fn add_proxy(&mut self, Crossing { transit, near, far }: &Crossing) {
        self.helper(near, &transit.sd).push(end(transit, [PROXIES, HUBS], (far.clone(), hub())));
    }

    pub fn helpers(&self, host: &Name) -> impl Iterator<Item = &Name> + use<'_> {
        self.helpers.get(host).into_iter().flat_map(BTreeMap::keys)
    }

    pub fn ends(&self, host: &Name, helper: &Name) -> &[End] {
        self.helpers.get(host).and_then(|all| all.get(helper)).map_or(&[], Vec::as_slice)
    }

    pub fn transits(&self, host: &Name) -> &[Transit] {
        self.transits.get(host).map_or(&[], Vec::as_slice)
    }
}

fn end(Transit { number, vm, device, .. }: &Transit, bases: [u32; 2], peer: (Name, Name)) -> End {
    let addresses = bases.map(|base| Ipv4Addr::from_bits(base | number));
    End { number: *number, vm: vm.clone(), device: *device, addresses, peer }
}

#[cfg(test)]
mod tests;
