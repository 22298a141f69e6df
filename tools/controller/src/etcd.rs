//! The few calls to etcd that the controller needs, through its JSON gateway.

use std::net::IpAddr;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use openssl::base64::{decode_block, encode_block};
use openssl::pkey::PKey;
use openssl::x509::X509;
use serde::{Deserialize, Serialize};
use serde_json::{Value, json};
use ureq::http::Uri;
use ureq::tls::{Certificate, ClientCert, PrivateKey, RootCerts, TlsConfig, TlsProvider};

/// Short enough for a leader to try another member within its lease.
const PATIENCE: Duration = Duration::from_secs(3);
const PAGE: usize = 200;
/// A page of the largest records that the controller writes.
const MAX_REPLY: u64 = 64 << 20;
const MAX_PEM: u64 = 1 << 20;

#[derive(Serialize, Deserialize)]
pub struct Access {
    pub urls: Vec<String>,
    pub tls: Option<Credentials>,
}

/// Files in PEM form.
#[derive(Serialize, Deserialize)]
pub struct Credentials {
    pub ca: PathBuf,
    pub cert: PathBuf,
    pub key: PathBuf,
}

#[derive(Clone, Copy)]
pub struct Lease(i64);

pub struct Entry {
    pub key: String,
    pub value: Vec<u8>,
    pub revision: i64,
    pub lease: Lease,
}

pub enum Guard<'k> {
    /// The key last changed at this revision, or is absent if that is 0.
    Revision(&'k str, i64),
    Held(&'k str, Lease),
}

pub enum Change<'k> {
    Put(&'k str, Vec<u8>),
    Lend(&'k str, Lease),
    Delete(&'k str),
}

pub struct Etcd {
    agent: ureq::Agent,
    urls: Vec<String>,
    turn: AtomicUsize,
}

impl Etcd {
    pub fn new(access: &Access) -> Result<Self> {
        ensure!(!access.urls.is_empty(), "no address of etcd is given");
        let urls = access.urls.iter().map(|url| checked(url, access.tls.is_some()));
        let mut config = ureq::Agent::config_builder()
            .proxy(None)
            .max_redirects(0)
            .http_status_as_error(false)
            .max_idle_connections(64)
            .max_idle_connections_per_host(64)
            .timeout_global(Some(PATIENCE));
        if let Some(credentials) = &access.tls {
            config = config.tls_config(credentials.load()?);
        }
        let (agent, turn) = (config.build().into(), AtomicUsize::new(0));
        Ok(Self { agent, urls: urls.collect::<Result<_>>()?, turn })
    }

    pub fn get(&self, key: &str) -> Result<Option<Entry>> {
        Ok(entries(&self.ask("kv/range", json!({"key": coded(key)}))?)?.pop())
    }

    /// All whose keys start with `folder` and a slash, which are cut off.
    pub fn list(&self, folder: &str) -> Result<Vec<Entry>> {
        let (mut all, mut from) = (Vec::<Entry>::new(), format!("{folder}/"));
        let end = coded(format!("{folder}0"));
        loop {
            let range = json!({"key": coded(&from), "range_end": end, "limit": PAGE});
            let reply = self.ask("kv/range", range)?;
            all.extend(entries(&reply)?);
            match all.last() {
                Some(last) if reply["more"] == true => from = format!("{}\0", last.key),
                _ => break,
            }
        }
        all.iter_mut().for_each(|entry| entry.key = entry.key.split_off(folder.len() + 1));
        Ok(all)
    }

    /// Makes all the changes, or none and returns false. After an error they may yet happen.
    pub fn change(&self, guards: &[Guard], changes: &[Change]) -> Result<bool> {
        let compare = guards.iter().map(|guard| match guard {
            Guard::Revision(key, revision) => {
                json!({"key": coded(key), "target": "MOD", "mod_revision": revision.to_string()})
            }
            Guard::Held(key, Lease(id)) => {
                json!({"key": coded(key), "target": "LEASE", "lease": id.to_string()})
            }
        });
        let success = changes.iter().map(|change| match change {
            Change::Put(key, value) => {
                json!({"request_put": {"key": coded(key), "value": coded(value)}})
            }
            Change::Lend(key, Lease(id)) => {
                json!({"request_put": {"key": coded(key), "lease": id.to_string()}})
            }
            Change::Delete(key) => json!({"request_delete_range": {"key": coded(key)}}),
        });
        let txn =
            json!({"compare": Value::from_iter(compare), "success": Value::from_iter(success)});
        // Never repeated: a first copy that was only delayed could undo a later change.
        Ok(self.ask_once("kv/txn", &txn)?["succeeded"] == true)
    }

    pub fn grant(&self, seconds: u32) -> Result<Lease> {
        Ok(Lease(number(&self.ask("lease/grant", json!({"TTL": seconds}))?["ID"])?))
    }

    /// Returns the lease's length in seconds, or 0 if it has ended.
    pub fn renew(&self, Lease(id): Lease) -> Result<i64> {
        let reply = self.ask("lease/keepalive", json!({"ID": id.to_string()}))?;
        number(&reply["result"]["TTL"])
    }

    pub fn revoke(&self, Lease(id): Lease) -> Result<()> {
        self.ask("lease/revoke", json!({"ID": id.to_string()})).map(drop)
    }

    fn ask(&self, method: &str, request: Value) -> Result<Value> {
        let first = self.ask_once(method, &request);
        self.urls[1..]
            .iter()
            .fold(first, |last, _| last.or_else(|_| self.ask_once(method, &request)))
    }

    /// After a failure, the next call goes to another member.
    fn ask_once(&self, method: &str, request: &Value) -> Result<Value> {
        let turn = self.turn.load(Relaxed);
        let url = &self.urls[turn];
        let attempt = || {
            let mut response = (self.agent.post(format!("{url}/v3/{method}")))
                .header("Grpc-Metadata-Hasleader", "true")
                .send(serde_json::to_vec(request)?)?;
            let status = response.status();
            let body = response.body_mut().with_config().limit(MAX_REPLY).read_to_vec()?;
            let reply: Value = serde_json::from_slice(&body)
                .with_context(|| format!("its answer ({status}) is not etcd's"))?;
            // A streaming call reports its failure in the body alone.
            ensure!(status.is_success() && reply["error"].is_null(), "{}", reply["error"]);
            Ok(reply)
        };
        let outcome = attempt().with_context(|| format!("cannot use etcd at {url}"));
        if outcome.is_err() {
            let _ =
                self.turn.compare_exchange(turn, (turn + 1) % self.urls.len(), Relaxed, Relaxed);
        }
        outcome
    }
}

impl Credentials {
    fn load(&self) -> Result<TlsConfig> {
        let read = |path: &Path| {
            ssc_attest::file::read(path, MAX_PEM).with_context(|| format!("cannot read {path:?}"))
        };
        let certificates = |path: &Path| {
            let stack = X509::stack_from_pem(&read(path)?).unwrap_or_default();
            ensure!(!stack.is_empty(), "{path:?} holds no certificate in PEM form");
            let convert = |it: &X509| Ok(Certificate::from_der(&it.to_der()?).to_owned());
            stack.iter().map(convert).collect::<Result<Vec<_>>>()
        };
        // The HTTP client takes only PKCS #8, which not every tool writes.
        let key = PKey::private_key_from_pem_passphrase(&read(&self.key)?, b"")
            .ok()
            .with_context(|| format!("{:?} holds no unencrypted key in PEM form", self.key))?;
        let key = PrivateKey::from_pem(&key.private_key_to_pem_pkcs8()?)?;
        Ok(TlsConfig::builder()
            .provider(TlsProvider::NativeTls)
            .root_certs(RootCerts::new_with_certs(&certificates(&self.ca)?))
            .client_cert(Some(ClientCert::new_with_certs(&certificates(&self.cert)?, key)))
            .build())
    }
}

/// Whoever can write to etcd owns the cloud, so it is never reached in the clear over a network.
fn checked(url: &str, has_credentials: bool) -> Result<String> {
    let uri: Uri = url.trim().parse().unwrap_or_default();
    let (Some(scheme @ ("http" | "https")), Some(host), "/") =
        (uri.scheme_str(), uri.host(), uri.path())
    else {
        bail!("{url:?} is not an address of etcd, such as https://etcd1:2379");
    };
    let ip = host.trim_matches(['[', ']']).parse::<IpAddr>();
    let is_local = host == "localhost" || ip.is_ok_and(|ip| ip.is_loopback());
    ensure!(
        if scheme == "https" { has_credentials } else { is_local },
        "{url}: use http on loopback, or else https with --etcd-ca, --etcd-cert and --etcd-key"
    );
    Ok(format!("{scheme}://{host}:{}", uri.port_u16().unwrap_or(2379)))
}

fn coded(bytes: impl AsRef<[u8]>) -> String {
    encode_block(bytes.as_ref())
}

/// The gateway writes integers as text, and leaves zeroes out.
fn number(value: &Value) -> Result<i64> {
    value.as_str().unwrap_or("0").parse().context("etcd sent a malformed number")
}

fn entries(reply: &Value) -> Result<Vec<Entry>> {
    let bytes = |value: &Value| decode_block(value.as_str().unwrap_or_default());
    let entry = |pair: &Value| {
        Ok(Entry {
            key: String::from_utf8(bytes(&pair["key"])?)?,
            value: bytes(&pair["value"])?,
            revision: number(&pair["mod_revision"])?,
            lease: Lease(number(&pair["lease"])?),
        })
    };
    reply["kvs"].as_array().into_iter().flatten().map(entry).collect()
}
