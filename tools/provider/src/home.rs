//! The provider's folder: its root key and its records.

use std::fs::{self, DirBuilder, File};
use std::os::unix::fs::DirBuilderExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, ensure};
use rustix::fs::{FlockOperation, flock};
use ssc_attest::file;
use ssc_crypto::SecretKey;
use ssc_proto::Name;

use crate::read;
use crate::records::Records;

const KEY: &str = "key.pem";
const RECORDS: &str = "records.json";

pub struct Home {
    folder: PathBuf,
    pub key: SecretKey,
}

impl Home {
    pub fn create(folder: &Path, name: Name) -> Result<Self> {
        let made = DirBuilder::new().recursive(true).mode(0o700).create(folder);
        made.with_context(|| format!("cannot make {}", folder.display()))?;
        let home = Self { folder: folder.into(), key: SecretKey::generate() };
        let _lock = home.lock()?;
        ensure!(
            !folder.join(KEY).exists() && !folder.join(RECORDS).exists(),
            "{} already holds a provider; for another, set SSC_PROVIDER_HOME to a new folder",
            folder.display()
        );
        home.write(KEY, &home.key.to_pem())?;
        home.write(RECORDS, &serde_json::to_vec_pretty(&Records::new(name))?)?;
        Ok(home)
    }

    pub fn open(folder: &Path) -> Result<Self> {
        let path = folder.join(KEY);
        ensure!(
            path.try_exists().unwrap_or(true),
            "there is no provider in {}; run `ssc-provider init`, or set SSC_PROVIDER_HOME",
            folder.display()
        );
        let key = SecretKey::from_pem(&read(&path)?).with_context(|| damaged(&path))?;
        Ok(Self { folder: folder.into(), key })
    }

    pub fn records(&self) -> Result<Records> {
        let path = self.folder.join(RECORDS);
        serde_json::from_slice(&read(&path)?).with_context(|| damaged(&path))
    }

    /// Saves the change before it returns, so nothing that was signed is missing from the records.
    pub fn update<T>(&self, change: impl FnOnce(&mut Records) -> Result<T>) -> Result<T> {
        let _lock = self.lock()?;
        let mut records = self.records()?;
        let outcome = change(&mut records)?;
        self.write(RECORDS, &serde_json::to_vec_pretty(&records)?)?;
        Ok(outcome)
    }

    pub fn refuse_own_file(&self, path: &Path) -> Result<()> {
        let Ok(target) = fs::canonicalize(path) else { return Ok(()) };
        let is_target = |name| fs::canonicalize(self.folder.join(name)).is_ok_and(|p| p == target);
        ensure!(
            !is_target(KEY) && !is_target(RECORDS),
            "{} is the provider's own state; name another file",
            path.display()
        );
        Ok(())
    }

    fn lock(&self) -> Result<File> {
        File::open(&self.folder)
            .and_then(|folder| Ok(flock(&folder, FlockOperation::LockExclusive).map(|()| folder)?))
            .with_context(|| format!("cannot lock {}", self.folder.display()))
    }

    fn write(&self, name: &str, contents: &[u8]) -> Result<()> {
        let path = self.folder.join(name);
        file::replace(&path, contents, 0o600)
            .with_context(|| format!("cannot write {}", path.display()))
    }
}

fn damaged(path: &Path) -> String {
    format!("cannot use {} (restore it from a backup)", path.display())
}
