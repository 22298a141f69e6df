//! A Udom0's requests. It is hostile, and it speaks for the tenant that domB admitted it under.

use std::io::{self, Read, Write};
use std::os::unix::net::UnixStream;

use ssc_proto::checkpoint::StoreOp as Pieces;
use ssc_proto::node::{Action, Event, FromUdom0};
use ssc_proto::tenant::StoreOp;
use ssc_proto::wire::Call;
use ssc_proto::{Cause, Fault, RequestId, TenantId};

use super::{Outcome, accept, cause, done, finish, value};
use crate::agent::Agent;
use crate::events::{Attempt, Source};
use crate::network;
use crate::sync::{Slot, lock};

/// Several times the longest request, and little even with every stream of every link in use.
pub(super) const MAX_REQUEST: usize = 4 << 10;

pub fn answer(agent: &Agent, tenant: TenantId, mut stream: UnixStream) {
    let Some(Call { id, op, .. }) = accept(&mut stream, MAX_REQUEST) else { return };
    let outcome = match op {
        FromUdom0::Record(event) => done(take_report(agent, tenant, id, event)),
        FromUdom0::Store(op) => store_and_record(agent, tenant, id, op, &mut stream),
    };
    finish(&mut stream, outcome);
}

pub(super) fn store_and_record(
    agent: &Agent,
    tenant: TenantId,
    id: RequestId,
    op: StoreOp,
    stream: &mut UnixStream,
) -> Outcome {
    let (action, turn) = (action(&op), Some(agent.storage_turns.take(tenant)));
    let outcome = store(agent, tenant, op, InTurn { stream, turn });
    // An image that was cached already is the only request to end in `false`.
    if outcome != value(false) {
        record(agent, tenant, id, Event { action, domid: None, cause: cause(&outcome) });
    }
    outcome
}

fn store(agent: &Agent, tenant: TenantId, op: StoreOp, mut stream: InTurn) -> Outcome {
    lock(&agent.ledger).config().tenant(tenant)?;
    let (shelf, stream) = (agent.shelf(tenant), &mut stream);
    match op {
        StoreOp::Account => value(lock(&agent.ledger).account(tenant)?),
        StoreOp::Audit => value(agent.audit.read(tenant)?),
        StoreOp::PutImage { name, size } if shelf.has_image(name, size) => value(false),
        StoreOp::PutImage { name, size } => done(shelf.put_image(name, size, stream)),
        StoreOp::GetImage { name } => super::domb::send(shelf.image(name)?, u64::MAX, stream),
        StoreOp::Uplink => {
            let uplink = lock(&agent.ledger).config().host()?.uplink.clone();
            value(network::own_address(&uplink)?)
        }
        StoreOp::Prefer(leases) => {
            lock(&agent.ledger).prefer(tenant, &leases);
            value(())
        }
        StoreOp::Volumes => value(shelf.volumes()?),
        StoreOp::Create { name, size } => done(shelf.create(&name, size)),
        StoreOp::Import { name, size, origin, replace } => {
            done(shelf.import(&name, size, origin, replace, stream))
        }
        StoreOp::Export { name } => shelf.export(&name, stream).map(|()| None),
        StoreOp::Resize { name, size } => done(shelf.resize(&name, size)),
        StoreOp::Delete { name } => done(shelf.delete(&name)),
        StoreOp::Open { name, writable } => shelf.open(&name, writable, stream).map(|()| None),
        StoreOp::Rename { from, to, origin } => done(shelf.rename(&from, &to, origin)),
        StoreOp::Checkpoints(op) => match op {
            Pieces::List => value(shelf.pieces()?),
            Pieces::Put(piece) => done(shelf.put_piece(piece, stream)),
            Pieces::Get { piece, most } => super::domb::send(shelf.piece(piece)?, most, stream),
            Pieces::Delete(piece) => done(shelf.delete_piece(piece)),
        },
    }
}

/// Holds a tenant's turn up to the first reply. By then the work under the ledger's lock is done,
/// and a transfer must not keep the tenant's other requests waiting.
struct InTurn<'a> {
    stream: &'a mut UnixStream,
    turn: Option<Slot<TenantId>>,
}

impl Read for InTurn<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        self.stream.read(buffer)
    }
}

impl Write for InTurn<'_> {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.turn = None;
        self.stream.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.stream.flush()
    }
}

fn action(op: &StoreOp) -> Action {
    match op {
        StoreOp::Account | StoreOp::Audit | StoreOp::Prefer(_) => Action::Account,
        StoreOp::PutImage { .. } => Action::Upload,
        StoreOp::GetImage { .. } | StoreOp::Uplink => Action::Migrate,
        StoreOp::Volumes => Action::VolumeList,
        StoreOp::Create { .. } => Action::VolumeCreate,
        StoreOp::Import { .. } => Action::VolumeImport,
        StoreOp::Export { .. } => Action::VolumeExport,
        StoreOp::Resize { .. } => Action::VolumeResize,
        StoreOp::Delete { .. } => Action::VolumeDelete,
        StoreOp::Open { .. } => Action::VolumeOpen,
        StoreOp::Rename { .. } => Action::VolumeRename,
        StoreOp::Checkpoints(Pieces::List | Pieces::Get { .. }) => Action::List,
        StoreOp::Checkpoints(_) => Action::Checkpoint,
    }
}

/// A Udom0 cannot put words in the operator's mouth, or events in another tenant's history.
fn take_report(agent: &Agent, tenant: TenantId, id: RequestId, event: Event) -> Result<(), Fault> {
    use Action::*;
    let (Create | List | Attest | Console | Pause | Unpause | Shutdown | Reboot | Destroy | Logout
    | Service | Administrators) = event.action
    else {
        let detail = format!("{} is not for a Udom0 to report", event.action);
        return Err(Fault::new(Cause::BadRequest, detail));
    };
    let is_foreign = |domid| {
        lock(&agent.ledger).domain(domid).is_some_and(|domain| domain.admission.tenant != tenant)
    };
    let domid = event.domid.filter(|domid| !is_foreign(*domid));
    record(agent, tenant, id, Event { domid, ..event });
    Ok(())
}

fn record(agent: &Agent, tenant: TenantId, request: RequestId, event: Event) {
    let (source, action) = (Source::Tenant(tenant), event.action);
    let attempt = Attempt { source, request, tenant: Some(tenant), action, domid: event.domid };
    agent.events.record(attempt, event.cause);
}
