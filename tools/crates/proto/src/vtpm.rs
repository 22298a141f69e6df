//! What domB and a vTPM's stub tell each other: in the stub's xenstore, and for a save on a link.

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce};

use crate::{Cause, DomId, Fault, Name};

/// The release's image.
pub const IMAGE: &str = "vtpm";
/// domB keeps the guest's latest [`Boot`] here.
pub const BOOT_NODE: &str = "boot";
/// The stub keeps its [`Endorsement`] here.
pub const ENDORSEMENT_NODE: &str = "data/endorsement";

pub const MAX_STATE: usize = 512 << 10;

#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Request {
    /// Replies `()`, and then one frame: the TPM's whole state.
    Export,
    /// To a stub that has had no guest. Replies `()`. Such a frame follows, and a second `()`.
    /// Without `force`, it overwrites no other state that a guest has used.
    Import { serial: Nonce, force: bool },
}

pub fn stub_of(vm: &Name) -> Result<Name, Fault> {
    format!("{vm}-{IMAGE}").parse().map_err(|_| {
        let most = Name::MAX_LENGTH - IMAGE.len() - 1;
        Fault::new(Cause::OverLimit, format!("with a vTPM, a name may have {most} characters"))
    })
}

/// Each is a `TPM2B_PUBLIC`.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Endorsement {
    #[serde(with = "hex")]
    pub rsa: Vec<u8>,
    #[serde(with = "hex")]
    pub ecc: Vec<u8>,
}

/// Each new `serial` is a power cycle of the TPM.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Boot {
    pub domid: DomId,
    pub serial: Nonce,
    pub events: Events,
}

/// Each PCR, and the digest by which it is extended before the guest runs.
pub type Events = [(u8, Digest); 4];

pub fn events(kernel: Digest, ramdisk: Option<Digest>, cmdline: &str) -> Events {
    let (ramdisk, cmdline) = (ramdisk.unwrap_or(Digest::of(&[])), Digest::of(cmdline.as_bytes()));
    let all = Digest::of(&[kernel.0, cmdline.0, ramdisk.0].concat());
    [(0, all), (4, kernel), (8, cmdline), (9, ramdisk)]
}
