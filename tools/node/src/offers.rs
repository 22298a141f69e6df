//! The operator's key, and the MTSDs that it has offered with it.
//!
//! domB forgets its agreements when the host stops. These books do not, so a tenant that has
//! accepted an offer builds nothing after a reboot until it has accepted again.

use std::fs;
use std::io;
use std::path::{Path, PathBuf};

use serde::{Deserialize, Serialize};
use ssc_attest::file::replace;
use ssc_crypto::{Digest, SecretKey, Signed};
use ssc_proto::domb::Role;
use ssc_proto::mtsd::{self, Image, Offer};
use ssc_proto::node::Admission;
use ssc_proto::{Cause, Fault, TenantId};

use crate::stored::{self, about};

#[derive(Clone, Serialize, Deserialize)]
pub struct Entry {
    pub offer: Offer,
    pub accepted: bool,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Book {
    offers: Vec<Entry>,
}

pub struct Offers {
    folder: PathBuf,
    book: Book,
}

impl Offers {
    pub fn open(state: &Path) -> io::Result<Self> {
        let folder = state.join("mtsd");
        Ok(Self { book: stored::load(&folder.join("offers.json"))?.unwrap_or_default(), folder })
    }

    /// It is made when it is first needed.
    pub fn key(&self) -> io::Result<SecretKey> {
        let file = self.folder.join("operator.pem");
        if !file.try_exists()? {
            self.keep(&file, &SecretKey::generate().to_pem())?;
        }
        let parse = |pem: Vec<u8>| SecretKey::from_pem(&pem).map_err(io::Error::other);
        fs::read(&file).and_then(parse).map_err(about(&file))
    }

    fn keep(&self, file: &Path, bytes: &[u8]) -> io::Result<()> {
        fs::create_dir_all(&self.folder)
            .and_then(|()| replace(file, bytes, 0o600))
            .map_err(about(file))
    }

    pub fn database_file(&self, sha256: Digest) -> PathBuf {
        self.folder.join(sha256.to_string())
    }

    pub fn entries(&self) -> &[Entry] {
        &self.book.offers
    }

    pub fn find(&self, tenant: TenantId, image: Image) -> Option<&Entry> {
        let is_meant = |offer: &Offer| (offer.tenant, offer.manifest.image) == (tenant, image);
        self.entries().iter().find(|entry| is_meant(&entry.offer))
    }

    pub fn signed_for(&self, tenant: TenantId) -> io::Result<mtsd::Offers> {
        let key = self.key()?;
        let its = self.entries().iter().filter(|entry| entry.offer.tenant == tenant);
        let offers = its.map(|entry| Signed::new(&entry.offer, &key)).collect();
        Ok(mtsd::Offers { operator: key.public(), offers })
    }

    /// It takes the place of any earlier one of that image, and is required if that was.
    pub fn add(&mut self, offer: Offer, database: &[u8]) -> io::Result<()> {
        if let Some(reference) = offer.manifest.database {
            self.keep(&self.database_file(reference.sha256), database)?;
        }
        let earlier = self.find(offer.tenant, offer.manifest.image).cloned();
        self.change(|offers| {
            offers.retain(|entry| earlier.as_ref().is_none_or(|old| old.offer != entry.offer));
            offers.push(Entry { offer, accepted: earlier.is_some_and(|old| old.accepted) });
        })
    }

    pub fn accept(&mut self, id: Digest) -> Result<(), Fault> {
        let index = self.entries().iter().position(|entry| entry.offer.id() == id);
        let withdrawn = || Fault::new(Cause::Mtsd, "the operator has withdrawn that offer");
        let index = index.ok_or_else(withdrawn)?;
        Ok(self.change(|offers| offers[index].accepted = true)?)
    }

    pub fn remove(&mut self, id: Digest) -> io::Result<()> {
        self.change(|offers| offers.retain(|entry| entry.offer.id() != id))
    }

    fn change(&mut self, change: impl FnOnce(&mut Vec<Entry>)) -> io::Result<()> {
        let mut draft = self.book.clone();
        change(&mut draft.offers);
        fs::create_dir_all(&self.folder)?;
        stored::save(&self.folder.join("offers.json"), &draft)?;
        let database = |entry: &Entry| entry.offer.manifest.database.map(|its| its.sha256);
        for old in std::mem::replace(&mut self.book, draft).offers.iter().filter_map(database) {
            if self.entries().iter().all(|entry| database(entry) != Some(old)) {
                let _ = fs::remove_file(self.database_file(old));
            }
        }
        Ok(())
    }

    pub fn check(
        &self,
        Admission { tenant, role, agreements, .. }: &Admission,
    ) -> Result<(), Fault> {
        let is_unmet = |Entry { offer, accepted }: &&Entry| {
            *accepted && offer.tenant == *tenant && !agreements.contains(&offer.id())
        };
        match self.entries().iter().find(is_unmet) {
            Some(Entry { offer, .. }) if matches!(role, Role::UdomU | Role::Sd) => {
                let image = offer.manifest.image;
                let detail = format!(
                    "you agreed to mtsd:{image} before the host rebooted: run `ssc mtsd accept {image}`"
                );
                Err(Fault::new(Cause::Mtsd, detail))
            }
            _ => Ok(()),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::ledger::tests::{ALICE, BOB, vm};
    use ssc_crypto::Nonce;
    use ssc_proto::mtsd::Manifest;

    #[test]
    fn an_accepted_offer_is_required_until_it_is_removed() {
        let state = tempfile::tempdir().unwrap();
        let open = || Offers::open(state.path()).unwrap();
        let manifest = Manifest::new(Image::Meter, Digest([1; 32]), None).unwrap();
        let offer = Offer { serial: Nonce::fresh(), tenant: (&ALICE).into(), manifest };
        let admits =
            |key, agreements| open().check(&Admission { agreements, ..vm(key, 2, &[]) }).is_ok();
        open().add(offer.clone(), &[]).unwrap();
        assert!(admits(ALICE, vec![]));
        open().accept(offer.id()).unwrap();
        assert!(!admits(ALICE, vec![]) && admits(ALICE, vec![offer.id()]) && admits(BOB, vec![]));
        open().remove(offer.id()).unwrap();
        assert!(admits(ALICE, vec![]));
    }
}
