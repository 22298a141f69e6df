//! Writes that have yet to reach their own places. A record is a header, then its sealed blocks.

use std::collections::BTreeMap;
use std::io;

use super::layout::{FANOUT, blocks, journal_at, journal_blocks};
use super::seal::{Place, Seal, Sealer};
use crate::{BLOCK, Device};

/// A header has the first block's number, the count, and a seal for each.
const MAX_RECORD: u64 = FANOUT - 2;

pub struct Journal {
    start: u64,
    capacity: u64,
    used: u64,
    /// Each header is bound to the one before, and the first to the superblock.
    last: Seal,
    /// By their numbers, as they are stored.
    pub blocks: BTreeMap<u64, (Seal, Vec<u8>)>,
}

impl Journal {
    pub fn empty(size: u64, superblock: Seal) -> Self {
        let (start, capacity) = (journal_at(size), journal_blocks(size));
        Self { start, capacity, used: 0, last: superblock, blocks: BTreeMap::new() }
    }

    /// Takes in each record up to the first that is not whole, and returns how many there were. A
    /// flush made all before it whole, so what a crash can have torn was never promised.
    pub fn replay(
        &mut self,
        below: &mut impl Device,
        sealer: &mut Sealer,
        size: u64,
    ) -> io::Result<u64> {
        let mut records = 0;
        while self.room() > 0 {
            let mut header = vec![0; BLOCK];
            below.read(self.end(), &mut header)?;
            let Some((seal, body)) = sealer.unwrap(Place::Record(self.last), b"", &header) else {
                break;
            };
            let (first, count) = (super::number(&body), super::number(&body[8..]));
            if count > self.room() || first.saturating_add(count) > blocks(size) {
                break;
            }
            let seals: Vec<_> =
                body[16..].chunks(Seal::SIZE).take(count as usize).map(Seal::from_bytes).collect();
            let mut sealed = vec![0; seals.len() * BLOCK];
            below.read(self.end() + BLOCK as u64, &mut sealed)?;
            let mut each = sealed.chunks(BLOCK).zip(&seals).zip(first..);
            if !each.all(|((block, seal), index)| {
                sealer.open(Place::Tree { level: 0, index }, seal, &mut block.to_vec())
            }) {
                break;
            }
            self.take(seal, first, &seals, &sealed);
            records += 1;
        }
        Ok(records)
    }

    /// In blocks of data, for the next record.
    pub fn room(&self) -> u64 {
        (self.capacity - self.used).saturating_sub(1).min(MAX_RECORD)
    }

    pub fn append(
        &mut self,
        below: &mut impl Device,
        sealer: &mut Sealer,
        first: u64,
        seals: &[Seal],
        sealed: &[u8],
    ) -> io::Result<()> {
        let numbers = [first, seals.len() as u64].into_iter().flat_map(u64::to_be_bytes);
        let body = numbers.chain(seals.iter().flat_map(|seal| seal.to_bytes())).collect();
        let (seal, header) = sealer.wrap(Place::Record(self.last), b"", body)?;
        below.write(self.end(), &[&header, sealed].concat())?;
        self.take(seal, first, seals, sealed);
        Ok(())
    }

    fn take(&mut self, header: Seal, first: u64, seals: &[Seal], sealed: &[u8]) {
        let blocks =
            seals.iter().zip(sealed.chunks(BLOCK)).map(|(seal, block)| (*seal, block.to_vec()));
        self.blocks.extend((first..).zip(blocks));
        (self.last, self.used) = (header, self.used + 1 + seals.len() as u64);
    }

    fn end(&self) -> u64 {
        self.start + self.used * BLOCK as u64
    }
}
