//! All that the agent asks of Xen, behind a seam so that the rest is tested without it.

use std::io;

use ssc_link::{Incoming, Link, Side};
use ssc_proto::DomId;
use ssc_xen::{Store, Xen, vchan};

pub trait Machine: Send + Sync {
    fn sdom0(&self) -> DomId;
    fn domb(&self) -> DomId;
    /// Returns at once. Streams wait until the peer has taken the offer.
    fn offer(&self, peer: DomId) -> io::Result<(Link, Incoming)>;
    fn set_paused(&self, domid: DomId, paused: bool) -> io::Result<()>;
    /// Writes a xenstore node, given by its path below Sdom0's `backend`.
    fn write_backend(&self, node: &str, value: &str) -> io::Result<()>;
}

pub struct XenHost {
    xen: Xen,
    store: Store,
    own: u16,
    domb: u16,
}

impl XenHost {
    pub fn open() -> io::Result<Self> {
        let xen = Xen::open()?;
        let status = xen.status()?;
        let domb = status.domb.ok_or_else(|| io::Error::other("this host has no domB"))?;
        Ok(Self { xen, store: Store::open()?, own: status.own, domb })
    }
}

impl Machine for XenHost {
    fn sdom0(&self) -> DomId {
        DomId(self.own)
    }

    fn domb(&self) -> DomId {
        DomId(self.domb)
    }

    fn offer(&self, peer: DomId) -> io::Result<(Link, Incoming)> {
        Link::start(vchan::offer(self.own, peer.0)?, Side::Offerer)
    }

    fn set_paused(&self, domid: DomId, paused: bool) -> io::Result<()> {
        if paused { self.xen.pause(domid.0) } else { self.xen.unpause(domid.0) }
    }

    fn write_backend(&self, node: &str, value: &str) -> io::Result<()> {
        self.store.write(&format!("/local/domain/{}/backend/{node}", self.own), value)
    }
}
