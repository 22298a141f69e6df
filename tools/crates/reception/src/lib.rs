//! What a Udom0 and a dashboard share: their links, who may call, and the tenant's alerts.

mod alerts;
mod callers;
mod connection;

use std::convert::Infallible;
use std::error::Error;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Arc, Mutex};

use ssc_crypto::tls::Endpoint;
use ssc_crypto::{PublicKey, SecretKey, Signed};
use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::administrators::Administrators;
use ssc_proto::alerts::Alert;
use ssc_proto::domb::{FromUdom0, ToUdom0};
use ssc_proto::{Cause, Fault, Name, RequestId, wire};
use ssc_xen::Xen;
use ssc_xen::vchan::Dialer;

pub use alerts::Alerts;
use callers::Callers;
pub use connection::Connection;

pub struct Reception {
    pub own: u16,
    pub tenant: PublicKey,
    /// It is made here, and never leaves.
    pub key: SecretKey,
    pub domb: Link,
    pub alerts: Alerts,
    /// The latest link to the node agent.
    node: Mutex<Option<Link>>,
    endpoint: Endpoint,
    callers: Arc<Callers>,
}

impl Reception {
    /// The first steps of PID 1.
    pub fn open() -> Result<Self, Box<dyn Error>> {
        ssc_init::prepare()?;
        ssc_init::allow_many_descriptors()?;
        let status = Xen::open()?.status()?;
        let to_domb = Dialer::new(status.own, status.domb.ok_or("there is no domB")?)?.dial()?;
        let (domb, from_domb) = Link::start(to_domb, Side::Dialer)?;

        let (key, id) = (SecretKey::generate(), RequestId::fresh());
        let register = FromUdom0::Register { tls_key: key.public() };
        let tenant = wire::call(&mut domb.open()?, id, &register)?;
        let latest = wire::call(&mut domb.open()?, id, &FromUdom0::AlertNumber { take: false })?;
        let (endpoint, callers) = (Endpoint::new(&key, tenant)?, Arc::new(Callers::new(tenant)));
        let (own, alerts, node) = (status.own, Alerts::new(latest), Mutex::default());
        let reception = Self { own, tenant, key, domb, alerts, node, endpoint, callers };
        reception.administrators(id, None)?;

        let callers = Arc::clone(&reception.callers);
        let heed = move |mut stream: UnixStream| {
            let ToUdom0::Dashboard(key) = wire::accept(&mut stream)?.op;
            callers.adopt_dashboard(key);
            wire::reply(&mut stream, &())
        };
        std::thread::spawn(move || from_domb.serve(move |stream| drop(heed(stream))));
        Ok(reception)
    }

    /// The node agent offers a new link each time that it starts.
    pub fn serve(
        &self,
        answer: impl Fn(UnixStream) + Copy + Send + Sync + 'static,
    ) -> io::Result<Infallible> {
        let mut dialer = Dialer::new(self.own, 0)?;
        loop {
            let (node, relayed) = Link::start(dialer.dial()?, Side::Dialer)?;
            *lock(&self.node) = Some(node);
            relayed.serve(answer);
        }
    }

    pub fn open_node(&self) -> Result<UnixStream, Fault> {
        let absent = || Fault::new(Cause::Unreachable, "the host's node agent is not running");
        Ok(lock(&self.node).clone().ok_or_else(absent)?.open()?)
    }

    /// Offers domB a list, and takes up the one that is then in force.
    pub fn administrators(
        &self,
        id: RequestId,
        offered: Option<Signed<Administrators>>,
    ) -> Result<Option<Signed<Administrators>>, Fault> {
        let offer = FromUdom0::Administrators(offered);
        let in_force: Option<_> = wire::call(&mut self.domb.open()?, id, &offer)?;
        self.callers.adopt(in_force.as_ref()).map(|()| in_force)
    }

    pub fn alert(&self, id: RequestId, sd: &Name, alert: Alert) -> Result<(), Fault> {
        let time = std::time::UNIX_EPOCH.elapsed().map_or(0, |time| time.as_secs());
        self.number_alert(id, Some((time, sd, alert)))
    }

    /// With no alert, the number shows as a gap.
    pub fn number_alert(
        &self,
        id: RequestId,
        alert: Option<(u64, &Name, Alert)>,
    ) -> Result<(), Fault> {
        let take = FromUdom0::AlertNumber { take: true };
        self.alerts.add(alert, || wire::call(&mut self.domb.open()?, id, &take))
    }
}
