//! Who is using a volume, and how much of the disk quota is spoken for.

use std::collections::HashMap;
use std::fs;
use std::sync::Mutex;
use std::time::{Duration, SystemTime};

use ssc_crypto::Digest;
use ssc_proto::checkpoint::Piece;
use ssc_proto::units::format_size;
use ssc_proto::{Cause, Fault, Name, TenantId};

use super::{Lock, entries};
use crate::ledger::Ledger;
use crate::sync::lock;

/// How long before a VM's admission its images may have been sent.
pub const UPLOAD_LEAD: Duration = Duration::from_secs(600);

#[derive(Clone, PartialEq, Eq, Hash)]
pub enum Item {
    Volume(Name),
    Image(Digest),
    Piece(Piece),
}

#[derive(Clone, PartialEq)]
pub struct Transfer {
    pub(super) tenant: TenantId,
    pub(super) item: Item,
    /// The size that is arriving. None for an export.
    pub(super) incoming: Option<u64>,
}

/// Keeps a transfer in the ledger. It takes the ledger's lock when it is dropped.
pub struct Claim<'a> {
    ledger: &'a Mutex<Ledger>,
    transfer: Transfer,
    lock: Option<Lock>,
}

impl Transfer {
    pub(super) fn begin<'a>(
        self,
        locked: &mut Ledger,
        ledger: &'a Mutex<Ledger>,
    ) -> Result<Claim<'a>, Fault> {
        let lock = match &self.item {
            Item::Volume(name) => locked.lock_volume(self.tenant, name, self.incoming.is_some())?,
            Item::Image(_) | Item::Piece(_) => None,
        };
        locked.transfers.push(self.clone());
        Ok(Claim { ledger, transfer: self, lock })
    }
}

impl Claim<'_> {
    /// Returns the size that may now arrive.
    pub(super) fn grow(&mut self, by: u64) -> Result<u64, Fault> {
        let (mut ledger, size) = (lock(self.ledger), self.transfer.incoming.unwrap_or(0) + by);
        ledger.make_room(self.transfer.tenant, &self.transfer.item, by)?;
        let noted = ledger.transfers.iter_mut().find(|transfer| **transfer == self.transfer);
        noted.into_iter().chain([&mut self.transfer]).for_each(|it| it.incoming = Some(size));
        Ok(size)
    }
}

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.lock = None;
        let transfers = &mut lock(self.ledger).transfers;
        if let Some(index) = transfers.iter().position(|transfer| *transfer == self.transfer) {
            transfers.swap_remove(index);
        }
    }
}

impl Ledger {
    /// Refuses a volume that someone writes or, for a `writer`, that anyone uses.
    pub fn check_free(&self, tenant: TenantId, volume: &Name, writer: bool) -> Result<(), Fault> {
        self.check_free_here(tenant, volume, writer)?;
        self.lock_volume(tenant, volume, writer).map(drop)
    }

    pub fn check_free_here(
        &self,
        tenant: TenantId,
        volume: &Name,
        writer: bool,
    ) -> Result<(), Fault> {
        let clashes = |name: &Name, writes: bool| name == volume && (writer || writes);
        let by_vm = self.domains_of(tenant).find(|domain| {
            domain.admission.disks.iter().any(|disk| clashes(&disk.volume, disk.writable))
        });
        let by_device = self.attachments().iter().any(|held| {
            held.tenant == tenant
                && clashes(&held.volume, held.writable)
                && held.device.is_attached()
        });
        let by_transfer = self.transfers_of(tenant).any(|transfer| match &transfer.item {
            Item::Volume(name) => clashes(name, transfer.incoming.is_some()),
            Item::Image(_) | Item::Piece(_) => false,
        });
        let why = match by_vm {
            Some(vm) => format!("is in use by domain {}; stop that VM first", vm.admission.domid),
            None if by_device => "is still held for a VM that has ended; try again soon".into(),
            None if by_transfer => "is being imported or exported; wait for that to end".into(),
            None => return Ok(()),
        };
        Err(Fault::new(Cause::InUse, format!("volume {volume} {why}")))
    }

    fn transfers_of(&self, tenant: TenantId) -> impl Iterator<Item = &Transfer> {
        self.transfers.iter().filter(move |transfer| transfer.tenant == tenant)
    }

    /// The size of all that a tenant has or is sending. What is being replaced counts once.
    pub(super) fn holdings(&self, tenant: TenantId) -> Result<HashMap<Item, u64>, Fault> {
        let folder = self.folder(tenant)?;
        let volumes = entries(&folder.volumes)?.into_iter().map(|(n, m)| (Item::Volume(n), m));
        let images = entries(&folder.images)?.into_iter().map(|(n, m)| (Item::Image(n), m));
        let pieces = entries(&folder.checkpoints)?.into_iter().map(|(n, m)| (Item::Piece(n), m));
        let mut sizes: HashMap<_, _> =
            volumes.chain(images).chain(pieces).map(|(item, file)| (item, file.len())).collect();
        for Transfer { item, .. } in self.transfers_of(tenant) {
            let size = sizes.entry(item.clone()).or_default();
            *size = self.arriving(tenant, item).max(*size);
        }
        Ok(sizes)
    }

    /// One image can be sent many times at once, and each copy takes room.
    fn arriving(&self, tenant: TenantId, item: &Item) -> u64 {
        let copies = self.transfers_of(tenant).filter(|transfer| transfer.item == *item);
        copies.filter_map(|transfer| transfer.incoming).sum()
    }

    pub fn disk_used(&self, tenant: TenantId) -> Result<u64, Fault> {
        Ok(self.holdings(tenant)?.values().sum())
    }

    /// Checks that `item` may have `size` bytes. A tenant cannot delete cached images, so those
    /// that no running VM can need for a reboot are dropped, if that is enough.
    pub(super) fn make_room(&self, tenant: TenantId, item: &Item, size: u64) -> Result<(), Fault> {
        let Some(limit) = self.config().tenant(tenant)?.disk_bytes else { return Ok(()) };
        let (mut holdings, size) = (self.holdings(tenant)?, size + self.arriving(tenant, item));
        if holdings.remove(item).is_some_and(|old| size <= old) {
            return Ok(());
        }
        let oldest_vm = (self.vms_of(tenant))
            .map(|vm| SystemTime::UNIX_EPOCH + Duration::from_secs(vm.admitted))
            .fold(SystemTime::now(), SystemTime::min);
        let folder = self.folder(tenant)?;
        let mut idle = folder.images_by_age()?.into_iter().filter(|image| {
            image.used + UPLOAD_LEAD < oldest_vm && holdings.contains_key(&Item::Image(image.name))
        });
        let used: u64 = holdings.values().sum();
        let (mut excess, mut doomed) = ((used + size).saturating_sub(limit), Vec::new());
        while excess > 0 {
            let Some(image) = idle.next() else {
                let [limit, used, size] = [limit, used, size].map(format_size);
                let detail = format!(
                    "your disk quota is {limit}, your other volumes, checkpoints and cached kernels \
                     take {used}, and this needs {size}; delete a volume, or ask the operator for more"
                );
                return Err(Fault::new(Cause::OverQuota, detail));
            };
            excess = excess.saturating_sub(image.size);
            doomed.push(folder.image(image.name));
        }
        Ok(doomed.iter().try_for_each(fs::remove_file)?)
    }
}
