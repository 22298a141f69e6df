//! The cache of kernels and ramdisks, from which domB builds and rebuilds VMs.

use std::fs::{self, File};
use std::io::{self, BufWriter, Read, Write};
use std::time::SystemTime;

use ssc_crypto::Digest;
use ssc_proto::spec::MAX_RAMDISK;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, wire};

use super::claims::{Item, Transfer};
use super::{Folder, Shelf, entries, install};
use crate::sync::lock;

pub const MAX_CACHE_BYTES: u64 = 4 << 30;
pub const MAX_CACHE_IMAGES: usize = 256;

pub(super) struct Cached {
    pub name: Digest,
    pub size: u64,
    pub used: SystemTime,
}

impl Folder {
    /// The least recently used comes first.
    pub(super) fn images_by_age(&self) -> io::Result<Vec<Cached>> {
        let mut images = (entries(&self.images)?.into_iter())
            .map(|(name, file)| Ok(Cached { name, size: file.len(), used: file.modified()? }))
            .collect::<io::Result<Vec<_>>>()?;
        images.sort_by_key(|image| image.used);
        Ok(images)
    }

    fn trim_cache(&self) -> io::Result<()> {
        let mut total = 0;
        for (newer, image) in self.images_by_age()?.iter().rev().enumerate() {
            total += image.size;
            if total > MAX_CACHE_BYTES || newer >= MAX_CACHE_IMAGES {
                fs::remove_file(self.image(image.name))?;
            }
        }
        Ok(())
    }
}

impl Shelf<'_> {
    /// Opens an image, and notes that it was used.
    pub fn image(self, name: Digest) -> Result<File, Fault> {
        let ledger = lock(self.ledger);
        let file = match File::open(ledger.folder(self.tenant)?.image(name)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => {
                let detail = "the kernel or ramdisk is no longer in the host's cache; \
                              `ssc create` sends it again";
                return Err(Fault::new(Cause::ImageMissing, detail));
            }
            other => other?,
        };
        file.set_modified(SystemTime::now())?;
        Ok(file)
    }

    pub fn has_image(self, name: Digest, size: u64) -> bool {
        self.image(name).is_ok_and(|file| file.metadata().is_ok_and(|file| file.len() == size))
    }

    /// Tells the peer that the image is wanted, and then receives it.
    pub fn put_image(
        self,
        name: Digest,
        size: u64,
        peer: &mut (impl Read + Write),
    ) -> Result<(), Fault> {
        if size > MAX_RAMDISK {
            let (size, limit) = (format_size(size), format_size(MAX_RAMDISK));
            let detail = format!("the image is {size}, over the limit of {limit}");
            return Err(Fault::new(Cause::OverLimit, detail));
        }
        let (folder, _claim) = {
            let (mut ledger, item) = (lock(self.ledger), Item::Image(name));
            ledger.make_room(self.tenant, &item, size)?;
            let transfer = Transfer { tenant: self.tenant, item, incoming: Some(size) };
            (ledger.folder(self.tenant)?, transfer.begin(&mut ledger, self.ledger)?)
        };
        let draft = folder.draft()?;
        wire::reply(peer, &true)?;
        let mut writer = BufWriter::with_capacity(1 << 18, draft.as_file());
        if io::copy(&mut peer.take(size), &mut writer)? < size {
            return Err(io::Error::from(io::ErrorKind::UnexpectedEof).into());
        }
        writer.into_inner().map_err(io::Error::from)?.set_modified(SystemTime::now())?;
        install(draft, &folder.image(name))?;
        let _ledger = lock(self.ledger);
        Ok(folder.trim_cache()?)
    }

    pub fn discard_image(self, name: Digest) -> Result<(), Fault> {
        let ledger = lock(self.ledger);
        match fs::remove_file(ledger.folder(self.tenant)?.image(name)) {
            Err(error) if error.kind() != io::ErrorKind::NotFound => Err(error.into()),
            _ => Ok(()),
        }
    }
}
