//! A disk as it was at one moment, read while its guest goes on writing.
//!
//! A cut makes the blocks that were written since the last one *owed*. A copier sends each in turn,
//! and a write to one that is still owed sends it first.

use std::io;
use std::ops::Range;
use std::sync::{Arc, Mutex};

use ssc_init::lock;
use ssc_migration::disks::BLOCK;
use ssc_volume::Device;

/// Takes each block by its number. After an error it must fail for good, and at once.
pub trait Sink: Send {
    fn put(&mut self, number: u64, bytes: io::Result<&[u8]>) -> io::Result<()>;
}

struct Blocks(Vec<u64>);

impl Blocks {
    fn new(size: u64, all: bool) -> Self {
        Self(vec![if all { !0 } else { 0 }; size.div_ceil(64 * BLOCK) as usize])
    }

    fn has(&self, number: u64) -> bool {
        self.0[number as usize / 64] & (1 << (number % 64)) != 0
    }

    /// Returns whether it was set.
    fn set(&mut self, number: u64, to: bool) -> bool {
        let had = self.has(number);
        self.0[number as usize / 64] ^= u64::from(had != to) << (number % 64);
        had
    }
}

pub struct Cut<S> {
    owed: Mutex<Blocks>,
    pub sink: Mutex<S>,
}

impl<S: Sink> Cut<S> {
    /// Whoever clears a block's bit has read it before, and nobody writes to it until then.
    fn pay(&self, device: &mut impl Device, numbers: Range<u64>) -> io::Result<()> {
        for number in numbers.filter(|number| lock(&self.owed).has(*number)) {
            let mut bytes = vec![0; (device.size() - number * BLOCK).min(BLOCK) as usize];
            let read = device.read(number * BLOCK, &mut bytes);
            let is_ours = lock(&self.owed).set(number, false);
            if is_ours {
                lock(&self.sink).put(number, read.map(|()| &bytes[..]))?;
            }
        }
        Ok(())
    }
}

struct Writes<S> {
    since_cut: Blocks,
    cut: Option<Arc<Cut<S>>>,
}

pub struct Tracker<S> {
    size: u64,
    /// Held throughout a write, which so lies wholly before a cut or after it.
    writes: Mutex<Writes<S>>,
}

impl<S: Sink> Tracker<S> {
    pub fn new(size: u64) -> Self {
        Self { size, writes: Mutex::new(Writes { since_cut: Blocks::new(size, true), cut: None }) }
    }

    /// `greet` has the sink before any block comes to it.
    pub fn cut(&self, is_full: bool, mut sink: S, greet: impl FnOnce(&mut S)) -> Arc<Cut<S>> {
        let mut writes = lock(&self.writes);
        let written = std::mem::replace(&mut writes.since_cut, Blocks::new(self.size, false));
        let owed = if is_full { Blocks::new(self.size, true) } else { written };
        greet(&mut sink);
        Arc::clone(writes.cut.insert(Arc::new(Cut { owed: owed.into(), sink: sink.into() })))
    }

    /// Returns once the sink has had all that was owed, from the copier or from a write.
    pub fn copy(&self, cut: &Cut<S>, device: &mut impl Device) -> io::Result<()> {
        let paid = cut.pay(device, 0..self.size.div_ceil(BLOCK));
        lock(&self.writes).cut = None;
        paid
    }
}

/// The disk as the guest has it.
pub struct Tracked<'t, D, S>(pub D, pub &'t Tracker<S>);

impl<D: Device, S: Sink> Device for Tracked<'_, D, S> {
    fn size(&self) -> u64 {
        self.0.size()
    }

    fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
        self.0.read(offset, buffer)
    }

    fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
        let mut writes = lock(&self.1.writes);
        let numbers = offset / BLOCK..(offset + bytes.len() as u64).div_ceil(BLOCK);
        // The checkpoint fails, and the guest does not.
        writes.cut.take_if(|cut| cut.pay(&mut self.0, numbers.clone()).is_err());
        for number in numbers {
            writes.since_cut.set(number, true);
        }
        self.0.write(offset, bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.0.flush()
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeMap;
    use std::thread;

    use super::*;

    const SIZE: u64 = 70 * BLOCK + 512;

    #[derive(Clone)]
    struct Ram(Arc<Mutex<Vec<u8>>>);

    impl Device for Ram {
        fn size(&self) -> u64 {
            SIZE
        }

        fn read(&mut self, offset: u64, buffer: &mut [u8]) -> io::Result<()> {
            thread::yield_now();
            buffer.copy_from_slice(&lock(&self.0)[offset as usize..][..buffer.len()]);
            Ok(())
        }

        fn write(&mut self, offset: u64, bytes: &[u8]) -> io::Result<()> {
            lock(&self.0)[offset as usize..][..bytes.len()].copy_from_slice(bytes);
            Ok(())
        }

        fn flush(&mut self) -> io::Result<()> {
            Ok(())
        }
    }

    /// None is a sink that has failed.
    impl Sink for Option<BTreeMap<u64, Vec<u8>>> {
        fn put(&mut self, number: u64, bytes: io::Result<&[u8]>) -> io::Result<()> {
            let blocks = self.as_mut().ok_or(io::ErrorKind::BrokenPipe)?;
            assert!(blocks.insert(number, bytes?.into()).is_none());
            Ok(())
        }
    }

    #[test]
    fn each_cut_adds_up_to_the_disk_of_its_moment_whatever_is_written_meanwhile() {
        let (mut ram, tracker) = (Ram(Arc::new(vec![7; SIZE as usize].into())), Tracker::new(SIZE));
        let (mut guest, mut replayed) = (Tracked(ram.clone(), &tracker), vec![0; SIZE as usize]);
        for round in 0..40 {
            let (then, cut) =
                (lock(&ram.0).clone(), tracker.cut(round == 20, Some(BTreeMap::new()), |_| ()));
            thread::scope(|scope| {
                scope.spawn(|| tracker.copy(&cut, &mut ram).unwrap());
                for step in 0..10 {
                    let offset = SIZE - 1024 - (round * step * 37 % 140) * (BLOCK / 2);
                    guest.write(offset, &[(round * 10 + step) as u8; 1024]).unwrap();
                }
            });
            let blocks = lock(&cut.sink).take().unwrap();
            assert_eq!(blocks.len() > 20, round % 20 == 0, "{round}");
            for (number, bytes) in blocks {
                replayed[(number * BLOCK) as usize..][..bytes.len()].copy_from_slice(&bytes);
            }
            assert!(replayed == then, "{round}");
        }
    }

    #[test]
    fn a_sink_that_fails_does_not_fail_the_guest() {
        let (mut ram, tracker) = (Ram(Arc::new(vec![0; SIZE as usize].into())), Tracker::new(SIZE));
        let cut = tracker.cut(true, None, |_| ());
        Tracked(ram.clone(), &tracker).write(0, &[1; 512]).unwrap();
        assert!(tracker.copy(&cut, &mut ram).is_err());
        assert_eq!(lock(&ram.0)[0], 1);
    }
}
