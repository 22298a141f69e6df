//! A Udom0's requests. It is hostile, and it speaks for the tenant that domB admitted it under.

use std::os::unix::net::UnixStream;

use ssc_proto::node::{Action, Event, FromUdom0};
use ssc_proto::tenant::StoreOp;
use ssc_proto::wire::Call;
use ssc_proto::{Cause, Fault, RequestId, TenantId};

use super::{Outcome, accept, cause, done, finish, value};
use crate::agent::Agent;
use crate::events::{Attempt, Source};
use crate::sync::lock;

pub fn answer(agent: &Agent, tenant: TenantId, mut stream: UnixStream) {
    let Some(Call { id, op, .. }) = accept(&mut stream) else { return };
    let outcome = match op {
        FromUdom0::Record(event) => done(take_report(agent, tenant, id, event)),
        FromUdom0::Store(op) => {
            let action = action(&op);
            let outcome = store(agent, tenant, op, &mut stream);
            // An image that was cached already is the only request to end in `false`.
            if outcome != value(false) {
                record(agent, tenant, id, Event { action, domid: None, cause: cause(&outcome) });
            }
            outcome
        }
    };
    finish(&mut stream, outcome);
}

fn store(agent: &Agent, tenant: TenantId, op: StoreOp, stream: &mut UnixStream) -> Outcome {
    lock(&agent.ledger).config().tenant(tenant)?;
    let shelf = agent.shelf(tenant);
    match op {
        StoreOp::Account => value(lock(&agent.ledger).account(tenant)?),
        StoreOp::PutImage { name, size } if shelf.has_image(name, size) => value(false),
        StoreOp::PutImage { name, size } => done(shelf.put_image(name, size, stream)),
        StoreOp::Volumes => value(shelf.volumes()?),
        StoreOp::Create { name, size } => done(shelf.create(&name, size)),
        StoreOp::Import { name, size, origin, replace } => {
            done(shelf.import(&name, size, origin, replace, stream))
        }
        StoreOp::Export { name } => shelf.export(&name, stream).map(|()| None),
        StoreOp::Resize { name, size } => done(shelf.resize(&name, size)),
        StoreOp::Delete { name } => done(shelf.delete(&name)),
    }
}

fn action(op: &StoreOp) -> Action {
    match op {
        StoreOp::Account => Action::Account,
        StoreOp::PutImage { .. } => Action::Upload,
        StoreOp::Volumes => Action::VolumeList,
        StoreOp::Create { .. } => Action::VolumeCreate,
        StoreOp::Import { .. } => Action::VolumeImport,
        StoreOp::Export { .. } => Action::VolumeExport,
        StoreOp::Resize { .. } => Action::VolumeResize,
        StoreOp::Delete { .. } => Action::VolumeDelete,
    }
}

/// A Udom0 cannot put words in the operator's mouth, or events in another tenant's history.
fn take_report(agent: &Agent, tenant: TenantId, id: RequestId, event: Event) -> Result<(), Fault> {
    use Action::*;
    let (Create | List | Attest | Console | Pause | Unpause | Shutdown | Reboot | Destroy | Logout) =
        event.action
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
