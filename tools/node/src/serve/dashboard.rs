//! A dashboard's requests. It speaks for the tenant that domB admitted it under, and for no other.

use std::os::unix::net::UnixStream;
use std::time::Duration;

use ssc_cloud::Program;
use ssc_cloud::dashboard::{MAX_BOOKS, Request};
use ssc_proto::wire::{self, Call};
use ssc_proto::{RequestId, TenantId};

use super::{Outcome, accept, done, finish, front, udom0};
use crate::agent::Agent;
use crate::sync::lock;

const DIAL_TIME: Duration = Duration::from_secs(10);
/// So that no tenant uses up the journal's rate limit.
pub(super) const TROUBLE_REST: Duration = Duration::from_millis(200);

pub fn answer(agent: &Agent, tenant: TenantId, mut stream: UnixStream) {
    let Some(Call { id, op, .. }) = accept(&mut stream, wire::MAX_MESSAGE) else { return };
    let outcome = perform(agent, tenant, id, op, &mut stream);
    finish(&mut stream, outcome);
}

fn perform(
    agent: &Agent,
    tenant: TenantId,
    id: RequestId,
    request: Request,
    stream: &mut UnixStream,
) -> Outcome {
    let name = lock(&agent.ledger).config().tenant(tenant)?.name.clone();
    let program = Program { tenant, name: "dashboard".parse().expect("it is a name") };
    let ask = |request| agent.ask_controller(&request).map(Some);
    match request {
        Request::Store(op) => udom0::store_and_record(agent, tenant, id, op, stream),
        Request::Place(demand) => ask(ssc_cloud::Request::Place { program, demand }),
        Request::Release => ask(ssc_cloud::Request::Release { program }),
        Request::Address { host } => ask(ssc_cloud::Request::Address { host }),
        Request::Dial { address } => {
            let peer = front::dial(address, DIAL_TIME)?;
            wire::reply(stream, &())?;
            let _ = ssc_link::splice(stream.try_clone()?, peer);
            Ok(None)
        }
        Request::LoadBooks => {
            let books = agent.shelf(tenant).books()?;
            wire::reply(stream, &())?;
            Ok(wire::write_frame(stream, &books).map(|()| None)?)
        }
        Request::StoreBooks => {
            done(agent.shelf(tenant).keep_books(&wire::read_frame(stream, MAX_BOOKS)?))
        }
        Request::Trouble { host, cause } => {
            let _turn = agent.trouble_turns.take(tenant);
            eprintln!("{name}'s dashboard cannot use {host}: {cause} (request {id})");
            std::thread::sleep(TROUBLE_REST);
            done(Ok(()))
        }
    }
}
