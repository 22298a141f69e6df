//! The agent's shared state, and its life from start to housekeeping.
//!
//! Locks nest in this order: a domain's or a tenant's turn, `network`, `ledger`. None is held
//! across a call to domB, which calls back while it is being waited on.

use std::collections::HashMap;
use std::io;
use std::net::TcpListener;
use std::os::unix::net::UnixListener;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock};
use std::thread;
use std::time::{Duration, Instant};

use ssc_attest::host::Attester;
use ssc_link::Link;
use ssc_proto::domb::HostInfo;
use ssc_proto::{DomId, Fault, TenantId};

use crate::audit::Audit;
use crate::events::Events;
use crate::ledger::Ledger;
use crate::loopdev::Loop;
use crate::machine::Machine;
use crate::network::{Network, Plan};
use crate::offers::Offers;
use crate::serve;
use crate::storage::{self, Shelf};
use crate::sync::{Slots, lock};

const HOUSEKEEPING: Duration = Duration::from_secs(2);
/// A `Release` can be lost with a link, while domB still lists the domain for a moment longer.
const AUDIT: Duration = Duration::from_secs(60);

pub struct Agent {
    pub(crate) machine: Box<dyn Machine>,
    pub(crate) attester: Attester,
    pub(crate) events: Events,
    pub(crate) audit: Audit,
    /// The file is there while the host is in a cloud.
    pub(crate) invitation: PathBuf,
    pub(crate) ledger: Mutex<Ledger>,
    pub(crate) network: Mutex<Network>,
    /// No other lock is taken under it.
    pub(crate) offers: Mutex<Offers>,
    /// To domB and to each Udom0.
    pub(crate) links: Mutex<HashMap<DomId, Link>>,
    /// Keeps a domain's `Plug`, `Release` and changes of share from overlapping.
    pub(crate) turns: Arc<Slots<DomId>>,
    /// Lets one of a tenant's requests for storage at a time compete for `ledger`.
    pub(crate) storage_turns: Arc<Slots<TenantId>>,
    /// Spaces out each tenant's reports of trouble.
    pub(crate) trouble_turns: Arc<Slots<TenantId>>,
    /// domB's first answer, for the parts that cannot change during a boot.
    pub(crate) host: OnceLock<HostInfo>,
}

impl Agent {
    /// `state` outlives the host's boot, and `run` must not.
    pub fn open(machine: Box<dyn Machine>, state: &Path, run: &Path) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            machine,
            attester: Attester::new(&state.join("attest")),
            events: Events::new(state),
            audit: Audit::new(state),
            invitation: state.join("invitation.json"),
            ledger: Mutex::new(Ledger::open(state, run)?),
            network: Mutex::new(Network::new(run)),
            offers: Mutex::new(Offers::open(state)?),
            links: Mutex::default(),
            turns: Slots::new(1),
            storage_turns: Slots::new(1),
            trouble_turns: Slots::new(1),
            host: OnceLock::new(),
        }))
    }

    /// Takes over from any earlier run and starts serving. Returns once domB has answered.
    pub fn start(self: &Arc<Self>, front: TcpListener, admin: UnixListener) {
        if let Err(error) = self.sweep_storage() {
            eprintln!("cannot tidy the storage: {error}");
        }
        let plugged = lock(&self.ledger)
            .domains()
            .iter()
            .filter(|domain| domain.plugged)
            .map(|domain| domain.admission.domid)
            .collect::<Vec<_>>();
        for domid in plugged {
            if let Err(fault) = lock(&self.ledger).seize(domid) {
                eprintln!("cannot lock domain {domid}'s volumes again: {}", fault.cause);
            }
        }
        if let Err(error) = self.with_network(Network::resume) {
            eprintln!("cannot restore the network: {error}");
        }
        if let Err(error) = self.mend_links() {
            eprintln!("cannot offer a link: {error}");
        }
        // The operator is served even while domB is silent.
        let agent = self.clone();
        thread::spawn(move || serve::admin::listen(&agent, &admin));
        while self.host.get().is_none() {
            if let Err(fault) = self.mend_links().map_err(Fault::from).and_then(|()| self.greet()) {
                eprintln!("waiting for domB: {fault}");
                thread::sleep(HOUSEKEEPING);
            }
        }
        let agent = self.clone();
        thread::spawn(move || serve::front::listen(&agent, &front));
        let agent = self.clone();
        thread::spawn(move || agent.keep_reporting());
    }

    /// Brings back links and DHCP servers that have ended, and frees what vanished domains held.
    pub fn keep_house(self: &Arc<Self>) -> ! {
        let (mut last_trouble, mut audit_due) = (None, Instant::now() + AUDIT);
        loop {
            thread::sleep(HOUSEKEEPING);
            lock(&self.ledger).prune_locks();
            if !lock(&self.links).contains_key(&self.machine.domb()) {
                audit_due = Instant::now();
            }
            let mut outcome = self.mend_links().map_err(Fault::from);
            if Instant::now() >= audit_due {
                outcome = outcome.and(self.audit().map(|()| audit_due = Instant::now() + AUDIT));
            }
            let trouble = outcome.and(self.with_network(Network::revive)).err();
            if let Some(fault) = trouble.as_ref().filter(|_| trouble != last_trouble) {
                eprintln!("housekeeping: {fault}");
            }
            last_trouble = trouble;
        }
    }

    pub(crate) fn shelf(&self, tenant: TenantId) -> Shelf<'_> {
        Shelf { ledger: &self.ledger, tenant }
    }

    /// Does nothing before `host init`, when there can be no network.
    pub(crate) fn with_network(
        &self,
        work: impl FnOnce(&mut Network, &Plan) -> io::Result<()>,
    ) -> Result<(), Fault> {
        let mut network = lock(&self.network);
        let plan = Plan::of(&lock(&self.ledger), self.invitation.exists());
        Ok(plan.map_or(Ok(()), |plan| work(&mut network, &plan))?)
    }

    /// Clears away the uploads and loop devices that an earlier run left half made.
    fn sweep_storage(&self) -> io::Result<()> {
        let ledger = lock(&self.ledger);
        let Some(host) = &ledger.config().host else { return Ok(()) };
        storage::sweep(&host.storage)?;
        let mut strays = Loop::within(&host.storage)?;
        strays.retain(|device| ledger.attachments().iter().all(|known| known.device != *device));
        Loop::detach(&strays)
    }
}
