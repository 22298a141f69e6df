//! Which VMs must share a host, and which are merely better together.

use std::collections::{BTreeMap, BTreeSet};

use ssc_proto::dashboard::Need;
use ssc_proto::{Name, checkpoint, vtpm};

use crate::books::Books;

/// Each needs the VM whose devices it serves in its own domB's sight.
const LOCAL_SDS: [&str; 2] = [checkpoint::IMAGE, "vmwall"];

pub type Pair = [Name; 2];

pub struct Ties {
    pub must: Vec<Pair>,
    /// Each VM with each SD that one of its devices passes through.
    pub may: Vec<Pair>,
}

impl Ties {
    /// Between the live VMs and the `new` ones. `rights` are held or about to be granted.
    pub fn of(books: &Books, new: &[Need], rights: impl IntoIterator<Item = Pair>) -> Self {
        let live = books.live().map(|(record, _)| Need::from(&record.vm));
        let all: BTreeMap<_, _> =
            live.chain(new.iter().cloned()).map(|need| (need.name.clone(), need)).collect();
        let mut must: Vec<_> = books.must.iter().cloned().chain(rights).collect();
        let mut may = Vec::new();
        for (name, need) in &all {
            let stub = vtpm::stub_of(name).ok().filter(|_| need.vtpm);
            must.extend(stub.map(|stub| [name.clone(), stub]));
            for sd in &need.backends {
                let stock = all.get(sd).and_then(|sd| sd.stock.as_ref());
                let is_local = stock.is_some_and(|stock| LOCAL_SDS.contains(&stock.as_str()));
                if is_local { &mut must } else { &mut may }.push([name.clone(), sd.clone()]);
            }
        }
        let is_known = |pair: &Pair| pair.iter().all(|name| all.contains_key(name));
        must.retain(is_known);
        may.retain(is_known);
        Self { must, may }
    }
}

/// The sets into which `pairs` join `names`.
pub fn partition<'p>(
    mut names: BTreeSet<Name>,
    pairs: impl Iterator<Item = &'p Pair>,
) -> Vec<BTreeSet<Name>> {
    let (pairs, mut sets): (Vec<_>, _) = (pairs.collect(), Vec::new());
    while let Some(first) = names.pop_first() {
        let (mut set, mut fresh) = (BTreeSet::new(), vec![first]);
        while let Some(name) = fresh.pop() {
            let joined = pairs.iter().filter(|pair| pair.contains(&name)).copied().flatten();
            fresh.extend(joined.filter_map(|other| names.take(other)));
            set.insert(name);
        }
        sets.push(set);
    }
    sets
}
