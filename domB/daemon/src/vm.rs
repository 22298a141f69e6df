//! A tenant's VM: a name, a specification, and a domain for each time that it boots.
//!
//! ```text
//! Building -> Live -> Stopping -> Dead        (kept, to be explained)
//!    ^                   |  \---> Forgotten   (destroyed by its tenant, or never built)
//!    \------restart------/
//! ```

use std::sync::{Arc, Condvar, Mutex, PoisonError, mpsc};
use std::time::{Duration, Instant};

use ssc_crypto::Nonce;
use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::mtsd::Manifest;
use ssc_proto::node;
use ssc_proto::spec::{Action, Boot, Measurement, Service, Spec};
use ssc_proto::tenant::{self, Death, Lease, State};
use ssc_proto::{Cause, DomId, Fault, Name, RequestId};
use ssc_xen::{Monitor, Post, Shutdown};

use crate::console::Terminal;
use crate::domain::{Domain, End};
use crate::host::{Host, Tenant};
use crate::plan::Plan;
use crate::registry::{Signal, Stop};
use crate::vtpm::Vtpm;

/// A VM is left dead after this many lives in a row, each shorter than `SHORT_LIFE`.
const MAX_SHORT_LIVES: u32 = 5;
const SHORT_LIFE: Duration = Duration::from_secs(10);

#[derive(Clone)]
pub enum Phase {
    Building,
    Live { domid: u16, leases: Vec<Lease> },
    Stopping,
    Dead { death: Death, at: Instant },
    Forgotten,
}

#[derive(Clone)]
pub struct Status {
    pub phase: Phase,
    pub restarts: u32,
    /// The domid that it had last.
    pub latest: Option<u16>,
}

impl Status {
    pub fn is_over(&self) -> bool {
        matches!(self.phase, Phase::Dead { .. } | Phase::Forgotten)
    }
}

pub struct Vm {
    pub terminal: Terminal,
    pub signal: Arc<Signal>,
    pub plan: Plan,
    instance: Nonce,
    spec: Spec,
    vtpm: Option<Vtpm>,
    status: Mutex<Status>,
    changed: Condvar,
}

impl Vm {
    pub fn new(host: &Host, tenant: &'static Tenant, spec: Spec) -> Result<Arc<Self>, Fault> {
        spec.check()?;
        let vtpm = spec.vtpm.then(|| Vtpm::of(host, tenant, &spec.name)).transpose()?;
        Self::planned(Plan::of(&host.release, tenant, &spec, None)?, spec, vtpm)
    }

    /// An MTSD, which restarts however it ends.
    pub fn mutual(
        host: &Host,
        tenant: &'static Tenant,
        manifest: &Manifest,
    ) -> Result<Arc<Self>, Fault> {
        let spec = Spec::of_service(manifest.image.name(), manifest.image.name(), Action::Restart);
        let spec = Spec { role: Role::Mtsd, memory_mib: manifest.memory_mib, ..spec };
        Self::planned(Plan::of(&host.release, tenant, &spec, Some(manifest))?, spec, None)
    }

    fn planned(plan: Plan, spec: Spec, vtpm: Option<Vtpm>) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self {
            terminal: Terminal::default(),
            signal: Signal::new()?,
            instance: Nonce::fresh(),
            spec,
            plan,
            vtpm,
            status: Mutex::new(Status { phase: Phase::Building, restarts: 0, latest: None }),
            changed: Condvar::new(),
        }))
    }

    pub fn role(&self) -> Role {
        self.spec.role
    }

    pub fn name(&self) -> &Name {
        &self.spec.name
    }

    pub fn stock(&self) -> Option<Name> {
        match &self.spec.boot {
            Boot::Service(Service::Stock(name)) => Some(name.clone()),
            _ => None,
        }
    }

    /// Builds it, paused, on a thread that then sees it through its life. Returns its domid.
    pub fn start(self: &Arc<Self>, host: &'static Host, id: RequestId) -> Result<u16, Fault> {
        let (report, built) = mpsc::channel();
        let vm = Arc::clone(self);
        let owner = std::thread::Builder::new().spawn(move || match vm.boot(host, id) {
            Ok(domain) => {
                let _ = report.send(Ok(domain.domid()));
                vm.finish(vm.supervise(host, domain));
            }
            Err(fault) => drop(report.send(Err(fault))),
        });
        let outcome = owner.ok().and_then(|_| built.recv().ok());
        (outcome
            .unwrap_or_else(|| Err(Fault::new(Cause::Internal, "domB could not run the build"))))
        .inspect_err(|_| self.finish(None))
    }

    fn boot(&self, host: &'static Host, id: RequestId) -> Result<Domain, Fault> {
        let domain = Domain::build(host, id, &self.plan, &self.signal)?;
        let (domid, leases) = (domain.domid(), domain.leases.clone());
        self.vtpm.iter().try_for_each(|vtpm| vtpm.power_on(host, domid, &self.plan))?;
        self.update(|s| (s.phase, s.latest) = (Phase::Live { domid, leases }, Some(domid)));
        Ok(domain)
    }

    /// Returns how it died, or None if its tenant destroyed it.
    fn supervise(&self, host: &'static Host, mut domain: Domain) -> Option<Death> {
        let mut short_lives = 0;
        loop {
            let (born, domid) = (Instant::now(), domain.domid());
            let is_held = || host.xen.domain_info(domid).is_ok_and(|it| it.paused_by_operator);
            let end = match domain.run(&self.terminal) {
                // Its reports must not put this down to the MTSD.
                End::Stuck if self.role() == Role::Mtsd && is_held() => {
                    End::Stopped(Stop::ByOperator)
                }
                end => end,
            };
            short_lives = if born.elapsed() < SHORT_LIFE { short_lives + 1 } else { 0 };
            // Its domid must not be used once Xen can give it to another.
            self.update(|status| status.phase = Phase::Stopping);
            let posts = if self.role() == Role::UdomU { host.xen.posts(domid) } else { Ok(vec![]) };
            drop(domain);

            let (death, action) = match self.signal.stopped().map_or(end, End::Stopped) {
                End::Stopped(Stop::ByTenant) => return None,
                End::Stopped(Stop::ByOperator) => return Some(Death::Evicted),
                End::Guest(Shutdown::Poweroff) => (Death::PoweredOff, self.spec.on_poweroff),
                End::Guest(Shutdown::Reboot) => (Death::Rebooted, self.spec.on_reboot),
                End::Guest(Shutdown::Crash) => (Death::Crashed, self.spec.on_crash),
                End::Guest(Shutdown::Watchdog) => (Death::Watchdog, self.spec.on_watchdog),
                End::Stuck => (Death::Watchdog, Action::Restart),
                End::Guest(Shutdown::Other) => (Death::Unsupported, Action::Destroy),
            };
            let (id, tenant) = (RequestId::fresh(), self.plan.tenant.id);
            host.node.record(id, tenant, node::Action::Stop, Ok(Some(domid)));
            if action == Action::Destroy {
                return Some(death);
            } else if short_lives >= MAX_SHORT_LIVES {
                return Some(Death::RestartLoop);
            }

            self.update(|s| (s.phase, s.restarts) = (Phase::Building, s.restarts + 1));
            let restarted = self.boot(host, id).and_then(|domain| {
                if self.signal.stopped().is_none() {
                    // It stays paused until its monitors have set their traps again.
                    for post in
                        posts?.into_iter().filter(|post| !post.is_optional() && !post.is_mutual())
                    {
                        let vacancy = Post::needed(post.traps);
                        host.xen.set_post(domain.domid(), Monitor::Vacant, vacancy)?;
                    }
                    self.plan.tenant.delegations.carry_over(host, self)?;
                    host.xen.unpause(domain.domid())?;
                }
                Ok(domain)
            });
            let outcome = restarted.as_ref().map(|domain| Some(domain.domid()));
            host.node.record(id, tenant, node::Action::Restart, outcome);
            domain = match restarted {
                Ok(domain) => domain,
                Err(fault) => return Some(Death::RestartFailed(fault)),
            };
        }
    }

    fn finish(&self, death: Option<Death>) {
        self.plan.tenant.wiring.retire(&self.spec.name);
        self.vtpm.iter().for_each(|vtpm| vtpm.remove(self.plan.tenant));
        let dead = |death| Phase::Dead { death, at: Instant::now() };
        self.update(|status| status.phase = death.map_or(Phase::Forgotten, dead));
        self.plan.tenant.delegations.forget(self);
        self.terminal.close();
    }

    fn update(&self, change: impl FnOnce(&mut Status)) {
        change(&mut lock(&self.status));
        self.changed.notify_all();
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    /// Returns whether `holds` came true within `patience`.
    pub fn wait(&self, patience: Duration, holds: impl Fn(&Status) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.status), patience, |s| !holds(s));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    pub fn domid(&self) -> Result<u16, Fault> {
        let not = |what| Fault::new(Cause::WrongState, format!("{} {what}", self.spec.name));
        match self.status().phase {
            Phase::Live { domid, .. } => Ok(domid),
            Phase::Building => Err(not("is being built: try again in a moment")),
            _ => Err(not("is not running: `ssc list --all` says why")),
        }
    }

    pub fn describe(&self, host: &Host) -> Option<tenant::Vm> {
        let Status { phase, restarts, .. } = self.status();
        let mut vm = tenant::Vm {
            name: self.spec.name.clone(),
            role: self.spec.role,
            agent: self.plan.agent.is_some(),
            stock: self.stock(),
            domid: None,
            state: State::Building,
            memory_mib: self.spec.memory_mib,
            vcpus: self.spec.vcpus,
            cpu_seconds: 0.0,
            restarts,
            addresses: Vec::new(),
            death: None,
            instance: Some(self.instance),
            disks: self.spec.disks.clone(),
            vifs: self.spec.vifs.clone(),
        };
        match phase {
            Phase::Building => {}
            Phase::Stopping => vm.state = State::Stopping,
            Phase::Live { domid, leases } => {
                (vm.state, vm.cpu_seconds) = host.domains.observe(host, domid);
                (vm.domid, vm.addresses) = (Some(DomId(domid)), leases);
            }
            Phase::Dead { death, .. } => (vm.state, vm.death) = (State::Dead, Some(death)),
            Phase::Forgotten => return None,
        }
        Some(vm)
    }

    /// A domain exists only if the bytes loaded into it had the plan's hashes.
    pub fn measure(&self, domid: u16, nonce: Nonce) -> Measurement {
        let plan = &self.plan;
        Measurement {
            nonce,
            tenant: plan.tenant.id,
            name: self.spec.name.clone(),
            domid: DomId(domid),
            role: plan.role,
            memory_mib: plan.memory_mib,
            vcpus: plan.vcpus,
            grub: self.spec.boot == Boot::Grub,
            agent: plan.agent.as_ref().map(|agent| agent.reference.sha256),
            stock: self.stock(),
            kernel: plan.kernel.reference.sha256,
            ramdisk: plan.ramdisk.as_ref().map(|ramdisk| ramdisk.reference.sha256),
            cmdline: plan.cmdline.clone(),
            disks: plan.disks.clone(),
            vifs: plan.vifs.clone(),
            vtpm: self.vtpm.as_ref().map(|vtpm| vtpm.endorsement.clone()),
        }
    }
}
