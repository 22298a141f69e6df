//! A controller's folder: the cloud's key, and the way to etcd.

use std::env;
use std::fs::{self, DirBuilder};
use std::io::ErrorKind;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ssc_attest::file::{self, Version};
use ssc_crypto::SecretKey;

use crate::etcd::{Access, Etcd};
use crate::store::Store;

const KEY: &str = "key.pem";
const SETTINGS: &str = "settings.json";

#[derive(Serialize, Deserialize)]
struct Settings {
    version: Version,
    etcd: Access,
}

pub struct Home(pub PathBuf);

impl Home {
    pub fn chosen() -> Self {
        let named = env::var_os("SSC_CONTROLLER_HOME").filter(|value| !value.is_empty());
        Self(named.unwrap_or("/var/lib/ssc-controller".into()).into())
    }

    pub fn open(&self) -> Result<(SecretKey, Store)> {
        let (key, etcd) = self.key()?.zip(self.etcd()?).with_context(|| {
            let folder = self.0.display();
            format!("{folder} is not set up; run `ssc-controller init`, or set SSC_CONTROLLER_HOME")
        })?;
        Ok((key, Store(Etcd::new(&etcd)?)))
    }

    pub fn key(&self) -> Result<Option<SecretKey>> {
        self.read(KEY, |pem| Ok(SecretKey::from_pem(pem)?))
    }

    pub fn etcd(&self) -> Result<Option<Access>> {
        self.read(SETTINGS, |json| Ok(serde_json::from_slice::<Settings>(json)?.etcd))
    }

    pub fn save(&self, key: &SecretKey, etcd: Access) -> Result<()> {
        let settings = serde_json::to_vec_pretty(&Settings { version: Version, etcd })?;
        (DirBuilder::new().recursive(true).mode(0o700).create(&self.0))
            .and_then(|()| file::replace(&self.0.join(KEY), &key.to_pem(), 0o600))
            .and_then(|()| file::replace(&self.0.join(SETTINGS), &settings, 0o600))
            .with_context(|| format!("cannot write to {}", self.0.display()))
    }

    fn read<T>(&self, name: &str, parse: fn(&[u8]) -> Result<T>) -> Result<Option<T>> {
        let path = self.0.join(name);
        let parsed = match fs::read(&path) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            other => other.map_err(Into::into).and_then(|bytes| parse(&bytes)),
        };
        parsed.map(Some).with_context(|| format!("cannot use {}", path.display()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_settings_open() {
        let home = Home(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/version-1").into());
        let Access { urls, tls } = home.etcd().unwrap().unwrap();
        assert_eq!(urls, ["https://etcd1.example:2379"]);
        let tls = tls.unwrap();
        let files = ["/etc/etcd/ca.pem", "/etc/etcd/client.pem", "/etc/etcd/client.key"];
        assert_eq!([tls.ca, tls.cert, tls.key], files.map(PathBuf::from));
    }
}
