//! A tenant's agreements to run MTSDs, and what they require of each domain that is built.
//!
//! An MTSD is not among the tenant's VMs, so no request about a VM can name it. While it is away
//! nothing passes a meter's place, and Xen keeps a monitor's VMs paused.

pub mod consent;
mod findings;
pub mod link;

use std::collections::{BTreeMap, BTreeSet};
use std::io;
use std::sync::{Arc, Mutex};
use std::time::SystemTime;

use ssc_crypto::{Digest, Nonce, PublicKey, Signed};
use ssc_init::{WATCHED_NODE, lock};
use ssc_link::Link;
use ssc_proto::domb::Role;
use ssc_proto::mtsd::{
    Condition, Counts, Details, Image, Manifest, Offer, Report, Stage, Standing,
};
use ssc_proto::tenant::{Death, State};
use ssc_proto::{Cause, DomId, Fault, Name, spec};
use ssc_xen::{Holding, Monitor, Post};

use crate::host::{Host, Tenant};
use crate::plan::Plan;
use crate::registry::Stop;
use crate::vm::{Phase, Vm};
use crate::xenstore;
use findings::Findings;

struct Agreement {
    offer: Offer,
    operator: PublicKey,
    /// `Offered` until the MTSD has first come up.
    stage: Stage,
    vm: Arc<Vm>,
    life: Option<Life>,
    watched: BTreeSet<u16>,
    findings: Findings,
    sequence: u64,
    /// Those of its earlier `vm`s.
    operator_stops: u32,
    failures: u32,
}

/// One domain of an MTSD.
struct Life {
    id: Nonce,
    domid: u16,
    link: Option<Link>,
    /// Whether it has taken its database.
    outcome: Option<Result<(), Fault>>,
}

#[derive(Default)]
pub struct Agreements {
    /// The latest for each image. Taken after the tenant's `vms`, and before its `wiring`.
    latest: Mutex<BTreeMap<Image, Agreement>>,
    /// Held during a consent. The offers that have been released, and so cannot be accepted again.
    spent: Mutex<BTreeSet<Digest>>,
}

/// What the agreements add to one boot of a domain.
#[derive(Default)]
pub struct Terms {
    pub offers: Vec<Digest>,
    /// The last on the way of each vif that reaches Sdom0.
    pub meter: Option<Name>,
    pub traps: u16,
}

fn refusal(detail: impl std::fmt::Display) -> Fault {
    Fault::new(Cause::Mtsd, detail)
}

impl Agreement {
    fn binds(&self) -> bool {
        self.stage != Stage::Released
    }

    fn monitors(&self) -> bool {
        !self.offer.manifest.rights.is_empty()
    }

    /// Tells the MTSD what to watch. It sets its own traps.
    fn show_watched(&self, host: &Host) -> io::Result<()> {
        let Some(Life { domid, .. }) = self.life else { return Ok(()) };
        let watched: Vec<_> = self.watched.iter().map(u16::to_string).collect();
        host.store.write(&format!("{}/{WATCHED_NODE}", xenstore::home(domid)), &watched.join(" "))
    }

    fn grant(&self, host: &Host, vm: u16) -> io::Result<()> {
        let rights = self.offer.manifest.rights.bits();
        (self.life.iter())
            .try_for_each(|life| host.xen.grant(vm, Holding { holder: life.domid, rights }))
    }

    /// The operator's stops and its own failures, in all.
    fn interruptions(&self) -> (u32, u32) {
        let status = self.vm.status();
        let (stopped, failed) = match status.phase {
            Phase::Dead { death: Death::RestartLoop, .. } => (0, 1),
            // It was evicted, or Sdom0 would not have it restart.
            Phase::Dead { .. } => (1, 0),
            _ => (0, 0),
        };
        (self.operator_stops + stopped, self.failures + status.restarts + failed)
    }

    fn condition(&self, host: &Host) -> Condition {
        let is_up = self.life.as_ref().is_some_and(|life| life.outcome == Some(Ok(())));
        match self.vm.describe(host).map(|vm| (vm.state, vm.death)) {
            _ if !self.binds() => Condition::Released,
            Some((State::PausedByOperator, _)) => Condition::PausedByOperator,
            Some((_, Some(Death::RestartLoop))) | None => Condition::Failed,
            Some((_, Some(_))) => Condition::StoppedByOperator,
            Some((State::Running, _)) if is_up => Condition::Running,
            Some(_) => Condition::Starting,
        }
    }
}

impl Agreements {
    /// Those that hold their names.
    pub fn vms(&self) -> Vec<Arc<Vm>> {
        let all = lock(&self.latest);
        let present = all.values().filter(|its| its.binds() || !its.vm.status().is_over());
        present.map(|its| Arc::clone(&its.vm)).collect()
    }

    pub fn named(&self, name: &Name) -> Option<Arc<Vm>> {
        self.vms().into_iter().find(|vm| vm.name() == name)
    }

    pub fn standings(&self) -> Vec<Standing> {
        let all = lock(&self.latest);
        let agreed = all.values().filter(|its| its.stage != Stage::Offered);
        agreed.map(|its| Standing { offer: its.offer.clone(), stage: its.stage }).collect()
    }

    pub fn covering(&self, plan: &Plan) -> Vec<Manifest> {
        let all = lock(&self.latest);
        let manifests = all.values().filter(|its| its.binds()).map(|its| &its.offer.manifest);
        manifests.filter(|manifest| plan.is_covered_by(manifest)).cloned().collect()
    }

    /// What the meter has counted of a domain that has left for another host.
    pub fn counted(&self, domid: u16) -> Option<Counts> {
        lock(&self.latest).get(&Image::Meter)?.findings.counted(DomId(domid))
    }

    /// For one that has come from another.
    pub fn carry(&self, domid: u16, name: &Name, counts: Counts) {
        if let Some(its) = lock(&self.latest).get_mut(&Image::Meter).filter(|its| its.binds()) {
            its.findings.account(DomId(domid), Some(name.clone())).earlier = Some(counts);
        }
    }

    /// Refuses a domain that could slip past a manifest.
    pub fn terms(&self, plan: &Plan) -> Result<Terms, Fault> {
        let mut terms = Terms::default();
        if !matches!(plan.role, Role::UdomU | Role::Sd) {
            return Ok(terms);
        }
        let mut ways = spec::routes(&plan.disks, &plan.vifs).flat_map(|(_, through)| through);
        if let Some(name) = ways.find(|name| self.named(name).is_some()) {
            return Err(Fault::beyond_reach(name));
        }
        for (image, its) in lock(&self.latest).iter().filter(|(_, its)| its.binds()) {
            terms.offers.push(its.offer.id());
            if !plan.is_covered_by(&its.offer.manifest) {
                continue;
            } else if its.stage == Stage::Offered || its.vm.status().is_over() {
                return Err(refusal(format_args!(
                    "mtsd:{image} must cover this VM, and is not running: run `ssc mtsd accept {image}`"
                )));
            } else if !its.monitors() {
                terms.meter = Some(image.name());
            } else if plan.role == Role::UdomU {
                terms.traps = Post::EXECUTE;
            } else {
                return Err(refusal(format_args!(
                    "mtsd:{image} cannot watch an SD, so only the release's SDs may run beside it"
                )));
            }
        }
        Ok(terms)
    }

    /// For a VM that has been sealed to wait for a monitor.
    pub fn watch(&self, host: &Host, vm: u16) -> io::Result<()> {
        let mut all = lock(&self.latest);
        let Some(its) = all.values_mut().find(|its| its.binds() && its.monitors()) else {
            return host.xen.set_post(vm, Monitor::Vacant, Post::NO_MTSD);
        };
        its.watched.insert(vm);
        its.grant(host, vm).and_then(|()| its.show_watched(host))
    }

    /// For an MTSD that has been sealed, and has yet to run.
    pub fn seat(&self, host: &'static Host, plan: &Plan, domid: u16) -> io::Result<()> {
        let mut all = lock(&self.latest);
        let image = plan.mtsd.as_ref().map(|manifest| manifest.image);
        let Some(its) = image.and_then(|image| all.get_mut(&image)) else { return Ok(()) };
        let id = Nonce::fresh();
        its.life = Some(Life { id, domid, link: None, outcome: None });
        for vm in &its.watched {
            // One that is dying, or has no room for another holder, stays paused.
            let _ = its.grant(host, *vm);
        }
        its.show_watched(host)?;
        link::attend(host, plan.tenant, its.offer.manifest.clone(), id, domid)
    }

    /// For any domain, before its domid can be another's.
    pub fn leave(&self, host: &Host, domid: u16) {
        let mut links = Vec::new();
        for its in lock(&self.latest).values_mut() {
            links.extend(its.life.take_if(|life| life.domid == domid).and_then(|life| life.link));
            if its.watched.remove(&domid) {
                let _ = its.show_watched(host);
            }
        }
        links.iter().for_each(Link::close);
    }

    /// Ends what has been released. A vif's way is fixed, so a meter stays until its last has gone.
    pub fn settle(&self, host: &Host, tenant: &Tenant) {
        for (image, its) in lock(&self.latest).iter().filter(|(_, its)| !its.binds()) {
            if !tenant.wiring.serves(&image.name()) {
                its.vm.signal.stop(Stop::ByTenant);
            }
            for vm in &its.watched {
                let _ = host.xen.set_post(*vm, Monitor::Vacant, Post::NO_MTSD);
            }
        }
    }

    pub fn report(
        &self,
        host: &Host,
        image: Image,
        nonce: Nonce,
    ) -> Result<(Signed<Report>, Details), Fault> {
        let mut all = lock(&self.latest);
        let its =
            all.get_mut(&image).filter(|its| its.stage != Stage::Offered).ok_or_else(|| {
                refusal(format_args!("mtsd:{image} has not been accepted since the host booted"))
            })?;
        its.sequence += 1;
        let (operator_stops, failures) = its.interruptions();
        let report = Report {
            nonce,
            offer: its.offer.clone(),
            kernel: host.release.sd_kernel.sha256,
            agent: host.release.sd_agent.sha256,
            sequence: its.sequence,
            time: SystemTime::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs()),
            condition: its.condition(host),
            operator_stops,
            failures,
            finding: its.findings.shown_as(its.offer.manifest.output),
        };
        Ok((Signed::new(&report, &host.key), its.findings.details.clone()))
    }
}
