//! The operator's commands, which go to etcd and need no controller to be running.

use std::fs::{self, File};
use std::io::Write;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{self, Path};

use anyhow::{Context, Result, ensure};
use ssc_attest::file::Version;
use ssc_cloud::{Invitation, Pool};
use ssc_crypto::SecretKey;
use ssc_proto::Name;

use crate::cli::Init;
use crate::etcd::{Access, Credentials, Etcd};
use crate::home::Home;
use crate::store::{Cloud, Member, Store};

/// Keeps the list of hosts within one message.
const MAX_HOSTS: usize = 3000;
const MAX_CONTROLLERS: usize = 16;
const OVERTAKEN: &str = "another command changed the cloud meanwhile; run this one again";

pub fn init(home: &Home, asked: Init) -> Result<String> {
    let mut access = home.etcd()?.unwrap_or(Access { urls: Vec::new(), tls: None });
    if !asked.etcd.is_empty() {
        access.urls = asked.etcd;
    }
    if let (Some(ca), Some(cert), Some(key)) = (asked.etcd_ca, asked.etcd_cert, asked.etcd_key) {
        let [ca, cert, key] = [ca, cert, key].map(path::absolute);
        access.tls = Some(Credentials { ca: ca?, cert: cert?, key: key? });
    }
    ensure!(!access.urls.is_empty(), "say where etcd is, with --etcd URL");
    let store = Store(Etcd::new(&access)?);
    let key = home.key()?.unwrap_or_else(SecretKey::generate);
    let mut cloud = match store.cloud()? {
        Some(_) => store.cloud_of(key.public())?,
        None => Cloud {
            version: Version,
            key: key.public(),
            controllers: Vec::new(),
            lease_seconds: 30,
            large_group_mib: 32 << 10,
            revision: 0,
        },
    };
    if !asked.address.is_empty() {
        cloud.controllers = asked.address;
    }
    ensure!(
        (1..=MAX_CONTROLLERS).contains(&cloud.controllers.len()),
        "say where hosts will find the controllers, with 1 to {MAX_CONTROLLERS} of --address"
    );
    cloud.lease_seconds = asked.lease.unwrap_or(cloud.lease_seconds);
    cloud.large_group_mib = asked.large_group.map_or(cloud.large_group_mib, |bytes| bytes >> 20);
    // The key first, so that there is never a cloud without one.
    home.save(&key, access)?;
    ensure!(store.amend(&cloud, None)?, OVERTAKEN);
    Ok(format!("The cloud is set up. Back up {}, and etcd.", home.0.display()))
}

pub fn add_host(home: &Home, host: &Name, pool: Pool, path: &Path) -> Result<String> {
    let (key, store) = home.open()?;
    let (cloud, members) = (store.cloud_of(key.public())?, store.members()?);
    ensure!(
        !members.contains_key(host),
        "there is a host {host} already; for a new invitation, `ssc-controller host remove` it first"
    );
    ensure!(members.len() < MAX_HOSTS, "a cloud has at most {MAX_HOSTS} hosts");
    let secret = SecretKey::generate();
    let invitation = serde_json::to_string_pretty(&Invitation {
        version: Version,
        host: host.clone(),
        key: String::from_utf8(secret.to_pem())?,
        cloud: cloud.key,
        controllers: cloud.controllers.clone(),
        pool: Some(pool),
    })?;
    let cannot = || format!("cannot write {}", path.display());
    let mut file =
        File::options().write(true).create_new(true).mode(0o600).open(path).with_context(cannot)?;
    let member = Some((host, Some(Member { key: secret.public(), pool, drained: false })));
    let added =
        (writeln!(file, "{invitation}").and_then(|()| file.sync_all()).with_context(cannot))
            .and_then(|()| store.amend(&cloud, member))
            .and_then(|done| done.then_some(()).context(OVERTAKEN));
    added.inspect_err(|_| drop(fs::remove_file(path)))?;
    Ok(format!("Added {host}. Give {} to its `sscadm host init --join`.", path.display()))
}

pub fn remove_host(home: &Home, host: &Name) -> Result<String> {
    let (key, store) = home.open()?;
    let cloud = store.cloud_of(key.public())?;
    ensure!(store.members()?.contains_key(host), "there is no host {host}; see `sscadm hosts`");
    ensure!(store.amend(&cloud, Some((host, None)))?, OVERTAKEN);
    Ok(format!("Removed {host}."))
}
