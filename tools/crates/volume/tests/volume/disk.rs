//! A sparse disk that remembers each write, so that it can be had as any crash would leave it.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::io;
use std::rc::Rc;

use ssc_volume::{Device, SECTOR};

use crate::Random;

type Sectors = BTreeMap<u64, [u8; SECTOR]>;

/// What becomes of the writes since the last flush.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loss {
    /// Only the SD died.
    Nothing,
    Everything,
    SomeWrites,
    SomeSectors,
    TornSectors,
}

#[derive(Default)]
pub struct State {
    pub size: u64,
    pub sectors: Sectors,
    /// Writes fail once the log is this long.
    pub full_at: Option<usize>,
    before_log: Sectors,
    /// `None` is a flush.
    log: Vec<Option<(u64, Vec<u8>)>>,
}

/// A clone is another handle on the same disk.
#[derive(Clone)]
pub struct Disk(pub Rc<RefCell<State>>);

fn split(offset: u64, bytes: &[u8]) -> impl Iterator<Item = (u64, [u8; SECTOR])> {
    (offset..).step_by(SECTOR).zip(bytes.chunks(SECTOR).map(|sector| sector.try_into().unwrap()))
}

impl Disk {
    pub fn new(size: u64) -> Self {
        Self::holding(size, Sectors::new())
    }

    pub fn holding(size: u64, sectors: Sectors) -> Self {
        Self(Rc::new(RefCell::new(State {
            size,
            before_log: sectors.clone(),
            sectors,
            ..State::default()
        })))
    }

    pub fn copy(&self) -> Self {
        Self::holding(self.size(), self.0.borrow().sectors.clone())
    }

    /// How many writes and flushes there have been.
    pub fn time(&self) -> usize {
        self.0.borrow().log.len()
    }

    pub fn crashed(&self, time: usize, loss: Loss, random: &mut Random) -> Self {
        let state = self.0.borrow();
        let (mut sectors, log) = (state.before_log.clone(), &state.log[..time]);
        let (flushed, pending) = log.split_at(log.iter().rposition(Option::is_none).unwrap_or(0));
        sectors.extend(flushed.iter().flatten().flat_map(|(offset, bytes)| split(*offset, bytes)));
        for (offset, bytes) in pending.iter().flatten() {
            let write_is_kept = random.below(3) > 0;
            for (offset, new) in split(*offset, bytes) {
                let kept = match loss {
                    Loss::Nothing => SECTOR,
                    Loss::SomeWrites if write_is_kept => SECTOR,
                    Loss::SomeSectors | Loss::TornSectors if random.below(8) > 0 => SECTOR,
                    Loss::TornSectors => random.below(SECTOR),
                    _ => continue,
                };
                sectors.entry(offset).or_insert([0; SECTOR])[..kept].copy_from_slice(&new[..kept]);
            }
        }
        Self::holding(state.size, sectors)
    }

    pub fn flip(&mut self, offset: u64) {
        let within = offset % SECTOR as u64;
        self.0.borrow_mut().sectors.entry(offset - within).or_insert([0; SECTOR])
            [within as usize] ^= 1;
    }

    fn check(&self, offset: u64, length: usize) {
        assert!(
            offset % SECTOR as u64 == 0
                && length % SECTOR == 0
                && offset + length as u64 <= self.size()
        );
    }
}

impl Device for Disk {
    fn size(&self) -> u64 {
        self.0.borrow().size
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.check(offset, buffer.len());
        for (sector, offset) in buffer.chunks_mut(SECTOR).zip((offset..).step_by(SECTOR)) {
            sector.copy_from_slice(self.0.borrow().sectors.get(&offset).unwrap_or(&[0; SECTOR]));
        }
        Ok(())
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        self.check(offset, bytes.len());
        let mut state = self.0.borrow_mut();
        if state.full_at.is_some_and(|time| state.log.len() >= time) {
            return Err(io::ErrorKind::StorageFull.into());
        }
        state.sectors.extend(split(offset, bytes));
        state.log.push(Some((offset, bytes.to_vec())));
        Ok(())
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.borrow_mut().log.push(None);
        Ok(())
    }

    fn next_data(&mut self, offset: u64) -> io::Result<Option<u64>> {
        Ok(self.0.borrow().sectors.range(offset..).next().map(|(offset, _)| *offset))
    }
}
