//! The TCP port. Only a leader answers, and only to members.

use std::io::{Read, Write};
use std::net::{TcpListener, TcpStream};
use std::sync::Arc;
use std::thread;
use std::time::{Duration, Instant};

use ssc_cloud::{Pool, Request};
use ssc_crypto::tls::Endpoint;
use ssc_crypto::{Nonce, PublicKey};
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

pub fn listen(listener: &TcpListener, endpoint: &Endpoint, office: &Office) {
    let (strangers, at) = (Slots::new(MAX_STRANGERS), Slots::new(MAX_STRANGERS_AT_ADDRESS));
    let connections = Slots::new(MAX_CONNECTIONS_OF_MEMBER);
    for socket in arrivals(listener.incoming()) {
        let Some(leader) = lock(office).clone().filter(|it| it.term.lasts()) else { continue };
        let tuned = socket.set_nodelay(true).and(socket.set_write_timeout(Some(PATIENCE)));
        let Ok(peer) = tuned.and_then(|()| socket.peer_addr()) else { continue };
        let Some(slots) = strangers.try_take(()).zip(at.try_take(origin(peer.ip()))) else {
            continue;
        };
        let (endpoint, connections) = (endpoint.clone(), connections.clone());
        let _ = thread::Builder::new()
            .spawn(move || converse(&leader, &endpoint, &socket, slots, &connections));
    }
}

fn converse(
    leader: &Leader,
    endpoint: &Endpoint,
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
        if let Err(fault) = answer(leader, &mut caller, call.op, &mut stream) {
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
        _ if pool != Pool::Dashboard => {
            Err(Fault::new(Cause::BadRequest, "only a dashboard host may speak of programs"))
        }
        Request::Place { program, demand } => {
            wire::reply(stream, &leader.place(&program, &demand)?)
        }
        Request::Locate { program } => wire::reply(stream, &leader.locate(&program)?),
        Request::Release { program } => wire::reply(stream, &leader.release(&program)?),
    }
}
