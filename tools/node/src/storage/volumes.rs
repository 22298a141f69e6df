//! Volumes: raw, sparse files.

use std::fs::{self, File};
use std::io::{self, Read, Write};
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;

use rustix::fs::{SeekFrom, XattrFlags};
use rustix::io::Errno;
use ssc_crypto::Digest;
use ssc_proto::extents::{self, MAX_EXTENT};
use ssc_proto::tenant::Volume;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name, wire};

use super::claims::{Item, Transfer};
use super::stamps::unstamp;
use super::{Shelf, entries, install};
use crate::stored::sync_name;
use crate::sync::lock;

pub const MAX_VOLUMES: usize = 1024;
pub const MIN_SIZE: u64 = 512;
pub const MAX_SIZE: u64 = 64 << 40;
/// An attribute changes in the same rename as the contents that it describes.
const ORIGIN: &str = "user.ssc.origin.v1";
/// Imported zeroes become a hole when they fill a block of this size.
const HOLE: usize = 64 << 10;
static ZEROES: [u8; HOLE] = [0; HOLE];

impl Shelf<'_> {
    pub fn volumes(self) -> Result<Vec<Volume>, Fault> {
        let ledger = lock(self.ledger);
        let folder = ledger.folder(self.tenant)?;
        let mut volumes: Vec<_> = (entries::<Name>(&folder.volumes)?.into_iter())
            .map(|(name, file)| Volume {
                size: file.len(),
                allocated: file.blocks() * 512,
                in_use: ledger.check_free(self.tenant, &name, true).is_err(),
                origin: origin(&folder.path(&name)),
                name,
            })
            .collect();
        volumes.sort_by(|a, b| a.name.cmp(&b.name));
        Ok(volumes)
    }

    pub fn create(self, name: &Name, size: u64) -> Result<(), Fault> {
        self.write(name, size, false, |_| Ok(()))
    }

    /// Tells the peer to go ahead, and then receives its extents.
    pub fn import(
        self,
        name: &Name,
        size: u64,
        origin: Option<Digest>,
        replace: bool,
        peer: &mut (impl Read + Write),
    ) -> Result<(), Fault> {
        self.write(name, size, replace, |file| {
            origin.map_or(Ok(()), |origin| mark(file, origin))?;
            wire::reply(peer, &())?;
            Ok(extents::receive(peer, size, |offset, extent| {
                (extent.chunks(HOLE).zip((offset..).step_by(HOLE)))
                    .filter(|(block, _)| **block != ZEROES[..block.len()])
                    .try_for_each(|(block, at)| file.write_all_at(block, at))
            })?)
        })
    }

    /// The volume appears, or takes the place of the old one, only once `fill` has succeeded.
    fn write(
        self,
        name: &Name,
        size: u64,
        replace: bool,
        fill: impl FnOnce(&File) -> Result<(), Fault>,
    ) -> Result<(), Fault> {
        check_size(size)?;
        let (folder, _claim) = {
            let (mut ledger, item) = (lock(self.ledger), Item::Volume(name.clone()));
            let holdings = ledger.holdings(self.tenant)?;
            let count = holdings.keys().filter(|held| matches!(held, Item::Volume(_))).count();
            if holdings.contains_key(&item) && !replace {
                let detail = format!("you already have a volume {name}; choose another name");
                return Err(Fault::new(Cause::DuplicateName, detail));
            }
            if !holdings.contains_key(&item) && count >= MAX_VOLUMES {
                let detail = format!("a tenant may have {MAX_VOLUMES} volumes; delete one first");
                return Err(Fault::new(Cause::OverLimit, detail));
            }
            ledger.check_free(self.tenant, name, true)?;
            ledger.make_room(self.tenant, &item, size)?;
            let transfer = Transfer { tenant: self.tenant, item, incoming: Some(size) };
            (ledger.folder(self.tenant)?, transfer.begin(&mut ledger, self.ledger)?)
        };
        let draft = folder.draft()?;
        set_size(draft.as_file(), size)?;
        fill(draft.as_file())?;
        Ok(install(draft, &folder.path(name))?)
    }

    /// Tells the peer the size, and then sends the extents.
    pub fn export(self, name: &Name, peer: &mut impl Write) -> Result<(), Fault> {
        let (file, claim) = {
            let mut ledger = lock(self.ledger);
            let file = File::open(ledger.folder(self.tenant)?.volume(name)?)?;
            ledger.check_free(self.tenant, name, false)?;
            let item = Item::Volume(name.clone());
            let transfer = Transfer { tenant: self.tenant, item, incoming: None };
            (file, transfer.begin(&mut ledger, self.ledger)?)
        };
        let size = file.metadata()?.len();
        wire::reply(peer, &size)?;
        let mut sender = extents::Sender::new(peer, 1)?;
        let (mut buffer, mut offset) = (vec![0; MAX_EXTENT], 0);
        while let Some(start) = next_data(&file, offset)? {
            let extent = &mut buffer[..(size - start).min(MAX_EXTENT as u64) as usize];
            file.read_exact_at(extent, start)?;
            sender.send(start, extent)?;
            offset = start + extent.len() as u64;
        }
        // The peer may use the volume as soon as it has seen the end.
        drop(claim);
        Ok(sender.finish()?)
    }

    pub fn resize(self, name: &Name, size: u64) -> Result<(), Fault> {
        check_size(size)?;
        let ledger = lock(self.ledger);
        let file = File::options().write(true).open(ledger.folder(self.tenant)?.volume(name)?)?;
        ledger.check_free(self.tenant, name, true)?;
        let old = file.metadata()?.len();
        if size < old {
            let detail = format!("volume {name} is {}, and can only grow", format_size(old));
            return Err(Fault::new(Cause::BadRequest, detail));
        }
        ledger.make_room(self.tenant, &Item::Volume(name.clone()), size)?;
        set_size(&file, size)?;
        drop(ledger);
        Ok(unstamp(&file).and_then(|()| file.sync_all())?)
    }

    pub fn rename(self, from: &Name, to: &Name, origin: Option<Digest>) -> Result<(), Fault> {
        let ledger = lock(self.ledger);
        let folder = ledger.folder(self.tenant)?;
        let (old, new) = (folder.volume(from)?, folder.path(to));
        [from, to].iter().try_for_each(|name| ledger.check_free(self.tenant, name, true))?;
        origin.map_or(Ok(()), |origin| mark(&File::open(&old)?, origin))?;
        // As in `delete`.
        let _replaced = File::open(&new);
        fs::rename(old, &new)?;
        drop(ledger);
        Ok(sync_name(&new)?)
    }

    pub fn delete(self, name: &Name) -> Result<(), Fault> {
        let ledger = lock(self.ledger);
        let path = ledger.folder(self.tenant)?.volume(name)?;
        ledger.check_free(self.tenant, name, true)?;
        // Freeing the blocks is slow, and holding the file open puts that off until after the lock.
        let _file = File::open(&path)?;
        fs::remove_file(&path)?;
        drop(ledger);
        Ok(sync_name(&path)?)
    }
}

fn check_size(size: u64) -> Result<(), Fault> {
    if (MIN_SIZE..=MAX_SIZE).contains(&size) {
        return Ok(());
    }
    let [least, most, size] = [MIN_SIZE, MAX_SIZE, size].map(format_size);
    Err(Fault::new(Cause::OverLimit, format!("a volume is from {least} to {most}, not {size}")))
}

fn set_size(file: &File, size: u64) -> Result<(), Fault> {
    file.set_len(size).map_err(|error| match error.kind() {
        io::ErrorKind::FileTooLarge => {
            let detail = format!("the host cannot store a volume of {}", format_size(size));
            Fault::new(Cause::OverLimit, detail)
        }
        _ => error.into(),
    })
}

pub(super) fn next_data(file: &File, from: u64) -> io::Result<Option<u64>> {
    match rustix::fs::seek(file, SeekFrom::Data(from)) {
        Err(Errno::NXIO) => Ok(None),
        other => Ok(Some(other?)),
    }
}

pub(super) fn mark(file: &File, origin: Digest) -> io::Result<()> {
    Ok(rustix::fs::fsetxattr(file, ORIGIN, &origin.0, XattrFlags::empty())?)
}

fn origin(path: &Path) -> Option<Digest> {
    let mut digest = [0; 32];
    (rustix::fs::getxattr(path, ORIGIN, &mut digest) == Ok(32)).then_some(Digest(digest))
}
