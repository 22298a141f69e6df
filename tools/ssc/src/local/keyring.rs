//! The keys of the tenant's encrypted volumes, and the last state that it saw of each vault.

use anyhow::{Result, bail};
use serde::{Deserialize, Serialize};
use ssc_attest::file::Version;
use ssc_crypto::Digest;
use ssc_proto::{Name, TenantId};
use ssc_volume::vault::Anchor;
use ssc_volume::{Kind, Layer};

use crate::home::Stored;

#[derive(Default, Serialize, Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Keyring {
    version: Version,
    pub volumes: Vec<Entry>,
}

impl Stored for Keyring {
    const FILE: &str = "keyring.json";
    const REMEDY: &str = "ssc key import FILE";
}

/// Where a name stands for one volume or SD. It outlasts the host's reboots and addresses.
#[derive(Clone, PartialEq, Eq, Serialize, Deserialize)]
pub struct Site {
    pub tenant: TenantId,
    pub provider: Name,
    pub host: Name,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub site: Site,
    pub volume: Name,
    /// None while the volume is plain, or yet to be made.
    pub keys: Option<Keys>,
    pub next: Option<Next>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Keys {
    /// Nearest to the guest first.
    pub layers: Vec<Layer>,
    /// As the guest sees it.
    pub size: u64,
    /// Of the image that it came from. Sdom0's copy of this mark could be stale.
    pub origin: Option<Digest>,
}

/// The keys of a draft that is to take the volume's place. They are stored before it is written.
#[derive(Clone, Serialize, Deserialize)]
pub struct Next {
    pub keys: Keys,
    pub stage: Stage,
}

#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Stage {
    Uploading,
    /// All before this offset is durable in the draft.
    Rotating(u64),
    Whole,
}

impl Entry {
    pub fn any_keys(&self) -> Option<&Keys> {
        self.keys.as_ref().or(self.next.as_ref().map(|next| &next.keys))
    }
}

impl Keys {
    pub fn fresh(kinds: &[Kind], size: u64, origin: Option<Digest>) -> Self {
        Self { layers: kinds.iter().copied().map(Layer::fresh).collect(), size, origin }
    }

    pub fn kinds(&self) -> Vec<Kind> {
        self.layers.iter().map(Layer::kind).collect()
    }

    /// Names them, and gives nothing away.
    pub fn id(&self) -> String {
        format!("{:016x}", self.layers.iter().fold(0, |id, layer| id ^ layer.id()))
    }

    pub fn stored_size(&self) -> u64 {
        self.layers.iter().fold(self.size, |size, layer| layer.stored_size(size))
    }

    pub fn anchor(&self) -> Option<Anchor> {
        self.layers.iter().find_map(Layer::anchor)
    }

    pub fn advance(&mut self, anchors: impl IntoIterator<Item = Anchor>) {
        for anchor in anchors {
            self.layers.iter_mut().for_each(|layer| layer.advance(anchor));
        }
    }
}

/// As `--for` and `backend=` spell them.
pub fn spell(kinds: &[Kind]) -> String {
    kinds.iter().map(Kind::to_string).collect::<Vec<_>>().join("+")
}

impl Keyring {
    pub fn find(&self, site: &Site, volume: &Name) -> Option<&Entry> {
        self.volumes.iter().find(|entry| entry.site == *site && entry.volume == *volume)
    }

    /// An entry is there for as long as it has any key.
    pub fn change(&mut self, site: &Site, volume: &Name, change: impl FnOnce(&mut Entry)) {
        if self.find(site, volume).is_none() {
            let (site, volume) = (site.clone(), volume.clone());
            self.volumes.push(Entry { site, volume, keys: None, next: None });
        }
        let is_meant = |entry: &&mut Entry| entry.site == *site && entry.volume == *volume;
        self.volumes.iter_mut().find(is_meant).map(change);
        self.volumes.retain(|entry| entry.keys.is_some() || entry.next.is_some());
    }

    /// Takes in all of `other` or, at a clash, none. No anchor moves back.
    pub fn merge(&mut self, other: Self, replace: bool) -> Result<()> {
        let ids = |entry: &Entry| {
            (entry.keys.as_ref().map(Keys::id), entry.next.as_ref().map(|next| next.keys.id()))
        };
        let clashes = |new: &&Entry| {
            self.find(&new.site, &new.volume).is_some_and(|old| ids(old) != ids(new))
        };
        if let Some(Entry { volume, site, .. }) =
            other.volumes.iter().find(clashes).filter(|_| !replace)
        {
            bail!(
                "you have another key for volume {volume} on {}, so nothing was imported\nIf the \
                 file's is the newer, save yours by `ssc key export`, and add --replace.",
                site.host
            );
        }
        for mut new in other.volumes {
            self.change(&new.site.clone(), &new.volume.clone(), |old| {
                if let (Some(keys), Some(own)) = (&mut new.keys, &old.keys) {
                    keys.advance(own.anchor());
                    keys.size =
                        if keys.id() == own.id() { keys.size.max(own.size) } else { keys.size };
                }
                *old = new;
            });
        }
        Ok(())
    }
}
