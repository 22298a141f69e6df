//! The only way to a host. Nothing but a nonce is sent to one until it has been attested, and every
//! fault that comes back is veiled.

use std::collections::BTreeMap;
use std::net::IpAddr;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use serde::de::DeserializeOwned;
use ssc_attest::{AttestedHost, Evidence};
use ssc_cloud::dashboard::Request as ToSdom0;
use ssc_crypto::tls::Endpoint;
use ssc_crypto::{Nonce, Signed};
use ssc_init::lock;
use ssc_proto::front::{self, Ticket};
use ssc_proto::tenant::{Death, Request, Vm, VmOp};
use ssc_proto::{Cause, Fault, Name, TenantId, wire};
use ssc_reception::Connection;

use crate::books::{Books, Host};
use crate::cloud::Job;
use crate::veil::veil;
use crate::{mesh, sdom0};

/// To start a domain, under emulation.
const WORK: Duration = Duration::from_secs(280);
const ANSWER: Duration = Duration::from_secs(60);
/// Leaves most of the link's streams to consoles and transfers.
const AT_ONCE: usize = ssc_link::MAX_STREAMS / 4;

#[derive(Clone)]
pub enum Presence {
    In(Arc<Login>),
    /// Only the upkeep tries it again, so that no command waits for it.
    Out,
}

/// With one Udom0.
pub struct Login {
    address: IpAddr,
    pub attested: AttestedHost,
    endpoint: Endpoint,
    /// Whether it has been given copies of its SDs' parcels.
    pub stocked: Mutex<bool>,
    pub applied: Mutex<mesh::Applied>,
}

pub fn unreachable() -> Fault {
    veil(Fault::new(Cause::Unreachable, ""))
}

/// A host's next reply.
pub fn outcome<T: DeserializeOwned>(stream: &mut Connection) -> Result<T, Fault> {
    wire::outcome(stream).map_err(veil)
}

impl Job {
    pub fn call<T: DeserializeOwned>(&self, host: &Name, request: Request) -> Result<T, Fault> {
        let (reply, mut stream) = self.open(host, request)?;
        let _ = ssc_link::Socket::finish(&mut stream);
        Ok(reply)
    }

    /// Returns the first reply, and the stream for whatever follows it.
    pub fn open<T: DeserializeOwned>(
        &self,
        host: &Name,
        request: Request,
    ) -> Result<(T, Connection), Fault> {
        let mut stream = self.send(host, request)?;
        Ok((outcome(&mut stream)?, stream))
    }

    pub fn send(&self, host: &Name, op: Request) -> Result<Connection, Fault> {
        let login = self.login(host)?;
        let mut stream = self.connect(&login).or_else(|_| {
            // Its Udom0 may have been ended, or the host restarted.
            self.connect(&*self.enter(host, Some(&login))?).map_err(veil)
        })?;
        let is_quick = matches!(op, Request::Vm(VmOp::List) | Request::Alerts { .. });
        stream.be_patient(Some(if is_quick { ANSWER } else { WORK }))?;
        wire::send(&mut stream, &wire::Call { version: wire::VERSION, id: self.id, op })?;
        Ok(stream)
    }

    pub fn list(&self, host: &Name) -> Result<Vec<Vm>, Fault> {
        self.call(host, Request::Vm(VmOp::List))
    }

    /// For each host in the books, several at once.
    pub fn everywhere<T: Send>(&self, work: impl Fn(&Name) -> T + Sync) -> BTreeMap<Name, T> {
        let hosts: Vec<_> = self.books().hosts.keys().cloned().collect();
        let (work, mut all) = (&work, BTreeMap::new());
        for some in hosts.chunks(AT_ONCE) {
            thread::scope(|scope| {
                let threads: Vec<_> = some
                    .iter()
                    .map(|host| scope.spawn(move || (host.clone(), work(host))))
                    .collect();
                all.extend(threads.into_iter().flat_map(|thread| thread.join()));
            });
        }
        all
    }

    pub fn login(&self, host: &Name) -> Result<Arc<Login>, Fault> {
        let presence = lock(&self.logins).get(host).cloned();
        let login = match presence {
            Some(Presence::In(login)) => login,
            Some(Presence::Out) => return Err(unreachable()),
            None => self.enter(host, None)?,
        };
        let terms = lock(&self.terms);
        let verdict = terms.trust.still_accepts(&login.attested, terms.now());
        verdict.map(|()| login).map_err(|why| veil(Fault::new(Cause::Untrusted, why)))
    }

    /// Logs in afresh, unless another thread has just replaced the `stale` login.
    pub fn enter(&self, host: &Name, stale: Option<&Arc<Login>>) -> Result<Arc<Login>, Fault> {
        let door = Arc::clone(lock(&self.entering).entry(host.clone()).or_default());
        let _alone = lock(&door);
        match (lock(&self.logins).get(host), stale) {
            (Some(Presence::Out), Some(_)) => return Err(unreachable()),
            (Some(Presence::In(now)), _) if stale.is_none_or(|old| !Arc::ptr_eq(old, now)) => {
                return Ok(Arc::clone(now));
            }
            _ => {}
        }
        let known = self.books().hosts.get(host).map(|host| host.address);
        let was_out = matches!(lock(&self.logins).get(host), Some(Presence::Out));
        let ask = || sdom0::ask(self.reception, self.id, ToSdom0::Address { host: host.clone() });
        let address = match known {
            Some(address) if was_out => Ok(ask().unwrap_or(address)),
            Some(address) => Ok(address),
            None => ask(),
        };
        let login = address.and_then(|address| self.establish(host, address)).map(Arc::new);
        *lock(&self.woven) = None;
        match &login {
            Ok(login) => drop(lock(&self.logins).insert(host.clone(), Presence::In(login.clone()))),
            Err(Fault { cause, .. }) if !was_out => {
                if self.books().hosts.contains_key(host) {
                    lock(&self.logins).insert(host.clone(), Presence::Out);
                }
                let trouble = ToSdom0::Trouble { host: host.clone(), cause: *cause };
                let _ = sdom0::ask::<()>(self.reception, self.id, trouble);
            }
            Err(_) => {}
        }
        // Whatever answers at that address chooses the cause, and some causes keep their text.
        login.map_err(|fault| match fault.cause {
            Cause::Untrusted | Cause::Unreachable => veil(fault),
            _ => veil(Fault::new(Cause::HostNotReady, "")),
        })
    }

    fn establish(&self, host: &Name, address: IpAddr) -> Result<Login, Fault> {
        let distrust = |why: &dyn ToString| Fault::new(Cause::Untrusted, why.to_string());
        let nonce = Nonce::fresh();
        let (evidence, _): (Evidence, _) = self.knock(address, front::Request::Quote { nonce })?;
        let (attested, mandate) = {
            let mut terms = lock(&self.terms);
            let now = terms.now();
            let verdict = terms.trust.verify(&evidence, &nonce, now);
            (verdict.map_err(|why| distrust(&why))?, Some(terms.mandate.clone()))
        };
        let is_news =
            recognise(&mut self.books(), host, address, &attested).map_err(|why| distrust(&why))?;
        if is_news {
            self.touch();
        }

        let (tenant, key) = (self.reception.tenant, &self.reception.key);
        let challenge = front::Request::Challenge { tenant: TenantId::from(&tenant) };
        let (challenge, _) = self.knock(address, challenge)?;
        let asked = Ticket { domb: attested.domb_key, challenge, nonce: Nonce::fresh() };
        let (administrator, ticket) = (Some(key.public()), Signed::new(&asked, key));
        let open = front::Request::Open { tenant, administrator, ticket, mandate };
        let report = asked.honoured(&self.knock(address, open)?.0, tenant);
        let report = report.map_err(|why| distrust(&why))?;
        if report.dashboard {
            return Err(distrust(&"it runs a dashboard"));
        }
        let endpoint = Endpoint::new(key, report.tls_key).map_err(|why| distrust(&why))?;
        Ok(Login { address, attested, endpoint, stocked: false.into(), applied: Mutex::default() })
    }

    fn knock<T: DeserializeOwned>(
        &self,
        address: IpAddr,
        request: front::Request,
    ) -> Result<(T, UnixStream), Fault> {
        let mut stream = sdom0::send(self.reception, self.id, ToSdom0::Dial { address })?;
        wire::outcome::<()>(&mut stream)?;
        if matches!(request, front::Request::Open { .. }) {
            stream.set_read_timeout(Some(WORK))?;
        }
        Ok((wire::call(&mut stream, self.id, &request)?, stream))
    }

    fn connect(&self, login: &Login) -> Result<Connection, Fault> {
        let tenant = TenantId::from(&self.reception.tenant);
        let ((), stream) = self
            .knock(login.address, front::Request::Relay { tenant })
            .map_err(|_| unreachable())?;
        Connection::open(&login.endpoint, stream).map_err(|_| unreachable())
    }
}

/// Ties the controller's name for a host to one machine, and takes a fresh quote from another boot
/// of it as proof that its VMs have ended. Returns whether the books have changed.
pub fn recognise(
    books: &mut Books,
    name: &Name,
    address: IpAddr,
    attested: &AttestedHost,
) -> Result<bool, &'static str> {
    let machine = |host: &AttestedHost| (host.provider_key, host.certificate);
    let mut others = books.hosts.iter().filter(|(other, _)| *other != name);
    if others.any(|(_, other)| machine(&other.attested) == machine(attested)) {
        return Err("it is known by another name");
    }
    let is_in_use = books.live().any(|(_, host)| host == name)
        || books.moving.as_ref().is_some_and(|it| [&it.from, &it.to].contains(&name));
    match books.hosts.get_mut(name) {
        Some(known) if known.attested.domb_key == attested.domb_key => {
            return Ok(std::mem::replace(&mut known.address, address) != address);
        }
        Some(known) if is_in_use && machine(&known.attested) != machine(attested) => {
            return Err("another machine has its name");
        }
        _ => {}
    }
    let (helpers, strays) = Default::default();
    books.hosts.insert(name.clone(), Host { address, attested: attested.clone(), helpers, strays });
    books.moving.as_mut().map(|moving| moving.rebooted.insert(name.clone()));
    let moving: Vec<_> = books.moving.iter().flat_map(|it| it.members.keys()).cloned().collect();
    for (vm, record) in &mut books.vms {
        // The target may have a whole copy of one that was moving.
        if record.seat.as_ref().is_some_and(|seat| seat.host == *name) && !moving.contains(vm) {
            record.end(Death::HostFailed);
        }
    }
    Ok(true)
}
