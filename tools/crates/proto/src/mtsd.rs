//! Mutually trusted service domains: what each side signs, and what domB signs for both.
//!
//! ```text
//! offered --tenant's consent--> accepted --both sides' consents--> released
//! ```

use std::collections::BTreeMap;
use std::fmt;
use std::str::FromStr;

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey, Signed, Statement};

use crate::{DomId, Name, Right, Rights, TenantId};

/// It travels as a parcel, with a little framing.
pub const MAX_DATABASE: usize = crate::sd::MAX_PARCEL - 64;
/// The most VMs that one report counts apart.
pub const MAX_ACCOUNTS: usize = 64;

/// A tenant has at most one of each.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Image {
    Meter,
    Compliance,
}

impl Image {
    /// That of its domain, among the tenant's.
    pub fn name(self) -> Name {
        self.to_string().parse().expect("it is a name")
    }
}

impl fmt::Display for Image {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

impl FromStr for Image {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim().to_ascii_lowercase();
        let name = text.strip_prefix("mtsd:").unwrap_or(&text);
        ([Self::Meter, Self::Compliance].into_iter().find(|image| image.to_string() == name))
            .ok_or("the MTSDs are mtsd:meter and mtsd:compliance")
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Reference {
    pub sha256: Digest,
    pub size: u64,
}

/// The only thing that the provider learns from it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Output {
    Traffic,
    Verdict,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Manifest {
    pub image: Image,
    pub sha256: Digest,
    pub memory_mib: u32,
    /// Whether each of the tenant's vifs reaches Sdom0 through it.
    pub network: bool,
    /// Over each of the tenant's VMs.
    pub rights: Rights,
    pub output: Output,
    /// The code that those may run.
    pub database: Option<Reference>,
}

impl Manifest {
    /// It asks for no more than the image needs. domB takes no other.
    pub fn new(image: Image, sha256: Digest, database: Option<Reference>) -> Result<Self, String> {
        let (network, rights, output) = match (image, database) {
            (Image::Meter, None) => (true, vec![], Output::Traffic),
            (Image::Meter, Some(_)) => return Err("mtsd:meter takes no database".into()),
            (Image::Compliance, Some(Reference { size, .. })) if size <= MAX_DATABASE as u64 => {
                (false, vec![Right::KernMem, Right::Monitor], Output::Verdict)
            }
            (Image::Compliance, _) => {
                return Err(
                    "mtsd:compliance needs --database, a file from `ssc sd hash` of under \
                            16 MiB"
                        .into(),
                );
            }
        };
        Ok(Self {
            image,
            sha256,
            memory_mib: 128,
            network,
            rights: rights.into(),
            output,
            database,
        })
    }
}

impl fmt::Display for Manifest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Image     mtsd:{}, {}", self.image, self.sha256)?;
        writeln!(f, "Size      {} MiB and 1 vCPU, within the tenant's quotas", self.memory_mib)?;
        if self.network {
            writeln!(f, "Network   every vif that reaches Sdom0 passes through it")?;
        }
        if !self.rights.is_empty() {
            writeln!(f, "Rights    {} over every VM; only the release's SDs may run", self.rights)?;
        }
        if let Some(Reference { sha256, size }) = self.database {
            writeln!(f, "Database  {sha256}, {}", crate::units::format_size(size))?;
        }
        f.write_str(match self.output {
            Output::Traffic => "Output    bytes and packets, in and out, for each VM's domid",
            Output::Verdict => "Output    \"clean\" or \"violated\"",
        })
    }
}

/// Signed by the operator.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Offer {
    /// Tells it from earlier offers of the same.
    pub serial: Nonce,
    pub tenant: TenantId,
    pub manifest: Manifest,
}

impl Statement for Offer {
    const KIND: &'static str = "MTSD offer v1";
}

impl Offer {
    pub fn id(&self) -> Digest {
        Digest::of(&serde_json::to_vec(self).expect("it is plain data"))
    }
}

/// domB takes the operator's key from its link to Sdom0, on which no tenant can speak.
#[derive(Debug, Serialize, Deserialize)]
pub struct Offers {
    pub operator: PublicKey,
    pub offers: Vec<Signed<Offer>>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Act {
    Accept,
    Release,
}

/// Signed by either side, for one boot of one host.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Consent {
    pub domb: PublicKey,
    pub offer: Digest,
    pub act: Act,
}

impl Statement for Consent {
    const KIND: &'static str = "MTSD consent v1";
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Offered,
    Accepted,
    /// It is still in force, until the other side releases it too.
    ReleasedByTenant,
    ReleasedByOperator,
    Released,
}

impl fmt::Display for Stage {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Standing {
    pub offer: Offer,
    pub stage: Stage,
}

/// What a tenant asks of domB.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Op {
    /// Replies `Vec<Standing>`, the oldest first.
    Offers,
    /// Replies `()`, then a frame.
    Database { offer: Digest },
    /// Replies the [`Stage`] that follows. An acceptance also starts an MTSD that has stopped.
    Consent { signer: PublicKey, consent: Signed<Consent> },
    /// Replies `Signed<Report>` and [`Details`].
    Report { image: Image, nonce: Nonce },
}

/// From the VM's side, in whole Ethernet frames without their checksums.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Counts {
    pub sent_bytes: u64,
    pub sent_packets: u64,
    pub received_bytes: u64,
    pub received_packets: u64,
}

impl Counts {
    pub fn combined(self, other: Self, by: fn(u64, u64) -> u64) -> Self {
        Self {
            sent_bytes: by(self.sent_bytes, other.sent_bytes),
            sent_packets: by(self.sent_packets, other.sent_packets),
            received_bytes: by(self.received_bytes, other.received_bytes),
            received_packets: by(self.received_packets, other.received_packets),
        }
    }
}

/// What an MTSD tells domB, which acknowledges each by `()`.
#[derive(Debug, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Reading {
    /// Since the last reading of that vif.
    Traffic {
        domid: DomId,
        counts: Counts,
    },
    Violation {
        domid: DomId,
        text: String,
    },
}

/// One boot of one VM.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Account {
    pub domid: DomId,
    #[serde(flatten)]
    pub counts: Counts,
    /// What the meters of the hosts that it came from counted. It is no part of this host's `total`.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub earlier: Option<Counts>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(tag = "finding", rename_all = "lowercase")]
pub enum Finding {
    /// `total` also has the VMs for which `vms` no longer has room.
    Traffic {
        total: Counts,
        vms: Vec<Account>,
    },
    Clean,
    Violated,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Condition {
    Running,
    Starting,
    PausedByOperator,
    StoppedByOperator,
    Failed,
    Released,
}

impl fmt::Display for Condition {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.serialize(f)
    }
}

/// domB's word, on all that has happened since the acceptance. It has no room for text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Report {
    pub nonce: Nonce,
    pub offer: Offer,
    /// With the manifest's image, these are all that domB loaded.
    pub kernel: Digest,
    pub agent: Digest,
    /// From 1, for both sides together.
    pub sequence: u64,
    /// Seconds since 1970, by domB's clock.
    pub time: u64,
    pub condition: Condition,
    pub operator_stops: u32,
    pub failures: u32,
    #[serde(flatten)]
    pub finding: Finding,
}

impl Statement for Report {
    const KIND: &'static str = "MTSD report v1";
}

/// What only the tenant is told.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Details {
    pub names: BTreeMap<u16, Name>,
    /// The first few. Print them by [`crate::printable`].
    pub violations: Vec<String>,
}
