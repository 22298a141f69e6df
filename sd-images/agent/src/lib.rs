//! What a service can ask of its domain: which VMs it watches or serves, and to alert its tenant.

pub mod daemon;
pub mod plug;

use std::collections::BTreeMap;
use std::io;
use std::os::unix::net::UnixStream;

use ssc_proto::alerts::Alert;
use ssc_proto::mtsd::Reading;
use ssc_proto::sd::{Note, Pipe};
use ssc_proto::{Name, RequestId, Rights, wire};
use ssc_xen::{Store, Xen};

pub const ALERT_SOCKET: &str = "/run/sd-alerts";
pub const NOTE_SOCKET: &str = "/run/sd-notes";
/// Each connection is passed on to Udom0 or, in an MTSD, to domB.
pub const LINK_SOCKET: &str = "/run/sd-link";
/// The folder in which each volume's key has that volume's name.
pub const KEYS: &str = "/run/sd/keys";
/// The folder of the configuration in force.
pub const CONFIG: &str = "/run/sd/config";
/// How many mistakes in one configuration are reported.
pub const MAX_ERRORS: usize = 100;
/// The status with which `/sd/plug` asks to be run again after the next parcel.
pub const NOT_YET: u8 = 75;

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Target {
    pub name: Name,
    /// It changes when the VM reboots.
    pub domid: u16,
    pub rights: Rights,
}

/// xenstore has the names, and Xen the last word on the rights. An MTSD is told no names.
pub fn targets() -> io::Result<Vec<Target>> {
    let (xen, store) = (Xen::open()?, Store::open()?);
    let target = |domid: &str, name: &str| {
        let (domid, name) = (domid.parse().ok()?, name.parse().ok()?);
        let rights = Rights::from_bits(xen.holders(domid).ok()?.first()?.rights);
        Some(Target { name, domid, rights })
    };
    if let Some(watched) = store.read(ssc_init::WATCHED_NODE)? {
        return Ok(watched.split(' ').filter_map(|domid| target(domid, domid)).collect());
    }
    let named =
        |domid: &String| target(domid, &store.read(&format!("/local/domain/{domid}/name")).ok()??);
    Ok(store.list("/local/domain")?.iter().filter_map(named).collect())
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

/// As a line from `/sd/plug` is, for a service that has none.
pub fn note(note: &Note) -> io::Result<()> {
    wire::send(&mut UnixStream::connect(NOTE_SOCKET)?, note)
}

/// An MTSD's way to domB.
pub struct Readings(UnixStream);

impl Readings {
    pub fn open() -> io::Result<Self> {
        UnixStream::connect(LINK_SOCKET).map(Self)
    }

    /// Returns once domB has it.
    pub fn send(&mut self, reading: &Reading) -> io::Result<()> {
        wire::send(&mut self.0, reading).and_then(|()| wire::receive(&mut self.0))
    }
}
