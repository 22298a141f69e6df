//! What a provider signs, and the file in which it publishes that.

use std::collections::BTreeSet;
use std::fmt;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use openssl::asn1::Asn1Time;
use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, PublicKey, SignatureError, Signed, Statement, hex_bytes};
use ssc_proto::{Name, printable};

use crate::file::Version;
use crate::tpm::AttestationKey;

#[derive(Debug, thiserror::Error)]
pub enum TrustError {
    #[error("not a provider's trust file ({0}); get the file made by `ssc-provider export-trust`")]
    Unreadable(String),
    #[error("the trust file was changed after it was signed ({0}); get a new copy")]
    Altered(#[from] SignatureError),
}

hex_bytes!(
    /// Names one enrolment of a host, so that it can be revoked and a later one stay valid.
    CertificateId, 16
);

/// Seconds since 1970.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Time(pub u64);

impl From<SystemTime> for Time {
    fn from(time: SystemTime) -> Self {
        Self(time.duration_since(UNIX_EPOCH).as_ref().map_or(0, Duration::as_secs))
    }
}

impl fmt::Display for Time {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.try_into().map(Asn1Time::from_unix) {
            Ok(Ok(date)) => write!(f, "{}", *date),
            _ => write!(f, "{} seconds after 1970", self.0),
        }
    }
}

/// What the holder of a root key calls itself.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Provider {
    pub name: Name,
}

impl Statement for Provider {
    const KIND: &'static str = "provider name v1";
}

/// This key is in a real TPM, in one of the provider's hosts, which has this firmware.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct HostCertificate {
    pub id: CertificateId,
    pub name: Name,
    pub attestation_key: AttestationKey,
    /// PCR 0.
    pub firmware: Digest,
    /// PCR 2.
    pub drivers: Digest,
}

impl Statement for HostCertificate {
    const KIND: &'static str = "host certificate v1";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Release {
    pub name: Name,
    /// The EFI image's Authenticode hash.
    pub image: Digest,
}

impl Statement for Release {
    const KIND: &'static str = "release v1";
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Revocations {
    /// Rises with each list. Whoever has seen one list ignores all earlier ones.
    pub serial: u64,
    /// Bounds how long a host can hide a later list.
    pub expires: Time,
    pub images: BTreeSet<Digest>,
    pub hosts: BTreeSet<CertificateId>,
}

impl Statement for Revocations {
    const KIND: &'static str = "revocation list v1";
}

/// A provider's root key and all that it has published: the contents of a trust file.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Statements {
    pub version: Version,
    pub key: PublicKey,
    pub provider: Signed<Provider>,
    pub releases: Vec<Signed<Release>>,
    pub revocations: Option<Signed<Revocations>>,
}

impl Statements {
    /// Reads a trust file, every statement of which must be signed by the key in it.
    pub fn from_file(file: &[u8]) -> Result<Self, TrustError> {
        let statements: Self = serde_json::from_str(&text_of(file))
            .map_err(|error| TrustError::Unreadable(printable(&error.to_string())))?;
        statements.name()?;
        for release in &statements.releases {
            release.verify(&statements.key)?;
        }
        if let Some(list) = &statements.revocations {
            list.verify(&statements.key)?;
        }
        Ok(statements)
    }

    pub fn name(&self) -> Result<Name, SignatureError> {
        Ok(self.provider.verify(&self.key)?.name)
    }

    /// Revoked ones included.
    pub fn releases(&self) -> impl Iterator<Item = Release> {
        self.releases.iter().filter_map(|release| release.verify(&self.key).ok())
    }

    pub fn revocations(&self) -> Option<Revocations> {
        self.revocations.as_ref()?.verify(&self.key).ok()
    }

    /// Takes what is new in `other` and signed by our key. Nothing is ever dropped or rolled back,
    /// so `other` may come from anyone.
    pub fn merge(&mut self, other: &Self) {
        let mut known: BTreeSet<_> = self.releases().map(|release| release.image).collect();
        for signed in &other.releases {
            if signed.verify(&self.key).is_ok_and(|release| known.insert(release.image)) {
                self.releases.push(signed.clone());
            }
        }
        let serial = |of: &Self| Some(of.revocations.as_ref()?.verify(&self.key).ok()?.serial);
        if serial(other) > serial(self) {
            self.revocations.clone_from(&other.revocations);
        }
    }
}

/// Editors and shells on Windows add a byte order mark, and some save as UTF-16.
pub(crate) fn text_of(file: &[u8]) -> String {
    match file {
        [0xff, 0xfe, rest @ ..] => {
            let units = rest.chunks_exact(2).map(|unit| u16::from_le_bytes([unit[0], unit[1]]));
            String::from_utf16_lossy(&units.collect::<Vec<_>>())
        }
        [0xef, 0xbb, 0xbf, rest @ ..] | rest => String::from_utf8_lossy(rest).into_owned(),
    }
}
