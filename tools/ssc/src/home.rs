//! `SSC_HOME`: the tenant's keys, trust roots, logins and names for hosts.

#[cfg(test)]
mod tests;

use std::collections::BTreeMap;
use std::fs::{self, DirBuilder, File, Permissions};
use std::io::ErrorKind;
use std::os::unix::fs::{DirBuilderExt, PermissionsExt};
use std::path::PathBuf;

use anyhow::{Context, Result, bail};
use rustix::fs::{FlockOperation, flock};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ssc_attest::file::{Version, replace};
use ssc_attest::{AttestedHost, Trust};
use ssc_crypto::{Digest, PublicKey, SecretKey};
use ssc_proto::front::with_port;

const KEY: &str = "key.pem";
const HOSTS: &str = "hosts";

#[derive(Clone)]
pub struct Home(PathBuf);

/// A JSON file in the home. One that is absent reads as the default.
pub trait Stored: Default + Serialize + DeserializeOwned {
    const FILE: &str;
    /// What to do after removing a damaged one.
    const REMEDY: &str;
}

impl Stored for Trust {
    const FILE: &str = "trust.json";
    const REMEDY: &str = "ssc trust add FILE";
}

#[derive(Default, Serialize, Deserialize)]
pub struct Logins {
    version: Version,
    /// The address of the latest good login. It outlasts its session, so that no command goes to
    /// another host unasked.
    pub latest: Option<String>,
    /// Whose administrator that login was, if anyone's.
    #[serde(default)]
    pub latest_tenant: Option<PublicKey>,
    pub sessions: BTreeMap<String, Session>,
}

impl Stored for Logins {
    const FILE: &str = "logins.json";
    const REMEDY: &str = "ssc login ADDRESS";
}

/// What a login proved. None of it is secret.
#[derive(Clone, Serialize, Deserialize)]
pub struct Session {
    pub host: AttestedHost,
    pub tls_key: PublicKey,
    /// For an administrator, the tenant that it acts for.
    #[serde(default)]
    pub tenant: Option<PublicKey>,
    /// For a login to a dashboard, a hash of the trust that it was last given.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub dashboard: Option<Digest>,
}

impl Session {
    /// The key that signs measurements and reports. A dashboard has checked those of the hosts.
    pub fn notary(&self) -> PublicKey {
        if self.dashboard.is_some() { self.tls_key } else { self.host.domb_key }
    }
}

impl Home {
    pub fn locate() -> Result<Self> {
        let variable = |name| std::env::var_os(name).filter(|value| !value.is_empty());
        let default = || variable("HOME").map(|home| PathBuf::from(home).join(".config/ssc"));
        let folder = variable("SSC_HOME").map(PathBuf::from).or_else(default);
        folder.map(Self).context("HOME is not set: set SSC_HOME to the folder for your key")
    }

    /// For large files with no names. `/tmp` is often in memory.
    pub fn scratch(&self) -> PathBuf {
        std::env::var_os("TMPDIR").filter(|it| !it.is_empty()).map_or(self.0.clone(), PathBuf::from)
    }

    pub fn key_file(&self) -> PathBuf {
        self.0.join(KEY)
    }

    pub fn key(&self) -> Result<SecretKey> {
        let file = self.key_file();
        let Some(pem) = self.read(KEY)? else {
            bail!("you have no key in {}: run `ssc init`, or set SSC_HOME", self.0.display());
        };
        SecretKey::from_pem(&pem)
            .with_context(|| format!("restore {} from your backup", file.display()))
    }

    /// Returns whether a key was made. Whatever is in the key's place stays, even a broken link.
    pub fn ensure_key(&self) -> Result<bool> {
        let _lock = self.lock()?;
        let missing =
            self.key_file().symlink_metadata().is_err_and(|e| e.kind() == ErrorKind::NotFound);
        if missing {
            self.write(KEY, &SecretKey::generate().to_pem())?;
        }
        Ok(missing)
    }

    pub fn load<T: Stored>(&self) -> Result<T> {
        let Some(bytes) = self.read(T::FILE)? else { return Ok(T::default()) };
        serde_json::from_slice(&bytes).or_else(|error| {
            let (file, remedy) = (self.0.join(T::FILE), T::REMEDY);
            bail!("{} cannot be read ({error}): move it away, and run `{remedy}`", file.display())
        })
    }

    /// Changes a file under a lock, so that commands run together lose none of each other's work.
    pub fn update<T: Stored, R>(&self, change: impl FnOnce(&mut T) -> R) -> Result<R> {
        let _lock = self.lock()?;
        let mut value = self.load()?;
        let before = serde_json::to_vec_pretty(&value)?;
        let result = change(&mut value);
        let after = serde_json::to_vec_pretty(&value)?;
        if after != before {
            self.write(T::FILE, &after)?;
        }
        Ok(result)
    }

    pub fn session(&self, host: Option<&str>) -> Result<Option<Session>> {
        let mut sessions = self.load::<Logins>()?.sessions;
        Ok(self.address(host)?.and_then(|address| sessions.remove(&address)))
    }

    pub fn forget_session(&self, address: &str) -> Result<()> {
        self.update(|logins: &mut Logins| drop(logins.sessions.remove(address)))
    }

    /// The `HOST:PORT` that `given` stands for or, without one, that of the latest login.
    pub fn address(&self, given: Option<&str>) -> Result<Option<String>> {
        let Some(given) = given.map(str::trim) else { return Ok(self.load::<Logins>()?.latest) };
        let hosts = self.read(HOSTS)?.unwrap_or_default();
        let hosts = String::from_utf8_lossy(&hosts);
        for (line, number) in hosts.trim_start_matches('\u{feff}').lines().zip(1..) {
            let words = line.split_whitespace().take_while(|word| !word.starts_with('#'));
            match words.collect::<Vec<_>>()[..] {
                [name, address] if name == given => return Ok(Some(with_port(address))),
                [name, ..] if name == given => {
                    bail!("{}:{number}: write NAME ADDRESS", self.0.join(HOSTS).display());
                }
                _ => {}
            }
        }
        Ok(Some(with_port(given)))
    }

    /// A folder within it, made when it is first locked.
    pub fn folder(&self, name: &str) -> Self {
        Self(self.0.join(name))
    }

    /// Replaces a file or, given nothing, removes it.
    pub fn store(&self, name: &str, bytes: Option<&[u8]>) -> Result<()> {
        let file = self.0.join(name);
        match bytes {
            Some(bytes) => self.lock().and_then(|_lock| self.write(name, bytes)),
            None if !file.exists() => Ok(()),
            None => {
                fs::remove_file(&file).with_context(|| format!("cannot remove {}", file.display()))
            }
        }
    }

    /// Keeps other commands out of this folder, for as long as the result is held.
    pub fn lock(&self) -> Result<File> {
        let lock = || -> std::io::Result<File> {
            DirBuilder::new().recursive(true).mode(0o700).create(&self.0)?;
            let folder = File::open(&self.0)?;
            folder.set_permissions(Permissions::from_mode(0o700))?;
            flock(&folder, FlockOperation::LockExclusive)?;
            Ok(folder)
        };
        lock().with_context(|| {
            format!("cannot use {} (SSC_HOME must be a folder of your own)", self.0.display())
        })
    }

    pub fn read(&self, name: &str) -> Result<Option<Vec<u8>>> {
        let file = self.0.join(name);
        match fs::read(&file) {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            read => read.map(Some).with_context(|| format!("cannot read {}", file.display())),
        }
    }

    fn write(&self, name: &str, bytes: &[u8]) -> Result<()> {
        let file = self.0.join(name);
        replace(&file, bytes, 0o600).with_context(|| format!("cannot write {}", file.display()))
    }
}
