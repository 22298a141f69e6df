//! `drain` and `rebalance`. Only a tenant's dashboard can move its VMs, so these send it errands.

use std::collections::{BTreeMap, BTreeSet};
use std::net::{IpAddr, TcpStream};
use std::sync::Mutex;
use std::thread;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use serde::Serialize;
use serde::de::DeserializeOwned;
use serde_json::Value;
use ssc_cloud::{Blocker, Errand, Fate, Host, Outcome, Request, State, Tenancy};
use ssc_proto::admin::{self, Tenant};
use ssc_proto::{Cause, Fault, Name, RequestId, TenantId, front, wire};
use ssc_serving::lock;

use crate::cli::{Drain, Format};
use crate::{ask, say};

const DIAL_TIME: Duration = Duration::from_secs(10);
/// For one move, whose guests may be large.
const MOVE_TIME: Duration = Duration::from_secs(3600);
const MAX_MOVES: usize = 64;

#[derive(Serialize)]
struct Line {
    tenant: String,
    from: Name,
    #[serde(flatten)]
    outcome: Outcome,
}

/// Prints each outcome as it comes or, as JSON, all at the end.
struct Tally<'f> {
    format: &'f Format,
    dry_run: bool,
    names: BTreeMap<TenantId, Name>,
    lines: Mutex<Vec<Line>>,
}

impl<'f> Tally<'f> {
    fn new(format: &'f Format, dry_run: bool) -> Result<Self> {
        let tenants: Vec<Tenant> = ask(admin::Request::Tenants)?;
        let names = tenants.into_iter().map(|tenant| (tenant.id, tenant.account.name)).collect();
        Ok(Self { format, dry_run, names, lines: Mutex::default() })
    }

    fn add(&self, tenant: TenantId, from: &Name, outcome: Outcome) {
        let tenant = self.names.get(&tenant).map_or(tenant.to_string(), Name::to_string);
        let Outcome { domids, memory_mib, fate } = &outcome;
        let domids: Vec<_> = domids.iter().map(ToString::to_string).collect();
        let which = match domids.is_empty() {
            true => "VMs".into(),
            false => format!("domains {}", domids.join(", ")),
        };
        let fate = match fate {
            Fate::To(host) if self.dry_run => format!("would move to {host}"),
            Fate::To(host) => format!("moved to {host}"),
            Fate::Blocked(blocker) => format!("cannot move: {blocker}"),
        };
        if !self.format.json {
            let _ = say(&format!("{tenant}'s {which} ({memory_mib} MiB) on {from} {fate}"));
        }
        lock(&self.lines).push(Line { tenant, from: from.clone(), outcome });
    }

    /// Returns how many are blocked.
    fn finish(self, otherwise: &str) -> Result<usize> {
        let lines = lock(&self.lines);
        if self.format.json {
            say(&serde_json::to_string_pretty(&*lines)?)?;
        } else if lines.is_empty() {
            say(otherwise)?;
        }
        Ok(lines.iter().filter(|line| matches!(line.outcome.fate, Fate::Blocked(_))).count())
    }
}

fn controller<T: DeserializeOwned>(request: Request) -> Result<T> {
    ask(admin::Request::Cloud(serde_json::to_value(request)?))
}

/// Those that have VMs there.
fn tenants(host: &Name) -> Result<BTreeMap<TenantId, Tenancy>> {
    let mut all: BTreeMap<_, Tenancy> = controller(Request::Tenants { host: host.clone() })?;
    all.retain(|_, tenancy| tenancy.vms > 0);
    Ok(all)
}

fn send(tenant: TenantId, errand: Errand, mut hear: impl FnMut(Outcome)) -> Result<()> {
    let (address, warrant): (IpAddr, Value) = controller(Request::Warrant { tenant, errand })?;
    let mut host = TcpStream::connect_timeout(&(address, front::PORT).into(), DIAL_TIME)
        .with_context(|| format!("cannot reach the dashboards' host at {address}"))?;
    host.set_read_timeout(Some(MOVE_TIME))?;
    wire::call::<()>(&mut host, RequestId::fresh(), &front::Request::Errand(warrant))?;
    while let Some(outcome) = wire::outcome(&mut host)? {
        hear(outcome);
    }
    Ok(())
}

fn blocker(error: &anyhow::Error) -> Blocker {
    match error.downcast_ref().map_or(Cause::Unreachable, |fault: &Fault| fault.cause) {
        Cause::NoUdom0 => Blocker::NoDashboard,
        Cause::Locked => Blocker::Locked,
        cause => {
            eprintln!("sscadm: {error:#}");
            Blocker::Failed(cause)
        }
    }
}

pub fn drain(asked: &Drain) -> Result<()> {
    let (host, dry_run) = (&asked.host, asked.dry_run);
    if !dry_run {
        controller::<()>(Request::Drain { host: host.clone(), drained: !asked.undo })?;
    }
    if asked.undo {
        return say(&if asked.format.json {
            "[]".into()
        } else {
            format!("{host} is open again.")
        });
    }
    let (tally, queue) = (Tally::new(&asked.format, dry_run)?, Mutex::new(tenants(host)?));
    let next = || lock(&queue).pop_first();
    let work = || {
        while let Some((tenant, tenancy)) = next() {
            let errand = Errand { from: host.clone(), dry_run, share: None };
            if let Err(error) = send(tenant, errand, |outcome| tally.add(tenant, host, outcome)) {
                let (memory_mib, fate) =
                    (tenancy.memory_mib.into(), Fate::Blocked(blocker(&error)));
                tally.add(tenant, host, Outcome { domids: Vec::new(), memory_mib, fate });
            }
        }
    };
    thread::scope(|scope| (0..asked.concurrency).for_each(|_| drop(scope.spawn(work))));
    let blocked = tally.finish(&format!("{host} has no VM to move."))?;
    ensure!(blocked == 0 || dry_run, "{host} takes no new VMs, but still has some");
    ensure!(blocked == 0, "{host} could not be emptied");
    Ok(())
}

/// A host's memory, in MiB.
struct Use {
    host: Host,
    total: u64,
    used: u64,
}

impl Use {
    fn of(host: Host) -> Option<Self> {
        let load = host.load.filter(|_| host.state == State::Up && !host.drained)?;
        let (total, used) = (load.total_mib.max(1), load.total_mib.saturating_sub(load.free_mib));
        Some(Self { host, total: total.into(), used: used.into() })
    }

    fn millionths(&self) -> u64 {
        self.used * 1_000_000 / self.total
    }

    /// What would leave both equally full.
    fn surplus_over(&self, other: &Self) -> u64 {
        let gap = (self.used * other.total).saturating_sub(other.used * self.total);
        gap / (self.total + other.total)
    }
}

pub fn rebalance(dry_run: bool, format: &Format) -> Result<()> {
    let hosts: Vec<Host> = ask(admin::Request::Hosts)?;
    let mut hosts: Vec<_> = hosts.into_iter().filter_map(Use::of).collect();
    let (tally, mut spent, mut moves) = (Tally::new(format, dry_run)?, BTreeSet::new(), 0);
    while moves < MAX_MOVES {
        hosts.sort_by_key(Use::millionths);
        let Some(full) = hosts.iter().rposition(|it| !spent.contains(&it.host.name)) else { break };
        let (from, pool) = (hosts[full].host.name.clone(), hosts[full].host.pool);
        let empty = hosts.iter().position(|it| it.host.pool == pool).unwrap_or(full);
        let share = (hosts[full].surplus_over(&hosts[empty]), hosts[empty].host.name.clone());
        let mut moved = 0;
        for tenant in tenants(&from)?.into_keys().filter(|_| share.0 > 0) {
            let errand = Errand { from: from.clone(), dry_run, share: Some(share.clone()) };
            let sent = send(tenant, errand, |outcome| {
                moved += if matches!(outcome.fate, Fate::To(_)) { outcome.memory_mib } else { 0 };
                tally.add(tenant, &from, outcome);
            });
            // A tenant that cannot be asked is merely passed over.
            let _ = sent.inspect_err(|error| _ = blocker(error));
            if moved > 0 {
                break;
            }
        }
        hosts[full].used = hosts[full].used.saturating_sub(moved);
        hosts[empty].used += moved;
        moves += usize::from(moved > 0);
        // A dry run would be offered the same VMs again.
        if moved == 0 || dry_run {
            spent.insert(from);
        }
    }
    let failed = tally.finish("No move would make the hosts more even.")?;
    ensure!(failed == 0, "not every move could be made");
    Ok(())
}
