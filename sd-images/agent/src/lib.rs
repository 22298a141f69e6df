//! What a service can ask of its domain: which VMs it may look at, and to alert its tenant.

use std::io;
use std::os::unix::net::UnixStream;

use ssc_proto::alerts::Alert;
use ssc_proto::{Name, RequestId, Rights, wire};
use ssc_xen::{Store, Xen};

pub const ALERT_SOCKET: &str = "/run/sd-alerts";

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: Name,
    /// It changes when the VM reboots.
    pub domid: u16,
    pub rights: Rights,
}

/// xenstore has the names, and Xen the last word on the rights.
pub fn targets() -> io::Result<Vec<Target>> {
    let (xen, store) = (Xen::open()?, Store::open()?);
    let target = |domid: &String| {
        let name = store.read(&format!("/local/domain/{domid}/name")).ok()??.parse().ok()?;
        let domid = domid.parse().ok()?;
        let rights = Rights::from_bits(xen.holders(domid).ok()?.first()?.rights);
        Some(Target { name, domid, rights })
    };
    Ok(store.list("/local/domain")?.iter().filter_map(target).collect())
}

/// Returns once the agent has queued it.
pub fn alert(alert: &Alert) -> io::Result<()> {
    let mut agent = UnixStream::connect(ALERT_SOCKET)?;
    wire::call(&mut agent, RequestId::fresh(), alert).map_err(io::Error::other)
}
