//! Connections to a host's front port, and through its relay to the tenant's Udom0.

use std::io;
use std::net::TcpStream;
use std::time::{Duration, SystemTime};

use anyhow::{Context, Result};
use rustix::net::sockopt::set_tcp_user_timeout;
use serde::de::DeserializeOwned;
use ssc_attest::Trust;
use ssc_crypto::{PublicKey, SecretKey, tls};
use ssc_proto::tenant::{Request, State, StoreOp, Vm, VmOp, Volume};
use ssc_proto::{Cause, Fault, TenantId, front, wire};

use crate::cloud;
use crate::failure::{Failure, REQUEST};
use crate::home::{Home, Logins, Session};
use crate::local::keyring::Site;

const CONNECT_TIMEOUT: Duration = Duration::from_secs(10);
/// Long enough for an emulated host to build a VM.
const REPLY_TIMEOUT: Duration = Duration::from_secs(300);
const LAST_WORD_TIMEOUT: Duration = Duration::from_secs(5);
const MAY_BE_REMOVED: &str = "The tenant may also have removed you as an administrator.";

pub type Stream = tls::Stream<TcpStream>;

/// Asks the node agent, whose word alone proves nothing.
pub fn ask<T: DeserializeOwned>(address: &str, request: &front::Request) -> Result<T, Failure> {
    Ok(wire::call(&mut connect(address)?, *REQUEST, request)?)
}

fn connect(address: &str) -> Result<TcpStream, Failure> {
    let attempt = || {
        let socket = ssc_serving::dial(address, CONNECT_TIMEOUT)?;
        socket.set_nodelay(true)?;
        socket.set_read_timeout(Some(REPLY_TIMEOUT))?;
        socket.set_write_timeout(Some(REPLY_TIMEOUT))?;
        // That starts anew after each partial write, and does not watch an idle connection.
        ssc_serving::keep_alive(&socket)?;
        set_tcp_user_timeout(&socket, REPLY_TIMEOUT.as_millis() as u32)?;
        Ok(socket)
    };
    attempt().map_err(|error: io::Error| {
        Fault::new(Cause::Unreachable, format!("cannot connect to {address}: {error}")).into()
    })
}

/// The tenant's attested Udom0 on one host.
pub struct Udom0 {
    pub home: Home,
    pub address: String,
    pub session: Session,
    pub key: SecretKey,
}

impl Udom0 {
    /// Takes up a stored login, without connecting.
    pub fn resume(home: &Home, host: Option<&str>) -> Result<Self> {
        let key = home.key()?;
        let address = home.address(host)?.context("not logged in: run `ssc login ADDRESS`")?;
        let session = (home.load::<Logins>()?.sessions.remove(&address))
            .with_context(|| format!("not logged in to this host: run `ssc login {address}`"))?;
        Ok(Self { home: home.clone(), address, session, key })
    }

    /// A login ends when its release or host is known to be revoked, or that is no longer known.
    pub fn resume_unless_revoked(home: &Home, host: Option<&str>) -> Result<Self> {
        let udom0 = Self::resume(home, host)?;
        let verdict = home.load::<Trust>()?.still_accepts(&udom0.session.host, SystemTime::now());
        verdict.map_err(Failure::distrust)?;
        cloud::refresh(udom0)
    }

    pub fn tenant_key(&self) -> PublicKey {
        self.session.tenant.unwrap_or_else(|| self.key.public())
    }

    pub fn tenant(&self) -> TenantId {
        TenantId::from(&self.tenant_key())
    }

    pub fn site(&self) -> Site {
        let host = &self.session.host;
        Site { tenant: self.tenant(), provider: host.provider.clone(), host: host.host.clone() }
    }

    /// Where things of this tenant's on this host are kept in the home.
    pub fn folder(&self) -> Home {
        let Site { tenant, provider, host } = self.site();
        self.home.folder(&format!("sites/{tenant:.16}/{provider}/{host}"))
    }

    pub fn call<T: DeserializeOwned>(&self, request: Request) -> Result<T, Failure> {
        let (reply, mut stream) = self.open(request)?;
        let _ = stream.shutdown();
        Ok(reply)
    }

    /// Returns the first reply, and the stream for whatever follows it.
    pub fn open<T: DeserializeOwned>(&self, request: Request) -> Result<(T, Stream), Failure> {
        let mut stream = self.secure_stream()?;
        if matches!(request, Request::Vm(VmOp::Shutdown { wait: true, .. })) {
            stream.get_ref().set_read_timeout(None)?;
        }
        let call = wire::Call { version: wire::VERSION, id: *REQUEST, op: request };
        let reply = wire::send(&mut stream, &call).and_then(|()| wire::receive(&mut stream));
        // In TLS 1.3, a client learns that its key was refused only as the connection breaks.
        let reply: Result<T, Fault> = reply.map_err(|error| match self.session.tenant {
            Some(_) => Failure::from(error).with_advice(MAY_BE_REMOVED),
            None => error.into(),
        })?;
        Ok((reply?, stream))
    }

    pub fn vms(&self) -> Result<Vec<Vm>, Failure> {
        self.call(Request::Vm(VmOp::List))
    }

    pub fn live_vms(&self) -> Result<Vec<Vm>, Failure> {
        Ok(self.vms()?.into_iter().filter(|vm| vm.state != State::Dead).collect())
    }

    pub fn store(&self, op: StoreOp) -> Result<(), Failure> {
        self.call(Request::Store(op))
    }

    pub fn volumes(&self) -> Result<Vec<Volume>, Failure> {
        self.call(Request::Store(StoreOp::Volumes))
    }

    fn secure_stream(&self) -> Result<Stream, Failure> {
        let mut socket = connect(&self.address)?;
        wire::call::<()>(&mut socket, *REQUEST, &front::Request::Relay { tenant: self.tenant() })?;
        let endpoint = tls::Endpoint::new(&self.key, self.session.tls_key);
        endpoint.and_then(|endpoint| endpoint.connect(socket)).map_err(|error| match error {
            tls::Error::WrongKey { .. } => Failure::distrust(format_args!(
                "the relay presented another key: {error}\nNothing was sent to it. If the host or \
                 your Udom0 has restarted, run `ssc login` to log in again. If the login fails \
                 likewise, the connection is being intercepted: tell the provider."
            )),
            _ => Failure::new(
                Cause::Unreachable,
                format_args!("{error}\nYour Udom0 may have stopped: run `ssc login` again."),
            ),
        })
    }
}

/// Why an upload broke off. A host that refuses one says why before it hangs up.
pub fn broken_upload(stream: &mut Stream, error: io::Error) -> Failure {
    let _ = stream.get_ref().set_read_timeout(Some(LAST_WORD_TIMEOUT));
    match wire::receive::<Result<(), Fault>>(stream) {
        Ok(Err(fault)) => fault.into(),
        _ => error.into(),
    }
}
