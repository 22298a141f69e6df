//! The mock's images, volumes and checkpoints.

use std::io::{Read, Write};

use ssc_proto::checkpoint::{StoreOp as Pieces, Stored};
use ssc_proto::extents::{self, MAX_EXTENT};
use ssc_proto::tenant::{Access, Account, Allowance, StoreOp, Volume};
use ssc_proto::wire::{self, reply};
use ssc_proto::{Cause, Fault, Name};

use crate::mock::{Host, Mock, Stream};

fn absent() -> Fault {
    Fault::new(Cause::NotFound, "no such volume")
}

impl Mock {
    /// Several may be open at once.
    pub fn open(&self, stream: &mut Stream, name: &Name) -> Result<(), Fault> {
        let size = self.host().volumes.get(name).ok_or_else(absent)?.0.len();
        reply(stream, &size)?;
        loop {
            match wire::receive(stream)? {
                Access::Read { offset, length } => {
                    let bytes = self.host().volumes[name].0[offset as usize..][..length].to_vec();
                    reply(stream, &())?;
                    wire::write_frame(stream, &bytes)?;
                }
                Access::Write { offset } => {
                    let (bytes, mut host) = (wire::read_frame(stream, MAX_EXTENT)?, self.host());
                    host.written += bytes.len();
                    let volume = &mut host.volumes.get_mut(name).unwrap().0;
                    volume[offset as usize..][..bytes.len()].copy_from_slice(&bytes);
                    if host.lies.cut_at.is_some_and(|most| host.written > most) {
                        return Err(Fault::new(Cause::OutOfSpace, "full"));
                    }
                }
                Access::NextData { offset } => {
                    let host = self.host();
                    let rest = &host.volumes[name].0[offset as usize..];
                    let page = rest.chunks(4096).position(|page| !ssc_volume::is_zero(page));
                    reply(stream, &page.map(|page| offset + page as u64 * 4096))?;
                }
                Access::Flush => reply(stream, &())?,
                Access::Close => return reply(stream, &()),
            }
        }
    }
}

impl Host {
    fn checkpoints(&mut self, stream: &mut Stream, op: Pieces) -> Result<(), Fault> {
        match op {
            Pieces::List => {
                let all = self
                    .pieces
                    .iter()
                    .map(|(piece, bytes)| Stored { piece: *piece, size: bytes.len() as u64 });
                reply(stream, &all.collect::<Vec<_>>())
            }
            Pieces::Get { piece, most } => {
                let bytes = self.pieces.get(&piece).ok_or_else(absent)?;
                let bytes = &bytes[..bytes.len().min(most as usize)];
                reply(stream, &bytes.len())?;
                Ok(stream.write_all(bytes)?)
            }
            Pieces::Delete(piece) => reply(stream, &self.pieces.remove(&piece).map(drop)),
            Pieces::Put(_) => unreachable!(),
        }
    }

    pub fn store(&mut self, stream: &mut Stream, op: StoreOp) -> Result<(), Fault> {
        match op {
            StoreOp::GetImage { .. } | StoreOp::Uplink | StoreOp::Prefer(_) => unreachable!(),
            StoreOp::Checkpoints(op) => self.checkpoints(stream, op),
            StoreOp::Audit => reply(stream, &self.audit),
            StoreOp::Account => {
                let [memory_mib, vcpus, disk_bytes] = [Allowance { used: 1, limit: Some(64) }; 3];
                let name = "alice".parse().unwrap();
                reply(
                    stream,
                    &Account {
                        name,
                        addresses: None,
                        memory_mib,
                        vcpus,
                        disk_bytes,
                        net_bits_per_second: Some(100_000_000),
                    },
                )
            }
            StoreOp::PutImage { name, .. } if self.images.contains_key(&name) => {
                reply(stream, &false)
            }
            StoreOp::PutImage { name, size } => {
                reply(stream, &true)?;
                let mut bytes = vec![0; size as usize];
                stream.read_exact(&mut bytes)?;
                self.images.insert(name, bytes);
                reply(stream, &())
            }
            StoreOp::Volumes => {
                let volumes = self.volumes.iter().map(|(name, (bytes, origin))| {
                    let mut disks = self.vms.values().flat_map(|(_, spec)| &spec.disks);
                    let (size, in_use) = (bytes.len() as u64, disks.any(|d| d.volume == *name));
                    Volume { name: name.clone(), size, allocated: size, in_use, origin: *origin }
                });
                reply(stream, &volumes.collect::<Vec<_>>())
            }
            StoreOp::Create { name, size } | StoreOp::Resize { name, size } => {
                self.volumes.entry(name).or_default().0.resize(size as usize, 0);
                reply(stream, &())
            }
            StoreOp::Import { name, size, origin, replace } => {
                assert!(replace || !self.volumes.contains_key(&name));
                reply(stream, &())?;
                self.lies
                    .fault
                    .clone()
                    .filter(|f| f.cause == Cause::OutOfSpace)
                    .map_or(Ok(()), Err)?;
                let mut bytes = vec![0; size as usize];
                extents::receive(stream, size, |at, data| {
                    (&mut bytes[at as usize..]).write_all(data)
                })?;
                self.volumes.insert(name, (bytes, origin));
                reply(stream, &())
            }
            StoreOp::Export { name } => {
                let bytes = &self.volumes[&name].0;
                reply(stream, &bytes.len())?;
                let mut sender = extents::Sender::new(stream, 1)?;
                sender.send(0, bytes)?;
                if self.lies.cut_export { Ok(()) } else { Ok(sender.finish()?) }
            }
            StoreOp::Rename { from, to, origin } => {
                let (bytes, _) = self.volumes.remove(&from).ok_or_else(absent)?;
                self.volumes.insert(to, (bytes, origin));
                reply(stream, &())
            }
            StoreOp::Open { .. } => unreachable!(),
            StoreOp::Delete { name } => {
                self.volumes.remove(&name);
                reply(stream, &())
            }
        }
    }
}
