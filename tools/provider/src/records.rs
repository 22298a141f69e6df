//! All that the provider has certified or revoked.

use std::fmt;
use std::time::{Duration, SystemTime};

use anyhow::{Result, anyhow, bail, ensure};
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_attest::statements::{self, CertificateId, Provider, Revocations, Statements, Time};
use ssc_crypto::{Digest, SecretKey, Signed};
use ssc_proto::Name;

const DAY: Duration = Duration::from_secs(24 * 60 * 60);

#[derive(Serialize, Deserialize)]
pub struct Records {
    version: Version,
    name: Name,
    /// That of the last revocation list.
    serial: u64,
    pub valid_days: u16,
    hosts: Vec<Host>,
    releases: Vec<Release>,
}

#[derive(Serialize, Deserialize)]
struct Host {
    name: Name,
    certificate: CertificateId,
    ek_pin: Digest,
    revoked: bool,
}

#[derive(Serialize, Deserialize)]
struct Release {
    name: Name,
    image: Digest,
    revoked: bool,
}

impl Records {
    pub fn new(name: Name) -> Self {
        Self { version: Version, name, serial: 0, valid_days: 30, hosts: vec![], releases: vec![] }
    }

    /// Revokes any earlier certificate of the same TPM, which would still allow its old firmware.
    pub fn add_host(&mut self, name: &Name, id: CertificateId, ek_pin: Digest) -> Result<()> {
        let clashes = |host: &Host| host.name == *name && host.ek_pin != ek_pin && !host.revoked;
        ensure!(
            !self.hosts.iter().any(clashes),
            "{name} is enrolled with another TPM; choose another name, or first run \
             `ssc-provider revoke host {name}`"
        );
        for host in &mut self.hosts {
            host.revoked |= host.ek_pin == ek_pin;
        }
        self.hosts.push(Host { name: name.clone(), certificate: id, ek_pin, revoked: false });
        Ok(())
    }

    pub fn revoke_host(&mut self, name: &Name) -> Result<()> {
        match self.hosts.iter_mut().rfind(|host| host.name == *name) {
            Some(latest) => latest.revoked = true,
            None => bail!("no host is named {name}; see `ssc-provider list`"),
        }
        Ok(())
    }

    /// Returns the release's name. An image that is signed already keeps the one it has.
    pub fn add_release(&mut self, image: Digest, name: Option<Name>) -> Result<Name> {
        if let Some(known) = self.releases.iter().find(|release| release.image == image) {
            ensure!(!known.revoked, "this image is release {}, revoked for good", known.name);
            ensure!(
                name.is_none_or(|name| name == known.name),
                "this image is already signed as release {}",
                known.name
            );
            return Ok(known.name.clone());
        }
        let name =
            name.map_or_else(|| format!("{image:.12}").parse(), Ok).map_err(|e| anyhow!(e))?;
        ensure!(
            self.releases.iter().all(|release| release.name != name),
            "another image is already release {name}; choose another name"
        );
        self.releases.push(Release { name: name.clone(), image, revoked: false });
        Ok(name)
    }

    pub fn revoke_release(&mut self, wanted: &str) -> Result<()> {
        let matches = |r: &&mut Release| r.name.as_str() == wanted || wanted.parse() == Ok(r.image);
        match self.releases.iter_mut().find(matches) {
            Some(release) => release.revoked = true,
            None => bail!("no release has the name or hash {wanted:?}; see `ssc-provider list`"),
        }
        Ok(())
    }

    pub fn is_valid_release(&self, pcr: &Digest) -> bool {
        self.releases.iter().any(|r| !r.revoked && ssc_attest::pcr::after_booting(&r.image) == *pcr)
    }

    /// Signs the releases and a new revocation list.
    pub fn publish(&mut self, key: &SecretKey) -> Statements {
        let now = SystemTime::now();
        // Following the clock keeps serials rising even after the records are restored from backup.
        self.serial = Time::from(now).0.max(self.serial + 1);
        let revocations = Revocations {
            serial: self.serial,
            expires: (now + DAY * self.valid_days.into()).into(),
            images: self.releases.iter().filter(|r| r.revoked).map(|r| r.image).collect(),
            hosts: self.hosts.iter().filter(|h| h.revoked).map(|h| h.certificate).collect(),
        };
        let sign = |Release { name, image, .. }: &Release| {
            Signed::new(&statements::Release { name: name.clone(), image: *image }, key)
        };
        Statements {
            version: Version,
            key: key.public(),
            provider: Signed::new(&Provider { name: self.name.clone() }, key),
            releases: self.releases.iter().map(sign).collect(),
            revocations: Some(Signed::new(&revocations, key)),
        }
    }
}

impl fmt::Display for Records {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let hosts = self.hosts.iter().map(|h| ("host", &h.name, h.revoked, h.ek_pin));
        let releases = self.releases.iter().map(|r| ("release", &r.name, r.revoked, r.image));
        let rows = hosts.chain(releases);
        let width = rows.clone().map(|(_, name, ..)| name.as_str().len()).fold(4, usize::max);
        write!(f, "Kind     {:width$}  State    EK pin or image hash", "Name")?;
        for (kind, name, revoked, hash) in rows {
            let state = if revoked { "revoked" } else { "valid" };
            write!(f, "\n{kind:7}  {name:width$}  {state:7}  {hash}")?;
        }
        Ok(())
    }
}
