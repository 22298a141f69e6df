//! The TCP port. Anyone may connect, so all that a connection can hold is bounded.

use std::io;
use std::net::{IpAddr, TcpListener, TcpStream};
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ssc_cloud::dashboard::FROM_TENANT;
use ssc_proto::domb::FromNode;
use ssc_proto::front::{PORT, Request};
use ssc_proto::node::Action;
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, Fault, RequestId, TenantId};
use ssc_serving::{Hurried, arrivals, keep_alive, origin};

use super::{Outcome, attestation_fault, cause, finish, value};
use crate::agent::Agent;
use crate::events::{Attempt, Source};
use crate::sync::{Slot, Slots, lock};

/// Connections that are not yet relays: in all, and from one address.
const MAX_CALLERS: usize = 128;
pub(super) const MAX_CALLERS_AT_ADDRESS: usize = 32;
/// Leaves some of the link's streams for the operator.
const MAX_LOGINS: usize = ssc_link::MAX_STREAMS / 2;
pub(super) const MAX_LOGINS_OF_TENANT: usize = MAX_LOGINS / 4;
/// Anyone may ask for a relay to any tenant, so no one address gets them all.
const MAX_RELAYS_AT_ADDRESS: usize = ssc_link::MAX_STREAMS * 3 / 4;
/// For the whole of a request, however it trickles in, and for each part of a reply.
const PATIENCE: Duration = Duration::from_secs(20);

struct Front {
    agent: Arc<Agent>,
    callers: Arc<Slots<()>>,
    callers_at: Arc<Slots<IpAddr>>,
    logins: Arc<Slots<()>>,
    logins_of: Arc<Slots<TenantId>>,
    relays: Arc<Slots<TenantId>>,
    relays_at: Arc<Slots<(TenantId, IpAddr)>>,
    /// The TPM is slow and serves one caller at a time, so each address has one place in its queue.
    tpm_turns: Arc<Slots<IpAddr>>,
}

/// domB itself limits those that lead to it.
type Relay = (UnixStream, Option<(Slot<TenantId>, Slot<(TenantId, IpAddr)>)>);

pub fn listen(agent: &Arc<Agent>, listener: &TcpListener) {
    let front = Arc::new(Front {
        agent: agent.clone(),
        callers: Slots::new(MAX_CALLERS),
        callers_at: Slots::new(MAX_CALLERS_AT_ADDRESS),
        logins: Slots::new(MAX_LOGINS),
        logins_of: Slots::new(MAX_LOGINS_OF_TENANT),
        relays: Slots::new(ssc_link::MAX_STREAMS),
        relays_at: Slots::new(MAX_RELAYS_AT_ADDRESS),
        tpm_turns: Slots::new(1),
    });
    for mut stream in arrivals(listener.incoming()) {
        let Ok(peer) = tune(&stream).and_then(|()| stream.peer_addr()) else { continue };
        let peer = origin(peer.ip());
        let Some(slots) = front.callers.try_take(()).zip(front.callers_at.try_take(peer)) else {
            // A new socket's buffer has room, so this cannot block.
            wire::refuse(&mut stream, &busy());
            continue;
        };
        let front = front.clone();
        let _ = thread::Builder::new().spawn(move || {
            let relay = front.answer(&mut stream, peer);
            drop(slots);
            relay.map(|(udom0, _slots)| ssc_link::splice(stream, udom0))
        });
    }
}

impl Front {
    fn answer(&self, stream: &mut TcpStream, peer: IpAddr) -> Option<Relay> {
        let deadline = Instant::now() + PATIENCE;
        let Call { id, op, .. } = wire::accept(&mut Hurried { stream: &*stream, deadline }).ok()?;
        let (action, claimed) = match &op {
            Request::Quote { .. } => (Action::Quote, None),
            Request::Peer { .. } => (Action::Migrate, None),
            Request::Enrol(_) => (Action::Enrol, None),
            Request::Errand(_) => (Action::Drain, None),
            Request::Challenge { tenant } => (Action::Login, Some(*tenant)),
            Request::Open { tenant, .. } => (Action::Login, Some(tenant.into())),
            Request::Relay { tenant } => (Action::Relay, Some(*tenant)),
        };
        let is_first_half = matches!(op, Request::Challenge { .. });
        let known = claimed.map(|id| lock(&self.agent.ledger).config().tenant(id).map(|_| id));
        let mut relay = None;
        // A stranger's id is 32 bytes of its own choosing, so it stays out of the log.
        let (tenant, outcome) = match known.transpose() {
            Ok(tenant) => (tenant, self.perform(id, op, peer, &mut relay)),
            Err(fault) => (None, Err(fault)),
        };
        if outcome.is_err() || !is_first_half {
            // Only domB's check of a ticket shows that the caller is who it says.
            let proven = tenant.filter(|_| action == Action::Login && outcome.is_ok());
            let source = proven.map_or(Source::Network(tenant), Source::Tenant);
            let attempt = Attempt { source, request: id, tenant, action, domid: None };
            self.agent.events.record(attempt, cause(&outcome));
        }
        finish(stream, outcome);
        relay
    }

    fn perform(
        &self,
        id: RequestId,
        request: Request,
        peer: IpAddr,
        relay: &mut Option<Relay>,
    ) -> Outcome {
        let agent = &self.agent;
        let pass_on = |tenant, request| {
            let _own = self.logins_of.try_take(tenant).ok_or_else(busy)?;
            let _any = self.logins.try_take(()).ok_or_else(busy)?;
            agent.ask_domb(id, &request).map(Some)
        };
        match request {
            Request::Quote { nonce } => {
                let _turn = self.tpm_turns.take(peer);
                agent.evidence(&nonce)
            }
            Request::Enrol(step) => {
                let _turn = self.tpm_turns.take(peer);
                value(agent.attester.enrol(step).map_err(attestation_fault)?)
            }
            Request::Challenge { tenant } => pass_on(tenant, FromNode::Challenge { tenant }),
            Request::Open { tenant, administrator, ticket, mandate } => {
                let dashboard = agent.has_dashboards();
                let open = FromNode::Open { tenant, administrator, ticket, mandate, dashboard };
                pass_on((&tenant).into(), open)
            }
            Request::Errand(warrant) => {
                *relay = Some((agent.send_on_errand(id, warrant)?, None));
                value(())
            }
            Request::Peer { passage } => {
                let (_any, mut domb) =
                    (self.logins.try_take(()).ok_or_else(busy)?, agent.open_domb()?);
                domb.set_read_timeout(Some(PATIENCE))?;
                wire::call::<()>(&mut domb, id, &FromNode::Peer { passage })?;
                *relay = Some((domb, None));
                value(())
            }
            Request::Relay { tenant } => {
                let slots =
                    self.relays.try_take(tenant).zip(self.relays_at.try_take((tenant, peer)));
                let slots = slots.ok_or_else(|| {
                    let detail = format!(
                        "your Udom0 takes {} connections, {MAX_RELAYS_AT_ADDRESS} from one \
                         address; close a console",
                        ssc_link::MAX_STREAMS
                    );
                    Fault::new(Cause::OverLimit, detail)
                })?;
                *relay = Some((agent.open_udom0(tenant, FROM_TENANT)?, Some(slots)));
                value(())
            }
        }
    }
}

fn busy() -> Fault {
    Fault::new(Cause::OverLimit, "the host has too many callers; try again in a moment")
}

/// Another host's front port.
pub(super) fn dial(address: IpAddr, patience: Duration) -> Result<TcpStream, Fault> {
    let peer = TcpStream::connect_timeout(&(address, PORT).into(), patience);
    peer.and_then(|peer| tune(&peer).map(|()| peer)).map_err(|error| {
        Fault::new(Cause::Unreachable, format!("this host cannot reach {address}: {error}"))
    })
}

fn tune(stream: &TcpStream) -> io::Result<()> {
    stream.set_nodelay(true)?;
    stream.set_write_timeout(Some(PATIENCE))?;
    keep_alive(stream)
}
