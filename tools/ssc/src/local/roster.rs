//! The tenant's list of administrators, and how it meets another signed by the same key.
//!
//! The key may be on several machines, so lists can fork. Wherever it is unclear whether a key was
//! removed, it is left out, and the tenant is told.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::{Context, Result, bail, ensure};
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_crypto::Digest;
use ssc_proto::administrators::{Administrator, Administrators, MAX_ADMINISTRATORS};

use crate::home::Stored;

#[derive(Default, Serialize, Deserialize)]
pub struct Roster {
    version: Version,
    pub list: Administrators,
    /// The lists that `list` has taken the place of.
    superseded: BTreeSet<Digest>,
    /// Those removed on this machine. Only an `add` here lets one back.
    removed: Vec<Administrator>,
    /// The serial that each host last confirmed.
    pub hosts: BTreeMap<String, u64>,
}

impl Stored for Roster {
    const FILE: &str = "administrators.json";
    const REMEDY: &str = "ssc login ADDRESS";
}

impl Roster {
    pub fn add(&mut self, new: &Administrator) -> Result<()> {
        let mut members = self.list.members.clone();
        match members.iter().find(|old| old.name == new.name || old.key == new.key) {
            Some(old) if old == new => return Ok(()),
            Some(Administrator { name, key }) => {
                bail!("{name} is listed already, with key {key}: `ssc admin remove {name}` first")
            }
            None => members.push(new.clone()),
        }
        ensure!(
            members.len() <= MAX_ADMINISTRATORS,
            "you have {MAX_ADMINISTRATORS} administrators, which is the limit: remove one first"
        );
        self.succeed(self.list.serial, members)?;
        self.removed.retain(|old| old.key != new.key);
        Ok(())
    }

    /// It can be repeated, as when a host was out of reach the first time.
    pub fn remove(&mut self, is_meant: impl Fn(&Administrator) -> bool) -> Result<Administrator> {
        let mut members = self.list.members.clone();
        let Some(index) = members.iter().position(&is_meant) else {
            let earlier = self.removed.iter().rfind(|old| is_meant(old)).cloned();
            return earlier.context("you have no such administrator: see `ssc admin list`");
        };
        let gone = members.remove(index);
        self.succeed(self.list.serial, members)?;
        self.removed.push(gone.clone());
        Ok(gone)
    }

    /// Leaves `list` equal to the host's or newer. Returns what the tenant must be told.
    pub fn meet(&mut self, theirs: &Administrators) -> Result<Vec<String>> {
        if *theirs == self.list || self.superseded.contains(&digest(theirs)?) {
            return Ok(Vec::new());
        }
        let ours = self.list.clone();
        let mut news = Vec::new();
        if theirs.serial > ours.serial {
            let (revived, kept): (Vec<_>, _) =
                theirs.members.iter().cloned().partition(|member| has(&self.removed, member));
            news.push(format!(
                "took the host's newer list of administrators, signed with your key elsewhere. It \
                 adds {}, and drops {}",
                names(missing(&kept, &ours.members)),
                names(missing(&ours.members, &theirs.members)),
            ));
            self.superseded.insert(digest(&ours)?);
            self.list = theirs.clone();
            if !revived.is_empty() {
                self.succeed(theirs.serial, kept)?;
                news.push(format!(
                    "that list brought back {}, whom you removed here: removed again. `ssc admin \
                     add` here undoes that",
                    names(revived.iter())
                ));
            }
        } else {
            let shared = ours.members.iter().filter(|member| has(&theirs.members, member));
            self.succeed(ours.serial, shared.cloned().collect())?;
            self.superseded.insert(digest(theirs)?);
            let (here, there) = (&ours.members, &theirs.members);
            news.push(format!(
                "your key has signed two different lists of administrators: serial {} here, and {} \
                 at the host. Only those on both are kept, which drops {}. `ssc admin add` \
                 restores one",
                ours.serial,
                theirs.serial,
                names(missing(here, there).chain(missing(there, here)))
            ));
        }
        Ok(news)
    }

    fn succeed(&mut self, serial: u64, members: Vec<Administrator>) -> Result<()> {
        let serial = serial.checked_add(1).context("the list's serial can rise no further")?;
        self.superseded.insert(digest(&self.list)?);
        self.list = Administrators { serial, members };
        Ok(())
    }
}

fn digest(list: &Administrators) -> Result<Digest> {
    Ok(Digest::of(&serde_json::to_vec(list)?))
}

fn has(members: &[Administrator], one: &Administrator) -> bool {
    members.iter().any(|member| member.key == one.key)
}

fn missing<'a>(
    these: &'a [Administrator],
    from: &'a [Administrator],
) -> impl Iterator<Item = &'a Administrator> {
    these.iter().filter(|one| !has(from, one))
}

pub fn names<'a>(members: impl Iterator<Item = &'a Administrator>) -> String {
    let names: Vec<_> = members.map(|member| member.name.as_str()).collect();
    if names.is_empty() { "nobody".into() } else { names.join(", ") }
}
