//! The TCP port. Only a leader answers, and only to members.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant, UNIX_EPOCH};

use ssc_cloud::{Pool, Request, Warrant};
use ssc_crypto::tls::Endpoint;
use ssc_crypto::{Nonce, PublicKey, SecretKey, Signed};
use ssc_proto::{Cause, Fault, wire};
use ssc_serving::{Hurried, Slots, arrivals, lock, origin};

use crate::election::Office;
use crate::leader::{Caller, Leader};

/// Connections that have yet to show a key: in all, and from one address.
const MAX_STRANGERS: usize = 512;
const MAX_STRANGERS_AT_ADDRESS: usize = 32;
const MAX_CONNECTIONS_OF_MEMBER: usize = 64;
/// For a whole handshake, and for each part of a reply.
const PATIENCE: Duration = Duration::from_secs(10);
/// It is used at once, but by another host's clock.
const WARRANT_LIFE: Duration = Duration::from_secs(600);

pub fn listen(listener: &TcpListener, (key, endpoint): (&SecretKey, &Endpoint), office: &Office) {
    let (strangers, at) = (Slots::new(MAX_STRANGERS), Slots::new(MAX_STRANGERS_AT_ADDRESS));
    let connections = Slots::new(MAX_CONNECTIONS_OF_MEMBER);
    for socket in arrivals(listener.incoming()) {
        let Some(leader) = lock(office).clone().filter(|it| it.term.lasts()) else { continue };
        let tuned = socket.set_nodelay(true).and(socket.set_write_timeout(Some(PATIENCE)));
        let Ok(peer) = tuned.and_then(|()| socket.peer_addr()) else { continue };
        let Some(slots) = strangers.try_take(()).zip(at.try_take(origin(peer.ip()))) else {
            continue;
        };
        let (key, endpoint, connections) = (key.clone(), endpoint.clone(), connections.clone());
        let _ = thread::Builder::new()
            .spawn(move || converse(&leader, (&key, &endpoint), &socket, slots, &connections));
    }
}

fn converse(
    leader: &Leader,
    (cloud, endpoint): (&SecretKey, &Endpoint),
    stream: &TcpStream,
    as_stranger: impl Sized,
    connections: &Arc<Slots<PublicKey>>,
) {
    let (keys, deadline) = (lock(&leader.books).keys(), Instant::now() + PATIENCE);
    let Ok((mut stream, key)) = endpoint.accept_any(Hurried { stream, deadline }, keys) else {
        return;
    };
    drop(as_stranger);
    let Some(_slot) = connections.try_take(key) else {
        let fault = Fault::new(Cause::OverLimit, "this host has too many connections");
        return wire::refuse(&mut stream, &fault);
    };
    let mut caller = Caller { key, connection: Nonce::fresh(), lease: None };
    // If this is lost, so is the first request.
    let _ = wire::reply(&mut stream, &());
    loop {
        stream.get_mut().deadline = Instant::now() + leader.host_lease();
        let Ok(call) = wire::accept(&mut stream) else { break };
        if let Err(fault) = answer(leader, cloud, &mut caller, call.op, &mut stream) {
            wire::refuse(&mut stream, &fault);
            // The host has not gone, so its last report stands for the rest of its lease.
            if matches!(fault.cause, Cause::Unreachable | Cause::NotEnrolled) {
                return;
            }
        }
    }
    lock(&leader.books).hang_up(key, caller.connection);
}

fn answer(
    leader: &Leader,
    cloud: &SecretKey,
    caller: &mut Caller,
    request: Request,
    stream: &mut (impl Read + Write),
) -> Result<(), Fault> {
    if !leader.term.lasts() {
        return Err(Fault::new(Cause::Unreachable, "this controller no longer leads"));
    }
    let member = lock(&leader.books).member(caller.key);
    let (host, pool) =
        member.ok_or_else(|| Fault::new(Cause::NotEnrolled, "this host has been removed"))?;
    match request {
        Request::Report(report) => {
            wire::reply(stream, &(leader.hear(caller, &host, report)?.as_millis() as u64))
        }
        Request::Hosts => wire::reply(stream, &leader.hosts()?),
        Request::Drain { host, drained } => wire::reply(stream, &leader.drain(&host, drained)?),
        Request::Tenants { host } => {
            let tenants = lock(&leader.books).tenants(&host)?;
            wire::reply(stream, &tenants)
        }
        Request::Warrant { tenant, errand } => {
            let absent = || Fault::new(Cause::NoUdom0, "the tenant has no dashboard running");
            let address = lock(&leader.books).dashboard_address(tenant).ok_or_else(absent)?;
            let expires = (UNIX_EPOCH.elapsed().unwrap_or_default() + WARRANT_LIFE).as_secs();
            wire::reply(
                stream,
                &(address, Signed::new(&Warrant { tenant, errand, expires }, cloud)),
            )
        }
        _ if pool != Pool::Dashboard => {
            Err(Fault::new(Cause::BadRequest, "only a dashboard host may speak of programs"))
        }
        Request::Place { program, demand } => {
            wire::reply(stream, &leader.place(&program, &demand)?)
        }
        Request::Address { host } => {
            let unknown = || Fault::new(Cause::WrongState, format!("{host} has no address"));
            let address = lock(&leader.books).report(&host)?.address.ok_or_else(unknown)?;
            wire::reply(stream, &address)
        }
        Request::Locate { program } => wire::reply(stream, &leader.locate(&program)?),
        Request::Release { program } => wire::reply(stream, &leader.release(&program)?),
    }
}
