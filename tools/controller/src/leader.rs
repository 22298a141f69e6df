//! What the leading controller does for the hosts.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use anyhow::Result;
use ssc_cloud::{Decision, Demand, Host, Location, Program, Refusal, Report, State};
use ssc_crypto::{Nonce, PublicKey};
use ssc_proto::{Cause, Fault, Name};
use ssc_serving::lock;

use crate::books::{Books, Heard, no_such_host};
use crate::election::Term;
use crate::etcd::Lease;
use crate::place::Task;
use crate::probes::Probes;
use crate::store::{Member, Placement, Seat};

const REPORTS_IN_LEASE: u32 = 3;
/// Enough for a host that is already looking for a leader.
const RECONNECTION: Duration = Duration::from_secs(3);
/// With the time of a write, this is within a caller's patience.
const MAX_QUEUEING: Duration = Duration::from_secs(5);

pub struct Leader {
    pub term: Arc<Term>,
    /// Never held across a call to etcd.
    pub books: Mutex<Books>,
    /// Held from a decision until it is booked, so that no room is given out twice.
    deciding: Mutex<Probes>,
    /// Keeps an older reading of the members from overtaking a newer.
    refreshing: Mutex<()>,
    since: Instant,
    /// One host's lease after `since`. By then every live host has found this leader.
    settled: Instant,
    /// The hosts that had a lease at `since`.
    awaited: BTreeSet<Name>,
}

/// One connection of a member.
pub struct Caller {
    pub key: PublicKey,
    pub connection: Nonce,
    pub lease: Option<Lease>,
}

impl Leader {
    pub fn load(term: Arc<Term>, key: PublicKey) -> Result<Self> {
        let mut books = Books::new(term.store.cloud_of(key)?);
        books.set_members(term.store.members()?);
        for (program, placement) in term.store.programs()? {
            books.book(&program, Some(placement));
        }
        let (awaited, since) = (term.store.alive()?, Instant::now());
        let settled = since + Duration::from_secs(books.cloud.lease_seconds.into());
        let (deciding, refreshing) = Default::default();
        Ok(Self { term, books: books.into(), deciding, refreshing, since, settled, awaited })
    }

    /// Takes up what the operator has changed.
    pub fn refresh(&self, key: PublicKey) -> Result<()> {
        let _alone = lock(&self.refreshing);
        let cloud = self.term.store.cloud_of(key)?;
        if cloud.revision != lock(&self.books).cloud.revision {
            let members = self.term.store.members()?;
            let mut books = lock(&self.books);
            books.set_members(members);
            books.cloud = cloud;
        }
        Ok(())
    }

    pub fn host_lease(&self) -> Duration {
        Duration::from_secs(lock(&self.books).cloud.lease_seconds.into())
    }

    /// Returns when the next report is due.
    pub fn hear(&self, from: &mut Caller, host: &Name, report: Report) -> Result<Duration, Fault> {
        let (length, now) = (self.host_lease(), Instant::now());
        let lease = self.term.store.keep_alive(host, from.lease, length.as_secs() as u32);
        from.lease = Some(lease.map_err(unavailable)?);
        let heard = Heard { report, connection: from.connection, until: now + length };
        lock(&self.books).hear(from.key, heard);
        Ok(length / REPORTS_IN_LEASE)
    }

    pub fn hosts(&self) -> Result<Vec<Host>, Fault> {
        // While nobody led, nobody could renew a lease.
        let is_fair = Instant::now() > self.settled;
        let alive = is_fair.then(|| self.term.store.alive()).transpose().map_err(unavailable)?;
        Ok(lock(&self.books).survey(alive.as_ref()))
    }

    pub fn locate(&self, program: &Program) -> Result<BTreeMap<Name, Location>, Fault> {
        let unknown = || Fault::new(Cause::NotFound, format!("{} is not placed", program.name));
        let placement = lock(&self.books).placement(program).cloned().ok_or_else(unknown)?;
        let there = self.hosts()?.into_iter().filter(|host| host.state != State::Down);
        let there: BTreeSet<_> = there.map(|host| host.name).collect();
        let locate = |host| Location { lost: !there.contains(&host), host };
        Ok(placement.into_iter().map(|(vm, seat)| (vm, locate(seat.host))).collect())
    }

    pub fn place(&self, program: &Program, demand: &Demand) -> Result<Decision, Fault> {
        demand.check()?;
        // A refusal now would be false, and would count against the tenant.
        let now = Instant::now();
        let may_come = |host: &Name| now < self.since + RECONNECTION || self.awaited.contains(host);
        if now < self.settled && lock(&self.books).unheard().any(may_come) {
            let detail = "the controller has just taken over; ask again in a moment";
            return Err(Fault::new(Cause::Unreachable, detail));
        }
        let mut probes = self.turn()?;
        let placement = match self.decide(&mut probes, program, demand) {
            Ok(placement) => placement,
            Err(refusal) => return Ok(Decision::Refused(refusal)),
        };
        self.commit(program, Some(placement.clone()))?;
        Ok(Decision::Placed(placement.into_iter().map(|(vm, seat)| (vm, seat.host)).collect()))
    }

    pub fn release(&self, program: &Program) -> Result<(), Fault> {
        let _turn = self.turn()?;
        self.commit(program, None)
    }

    pub fn drain(&self, host: &Name, drained: bool) -> Result<(), Fault> {
        let (_turn, store) = (self.turn()?, &self.term.store);
        let key = lock(&self.books).cloud.key;
        let cloud = store.cloud_of(key).map_err(unavailable)?;
        let member = store.members().map_err(unavailable)?.remove(host);
        let member = Member { drained, ..member.ok_or_else(|| no_such_host(host))? };
        if !store.amend(&cloud, Some((host, Some(member)))).map_err(unavailable)? {
            return Err(Fault::new(Cause::InUse, "another command changed the cloud; ask again"));
        }
        self.refresh(key).map_err(unavailable)
    }

    /// A caller that has given up may have asked for something else since, which must stand.
    fn turn(&self) -> Result<MutexGuard<'_, Probes>, Fault> {
        let (arrived, turn) = (Instant::now(), lock(&self.deciding));
        let busy = || Fault::new(Cause::Unreachable, "the controller is busy; ask again");
        (arrived.elapsed() < MAX_QUEUEING).then_some(turn).ok_or_else(busy)
    }

    fn decide(
        &self,
        probes: &mut Probes,
        program: &Program,
        demand: &Demand,
    ) -> Result<Placement, Refusal> {
        let (books, now) = (lock(&self.books), Instant::now());
        let mut old = books.placement(program).cloned().unwrap_or_default();
        for (vm, host) in &demand.running {
            old.insert(vm.clone(), Seat { host: host.clone(), shape: demand.vms[vm] });
        }
        let task = Task::new(demand, &old, books.cloud.large_group_mib)?;
        if task.needs_room() {
            probes.admit(program.tenant, now)?;
        }
        let mut offers = books.offers(program.tenant);
        offers.retain(|offer| !demand.avoid.contains(offer.host));
        let outcome = task.place(offers);
        if outcome.is_err() || task.is_oversized() {
            probes.charge(program.tenant, now);
        }
        outcome
    }

    fn commit(&self, program: &Program, placement: Option<Placement>) -> Result<(), Fault> {
        let Term { store, lease, .. } = &*self.term;
        // After a write of unknown outcome, the books cannot be trusted for the next.
        if !self.term.lasts() {
            return Err(Fault::new(Cause::Unreachable, "another controller leads now"));
        }
        if lock(&self.books).placement(program) != placement.as_ref() {
            let written = store.record(*lease, program, placement.as_ref());
            written.inspect_err(|_| self.term.end()).map_err(unavailable)?;
            lock(&self.books).book(program, placement);
        }
        Ok(())
    }
}

/// The cause names the operator's machines, so it goes only to the log.
fn unavailable(error: anyhow::Error) -> Fault {
    eprintln!("{error:#}");
    Fault::new(Cause::Unreachable, "the controller cannot reach its records; ask again")
}
