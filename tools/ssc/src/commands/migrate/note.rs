//! What the home keeps of a move, from the first change on the target until it is settled.

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_crypto::{Digest, Nonce};
use ssc_proto::Name;
use ssc_proto::tenant::Vm;

use crate::home::{Home, Session};

#[derive(Serialize, Deserialize)]
pub struct Note {
    #[serde(default)]
    pub version: Version,
    pub source: String,
    /// A login that fails drops the home's, and the source may never answer again.
    pub session: Session,
    pub target: String,
    pub vms: Vec<Member>,
    pub sds: Vec<Member>,
}

/// With its instance on each host, so that no later domain of its name is taken for it.
#[derive(Serialize, Deserialize)]
pub struct Member {
    pub name: Name,
    pub here: Option<Nonce>,
    pub there: Nonce,
}

impl Member {
    pub fn of(vm: &Vm) -> Self {
        Self { name: vm.name.clone(), here: vm.instance, there: Nonce::fresh() }
    }

    pub fn find<'v>(&self, vms: &'v [Vm]) -> Option<&'v Vm> {
        vms.iter().find(|vm| vm.instance == self.here || vm.instance == Some(self.there))
    }
}

pub fn folder(home: &Home, source: &str) -> Home {
    home.folder(&format!("moves/{:.16}", Digest::of(source.as_bytes())))
}

const FILE: &str = "note.json";

impl Note {
    pub fn load(home: &Home, source: &str) -> Result<Option<Self>> {
        let parse = |bytes: Vec<u8>| serde_json::from_slice(&bytes);
        folder(home, source)
            .read(FILE)?
            .map(parse)
            .transpose()
            .context("the note of an earlier move is damaged")
    }

    pub fn store(&self, home: &Home) -> Result<()> {
        folder(home, &self.source).store(FILE, Some(&serde_json::to_vec(self)?))
    }

    pub fn remove(&self, home: &Home) -> Result<()> {
        folder(home, &self.source).store(FILE, None)
    }
}
