//! The whole agent on real links and sockets, with the test playing domB and each Udom0.

mod audit;
mod floods;
mod operator;

use std::collections::HashMap;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::PathBuf;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::Serialize;
use serde::de::DeserializeOwned;
use ssc_crypto::{Digest, Nonce, PublicKey};
use ssc_link::{Channel, Incoming, Link, Side};
use ssc_proto::admin::Share;
use ssc_proto::domb::{self, FromNode, HostInfo, Role};
use ssc_proto::node::{Action, Admission, Event, File, FromDomb, FromUdom0};
use ssc_proto::tenant::{Account, Lease, State, StoreOp, Volume};
use ssc_proto::wire::{self, Call};
use ssc_proto::{Cause, DomId, Fault, RequestId, admin, front};

use crate::ledger::tests::{ALICE, BOB, Books, cause, name, vm};
use crate::sync::{comes_true, lock};
use crate::{Agent, Machine};

const DOMB: DomId = DomId(1);
const SOON: Duration = Duration::from_secs(30);

/// Good for exchanges that fit a socket's buffer.
struct Wire(UnixStream);

impl AsFd for Wire {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

impl Channel for Wire {
    fn receive(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        match self.0.read(buffer) {
            Ok(0) => Err(ErrorKind::BrokenPipe.into()),
            Err(error) if error.kind() == ErrorKind::WouldBlock => Ok(0),
            other => other,
        }
    }

    fn send(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.write(bytes)
    }

    fn acknowledge(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The far ends of the links. domB knows the domains in `alive`, and each Udom0 says its domid.
#[derive(Default)]
struct Peers {
    links: Mutex<HashMap<DomId, Link>>,
    alive: Mutex<Vec<Admission>>,
    challenges: Mutex<Vec<RequestId>>,
    /// Xen's side: the shares that have been set.
    shares: Mutex<HashMap<DomId, Share>>,
    /// The signers of the logins that domB is sitting on, with their streams.
    logins: Mutex<Vec<(Option<PublicKey>, UnixStream)>>,
}

impl Peers {
    fn play_domb(&self, stream: &mut UnixStream) -> Result<(), Fault> {
        let Call { id, op, .. } = wire::accept(stream)?;
        let listed = |&Admission { domid, tenant, role, memory_mib, vcpus, .. }: &Admission| {
            let (state, cpu_seconds) = (State::Running, 0.0);
            domb::Domain { domid, tenant, role, state, memory_mib, vcpus, cpu_seconds }
        };
        match op {
            FromNode::Info => {
                let domb_key = PublicKey([9; 32]);
                let info = HostInfo {
                    domb: DOMB,
                    domb_key,
                    domb_mib: 3,
                    domb_vcpus: 1,
                    cpus: 2,
                    total_mib: 9,
                    free_mib: 5,
                };
                wire::reply(stream, &info)
            }
            FromNode::List => {
                wire::reply(stream, &lock(&self.alive).iter().map(listed).collect::<Vec<_>>())
            }
            FromNode::Challenge { .. } => {
                lock(&self.challenges).push(id);
                wire::reply(stream, &Nonce::fresh())
            }
            FromNode::Open { administrator, .. } => {
                lock(&self.logins).push((administrator, stream.try_clone()?));
                Ok(())
            }
            FromNode::Evict { domid } => {
                lock(&self.alive).retain(|domain| domain.domid != domid);
                self.call::<()>(DOMB, &FromDomb::Release { domid })?;
                wire::reply(stream, &())
            }
            // It breaks off.
            FromNode::Drain { .. } => Ok(()),
            other => panic!("unexpected {other:?}"),
        }
    }

    fn open(&self, domid: DomId) -> io::Result<UnixStream> {
        lock(&self.links).get(&domid).ok_or(ErrorKind::NotConnected)?.open()
    }

    fn call<T: DeserializeOwned>(&self, from: DomId, op: &impl Serialize) -> Result<T, Fault> {
        wire::call(&mut self.open(from)?, RequestId::fresh(), op)
    }
}

impl Machine for Arc<Peers> {
    fn sdom0(&self) -> DomId {
        DomId(0)
    }

    fn domb(&self) -> DomId {
        DOMB
    }

    fn offer(&self, peer: DomId) -> io::Result<(Link, Incoming)> {
        let (near, far) = UnixStream::pair()?;
        near.set_nonblocking(true).and(far.set_nonblocking(true))?;
        let (link, incoming) = Link::start(Wire(far), Side::Dialer)?;
        lock(&self.links).insert(peer, link);
        let peers = self.clone();
        let play = move |mut stream| match peer {
            DOMB => drop(peers.play_domb(&mut stream)),
            _ => drop(write!(stream, "Udom0 {peer}")),
        };
        thread::spawn(|| incoming.serve(play));
        Link::start(Wire(near), Side::Offerer)
    }

    fn set_paused(&self, _: DomId, _: bool) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }

    fn cpu_time(&self, domid: DomId) -> io::Result<Duration> {
        Ok(Duration::from_secs(domid.0.into()))
    }

    fn share(&self, domid: DomId) -> io::Result<Share> {
        if lock(&self.alive).iter().all(|domain| domain.domid != domid) {
            return Err(rustix::io::Errno::SRCH.into());
        }
        Ok(lock(&self.shares).get(&domid).copied().unwrap_or_default())
    }

    fn set_share(&self, domid: DomId, share: Share) -> io::Result<()> {
        lock(&self.shares).insert(domid, share);
        Ok(())
    }

    fn write_backend(&self, _: &str, _: &str) -> io::Result<()> {
        Err(ErrorKind::Unsupported.into())
    }
}

struct Host {
    agent: Arc<Agent>,
    peers: Arc<Peers>,
    front: SocketAddr,
    admin: PathBuf,
}

impl Host {
    fn start(books: &Books, alive: Vec<Admission>) -> Self {
        let folder = books.folder.path();
        let peers = Arc::new(Peers { alive: Mutex::new(alive), ..Peers::default() });
        let agent = Agent::open(Box::new(peers.clone()), folder, folder).unwrap();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (front, admin) = (listener.local_addr().unwrap(), RequestId::fresh().to_string());
        let admin = folder.join(admin);
        agent.start(listener, UnixListener::bind(&admin).unwrap());
        Self { agent, peers, front, admin }
    }

    fn boot(&self, key: PublicKey, domid: u16, role: Role) -> Admission {
        let admission = Admission { role, vifs: vec![], ..vm(key, domid, &[]) };
        lock(&self.peers.alive).push(admission.clone());
        self.peers.call::<Vec<Lease>>(DOMB, &FromDomb::Admit(admission.clone())).unwrap();
        self.peers.call::<()>(DOMB, &FromDomb::Plug { domid: DomId(domid) }).unwrap();
        admission
    }

    fn relay(&self, key: PublicKey) -> Result<String, Fault> {
        let (mut stream, tenant) = (TcpStream::connect(self.front)?, (&key).into());
        wire::call::<()>(&mut stream, RequestId::fresh(), &front::Request::Relay { tenant })?;
        Ok(io::read_to_string(stream)?)
    }

    fn challenge(&self, key: PublicKey, id: RequestId) -> Result<Nonce, Fault> {
        let request = front::Request::Challenge { tenant: (&key).into() };
        wire::call(&mut TcpStream::connect(self.front)?, id, &request)
    }

    fn store<T: DeserializeOwned>(&self, udom0: u16, op: StoreOp) -> Result<T, Fault> {
        self.peers.call(DomId(udom0), &FromUdom0::Store(op))
    }

    fn admin<T: DeserializeOwned>(&self, request: admin::Request) -> Result<T, Fault> {
        wire::call(&mut UnixStream::connect(&self.admin)?, RequestId::fresh(), &request)
    }

    fn events(&self, request: Option<RequestId>) -> Vec<admin::Event> {
        self.admin(admin::Request::Events { tenant: None, request }).unwrap()
    }
}

#[test]
fn only_a_registered_tenant_reaches_domb_and_a_refusal_is_found_by_its_id() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let (known, unknown) = (RequestId::fresh(), RequestId::fresh());
    host.challenge(ALICE, known).unwrap();
    assert!(host.challenge(PublicKey([7; 32]), unknown).unwrap_err().detail.contains("ssc key"));
    assert_eq!(*lock(&host.peers.challenges), [known]);

    let [event] = &host.events(Some(unknown))[..] else { panic!("one event") };
    assert_eq!((&event.tenant, event.cause), (&None, Some(Cause::UnknownTenant)));
    assert!(host.events(Some(known)).is_empty());
}

#[test]
fn a_relay_reaches_the_tenants_own_udom0_until_it_is_evicted() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    assert_eq!(cause(host.relay(BOB)), Cause::NoUdom0);
    host.boot(BOB, 3, Role::Udom0);
    assert_eq!([ALICE, BOB].map(|key| host.relay(key).unwrap()), ["Udom0 2", "Udom0 3"]);

    assert_eq!(cause(host.admin::<()>(admin::Request::Evict { domid: DOMB })), Cause::BadRequest);
    host.admin::<()>(admin::Request::Evict { domid: DomId(2) }).unwrap();
    host.peers.call::<()>(DOMB, &FromDomb::Release { domid: DomId(2) }).unwrap();
    assert_eq!(cause(host.relay(ALICE)), Cause::NoUdom0);
    assert_eq!(cause(host.store::<Account>(2, StoreOp::Account)), Cause::Unreachable);
    let listed: Vec<admin::Domain> = host.admin(admin::Request::List).unwrap();
    let listed: Vec<_> = listed.iter().map(|one| (one.domid.0, one.tenant.as_deref())).collect();
    assert_eq!(listed, [(0, None), (1, None), (3, Some("bob"))]);
}

#[test]
fn a_udom0_acts_and_reports_as_its_own_tenant_alone() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    host.boot(BOB, 3, Role::Udom0);
    host.store::<()>(2, StoreOp::Create { name: name("root"), size: 512 }).unwrap();
    let count = |udom0| host.store::<Vec<Volume>>(udom0, StoreOp::Volumes).unwrap().len();
    assert_eq!((count(2), count(3)), (1, 0));

    let report = |action, domid| {
        let event = Event { action, domid: Some(DomId(domid)), cause: None };
        host.peers.call::<()>(DomId(3), &FromUdom0::Record(event))
    };
    report(Action::Pause, 3).and(report(Action::Pause, 2)).unwrap();
    assert_eq!(cause(report(Action::Evict, 3)), Cause::BadRequest);
    let release = FromDomb::Release { domid: DomId(2) };
    assert_eq!(cause(host.peers.call::<()>(DomId(3), &release)), Cause::BadRequest);
    let summary = |e: admin::Event| format!("{} {} {:?}", e.tenant.unwrap(), e.action, e.domid);
    assert_eq!(
        host.events(None).into_iter().map(summary).collect::<Vec<_>>(),
        ["alice volume-create None", "bob pause Some(DomId(3))", "bob pause None"]
    );
}

#[test]
fn an_image_is_sent_once_and_fetched_by_domb() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let (tenant, name) = (host.boot(ALICE, 2, Role::Udom0).tenant, Digest([4; 32]));
    let fetch = FromDomb::Fetch(File::Cached { tenant, name });
    assert_eq!(cause(host.peers.call::<u64>(DOMB, &fetch)), Cause::ImageMissing);

    let put = || StoreOp::PutImage { name, size: 6 };
    let mut upload = host.peers.open(DomId(2)).unwrap();
    assert_eq!(wire::call(&mut upload, RequestId::fresh(), &FromUdom0::Store(put())), Ok(true));
    upload.write_all(b"kernel").unwrap();
    wire::outcome::<()>(&mut upload).unwrap();
    assert_eq!(host.store(2, put()), Ok(false));

    let mut download = host.peers.open(DOMB).unwrap();
    assert_eq!(wire::call(&mut download, RequestId::fresh(), &fetch), Ok(6));
    assert_eq!(io::read_to_string(download).unwrap(), "kernel");
}

#[test]
fn a_restart_keeps_what_still_runs_and_frees_the_rest() {
    let books = Books::new();
    let first = Host::start(&books, vec![]);
    let alive = vec![first.boot(ALICE, 2, Role::Udom0), first.boot(ALICE, 3, Role::UdomU)];
    first.boot(ALICE, 4, Role::UdomU);
    first.boot(BOB, 5, Role::Udom0);

    let second = Host::start(&books, alive);
    assert_eq!(second.relay(ALICE).unwrap(), "Udom0 2");
    assert_eq!(cause(second.relay(BOB)), Cause::NoUdom0);
    assert_eq!(second.store::<Account>(2, StoreOp::Account).unwrap().memory_mib.used, 256);
}

#[test]
fn broken_links_are_offered_again_and_missed_releases_made_up() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    host.boot(ALICE, 2, Role::Udom0);
    host.boot(ALICE, 3, Role::UdomU);
    lock(&host.peers.links).drain().for_each(|(_, link)| link.close());
    lock(&host.peers.alive).pop();
    assert!(host.store::<Account>(2, StoreOp::Account).is_err());

    let agent = host.agent.clone();
    thread::spawn(move || agent.keep_house());
    let used = || host.store::<Account>(2, StoreOp::Account).map(|account| account.vcpus.used);
    assert!(comes_true(SOON, || used() == Ok(0)));
}

#[test]
fn idle_callers_are_bounded_and_their_places_come_back() {
    let books = Books::new();
    let host = Host::start(&books, vec![]);
    let connect = |_| TcpStream::connect(host.front).unwrap();
    let idle: Vec<_> = (0..super::front::MAX_CALLERS_AT_ADDRESS).map(connect).collect();
    assert_eq!(cause(wire::outcome::<()>(&mut connect(0))), Cause::OverLimit);
    drop(idle);
    assert!(comes_true(SOON, || host.challenge(ALICE, RequestId::fresh()).is_ok()));
}
