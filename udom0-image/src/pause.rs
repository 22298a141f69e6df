//! The tenant's pause. Xen counts pauses, but to the tenant twice is the same as once.

use std::collections::BTreeSet;
use std::sync::Mutex;

use ssc_init::lock;
use ssc_proto::{Cause, DomId, Fault};
use ssc_xen::Xen;

/// The domains that are being dumped.
#[derive(Default)]
pub struct Pauses(Mutex<BTreeSet<DomId>>);

/// Keeps a domain paused, whatever it was, until dropped.
pub struct Frozen<'p>(&'p Pauses, &'p Xen, DomId);

fn busy() -> Fault {
    Fault::new(Cause::InUse, "the VM is being dumped: try again once that has ended")
}

impl Pauses {
    pub fn set(&self, xen: &Xen, domid: DomId, pause: bool) -> Result<(), Fault> {
        let frozen = lock(&self.0);
        match (pause, xen.domain_info(domid.0)?.paused) {
            _ if frozen.contains(&domid) => return Err(busy()),
            (true, false) => xen.pause(domid.0)?,
            (false, true) => xen.unpause(domid.0)?,
            _ => {}
        }
        Ok(())
    }

    pub fn freeze<'p>(&'p self, xen: &'p Xen, domid: DomId) -> Result<Frozen<'p>, Fault> {
        let mut frozen = lock(&self.0);
        if frozen.contains(&domid) {
            return Err(busy());
        }
        xen.pause(domid.0)?;
        frozen.insert(domid);
        Ok(Frozen(self, xen, domid))
    }
}

impl Drop for Frozen<'_> {
    fn drop(&mut self) {
        let Self(pauses, xen, domid) = *self;
        let mut frozen = lock(&pauses.0);
        let _ = xen.unpause(domid.0);
        frozen.remove(&domid);
    }
}
