//! A volume that its tenant reads and writes piece by piece, as it must to encrypt it.

use std::fs::File;
use std::io::{self, Read, Write};
use std::os::unix::fs::FileExt;

use ssc_proto::extents::MAX_EXTENT;
use ssc_proto::tenant::Access;
use ssc_proto::{Cause, Fault, Name, wire};

use super::Shelf;
use super::claims::{Item, Transfer};
use super::stamps::unstamp;
use super::volumes::next_data;
use crate::sync::lock;

const MAX_REQUEST: usize = 256;

impl Shelf<'_> {
    /// Tells the peer the size, and serves it until it hangs up.
    pub fn open(
        self,
        name: &Name,
        writable: bool,
        peer: &mut (impl Read + Write),
    ) -> Result<(), Fault> {
        let (file, size, claim) = {
            let mut ledger = lock(self.ledger);
            let path = ledger.folder(self.tenant)?.volume(name)?;
            ledger.check_free(self.tenant, name, writable)?;
            let file = File::options().read(true).write(writable).open(path)?;
            let (size, item) = (file.metadata()?.len(), Item::Volume(name.clone()));
            let transfer =
                Transfer { tenant: self.tenant, item, incoming: writable.then_some(size) };
            (file, size, transfer.begin(&mut ledger, self.ledger)?)
        };
        if writable {
            unstamp(&file)?;
        }
        wire::reply(peer, &size)?;
        let within = |offset: u64, length: usize| {
            let fits = length <= MAX_EXTENT && offset.saturating_add(length as u64) <= size;
            let beyond = || Fault::new(Cause::BadRequest, "an access is too long, or past the end");
            fits.then_some(()).ok_or_else(beyond)
        };
        loop {
            match wire::receive_within(peer, MAX_REQUEST) {
                Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(()),
                Err(error) => return Err(error.into()),
                Ok(Access::Read { offset, length }) => {
                    within(offset, length)?;
                    let mut bytes = vec![0; length];
                    file.read_exact_at(&mut bytes, offset)?;
                    wire::reply(peer, &())?;
                    wire::write_frame(peer, &bytes)?;
                }
                Ok(Access::Write { offset }) => {
                    let bytes = wire::read_frame(peer, MAX_EXTENT)?;
                    within(offset, bytes.len())?;
                    file.write_all_at(&bytes, offset)?;
                }
                Ok(Access::Close) => {
                    drop(claim);
                    return wire::reply(peer, &());
                }
                Ok(Access::Flush) => {
                    file.sync_data()?;
                    wire::reply(peer, &())?;
                }
                Ok(Access::NextData { offset }) => {
                    wire::reply(peer, &next_data(&file, offset.min(size))?)?;
                }
            }
        }
    }
}
