//! What a service can ask of its domain: which VMs it watches or serves, and to alert its tenant.

pub mod daemon;
pub mod plug;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;

use ssc_proto::alerts::Alert;
use ssc_proto::sd::Pipe;
use ssc_proto::{Name, RequestId, Rights, wire};
use ssc_xen::{Store, Xen};

pub const ALERT_SOCKET: &str = "/run/sd-alerts";
/// The folder of the configuration in force.
pub const CONFIG: &str = "/run/sd/config";
/// The status with which `/sd/plug` asks to be run again after the next parcel.
pub const NOT_YET: u8 = 75;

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

/// The devices that pass through this SD, by their slots. Each costs a paced xenstore request.
pub fn pipes(store: &Store) -> io::Result<BTreeMap<u16, Pipe>> {
    let mut pipes = BTreeMap::new();
    for slot in store.list(ssc_init::PIPES_NODE)? {
        let slot = slot.parse().map_err(io::Error::other)?;
        pipes.extend(pipe(store, slot)?.map(|pipe| (slot, pipe)));
    }
    Ok(pipes)
}

pub fn pipe(store: &Store, slot: u16) -> io::Result<Option<Pipe>> {
    let text = store.read(&format!("{}/{slot}", ssc_init::PIPES_NODE))?;
    Ok(text.as_deref().map(serde_json::from_str).transpose()?)
}

/// Returns once the agent has queued it.
pub fn alert(alert: &Alert) -> io::Result<()> {
    let mut agent = UnixStream::connect(ALERT_SOCKET)?;
    wire::call(&mut agent, RequestId::fresh(), alert).map_err(io::Error::other)
}
