//! Chooses hosts for a program: the largest group first, each on the emptiest host that takes it.
//!
//! Time grows with groups times hosts. It never backtracks, so a tight fit may be missed.

use std::cmp::Reverse;
use std::collections::{BTreeMap, HashMap};

use ssc_cloud::{Demand, Pool, Refusal};
use ssc_proto::Name;

use crate::room::{Room, Size};
use crate::store::{Placement, Seat};

/// A group of more VMs is oversized, however small they are.
const LARGE_GROUP_VMS: u64 = 16;

/// A host that is up, as one tenant can use it.
pub struct Offer<'h> {
    pub host: &'h Name,
    pub pool: Pool,
    pub room: Room,
    pub total_mib: u32,
    pub busy_percent: u8,
}

/// VMs that must share a host, of which some need room.
#[derive(Default)]
struct Group<'d> {
    vms: Vec<&'d Name>,
    whole: Size,
    growth: Size,
    /// One that is placed already, and so holds the group to its host.
    anchor: Option<(&'d Name, &'d Name)>,
    /// The same for groups that any constraints connect.
    family: usize,
}

/// What a demand asks for, worked out without a look at any host.
pub struct Task<'d> {
    demand: &'d Demand,
    /// Those of its VMs that are placed already, at their new sizes.
    kept: Placement,
    groups: Vec<Group<'d>>,
    families: HashMap<&'d Name, usize>,
    large_mib: u64,
}

impl<'d> Task<'d> {
    /// `demand` has been checked. Its VMs that are in `old` may be running, so they stay.
    pub fn new(demand: &'d Demand, old: &'d Placement, large_mib: u64) -> Result<Self, Refusal> {
        let joined = partition(demand, demand.must.iter());
        let families = partition(demand, demand.must.iter().chain(&demand.may));
        let (mut groups, mut kept) = (BTreeMap::<usize, Group>::new(), Placement::new());
        for (vm, &shape) in &demand.vms {
            let (group, seat) = (groups.entry(joined[vm]).or_default(), old.get(vm));
            let had = seat.map_or(Size::default(), |seat| seat.shape.into());
            group.vms.push(vm);
            group.family = families[vm];
            group.whole = group.whole + shape.into();
            group.growth = group.growth + (Size::from(shape) - had);
            let Some(Seat { host, .. }) = seat else { continue };
            if let Some((other, _)) = group.anchor.replace((vm, host)).filter(|it| it.1 != host) {
                return Err(Refusal::Apart { vms: [other.clone(), vm.clone()] });
            }
            kept.insert(vm.clone(), Seat { host: host.clone(), shape });
        }
        let grows = |group: &Group| group.growth != Size::default();
        let mut groups: Vec<_> = groups.into_values().filter(grows).collect();
        // An anchored group has no choice, so nothing may take its room first.
        groups.sort_by_key(|group| (group.anchor.is_none(), Reverse(group.whole.memory_mib)));
        Ok(Self { demand, kept, groups, families, large_mib })
    }

    pub fn needs_room(&self) -> bool {
        !self.groups.is_empty()
    }

    pub fn is_oversized(&self) -> bool {
        self.groups.iter().any(|group| self.pool_of(group) == Pool::Large)
    }

    pub fn place(&self, mut offers: Vec<Offer>) -> Result<Placement, Refusal> {
        let mut placement = self.kept.clone();
        let mut homes = HashMap::<usize, BTreeMap<&Name, Size>>::new();
        for (vm, seat) in &self.kept {
            let there = homes.entry(self.families[vm]).or_default().entry(&seat.host).or_default();
            *there = *there + seat.shape.into();
        }
        for group in &self.groups {
            let (pool, homes) = (self.pool_of(group), homes.entry(group.family).or_default());
            // Without a bound, `MAY_COLOCATE` would measure a host as an oversized group does.
            let is_near =
                |host| homes.get(host).is_some_and(|it| !self.is_large(*it + group.whole));
            let (offer, left) = (offers.iter_mut())
                .filter(|it| it.pool == pool && group.anchor.is_none_or(|(_, at)| at == it.host))
                .filter_map(|it| it.room.less(group.growth).map(|left| (it, left)))
                .min_by_key(|(it, left)| (!is_near(it.host), strain(it, left)))
                .ok_or_else(|| self.no_room(group))?;
            offer.room = left;
            let there = homes.entry(offer.host).or_default();
            *there = *there + group.growth;
            for vm in &group.vms {
                let seat = Seat { host: offer.host.clone(), shape: self.demand.vms[vm] };
                placement.insert((*vm).clone(), seat);
            }
        }
        Ok(placement)
    }

    fn is_large(&self, size: Size) -> bool {
        size.memory_mib > self.large_mib || size.vms > LARGE_GROUP_VMS
    }

    fn pool_of(&self, group: &Group) -> Pool {
        if self.is_large(group.whole) { Pool::Large } else { Pool::General }
    }

    /// To name the group that failed would tell how many of the others had fitted.
    fn no_room(&self, any: &Group) -> Refusal {
        let key = |group: &&Group| (self.pool_of(group) == Pool::Large, group.whole.memory_mib);
        let largest = self.groups.iter().max_by_key(key).unwrap_or(any);
        Refusal::NoRoom {
            vms: largest.vms.iter().copied().cloned().collect(),
            memory_mib: largest.whole.memory_mib,
            oversized: self.pool_of(largest) == Pool::Large,
        }
    }
}

/// The thousandths of its memory that a host would have in use. Busy CPUs add up to 500.
fn strain(offer: &Offer, left: &Room) -> u64 {
    let free = left.free_mib * 1000 / u64::from(offer.total_mib.max(1));
    1000u64.saturating_sub(free) + 5 * u64::from(offer.busy_percent.min(100))
}

/// Gives the same number to VMs that the pairs connect.
fn partition<'d>(
    demand: &'d Demand,
    pairs: impl Iterator<Item = &'d [Name; 2]>,
) -> HashMap<&'d Name, usize> {
    let index: HashMap<_, _> = demand.vms.keys().zip(0..).collect();
    let mut parents: Vec<_> = (0..index.len()).collect();
    let root = |parents: &mut [usize], mut at: usize| {
        while parents[at] != at {
            parents[at] = parents[parents[at]];
            at = parents[at];
        }
        at
    };
    for pair in pairs {
        let [a, b] = pair.each_ref().map(|vm| root(&mut parents, index[vm]));
        parents[a] = b;
    }
    index.into_iter().map(|(vm, at)| (vm, root(&mut parents, at))).collect()
}

#[cfg(test)]
mod tests;
