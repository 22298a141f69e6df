//! Connects a tenant's devices, and mends them as its SDs come and go.
//!
//! ```text
//! VM --link--> SD --link--> SD --link--> Sdom0
//! ```
//!
//! A device's way is fixed when its VM is built. While an SD on it is away, nothing passes. Linux's
//! frontends cannot turn to another domain, so the next SD of that name gets the same domid, and
//! takes up their rings as they stand.

mod nodes;
mod route;
mod transits;

use std::collections::BTreeMap;
use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::node::Frontend;
use ssc_proto::spec::{self, Disk, Vif};
use ssc_proto::tenant::Lease;
use ssc_proto::transit::Kind;
use ssc_proto::{Cause, Fault, Name};

use crate::host::Host;
use crate::plan::Plan;
use crate::registry::Signal;
use crate::xenstore::SDOM0;
use route::Route;

/// What one SD's xenstore quota and grant table have room for.
pub const MAX_PIPES: usize = 32;
/// Clear of an SD's own devices, and within Linux's minor numbers.
const SLOTS: Range<u16> = 16..4096;
const LETTING_GO: Duration = Duration::from_secs(30);

/// An SD's name, for as long as it has a domain or a device waits for it.
struct Seat {
    domid: u16,
    role: Role,
    /// None while it is away.
    signal: Option<Arc<Signal>>,
    /// It served devices when it stopped, and may yet restart. Their VMs may reboot meanwhile.
    expected: bool,
}

#[derive(Default)]
struct Books {
    seats: BTreeMap<Name, Seat>,
    routes: Vec<Route>,
    /// Counts slots and backends, so that none is soon mistaken for an earlier one.
    serial: u64,
}

/// A domain's devices as far as Sdom0 may know them, each with the frontend that it is to serve.
#[derive(Default)]
pub struct Ends {
    pub disks: (Vec<Disk>, Vec<Frontend>),
    pub vifs: (Vec<Vif>, Vec<Frontend>),
}

#[derive(Default)]
pub struct Wiring(Mutex<Books>);

impl Wiring {
    /// The domid that an SD of this name must have, if devices wait for it.
    pub fn kept_for(&self, name: &Name) -> Option<u16> {
        lock(&self.0).seats.get(name).map(|seat| seat.domid)
    }

    pub fn keeps(&self, domid: u16) -> bool {
        lock(&self.0).seats.values().any(|seat| seat.domid == domid)
    }

    pub fn serves(&self, name: &Name) -> bool {
        let books = lock(&self.0);
        books.seats.get(name).is_some_and(|seat| awaits(&books.routes, seat.domid))
    }

    /// For a VM that will not restart.
    pub fn retire(&self, name: &Name) {
        let mut books = lock(&self.0);
        books.seats.entry(name.clone()).and_modify(|seat| seat.expected = false);
        books.tidy();
    }

    /// Settles each device's way. `disconnect` undoes it, also after a failure.
    pub fn reserve(&self, owner: u16, plan: &Plan, meter: Option<&Name>) -> Result<Ends, Fault> {
        let (mut books, mut ends) = (lock(&self.0), Ends::default());
        let disks = plan.disks.iter().cloned().map(Kind::Disk);
        let kinds = disks.chain(plan.vifs.iter().cloned().map(Kind::Vif));
        for ((device, through), kind) in spec::routes(&plan.disks, &plan.vifs).zip(kinds) {
            let is_metered = matches!(kind, Kind::Vif(Vif { network: None, .. }));
            let way = through.iter().chain(meter.filter(|_| is_metered));
            let hops = way.map(|sd| books.hop(sd)).collect::<Result<Vec<_>, _>>()?;
            let route = Route::new(owner, plan.name.clone(), device, kind.clone(), &hops);
            match (kind, route.end()) {
                (Kind::Disk(disk), Some(end)) => {
                    ends.disks.extend([(Disk { through: Vec::new(), ..disk }, end)]);
                }
                (Kind::Vif(vif), Some(end)) => {
                    ends.vifs.extend([(Vif { through: Vec::new(), ..vif }, end)]);
                }
                (_, None) => {}
            }
            books.routes.push(route);
        }
        Ok(ends)
    }

    /// For a VM from another host, so that its SDs join their ends during the copy. Its disks must
    /// wait: a vault that opened now would not know the last state that it is to have.
    pub fn connect_vifs(&self, host: &Host, domid: u16, leases: &[Lease]) -> io::Result<()> {
        let mut books = lock(&self.0);
        books.want(domid, leases, |kind| matches!(kind, Kind::Vif(_)));
        books.mend(host).map(drop)
    }

    /// For a domain that has just been sealed, and is an SD if `seat` is given. Returns the others
    /// whose devices Sdom0 must now serve to it.
    pub fn connect(
        &self,
        host: &Host,
        domid: u16,
        leases: &[Lease],
        seat: Option<(&Name, Role, &Arc<Signal>)>,
    ) -> io::Result<Vec<u16>> {
        let mut books = lock(&self.0);
        if let Some((name, role, signal)) = seat {
            books.seats.insert(
                name.clone(),
                Seat { domid, role, signal: Some(Arc::clone(signal)), expected: false },
            );
        }
        books.want(domid, leases, |_| true);
        let mut others = books.mend(host)?;
        others.retain(|owner| *owner != domid);
        others.dedup();
        Ok(others)
    }

    /// For a domain that Xen has destroyed. Its own devices are taken apart from the inside
    /// outwards, so that each SD can still write as it lets go.
    pub fn disconnect(&self, host: &Host, domid: u16) {
        lock(&self.0).vacate(host, domid);
        self.dismantle(host, |route| route.owner == Some(domid));
    }

    fn dismantle(&self, host: &Host, is_meant: impl Fn(&Route) -> bool) {
        loop {
            let released = lock(&self.0).dismantle_innermost(host, &is_meant);
            if released.is_empty() {
                return lock(&self.0).tidy();
            }
            let started = Instant::now();
            for link in released {
                while nodes::is_held(host, &link) && started.elapsed() < LETTING_GO {
                    std::thread::sleep(crate::TICK);
                }
                // It may wait for ever on a dead SD beyond it, and holds the VM's pages meanwhile.
                if nodes::is_held(host, &link) {
                    lock(&self.0).signal(link.back).inspect(|signal| signal.restart());
                }
            }
        }
    }
}

impl Books {
    fn hop(&mut self, sd: &Name) -> Result<(u16, u16), Fault> {
        let domid = self.seats.get(sd).map(|seat| seat.domid).ok_or_else(|| {
            let detail = format!("the backend {sd} is not a running service domain of yours");
            Fault::new(Cause::NotFound, detail)
        })?;
        let links = self.routes.iter().flat_map(|route| &route.links);
        let taken: Vec<_> = (links
            .filter(|link| link.back == domid || link.front.domid.0 == domid))
        .filter_map(|link| if link.back == domid { link.slot } else { link.front_slot })
        .collect();
        if taken.iter().collect::<std::collections::BTreeSet<_>>().len() >= MAX_PIPES {
            let detail = format!("{sd} serves {MAX_PIPES} devices already: start another SD");
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        loop {
            self.serial += 1;
            let slot = SLOTS.start + (self.serial % SLOTS.len() as u64) as u16;
            if !taken.contains(&slot) {
                return Ok((domid, slot));
            }
        }
    }

    fn want(&mut self, domid: u16, leases: &[Lease], is_meant: fn(&Kind) -> bool) {
        for route in self
            .routes
            .iter_mut()
            .filter(|route| route.owner == Some(domid) && is_meant(&route.kind))
        {
            let is_its =
                |lease: &&Lease| matches!(&route.kind, Kind::Vif(vif) if vif.mac == lease.mac);
            (route.address, route.wanted) =
                (leases.iter().find(is_its).map(|lease| lease.ip), true);
        }
    }

    fn signal(&self, domid: u16) -> Option<&Arc<Signal>> {
        self.seats.values().find(|seat| seat.domid == domid)?.signal.as_ref()
    }

    /// Makes each link that is missing and has both its domains. Returns the owners of those that
    /// end in Sdom0.
    fn mend(&mut self, host: &Host) -> io::Result<Vec<u16>> {
        let seated = self.seats.values().filter(|seat| seat.signal.is_some());
        let present: Vec<_> = seated.map(|seat| seat.domid).chain([SDOM0]).collect();
        let mut owners = Vec::new();
        for route in self.routes.iter_mut().filter(|route| route.wanted) {
            for index in 0..route.links.len() {
                let link = route.links[index];
                let has_front = link.front_slot.is_none() || present.contains(&link.front.domid.0);
                if !link.back_made && has_front && present.contains(&link.back) {
                    self.serial += 1;
                    // Noted first, so that whatever is half made is removed.
                    (route.links[index].front_made, route.links[index].back_made) = (true, true);
                    nodes::make(host, route, &link, self.serial)?;
                    owners.extend(route.owner.filter(|_| link.back == SDOM0));
                }
            }
        }
        Ok(owners)
    }

    /// Frees a dead SD's frontends from their backends. The frontends that faced it are left to wait.
    fn vacate(&mut self, host: &Host, domid: u16) {
        for seat in self.seats.values_mut().filter(|seat| seat.domid == domid) {
            (seat.signal, seat.expected) = (None, awaits(&self.routes, domid));
        }
        for route in &mut self.routes {
            route.wanted &= route.owner != Some(domid);
            for index in 0..route.links.len() {
                let link = route.links[index];
                if link.front.domid.0 == domid && link.front_slot.is_some() {
                    nodes::remove_backend(host, route, &link);
                    (route.links[index].front_made, route.links[index].back_made) = (false, false);
                }
                route.links[index].back_made &= link.back != domid;
            }
        }
    }

    fn dismantle_innermost(
        &mut self,
        host: &Host,
        is_meant: impl Fn(&Route) -> bool,
    ) -> Vec<route::Link> {
        let remaining = |route: &&mut Route| is_meant(route) && !route.links.is_empty();
        let dismantle = |route: &mut Route| {
            let link = route.links.remove(0);
            nodes::remove_backend(host, route, &link);
            nodes::remove_frontend(host, route, &link);
            link
        };
        self.routes.iter_mut().filter(remaining).map(dismantle).collect()
    }

    fn tidy(&mut self) {
        self.routes.retain(|route| !route.links.is_empty());
        let routes = &self.routes;
        self.seats
            .retain(|_, seat| seat.signal.is_some() || seat.expected || awaits(routes, seat.domid));
    }
}

fn awaits(routes: &[Route], domid: u16) -> bool {
    let starts_in = |link: &route::Link| link.entry.is_some() && link.front.domid.0 == domid;
    routes.iter().flat_map(|route| &route.links).any(|link| link.back == domid || starts_in(link))
}
