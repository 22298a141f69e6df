//! The second stream of a checkpoint: the blocks of the VM's disks that have changed, in any order.

use std::io::{self, Read, Write};

use serde::{Deserialize, Serialize};
use ssc_crypto::SymmetricKey;
use ssc_proto::Vdev;

use crate::sealing::{Opener, Sealer};
use crate::{Chunks, Error, Header};

/// A disk's last block may be shorter.
pub const BLOCK: u64 = 64 << 10;
const MAX_LIST: usize = 4 << 10;
/// In the place of a disk's index.
const END: u8 = u8::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Disk {
    pub vdev: Vdev,
    pub size: u64,
}

impl Disk {
    pub fn blocks(&self) -> u64 {
        self.size.div_ceil(BLOCK)
    }

    pub fn length_of(&self, block: u64) -> usize {
        (self.size - block * BLOCK).min(BLOCK) as usize
    }
}

#[derive(Debug, PartialEq, Eq)]
pub struct Block<'b> {
    /// Its disk's place in the list.
    pub disk: u8,
    pub number: u64,
    /// Empty if it is all zero.
    pub bytes: &'b [u8],
}

pub struct Writer<W>(Sealer<W>);

impl<W: Write> Writer<W> {
    pub fn new(to: W, header: &Header, key: &SymmetricKey, disks: &[Disk]) -> io::Result<Self> {
        let mut sealer = Sealer::new(to, header, key)?;
        sealer.part(&serde_json::to_vec(disks)?).map(|()| Self(sealer))
    }

    pub fn put(&mut self, Block { disk, number, bytes }: &Block) -> io::Result<()> {
        self.0.put(&[*disk])?;
        self.0.put(&number.to_be_bytes()).and_then(|()| self.0.part(bytes))
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }

    pub fn finish(mut self) -> io::Result<()> {
        self.0.put(&[END]).and_then(|()| self.0.finish()).map(drop)
    }
}

/// `begin` makes what `put` fills, which is returned once the stream is known to be whole.
pub fn read<T, E: From<Error>>(
    chunks: Chunks<impl Read>,
    key: &SymmetricKey,
    begin: impl FnOnce(&[Disk]) -> Result<T, E>,
    mut put: impl FnMut(&mut T, &Disk, Block) -> Result<(), E>,
) -> Result<T, E> {
    let mut opener = Opener::new(chunks, key);
    let disks: Vec<Disk> = serde_json::from_slice(&opener.part("list of disks", MAX_LIST)?)
        .or(Err(Error::Malformed("list of disks")))?;
    let mut target = begin(&disks)?;
    while let Some(index) = Some(opener.number(1)? as u8).filter(|index| *index != END) {
        let (number, bytes) = (opener.number(8)?, opener.part("disk", BLOCK as usize)?);
        let fits = |disk: &&Disk| {
            number < disk.blocks() && [0, disk.length_of(number)].contains(&bytes.len())
        };
        let disk = disks.get(usize::from(index)).filter(fits).ok_or(Error::Malformed("disk"))?;
        put(&mut target, disk, Block { disk: index, number, bytes: &bytes })?;
    }
    opener.finish()?;
    Ok(target)
}
