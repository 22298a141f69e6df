//! The device of a VM on another host, on its way through an SD on this one.
//!
//! ```text
//! VM --> proxy ======tunnel======> hub --> SD
//!                                           |
//! Sdom0 <-- proxy <====tunnel===== hub <----'
//! ```
//!
//! The proxy has the SD's name on the VM's host. It and the hub run `sd:switch`, with a vif of their
//! own for the tunnel.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::Name;
use crate::spec::{Device, Disk, Vif};

/// A tenant's, on one host. Each takes two of the devices that its hub can serve.
pub const MAX_TRANSITS: usize = 16;

pub fn image() -> Name {
    "switch".parse().expect("it is a name")
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Transit {
    /// By which the hub knows its tunnel.
    pub number: u32,
    pub vm: Name,
    pub device: Device,
    pub kind: Kind,
    pub address: Option<Ipv4Addr>,
    pub hub: Name,
    pub sd: Name,
    /// False if a private network ends in the SD.
    pub returns: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Kind {
    Disk(Disk),
    Vif(Vif),
}
