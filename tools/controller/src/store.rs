//! The cloud's records in etcd.
//!
//! | Key | Holds |
//! |---|---|
//! | `/ssc/cloud` | [`Cloud`]. Each change to a member rewrites it too, so the leader polls one key |
//! | `/ssc/members/HOST` | [`Member`] |
//! | `/ssc/programs/TENANT/NAME` | [`Placement`]. One key, so it is written whole or not at all |
//! | `/ssc/alive/HOST` | Nothing, under the host's lease |
//! | `/ssc/leader` | Nothing, under the leader's lease |

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, ensure};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_cloud::{Address, Pool, Program, Shape};
use ssc_crypto::PublicKey;
use ssc_proto::Name;

use crate::etcd::{Change, Entry, Etcd, Guard, Lease};

const CLOUD: &str = "/ssc/cloud";
const MEMBERS: &str = "/ssc/members";
const PROGRAMS: &str = "/ssc/programs";
const ALIVE: &str = "/ssc/alive";
const LEADER: &str = "/ssc/leader";

#[derive(Clone, Serialize, Deserialize)]
pub struct Cloud {
    /// Of all the records.
    pub version: Version,
    pub key: PublicKey,
    pub controllers: Vec<Address>,
    pub lease_seconds: u32,
    pub large_group_mib: u64,
    /// When it was read, or 0 if it is new.
    #[serde(skip)]
    pub revision: i64,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
pub struct Member {
    pub key: PublicKey,
    pub pool: Pool,
    #[serde(default)]
    pub drained: bool,
}

/// By VM.
pub type Placement = BTreeMap<Name, Seat>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Seat {
    pub host: Name,
    pub shape: Shape,
}

pub struct Store(pub Etcd);

impl Store {
    pub fn cloud(&self) -> Result<Option<Cloud>> {
        let read = |entry: Entry| Ok(Cloud { revision: entry.revision, ..parse(&entry)? });
        self.0.get(CLOUD)?.map(read).transpose()
    }

    pub fn cloud_of(&self, key: PublicKey) -> Result<Cloud> {
        let cloud = self.cloud()?.context("etcd holds no cloud; run `ssc-controller init`")?;
        ensure!(cloud.key == key, "etcd holds a cloud with another key; copy that one's key.pem");
        Ok(cloud)
    }

    /// Writes `cloud` and adds or removes a member, unless either has changed since it was read.
    pub fn amend(&self, cloud: &Cloud, member: Option<(&Name, Option<Member>)>) -> Result<bool> {
        let key = member.map(|(host, _)| format!("{MEMBERS}/{host}")).unwrap_or_default();
        let mut changes = vec![Change::Put(CLOUD, serde_json::to_vec(cloud)?)];
        if let Some((_, member)) = member {
            changes.push(put_or_delete(&key, member.as_ref())?);
        }
        self.0.change(&[Guard::Revision(CLOUD, cloud.revision)], &changes)
    }

    pub fn members(&self) -> Result<BTreeMap<Name, Member>> {
        let read = |entry: &Entry| Ok((name(&entry.key)?, parse(entry)?));
        self.0.list(MEMBERS)?.iter().map(read).collect()
    }

    pub fn programs(&self) -> Result<Vec<(Program, Placement)>> {
        let read = |entry: &Entry| {
            let (tenant, program) = entry.key.split_once('/').unwrap_or_default();
            let tenant = tenant.parse().ok().with_context(|| damaged(&entry.key))?;
            Ok((Program { tenant, name: name(program)? }, parse(entry)?))
        };
        self.0.list(PROGRAMS)?.iter().map(read).collect()
    }

    /// etcd itself refuses this once `term` is not the leader's, however late it arrives.
    pub fn record(&self, term: Lease, program: &Program, at: Option<&Placement>) -> Result<()> {
        let key = format!("{PROGRAMS}/{}/{}", program.tenant, program.name);
        let written = self.0.change(&[Guard::Held(LEADER, term)], &[put_or_delete(&key, at)?])?;
        ensure!(written, "another controller leads now");
        Ok(())
    }

    /// None if another controller leads.
    pub fn stand(&self, seconds: u32) -> Result<Option<Lease>> {
        if self.0.get(LEADER)?.is_some() {
            return Ok(None);
        }
        let lease = self.0.grant(seconds)?;
        let won = self.0.change(&[Guard::Revision(LEADER, 0)], &[Change::Lend(LEADER, lease)])?;
        Ok(won.then_some(lease))
    }

    /// Renews a host's lease, which is looked up unless it is `known`, or grants a new one.
    pub fn keep_alive(&self, host: &Name, known: Option<Lease>, seconds: u32) -> Result<Lease> {
        let key = format!("{ALIVE}/{host}");
        let held = if known.is_some() { known } else { self.0.get(&key)?.map(|it| it.lease) };
        match held {
            Some(lease) if self.0.renew(lease)? == i64::from(seconds) => Ok(lease),
            _ => {
                let lease = self.0.grant(seconds)?;
                self.0.change(&[], &[Change::Lend(&key, lease)]).map(|_| lease)
            }
        }
    }

    pub fn alive(&self) -> Result<BTreeSet<Name>> {
        self.0.list(ALIVE)?.iter().map(|entry| name(&entry.key)).collect()
    }
}

fn put_or_delete<'k>(key: &'k str, value: Option<&impl Serialize>) -> Result<Change<'k>> {
    let json = value.map(serde_json::to_vec).transpose()?;
    Ok(json.map_or(Change::Delete(key), |json| Change::Put(key, json)))
}

fn name(key: &str) -> Result<Name> {
    key.parse().ok().with_context(|| damaged(key))
}

fn parse<T: DeserializeOwned>(entry: &Entry) -> Result<T> {
    serde_json::from_slice(&entry.value).with_context(|| damaged(&entry.key))
}

fn damaged(key: &str) -> String {
    format!("cannot read etcd's record {key:?}")
}
