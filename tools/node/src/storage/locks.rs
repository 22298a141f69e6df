//! Locks on files, by which hosts that share their storage keep out of each other's way.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{FlockOperation, flock};
use ssc_proto::{Cause, DomId, Fault, Name, TenantId};

use crate::ledger::Ledger;

pub struct Lock(File);

impl Lock {
    /// None if another has a lock that clashes.
    pub fn try_on(path: &Path, writer: bool) -> io::Result<Option<Self>> {
        let file = File::options().read(true).write(writer).open(path)?;
        let operation = if writer {
            FlockOperation::NonBlockingLockExclusive
        } else {
            FlockOperation::NonBlockingLockShared
        };
        match flock(&file, operation) {
            Err(rustix::io::Errno::WOULDBLOCK) => Ok(None),
            locked => Ok(locked.map(|()| Some(Self(file)))?),
        }
    }
}

impl Drop for Lock {
    /// Closing would not do, while a child that has yet to exec has the file open too.
    fn drop(&mut self) {
        let _ = flock(&self.0, FlockOperation::Unlock);
    }
}

impl Ledger {
    /// None for a volume that does not exist.
    pub fn lock_volume(
        &self,
        tenant: TenantId,
        volume: &Name,
        writer: bool,
    ) -> Result<Option<Lock>, Fault> {
        match Lock::try_on(&self.folder(tenant)?.path(volume), writer) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(None),
            Ok(None) => {
                Err(Fault::new(Cause::InUse, format!("volume {volume} is in use on another host")))
            }
            locked => Ok(locked?),
        }
    }

    /// Locks all of a domain's volumes, or none. It may be repeated.
    pub fn seize(&mut self, domid: DomId) -> Result<(), Fault> {
        if let Some(domain) = self.domain(domid).filter(|_| !self.locks.contains_key(&domid)) {
            let (tenant, disks) = (domain.admission.tenant, &domain.admission.disks);
            let locks = disks.iter().filter_map(|disk| {
                self.lock_volume(tenant, &disk.volume, disk.writable).transpose()
            });
            let locks = locks.collect::<Result<_, _>>()?;
            self.locks.insert(domid, locks);
        }
        Ok(())
    }

    /// A domain's locks last until it has gone, and so has each of its devices.
    pub fn prune_locks(&mut self) {
        let mut locks = std::mem::take(&mut self.locks);
        locks.retain(|domid, _| {
            self.domain(*domid).is_some()
                || self
                    .attachments()
                    .iter()
                    .any(|held| held.domid == *domid && held.device.is_attached())
        });
        self.locks = locks;
    }
}
