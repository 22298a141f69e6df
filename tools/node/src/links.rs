//! The links to domB and to each Udom0.

use std::io::{self, Write};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ssc_cloud::dashboard::FROM_TENANT;
use ssc_proto::domb::{self, FromNode, Role};
use ssc_proto::node::Admission;
use ssc_proto::{Cause, DomId, Fault, RequestId, TenantId, wire};

use crate::agent::Agent;
use crate::ledger::Domain;
use crate::serve;
use crate::sync::lock;

const ANSWER: Duration = Duration::from_secs(60);
/// For building or destroying a domain.
const WORK: Duration = Duration::from_secs(300);

impl Agent {
    /// Offers a link to domB and to each running Udom0 that has none.
    pub(crate) fn mend_links(self: &Arc<Self>) -> io::Result<()> {
        let mut outcome = self.link(self.machine.domb(), serve::domb::answer);
        let is_udom0 = |domain: &&Domain| domain.plugged && domain.admission.role == Role::Udom0;
        let udom0s: Vec<_> = (lock(&self.ledger).domains().iter().filter(is_udom0))
            .map(|domain| domain.admission.clone())
            .collect();
        for udom0 in udom0s {
            let _turn = self.turns.take(udom0.domid);
            if lock(&self.ledger).domain(udom0.domid).is_some() {
                outcome = outcome.and(self.link_udom0(&udom0));
            }
        }
        outcome
    }

    /// The caller has the domain's turn.
    pub(crate) fn link_udom0(self: &Arc<Self>, udom0: &Admission) -> io::Result<()> {
        let &Admission { domid, tenant, dashboard, .. } = udom0;
        let answer = if dashboard { serve::dashboard::answer } else { serve::udom0::answer };
        self.link(domid, move |agent, stream| answer(agent, tenant, stream))
    }

    fn link(
        self: &Arc<Self>,
        peer: DomId,
        answer: impl Fn(&Arc<Self>, UnixStream) + Send + Sync + 'static,
    ) -> io::Result<()> {
        if lock(&self.links).contains_key(&peer) {
            return Ok(());
        }
        let (link, incoming) = self.machine.offer(peer)?;
        lock(&self.links).insert(peer, link);
        let agent = self.clone();
        let serving = thread::Builder::new().spawn(move || {
            let server = agent.clone();
            incoming.serve(move |stream| answer(&server, stream));
            agent.unlink(peer);
        });
        serving.map(drop).inspect_err(|_| self.unlink(peer))
    }

    pub(crate) fn unlink(&self, peer: DomId) {
        // It stays listed until it has closed, since a new offer would use the same xenstore nodes.
        let link = lock(&self.links).get(&peer).cloned();
        if let Some(link) = link {
            link.close();
            lock(&self.links).remove(&peer);
        }
    }

    fn open_stream(&self, peer: DomId) -> Option<UnixStream> {
        lock(&self.links).get(&peer)?.open().ok()
    }

    /// A dashboard is told whose stream it is. Any other Udom0 takes only its tenant's.
    pub(crate) fn open_udom0(&self, tenant: TenantId, from: u8) -> Result<UnixStream, Fault> {
        let newest = (lock(&self.ledger).domains_of(tenant))
            .filter(|domain| domain.admission.role == Role::Udom0)
            .last()
            .map(|domain| (domain.admission.domid, domain.admission.dashboard))
            .filter(|(_, dashboard)| *dashboard || from == FROM_TENANT);
        let absent =
            || Fault::new(Cause::NoUdom0, "you have no Udom0 on this host; run `ssc login`");
        let (domid, dashboard) = newest.ok_or_else(absent)?;
        let mut stream = self.open_stream(domid).ok_or_else(absent)?;
        if dashboard {
            stream.write_all(&[from])?;
        }
        Ok(stream)
    }

    pub(crate) fn open_domb(&self) -> Result<UnixStream, Fault> {
        self.open_stream(self.machine.domb()).ok_or_else(|| {
            Fault::new(Cause::Unreachable, "the host's link to domB is down; try again")
        })
    }

    /// Leaves all that follows the request to domB and the caller.
    pub(crate) fn relay_to_domb(
        &self,
        id: RequestId,
        op: FromNode,
        caller: &UnixStream,
    ) -> Result<(), Fault> {
        let mut domb = self.open_domb()?;
        wire::send(&mut domb, &wire::Call { version: wire::VERSION, id, op })?;
        Ok(ssc_link::splice(caller.try_clone()?, domb)?)
    }

    pub(crate) fn ask_domb<T: DeserializeOwned>(
        &self,
        id: RequestId,
        request: &FromNode,
    ) -> Result<T, Fault> {
        let patience = match request {
            FromNode::Info | FromNode::List | FromNode::Challenge { .. } => ANSWER,
            FromNode::Agreements | FromNode::Report { .. } => ANSWER,
            FromNode::Open { .. } | FromNode::Evict { .. } | FromNode::ReleaseMtsd { .. } => WORK,
            FromNode::Park { .. } | FromNode::Resume { .. } | FromNode::Peer { .. } => WORK,
            FromNode::Drain { grace_seconds } => {
                WORK + Duration::from_secs((*grace_seconds).into())
            }
        };
        let mut stream = self.open_domb()?;
        stream.set_read_timeout(Some(patience))?;
        stream.set_write_timeout(Some(patience))?;
        wire::call(&mut stream, id, request)
    }

    /// The agent's first words to domB.
    pub(crate) fn greet(&self) -> Result<(), Fault> {
        let host = self.ask_domb(RequestId::fresh(), &FromNode::Info)?;
        self.audit()?;
        self.host.get_or_init(|| host);
        Ok(())
    }

    /// Releases the domains whose end went unheard.
    pub(crate) fn audit(&self) -> Result<(), Fault> {
        // Taken before domB's list, so that a domain admitted in between is not thought gone.
        let admitted = || -> Vec<_> {
            let ledger = lock(&self.ledger);
            ledger
                .domains()
                .iter()
                .map(|domain| (domain.admission.domid, domain.admitted))
                .collect()
        };
        let mut gone = admitted();
        let alive: Vec<domb::Domain> = self.ask_domb(RequestId::fresh(), &FromNode::List)?;
        // A restarted SD has its old domid, and a later time of admission.
        let still = admitted();
        gone.retain(|entry| {
            still.contains(entry) && alive.iter().all(|live| live.domid != entry.0)
        });
        for (domid, _) in gone {
            // A failure is logged where it happens, and must not keep the host from serving.
            let _ = self.release(domid);
        }
        Ok(())
    }
}
