//! The operator's requests, from `sscadm`.

use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use ipnet::Ipv4Net;
use rustix::time::{ClockId, clock_gettime};
use ssc_cloud::Invitation;
use ssc_proto::admin::{self, Interface, MtsdOp, Request, Role, ShareChange};
use ssc_proto::domb::{self, FromNode, HostInfo};
use ssc_proto::node::Action;
use ssc_proto::tenant::State;
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId, TenantId};
use ssc_serving::arrivals;

use super::{Outcome, accept, attestation_fault, cause, done, finish, value};
use crate::agent::Agent;
use crate::config::Host;
use crate::events::{Attempt, Entry, Source};
use crate::ledger::Ledger;
use crate::network::{self, Surroundings};
use crate::sync::lock;
use crate::{storage, traffic};

/// Keeps a reply well under the limit of a message.
const EVENTS_IN_REPLY: usize = 1000;

pub fn listen(agent: &Arc<Agent>, listener: &UnixListener) {
    for stream in arrivals(listener.incoming()) {
        let agent = agent.clone();
        let _ = thread::Builder::new().spawn(move || answer(&agent, stream));
    }
}

fn answer(agent: &Agent, mut stream: UnixStream) {
    let Some(Call { id, op, .. }) = accept(&mut stream, wire::MAX_MESSAGE) else { return };
    let attempt = describe(&lock(&agent.ledger), id, &op);
    // VMs stop from the moment that a drain begins, and the host may not see its end.
    let told = attempt.filter(|attempt| attempt.action == Action::HostShutdown);
    if let Some(attempt) = told {
        agent.tell_tenants(attempt, None);
    }
    let outcome = perform(agent, id, op, &mut stream);
    if let Some(attempt) = attempt {
        agent.events.record(attempt, cause(&outcome));
        if told.is_none() {
            agent.tell_tenants(attempt, cause(&outcome));
        }
    }
    finish(&mut stream, outcome);
}

/// None for a request that only reads, or that domB records.
fn describe(ledger: &Ledger, request: RequestId, op: &Request) -> Option<Attempt> {
    let attempt = |action, tenant, domid| {
        Some(Attempt { source: Source::Operator, request, tenant, action, domid })
    };
    let on_domain = |action, domid: &DomId| {
        let tenant = ledger.domain(*domid).map(|domain| domain.admission.tenant);
        attempt(action, tenant, Some(*domid))
    };
    let on_tenant = |action, tenant| attempt(action, tenant, None);
    let named = |name| ledger.config().named(name).ok();
    match op {
        Request::Info | Request::List | Request::Tenants | Request::Events { .. } => None,
        Request::Sample | Request::Shares { .. } | Request::Hosts | Request::Cloud(_) => None,
        Request::Park { .. } | Request::Resume { .. } => None,
        Request::Mtsd(MtsdOp::List | MtsdOp::Report { .. }) => None,
        Request::Mtsd(MtsdOp::Offer { tenant, .. }) => on_tenant(Action::MtsdOffer, named(tenant)),
        Request::Mtsd(MtsdOp::Release { tenant, .. }) => {
            on_tenant(Action::MtsdRelease, named(tenant))
        }
        Request::Sched { domid, .. } => on_domain(Action::Sched, domid),
        Request::Pause { domid } => on_domain(Action::OperatorPause, domid),
        Request::Unpause { domid } => on_domain(Action::OperatorUnpause, domid),
        Request::Evict { domid } => on_domain(Action::Evict, domid),
        Request::TenantAdd { key, .. } => on_tenant(Action::TenantAdd, Some(key.into())),
        Request::TenantSet { name, .. } => on_tenant(Action::TenantSet, named(name)),
        Request::TenantRemove { name, .. } => on_tenant(Action::TenantRemove, named(name)),
        Request::HostInit { .. } => on_tenant(Action::HostInit, None),
        Request::Join => on_tenant(Action::HostJoin, None),
        Request::Leave => on_tenant(Action::HostLeave, None),
        Request::Drain { .. } => on_tenant(Action::HostShutdown, None),
        Request::Unenrol => attempt(Action::HostUnenrol, None, None),
        Request::Trust => attempt(Action::HostTrust, None, None),
    }
}

fn perform(agent: &Agent, id: RequestId, request: Request, stream: &mut UnixStream) -> Outcome {
    let named = |name| lock(&agent.ledger).config().named(&name);
    match request {
        Request::Info => value(info(agent, id)?),
        Request::List => value(list(agent, id)?),
        Request::Sample => value(sample(agent, id)?),
        Request::Shares { domid: None } => value(agent.all_scheduled()?),
        Request::Shares { domid: Some(domid) } => value([agent.scheduled(domid)?]),
        Request::Sched { domid, change } => {
            agent.change_share(domid, change)?;
            value(agent.scheduled(domid)?)
        }
        Request::Pause { domid } => done(set_paused(agent, domid, true)),
        Request::Unpause { domid } => done(set_paused(agent, domid, false)),
        Request::Evict { domid } => {
            check_tenants_domain(agent, domid)?;
            done(agent.ask_domb(id, &FromNode::Evict { domid }))
        }
        Request::Park { domid } => {
            agent.relay_to_domb(id, FromNode::Park { domid }, stream).map(|()| None)
        }
        Request::Resume { save } => {
            agent.relay_to_domb(id, FromNode::Resume { save }, stream).map(|()| None)
        }
        Request::Tenants => {
            let ledger = lock(&agent.ledger);
            let all = ledger.config().tenants.keys().map(|id| tenant(&ledger, *id));
            let mut all = all.collect::<Result<Vec<_>, _>>()?;
            all.sort_by(|a, b| a.account.name.cmp(&b.account.name));
            value(all)
        }
        Request::TenantAdd { name, key, terms } => {
            // A tenant that was removed by force may have domains already.
            let (share, around) = (terms.share, Surroundings::observe()?);
            let add = |ledger: &mut Ledger| ledger.add_tenant(name, key, terms, &around);
            value(change_terms(agent, (&key).into(), share, add)?)
        }
        Request::TenantSet { name, terms } => {
            let (id, share, around) = (named(name)?, terms.share, Surroundings::observe()?);
            value(change_terms(agent, id, share, |ledger| ledger.set_tenant(id, terms, &around))?)
        }
        Request::TenantRemove { name, force } => {
            let id = named(name)?;
            done(agent.rearrange(|ledger| ledger.remove_tenant(id, force), |_, _| Ok(())))
        }
        Request::HostInit { bridge, storage, pool } => done(init(agent, bridge, storage, pool)),
        Request::Join => {
            wire::reply(stream, &())?;
            done(agent.join(&wire::read_frame(stream, Invitation::MAX_BYTES)?))
        }
        Request::Leave => done(agent.leave()),
        Request::Hosts => agent.ask_controller(&ssc_cloud::Request::Hosts).map(Some),
        Request::Cloud(request) => {
            let request = serde_json::from_value(request).map_err(std::io::Error::from)?;
            agent.ask_controller(&request).map(Some)
        }
        Request::Unenrol => done(agent.attester.unenrol().map_err(attestation_fault)),
        Request::Trust => {
            wire::reply(stream, &())?;
            let file = wire::read_frame(stream, admin::MAX_STATEMENTS)?;
            done(agent.attester.install_statements(&file).map_err(attestation_fault))
        }
        Request::Events { tenant, request } => {
            for batch in events(agent, tenant, request)?.chunks(EVENTS_IN_REPLY) {
                wire::reply(stream, &batch)?;
            }
            value(Vec::<admin::Event>::new())
        }
        Request::Mtsd(op) => super::mtsd::perform(agent, id, op, stream),
        Request::Drain { grace_seconds } => {
            done(agent.ask_domb(id, &FromNode::Drain { grace_seconds }))
        }
    }
}

fn info(agent: &Agent, id: RequestId) -> Result<admin::Info, Fault> {
    let HostInfo { domb_key, cpus, total_mib, free_mib, .. } =
        agent.ask_domb(id, &FromNode::Info)?;
    let ledger = lock(&agent.ledger);
    let (config, domains) = (ledger.config(), ledger.domains().iter());
    let host = config.host.as_ref();
    Ok(admin::Info {
        version: env!("CARGO_PKG_VERSION").into(),
        enrolled: agent.attester.is_enrolled(),
        domb_key,
        cpus,
        total_mib,
        free_mib,
        tenants: config.tenants.len(),
        vms: domains.filter(|domain| domain.is_vm()).count(),
        bridge: host.map(|host| host.uplink.clone()),
        storage: host.map(|host| host.storage.clone()),
        storage_free_bytes: host.and_then(|host| storage::free_bytes(&host.storage).ok()),
        pool: config.pool,
    })
}

fn list(agent: &Agent, id: RequestId) -> Result<Vec<admin::Domain>, Fault> {
    let mut theirs: Vec<domb::Domain> = agent.ask_domb(id, &FromNode::List)?;
    let host: domb::HostInfo = agent.ask_domb(id, &FromNode::Info)?;
    theirs.sort_by_key(|domain| domain.domid);
    let own = |domid, role, memory_mib, vcpus| admin::Domain {
        domid,
        role,
        tenant: None,
        state: State::Running,
        memory_mib,
        vcpus,
    };
    let memory = rustix::system::sysinfo();
    let memory_mib = (memory.totalram * u64::from(memory.mem_unit)) >> 20;
    let vcpus = thread::available_parallelism().ok().and_then(|count| count.get().try_into().ok());
    let mut all = vec![
        own(agent.machine.sdom0(), Role::Sdom0, Some(memory_mib), vcpus),
        own(agent.machine.domb(), Role::DomB, Some(host.domb_mib.into()), Some(host.domb_vcpus)),
    ];
    let ledger = lock(&agent.ledger);
    all.extend(theirs.into_iter().map(|domain| admin::Domain {
        domid: domain.domid,
        role: domain.role.into(),
        tenant: Some(ledger.config().label(domain.tenant)),
        state: domain.state,
        memory_mib: Some(domain.memory_mib.into()),
        vcpus: Some(domain.vcpus),
    }));
    Ok(all)
}

fn sample(agent: &Agent, id: RequestId) -> Result<admin::Sample, Fault> {
    let listed = list(agent, id)?;
    let admitted = lock(&agent.ledger).domains().to_vec();
    // Nothing from here on waits for domB or a lock, so the counters belong to this moment.
    let now = clock_gettime(ClockId::Monotonic);
    let uptime = Duration::new(now.tv_sec as u64, now.tv_nsec as u32).as_secs_f64();
    let count = |domain: admin::Domain| admin::Counters {
        cpu_seconds: agent.machine.cpu_time(domain.domid).ok().map(|time| time.as_secs_f64()),
        bytes: (admitted.iter().find(|known| known.admission.domid == domain.domid))
            .map(traffic::of)
            .unwrap_or_default(),
        domain,
    };
    Ok(admin::Sample { uptime, domains: listed.into_iter().map(count).collect() })
}

fn check_tenants_domain(agent: &Agent, domid: DomId) -> Result<(), Fault> {
    if [agent.machine.sdom0(), agent.machine.domb()].contains(&domid) {
        let detail = format!("domain {domid} is the host's own, and stops by `sscadm shutdown`");
        return Err(Fault::new(Cause::BadRequest, detail));
    }
    Ok(())
}

fn set_paused(agent: &Agent, domid: DomId, paused: bool) -> Result<(), Fault> {
    check_tenants_domain(agent, domid)?;
    if lock(&agent.ledger).domain(domid).is_none() {
        let detail = format!("there is no domain {domid}; see `sscadm list`");
        return Err(Fault::new(Cause::NotFound, detail));
    }
    agent.machine.set_paused(domid, paused).map_err(|error| {
        let detail = format!("Xen refused ({error}); see domain {domid}'s state in `sscadm list`");
        Fault::new(Cause::WrongState, detail)
    })
}

/// Records new terms, and holds what already runs to them.
fn change_terms(
    agent: &Agent,
    id: TenantId,
    share: ShareChange,
    record: impl FnOnce(&mut Ledger) -> Result<(), Fault>,
) -> Result<admin::Tenant, Fault> {
    agent.rearrange(record, |_, _| Ok(()))?;
    let limited = agent.with_network(|network, plan| network.limit(plan, id));
    limited.and(agent.spread_share(id, share)).map_err(|Fault { cause, detail }| {
        let detail = format!(
            "the terms are saved, but not all are in force ({detail}); \
             repeat them with `sscadm tenant set`"
        );
        Fault::new(cause, detail)
    })?;
    tenant(&lock(&agent.ledger), id)
}

fn tenant(ledger: &Ledger, id: TenantId) -> Result<admin::Tenant, Fault> {
    let tenant = ledger.config().tenant(id)?;
    let (key, bridge) = (tenant.key, tenant.segment.bridge.clone());
    Ok(admin::Tenant {
        account: ledger.account(id)?,
        id,
        key,
        bridge,
        vms: ledger.vms_of(id).count(),
        share: tenant.share,
    })
}

fn init(
    agent: &Agent,
    uplink: Interface,
    storage: PathBuf,
    pool: Option<Ipv4Net>,
) -> Result<(), Fault> {
    if !storage.is_absolute() {
        return Err(Fault::new(Cause::BadRequest, "the storage's path must start with /"));
    }
    let _network = lock(&agent.network);
    let wanted = Host { uplink, storage: storage.canonicalize().unwrap_or(storage) };
    lock(&agent.ledger).check_host(&wanted, pool)?;
    let storage = storage::prepare(&wanted.storage)?;
    network::prepare_uplink(&wanted.uplink)?;
    lock(&agent.ledger).set_host(Host { storage, ..wanted }, pool)
}

fn events(
    agent: &Agent,
    tenant: Option<Name>,
    request: Option<RequestId>,
) -> Result<Vec<admin::Event>, Fault> {
    let config = lock(&agent.ledger).config().clone();
    let by_name_or_id =
        |name: Name| config.named(&name).or_else(|fault| name.as_str().parse().map_err(|_| fault));
    let tenant = tenant.map(by_name_or_id).transpose()?;
    Ok((agent.events.read()?.into_iter())
        .filter(|entry| tenant.is_none() || entry.tenant == tenant)
        .filter(|entry| request.is_none_or(|id| entry.request == id))
        .map(|Entry { time, request, tenant, action, domid, cause, dropped }| {
            let tenant = tenant.map(|id| config.label(id));
            admin::Event { time, request, tenant, action, domid, cause, dropped }
        })
        .collect())
}
