//! A tenant's VM: a name, a specification, and a domain for each time that it boots.
//!
//! ```text
//! Building -> Live -> Stopping -> Dead        (kept, to be explained)
//!    ^                 | | \---> Forgotten   (destroyed by its tenant, or never built)
//!    |-----restart-----/ \-----> Parked      (by the operator)
//!    \-----resume------------------/
//! ```

mod life;

use std::sync::{Arc, Condvar, Mutex, OnceLock, PoisonError, mpsc};
use std::time::{Duration, Instant};

use ssc_crypto::{Nonce, Signed};
use ssc_init::lock;
use ssc_proto::domb::Role;
use ssc_proto::migrate::Verdict;
use ssc_proto::mtsd::Manifest;
use ssc_proto::spec::{Action, Boot, Measurement, Service, Spec};
use ssc_proto::tenant::{self, Death, Lease, State};
use ssc_proto::{Cause, DomId, Fault, Name};

use crate::console::Terminal;
use crate::host::{Host, Tenant};
use crate::moves::target::Claim;
use crate::plan::Plan;
use crate::registry::Signal;
use crate::saves::arrival::Origin;
use crate::saves::parking::Parked;
use crate::saves::turn::Turns;
use crate::vtpm::Vtpm;
pub use life::{await_monitors, needed_traps};

const TEARDOWN_TIME: Duration = Duration::from_secs(240);

#[derive(Clone)]
pub enum Phase {
    Building,
    Live { domid: u16, leases: Vec<Lease> },
    Stopping,
    Parked(Parked),
    Dead { death: Death, at: Instant },
    Forgotten,
}

#[derive(Clone)]
pub struct Status {
    pub phase: Phase,
    pub restarts: u32,
    /// The domid that it had last.
    pub latest: Option<u16>,
    /// None if that domain was booted.
    pub origin: Option<Origin>,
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
    pub spec: Spec,
    pub vtpm: OnceLock<Vtpm>,
    /// Set while it is a whole copy from another host, and waits to be claimed.
    pub claims: Mutex<Option<mpsc::Sender<Claim>>>,
    /// Set once it is another host's. It is let out only after the VM's end.
    pub token: OnceLock<Signed<Verdict>>,
    pub turns: Turns,
    /// The domain whose writes Xen is logging between checkpoints, and the latest of those.
    pub logged_since: Mutex<Option<(u16, Nonce)>>,
    instance: Nonce,
    status: Mutex<Status>,
    changed: Condvar,
}

impl Vm {
    pub fn new(host: &Host, tenant: &'static Tenant, spec: Spec) -> Result<Arc<Self>, Fault> {
        spec.check()?;
        let vtpm = spec.vtpm.then(|| Vtpm::of(host, tenant, &spec.name, None)).transpose()?;
        Self::planned(Plan::of(&host.release, tenant, &spec, None)?, spec, vtpm, Nonce::fresh())
    }

    /// For the manifest of an `Arrival`, which has checked it.
    pub fn that_has_run(
        host: &Host,
        tenant: &'static Tenant,
        spec: Spec,
        instance: Nonce,
    ) -> Result<Arc<Self>, Fault> {
        Self::planned(Plan::of(&host.release, tenant, &spec, None)?, spec, None, instance)
    }

    /// A parked VM has kept its own.
    pub fn import_vtpm(&self, host: &Host, state: &[u8], force: bool) -> Result<(), Fault> {
        if self.spec.vtpm && self.vtpm.get().is_none() {
            let vtpm = Vtpm::of(host, self.plan.tenant, self.name(), Some((state, force)))?;
            self.vtpm.get_or_init(|| vtpm);
        }
        Ok(())
    }

    /// An MTSD, which restarts however it ends.
    pub fn mutual(
        host: &Host,
        tenant: &'static Tenant,
        manifest: &Manifest,
    ) -> Result<Arc<Self>, Fault> {
        let spec = Spec::of_service(manifest.image.name(), manifest.image.name(), Action::Restart);
        let spec = Spec { role: Role::Mtsd, memory_mib: manifest.memory_mib, ..spec };
        Self::planned(
            Plan::of(&host.release, tenant, &spec, Some(manifest))?,
            spec,
            None,
            Nonce::fresh(),
        )
    }

    fn planned(
        plan: Plan,
        spec: Spec,
        vtpm: Option<Vtpm>,
        instance: Nonce,
    ) -> Result<Arc<Self>, Fault> {
        Ok(Arc::new(Self {
            terminal: Terminal::default(),
            signal: Signal::new()?,
            instance,
            spec,
            plan,
            vtpm: vtpm.map(OnceLock::from).unwrap_or_default(),
            claims: Mutex::default(),
            token: OnceLock::new(),
            turns: Turns::default(),
            logged_since: Mutex::default(),
            status: Mutex::new(Status {
                phase: Phase::Building,
                restarts: 0,
                latest: None,
                origin: None,
            }),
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

    fn update<T>(&self, change: impl FnOnce(&mut Status) -> T) -> T {
        let outcome = change(&mut lock(&self.status));
        self.changed.notify_all();
        outcome
    }

    /// Does nothing unless the VM has this domid, which it then keeps until `work` is done.
    pub fn while_live<T>(&self, domid: u16, work: impl FnOnce() -> T) -> Option<T> {
        let status = lock(&self.status);
        matches!(status.phase, Phase::Live { domid: own, .. } if own == domid).then(work)
    }

    pub fn status(&self) -> Status {
        lock(&self.status).clone()
    }

    /// Returns whether `holds` came true within `patience`.
    pub fn wait(&self, patience: Duration, holds: impl Fn(&Status) -> bool) -> bool {
        let waited = self.changed.wait_timeout_while(lock(&self.status), patience, |s| !holds(s));
        !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
    }

    /// As [`Self::wait`], for as long as a teardown may take.
    pub fn await_teardown(&self, holds: impl Fn(&Status) -> bool) -> bool {
        self.wait(TEARDOWN_TIME, holds)
    }

    pub fn domid(&self) -> Result<u16, Fault> {
        let not = |what| Fault::new(Cause::WrongState, format!("{} {what}", self.spec.name));
        match self.status().phase {
            Phase::Live { domid, .. } => Ok(domid),
            Phase::Building => Err(not("is being built: try again in a moment")),
            Phase::Parked(_) => Err(not("has been parked by the operator")),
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
            vtpm: self.spec.vtpm,
        };
        match phase {
            Phase::Building if lock(&self.claims).is_some() => vm.state = State::Arriving,
            Phase::Building => {}
            Phase::Stopping => vm.state = State::Stopping,
            Phase::Parked(_) => vm.state = State::Parked,
            Phase::Live { domid, leases } => {
                (vm.state, vm.cpu_seconds) = host.domains.observe(host, domid);
                (vm.domid, vm.addresses) = (Some(DomId(domid)), leases);
            }
            Phase::Dead { death, .. } => (vm.state, vm.death) = (State::Dead, Some(death)),
            Phase::Forgotten => return None,
        }
        Some(vm)
    }

    /// A domain exists only if the bytes loaded into it had the plan's hashes, or were a whole save.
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
            vtpm: self.vtpm.get().map(|vtpm| vtpm.endorsement.clone()),
            parkable: self.spec.parking.is_some(),
            restored: self.status().origin.map(|origin| origin.save),
        }
    }
}
