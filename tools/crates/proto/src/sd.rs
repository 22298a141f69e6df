//! What Udom0 asks of the agent in a service domain. It trusts none of the answers.

use std::net::Ipv4Addr;

use serde::{Deserialize, Serialize};

use crate::spec::Device;
use crate::{DomId, Name};

/// The most bytes in one [`Output`].
pub const MAX_OUTPUT: usize = 32 << 10;
pub const MAX_PARCEL: usize = 16 << 20;
pub const MAX_STATE: usize = 16 << 20;
pub const MAX_NOTE: usize = 256;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies `Vec<Name>`.
    Verbs,
    /// Replies `()`. [`Output`]s follow, up to an `Exit`. Hanging up ends the verb's program.
    Call { verb: Name, arguments: Vec<String> },
    /// Replies `()`. Each [`crate::alerts::Alert`] follows as a message, and is acknowledged by `()`.
    Alerts,
    /// One frame follows. Replies `()` once the service has accepted it.
    Deliver { parcel: Parcel, note: Option<String> },
    /// Replies `()` once it serves the device.
    Connected { vm: Name, device: Device },
    /// Replies `Vec<Note>` and, with `follow`, does so again at each change.
    Notes { follow: bool },
    /// Replies whether the service has a state. If so it waits for `()`, and then replies `()` and a frame.
    Export,
    /// Replies whether the service takes a state. If so a frame follows, and then a second reply, `()`.
    Import,
}

/// What a tenant can hand an SD.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Parcel {
    /// A [`crate::bundle::Bundle`].
    Config,
    /// What it needs to serve this volume, such as a key.
    Key(Name),
}

/// What an SD asks its tenant to remember about a volume whose key it has.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Note {
    pub volume: Name,
    pub text: String,
}

/// A VM's device on its way through an SD. domB writes it in the SD's xenstore.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Pipe {
    pub vm: Name,
    #[serde(default)]
    pub domid: Option<DomId>,
    pub device: Device,
    /// The backend that faces the VM, as `DOMID/NUMBER`. Where a transit starts there is none.
    pub inner: Option<String>,
    /// The number of the frontend that faces Sdom0. Where a private network or a transit ends
    /// there is none.
    pub outer: Option<u32>,
    /// It differs each time that the backend is made.
    pub serial: u64,
    pub volume: Option<Name>,
    pub writable: bool,
    pub network: Option<Name>,
    pub address: Option<Ipv4Addr>,
    /// In a transit's hub, its number.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub transit: Option<u32>,
}

#[derive(Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Output {
    Stdout(#[serde(with = "hex")] Vec<u8>),
    Stderr(#[serde(with = "hex")] Vec<u8>),
    /// As a shell reports it: 128 plus the number of a fatal signal.
    Exit(u8),
}
