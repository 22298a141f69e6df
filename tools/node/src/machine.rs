//! All that the agent asks of Xen, behind a seam so that the rest is tested without it.

use std::io;
use std::time::Duration;

use ssc_link::{Incoming, Link, Side};
use ssc_proto::DomId;
use ssc_proto::admin::Share;
use ssc_xen::{Store, Xen, vchan};

pub trait Machine: Send + Sync {
    fn sdom0(&self) -> DomId;
    fn domb(&self) -> DomId;
    /// Returns at once. Streams wait until the peer has taken the offer.
    fn offer(&self, peer: DomId) -> io::Result<(Link, Incoming)>;
    fn set_paused(&self, domid: DomId, paused: bool) -> io::Result<()>;
    fn cpu_time(&self, domid: DomId) -> io::Result<Duration>;
    fn share(&self, domid: DomId) -> io::Result<Share>;
    fn set_share(&self, domid: DomId, share: Share) -> io::Result<()>;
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

    fn cpu_time(&self, domid: DomId) -> io::Result<Duration> {
        Ok(Duration::from_nanos(self.xen.domain_info(domid.0)?.cpu_nanoseconds))
    }

    fn share(&self, domid: DomId) -> io::Result<Share> {
        self.xen.share(domid.0).map(|ssc_xen::Share { weight, cap }| Share { weight, cap })
    }

    fn set_share(&self, domid: DomId, Share { weight, cap }: Share) -> io::Result<()> {
        self.xen.set_share(domid.0, ssc_xen::Share { weight, cap })
    }

    fn write_backend(&self, node: &str, value: &str) -> io::Result<()> {
        self.store.write(&format!("/local/domain/{}/backend/{node}", self.own), value)
    }
}
