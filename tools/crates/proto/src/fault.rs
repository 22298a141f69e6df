//! Why a request failed.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A fixed code: all that the operator learns about a tenant's failed request.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Cause {
    BadRequest,
    UnknownTenant,
    BadSignature,
    NotEnrolled,
    /// The tenant has no Udom0 here, or no longer the one it attested.
    NoUdom0,
    /// The host lacks storage, a network or a working TPM.
    HostNotReady,
    NotFound,
    DuplicateName,
    InUse,
    WrongState,
    OverQuota,
    OutOfMemory,
    OutOfSpace,
    OutOfAddresses,
    /// A stated limit of size or count.
    OverLimit,
    BadKernel,
    ImageMissing,
    ImageChanged,
    Device,
    /// A service domain's agent is absent, or broke the protocol.
    Service,
    /// A service domain refused its configuration.
    BadConfig,
    /// An MTSD's manifest forbids it, or there is no such offer.
    Mtsd,
    /// A save is damaged or stale, or the VM cannot be saved or moved.
    Save,
    /// One domB could not attest another.
    Untrusted,
    /// A VM was altered on its way between hosts.
    Tampered,
    /// A dashboard has yet to be given its key.
    Locked,
    /// The cloud has no place for it.
    NoRoom,
    /// A connection broke or timed out.
    Unreachable,
    Internal,
    /// A code from a later release.
    #[serde(other)]
    Unknown,
}

impl fmt::Display for Cause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Fault {
    pub cause: Cause,
    /// For the caller alone. It may have been written by a hostile peer: print it by `Display`.
    pub detail: String,
}

impl Fault {
    pub fn new(cause: Cause, detail: impl fmt::Display) -> Self {
        Self { cause, detail: detail.to_string() }
    }

    pub fn no_such_vm(name: &crate::Name) -> Self {
        Self::new(Cause::NotFound, format!("you have no VM named {name}: see `ssc list --all`"))
    }

    pub fn beyond_reach(mtsd: &crate::Name) -> Self {
        Self::new(
            Cause::Mtsd,
            format!("{mtsd} is an MTSD: you cannot use, change or stop it alone"),
        )
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&printable(&self.detail))
    }
}

impl std::error::Error for Fault {}

impl From<std::io::Error> for Fault {
    fn from(error: std::io::Error) -> Self {
        use std::io::ErrorKind::*;
        match error.kind() {
            StorageFull | QuotaExceeded => Self::new(Cause::OutOfSpace, "the host's disk is full"),
            InvalidData => Self::new(Cause::BadRequest, error),
            WouldBlock | TimedOut => Self::new(Cause::Unreachable, "the connection timed out"),
            UnexpectedEof | BrokenPipe | ConnectionReset | NotConnected => {
                Self::new(Cause::Unreachable, "the connection closed early")
            }
            HostUnreachable | NetworkUnreachable | NetworkDown => {
                Self::new(Cause::Unreachable, error)
            }
            _ => Self::new(Cause::Internal, error),
        }
    }
}

/// A peer's text, cut to a sane length and unable to drive a terminal.
pub fn printable(text: &str) -> String {
    let safe = |c: char| {
        if c.is_control() { char::REPLACEMENT_CHARACTER } else { c }
    };
    text.chars().take(2048).map(safe).collect()
}
