//! One tenant's excess costs only that tenant.

use std::time::Instant;

use ssc_cloud::dashboard::Request::Trouble;
use ssc_crypto::{SecretKey, Signed};

use super::*;
use crate::serve::dashboard::{self, TROUBLE_REST};
use crate::serve::front::MAX_LOGINS_OF_TENANT;
use crate::serve::udom0::MAX_REQUEST;

fn send(stream: &mut impl Write, op: &impl Serialize) {
    wire::send(stream, &Call { version: wire::VERSION, id: RequestId::fresh(), op }).unwrap();
}

#[test]
fn a_tenants_stalled_logins_leave_room_for_anothers() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let signer = SecretKey::generate();
    let administrator = Some(signer.public());
    let stall = |_| {
        let ticket =
            front::Ticket { domb: ALICE, challenge: Nonce::fresh(), nonce: Nonce::fresh() };
        let ticket = Signed::new(&ticket, &signer);
        let mut stream = TcpStream::connect(host.front).unwrap();
        send(
            &mut stream,
            &front::Request::Open { tenant: ALICE, administrator, ticket, mandate: None },
        );
        stream
    };
    let _stalled: Vec<_> = (0..MAX_LOGINS_OF_TENANT).map(stall).collect();
    assert!(comes_true(SOON, || lock(&host.peers.logins).len() == MAX_LOGINS_OF_TENANT));
    assert!(lock(&host.peers.logins).iter().all(|(signer, _)| *signer == administrator));
    assert_eq!(cause(host.challenge(ALICE, RequestId::fresh())), Cause::OverLimit);
    host.challenge(BOB, RequestId::fresh()).unwrap();
}

#[test]
fn a_flood_of_refused_relays_silences_no_other_tenants_events() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    for _ in 0..500 {
        host.relay(ALICE).unwrap_err();
    }
    assert_eq!(cause(host.relay(BOB)), Cause::NoUdom0);
    let events = host.events(None);
    assert!(events.len() < 500);
    assert_eq!(events.last().unwrap().tenant.as_deref(), Some("bob"));
}

#[test]
fn a_tenant_waits_only_for_its_own_turn_and_a_transfer_gives_it_up() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let alice = host.boot(ALICE, 2, Role::Udom0).tenant;
    host.boot(BOB, 3, Role::Udom0);
    let turn = host.agent.storage_turns.take(alice);
    let mut upload = host.peers.open(DomId(2)).unwrap();
    send(&mut upload, &FromUdom0::Store(StoreOp::PutImage { name: Digest([4; 32]), size: 6 }));
    host.store::<Account>(3, StoreOp::Account).unwrap();
    upload.set_read_timeout(Some(Duration::from_millis(200))).unwrap();
    assert_eq!(cause(wire::outcome::<bool>(&mut upload)), Cause::Unreachable);

    drop(turn);
    upload.set_read_timeout(Some(SOON)).unwrap();
    assert_eq!(wire::outcome(&mut upload), Ok(true));
    assert_eq!(host.store::<Account>(2, StoreOp::Account).unwrap().disk_bytes.used, 6);
}

#[test]
fn a_dashboards_reports_of_trouble_are_spaced_out_and_hold_up_nobody_else() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let alice = host.boot(ALICE, 2, Role::Udom0).tenant;
    let report = |key: PublicKey| {
        let (mut near, far) = UnixStream::pair().unwrap();
        send(&mut near, &Trouble { host: name("h2"), cause: Cause::Unreachable });
        dashboard::answer(&host.agent, (&key).into(), far);
        wire::outcome::<()>(&mut near).unwrap();
    };
    let started = Instant::now();
    thread::scope(|scope| (0..3).for_each(|_| drop(scope.spawn(|| report(ALICE)))));
    assert!(started.elapsed() >= 3 * TROUBLE_REST);

    let _turn = host.agent.trouble_turns.take(alice);
    report(BOB);
    host.store::<Account>(2, StoreOp::Account).unwrap();
}

#[test]
fn a_udom0_cannot_make_the_agent_hold_a_long_request() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    let mut stream = host.peers.open(DomId(2)).unwrap();
    stream.write_all(&(MAX_REQUEST as u32 + 1).to_be_bytes()).unwrap();
    assert!(wire::outcome::<()>(&mut stream).unwrap_err().detail.contains("over the limit"));
}

#[test]
fn an_ipv6_network_is_one_caller_and_each_ipv4_address_another() {
    let origin = |text: &str| ssc_serving::origin(text.parse().unwrap());
    assert_eq!(origin("2001:db8::1"), origin("2001:db8::2"));
    assert_ne!(origin("2001:db8::1"), origin("2001:db8:0:1::1"));
    assert_ne!(origin("::ffff:192.0.2.1"), origin("::ffff:192.0.2.2"));
}
