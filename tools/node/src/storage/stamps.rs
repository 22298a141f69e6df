//! A volume's stamp is a random value that ends when someone may write to it. A save keeps the
//! stamps of its disks, so that it is not restored over changes that it knows nothing of.

use std::fs::File;
use std::io;
use std::path::Path;

use rustix::fs::{XattrFlags, fgetxattr, fremovexattr, fsetxattr};
use rustix::io::Errno;
use ssc_crypto::Nonce;
use ssc_proto::{Cause, DomId, Fault};

use crate::agent::Agent;
use crate::sync::lock;

const STAMP: &str = "user.ssc.stamp.v1";

fn stamp(volume: &Path) -> io::Result<Nonce> {
    let (file, mut stamp) = (File::open(volume)?, Nonce::fresh());
    match fsetxattr(&file, STAMP, &stamp.0, XattrFlags::CREATE) {
        Err(Errno::EXIST) => drop(fgetxattr(&file, STAMP, &mut stamp.0)?),
        made => made?,
    }
    file.sync_all().map(|()| stamp)
}

pub fn unstamp(file: &File) -> io::Result<()> {
    match fremovexattr(file, STAMP) {
        Err(Errno::NODATA) => Ok(()),
        removed => removed.map_err(io::Error::from).and_then(|()| file.sync_all()),
    }
}

impl Agent {
    /// With each volume of a domain, and whether the domain can write to it.
    fn on_volumes<T>(
        &self,
        domid: DomId,
        mut work: impl FnMut(&Path, bool) -> io::Result<T>,
    ) -> Result<Vec<T>, Fault> {
        let ledger = lock(&self.ledger);
        let absent = || Fault::new(Cause::WrongState, "the domain was not admitted");
        let admission = ledger.domain(domid).ok_or_else(absent)?.admission.clone();
        let folder = ledger.folder(admission.tenant)?;
        drop(ledger);
        admission
            .disks
            .iter()
            .map(|disk| Ok(work(&folder.path(&disk.volume), disk.writable)?))
            .collect()
    }

    pub(crate) fn stamps(&self, domid: DomId) -> Result<Vec<Nonce>, Fault> {
        self.on_volumes(domid, |volume, _| stamp(volume))
    }

    pub(crate) fn restamp(&self, domid: DomId, stamps: Vec<Nonce>) -> Result<(), Fault> {
        let mut stamps = stamps.into_iter();
        let put_back = |volume: &Path, _| {
            let (file, stamp) = (File::open(volume)?, stamps.next().unwrap_or_else(Nonce::fresh));
            fsetxattr(&file, STAMP, &stamp.0, XattrFlags::empty())?;
            file.sync_all()
        };
        self.on_volumes(domid, put_back).map(drop)
    }

    pub(crate) fn unstamp(&self, domid: DomId) -> Result<(), Fault> {
        self.on_volumes(
            domid,
            |volume, writable| if writable { unstamp(&File::open(volume)?) } else { Ok(()) },
        )
        .map(drop)
    }
}
