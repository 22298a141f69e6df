//! The tenant's side: the providers that it trusts, and its verdict on a host.

use std::fmt;
use std::time::SystemTime;

use serde::{Deserialize, Serialize};
use ssc_crypto::{Digest, Nonce, PublicKey};
use ssc_proto::Name;

use crate::file::Version;
use crate::pcr::{self, Pcrs};
use crate::statements::{CertificateId, Release, Revocations, Statements, Time};
use crate::{Evidence, Refusal, TrustError};

/// The default trusts nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Trust {
    version: Version,
    providers: Vec<Statements>,
}

/// What is known of a provider once its trust file has been added.
#[derive(Debug)]
pub struct Added {
    pub provider: Name,
    pub key: PublicKey,
    pub valid_releases: usize,
    pub expires: Option<Time>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct AttestedHost {
    pub provider: Name,
    pub provider_key: PublicKey,
    pub host: Name,
    pub certificate: CertificateId,
    pub release: Name,
    /// The EFI image's Authenticode hash.
    pub image: Digest,
    pub pcrs: Pcrs,
    pub domb_key: PublicKey,
}

impl Trust {
    /// Trusts the provider of this file. If it is trusted already, takes only what is newer.
    pub fn add(&mut self, exported_file: &[u8]) -> Result<Added, TrustError> {
        let mut statements = Statements::from_file(exported_file)?;
        let provider = statements.name()?;
        match self.provider(&statements.key) {
            Some(known) => {
                known.merge(&statements);
                statements.clone_from(known);
            }
            None => self.providers.push(statements.clone()),
        }
        let list = statements.revocations();
        let valid = |r: &Release| list.as_ref().is_some_and(|list| !list.images.contains(&r.image));
        Ok(Added {
            provider,
            key: statements.key,
            valid_releases: statements.releases().filter(valid).count(),
            expires: list.map(|list| list.expires),
        })
    }

    /// Takes what is newer in `other`, for the providers that are trusted here.
    pub fn catch_up(&mut self, other: &Self) {
        for theirs in &other.providers {
            self.provider(&theirs.key).into_iter().for_each(|ours| ours.merge(theirs));
        }
    }

    pub fn is_empty(&self) -> bool {
        self.providers.is_empty()
    }

    /// Judges a host's answer to `nonce`. It first takes in any newer statements that the host
    /// carries for a trusted provider, so save `self` afterwards, even after a refusal.
    pub fn verify(
        &mut self,
        evidence: &Evidence,
        nonce: &Nonce,
        now: SystemTime,
    ) -> Result<AttestedHost, Refusal> {
        if self.is_empty() {
            return Err(Refusal::NoTrustRoot);
        }
        let key = evidence.statements.key;
        let statements = self.provider(&key).ok_or(Refusal::UnknownProvider { key })?;
        statements.merge(&evidence.statements);
        let provider = statements.name().map_err(|_| Refusal::UnknownProvider { key })?;

        let Ok(host) = evidence.certificate.verify(&key) else {
            return Err(Refusal::ForgedCertificate { provider });
        };
        let revoked = in_force(statements, &provider, now)?;
        if revoked.hosts.contains(&host.id) {
            return Err(Refusal::HostRevoked { provider, host: host.name });
        }

        let pcrs = evidence.quote.verify(&host.attestation_key, nonce)?;
        if pcrs.firmware != host.firmware {
            return Err(Refusal::Firmware { expected: host.firmware, actual: pcrs.firmware });
        }
        if pcrs.drivers != host.drivers {
            return Err(Refusal::Drivers { expected: host.drivers, actual: pcrs.drivers });
        }
        let Release { name: release, image } = booted(statements, &revoked, pcrs.image)?;
        if revoked.images.contains(&image) {
            return Err(Refusal::ReleaseRevoked { provider, release });
        }
        let domb_key = evidence.domb_key;
        let expected = pcr::after_recording(&domb_key);
        if pcrs.domb_key != expected {
            return Err(Refusal::DombKey { expected, actual: pcrs.domb_key });
        }
        let (provider_key, certificate) = (key, host.id);
        Ok(AttestedHost {
            provider,
            provider_key,
            host: host.name,
            certificate,
            release,
            image,
            pcrs,
            domb_key,
        })
    }

    /// Checks that an earlier verdict has not been revoked, as far as is known now.
    pub fn still_accepts(&self, host: &AttestedHost, now: SystemTime) -> Result<(), Refusal> {
        let AttestedHost { provider, provider_key: key, .. } = host.clone();
        let statements = self.providers.iter().find(|known| known.key == key);
        let revoked =
            in_force(statements.ok_or(Refusal::UnknownProvider { key })?, &provider, now)?;
        if revoked.hosts.contains(&host.certificate) {
            Err(Refusal::HostRevoked { provider, host: host.host.clone() })
        } else if revoked.images.contains(&host.image) {
            Err(Refusal::ReleaseRevoked { provider, release: host.release.clone() })
        } else {
            Ok(())
        }
    }

    fn provider(&mut self, key: &PublicKey) -> Option<&mut Statements> {
        self.providers.iter_mut().find(|provider| provider.key == *key)
    }
}

/// The provider's revocation list, unless it is missing or has expired.
fn in_force(signed: &Statements, provider: &Name, now: SystemTime) -> Result<Revocations, Refusal> {
    let (provider, now) = (provider.clone(), Time::from(now));
    match signed.revocations() {
        None => Err(Refusal::NoRevocationList { provider }),
        Some(Revocations { expires: expired, .. }) if now >= expired => {
            Err(Refusal::RevocationListExpired { provider, expired, now })
        }
        Some(revoked) => Ok(revoked),
    }
}

/// The release that leaves this value in PCR 4.
fn booted(signed: &Statements, revoked: &Revocations, actual: Digest) -> Result<Release, Refusal> {
    let mut expected = Vec::new();
    for release in signed.releases() {
        let pcr = pcr::after_booting(&release.image);
        if pcr == actual {
            return Ok(release);
        }
        if !revoked.images.contains(&release.image) {
            expected.push((release.name, pcr));
        }
    }
    Err(Refusal::UnsignedImage { expected, actual })
}

impl fmt::Display for Added {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Trusting provider {}", self.provider)?;
        writeln!(f, "  key              {}", self.key)?;
        writeln!(f, "  valid releases   {}", self.valid_releases)?;
        match self.expires {
            Some(time) => write!(f, "  revocation list  valid until {time}"),
            None => write!(f, "  revocation list  missing"),
        }
    }
}

impl fmt::Display for AttestedHost {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "Host      {}, enrolled by provider {}", self.host, self.provider)?;
        writeln!(f, "TPM       fresh quote, signed by the enrolled attestation key")?;
        writeln!(f, "Firmware  as enrolled (PCR 0), with no added EFI driver (PCR 2)")?;
        writeln!(f, "Release   {}, EFI image {} (PCR 4)", self.release, self.image)?;
        write!(f, "domB      key {} (PCR 12)", self.domb_key)
    }
}
