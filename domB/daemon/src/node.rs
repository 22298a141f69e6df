//! The link to the node agent in Sdom0, which may restart, stall or lie.

use std::convert::Infallible;
use std::io;
use std::os::unix::net::UnixStream;
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::Duration;

use serde::de::DeserializeOwned;
use ssc_init::lock;
use ssc_link::{Link, Side};
use ssc_proto::node::{Action, Event, FromDomb};
use ssc_proto::{Cause, DomId, Fault, RequestId, TenantId, wire};
use ssc_xen::vchan::Dialer;

use crate::deadline::{Deadline, be_impatient};

const RESTART_TIME: Duration = Duration::from_secs(20);
/// Further calls wait, so that no tenant can use up the link's streams and make another's fail.
const MAX_CALLS: usize = ssc_link::MAX_STREAMS / 4;

#[derive(Default)]
pub struct Node {
    link: Mutex<Option<Link>>,
    linked: Condvar,
    calls: Mutex<usize>,
    answered: Condvar,
}

impl Node {
    /// Takes each link that Sdom0 offers, and serves it until it ends.
    pub fn maintain(
        &self,
        own: u16,
        serve: impl Fn(UnixStream) + Copy + Send + Sync + 'static,
    ) -> io::Result<Infallible> {
        let mut dialer = Dialer::new(own, 0)?;
        loop {
            let (link, incoming) = Link::start(dialer.dial()?, Side::Dialer)?;
            *lock(&self.link) = Some(link);
            self.linked.notify_all();
            incoming.serve(serve);
            *lock(&self.link) = None;
        }
    }

    /// Returns the first reply, and the stream for whatever follows it.
    pub fn open<T: DeserializeOwned>(
        &self,
        id: RequestId,
        op: &FromDomb,
    ) -> Result<(T, UnixStream), Fault> {
        let waited =
            self.linked.wait_timeout_while(lock(&self.link), RESTART_TIME, |l| l.is_none());
        let link = waited.unwrap_or_else(PoisonError::into_inner).0.clone();
        let absent = || Fault::new(Cause::Unreachable, "the host's node agent is not running");
        let stream = link.ok_or_else(absent)?.open()?;
        be_impatient(&stream)?;
        Ok((wire::call(&mut Deadline::new(&stream), id, op)?, stream))
    }

    pub fn call<T: DeserializeOwned>(&self, id: RequestId, op: &FromDomb) -> Result<T, Fault> {
        let waited = self.answered.wait_while(lock(&self.calls), |calls| *calls >= MAX_CALLS);
        *waited.unwrap_or_else(PoisonError::into_inner) += 1;
        let outcome = self.open(id, op).map(|(reply, _)| reply);
        *lock(&self.calls) -= 1;
        self.answered.notify_one();
        outcome
    }

    /// For what Sdom0 may ignore to its own cost alone.
    pub fn tell(&self, id: RequestId, op: &FromDomb) {
        let _ = self.call::<()>(id, op);
    }

    /// Adds to the operator's events. A fault's text stays here.
    pub fn record(&self, id: RequestId, tenant: TenantId, action: Action, outcome: Outcome) {
        let (domid, cause) = match outcome {
            Ok(domid) => (domid.map(DomId), None),
            Err(fault) => (None, Some(fault.cause)),
        };
        self.tell(id, &FromDomb::Record { tenant, event: Event { action, domid, cause } });
    }
}

/// On success, the domain concerned.
pub type Outcome<'f> = Result<Option<u16>, &'f Fault>;
