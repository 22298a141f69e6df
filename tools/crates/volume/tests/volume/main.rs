//! The formats, over a disk in memory. Keys and workloads are fixed; only nonces vary between runs.

mod crash;
mod disk;
mod golden;
mod guard;
mod model;
mod tamper;

use std::io;

use disk::Disk;
use ssc_volume::vault::{self, Access, Anchor};
use ssc_volume::{BLOCK, Device, Kind, Layer, SECTOR, crypt, is_tampering};

/// Each from the disk upwards.
const STACKS: [&[Kind]; 4] =
    [&[Kind::Crypt], &[Kind::Vault], &[Kind::Vault, Kind::Crypt], &[Kind::Crypt, Kind::Vault]];
const KEY: vault::Key = vault::Key([7; 32]);

/// What the tenant keeps about a volume.
#[derive(Clone)]
struct Stack(Vec<Layer>);

impl Stack {
    fn new(kinds: &[Kind], seed: u8) -> Self {
        let layer = |kind: &Kind| match kind {
            Kind::Crypt => Layer::Crypt {
                cipher: crypt::Cipher::AesXts,
                key: crypt::Key(std::array::from_fn(|index| seed ^ index as u8)),
            },
            Kind::Vault => Layer::Vault { key: vault::Key([seed; 32]), anchor: None },
        };
        Self(kinds.iter().map(layer).collect())
    }

    /// Of what lies above the first `depth` layers.
    fn size_at(&self, depth: usize, size: u64) -> u64 {
        self.0[depth..].iter().rfold(size, |size, layer| layer.stored_size(size))
    }

    fn format(&self, size: u64) -> (Disk, Box<dyn Device>) {
        let disk = Disk::new(self.size_at(0, size));
        let mut volume: Box<dyn Device> = Box::new(disk.clone());
        for (layer, depth) in self.0.iter().zip(1..) {
            volume = layer.format(volume, self.size_at(depth, size)).unwrap();
        }
        (disk, volume)
    }

    fn open(&self, disk: &Disk, access: Access) -> io::Result<Box<dyn Device>> {
        let disk: Box<dyn Device> = Box::new(disk.clone());
        self.0.iter().try_fold(disk, |below, layer| layer.open(below, access))
    }

    fn record(&mut self, anchors: &[Anchor]) {
        for layer in &mut self.0 {
            anchors.iter().for_each(|anchor| layer.advance(*anchor));
        }
    }
}

struct Random(u64);

impl Random {
    fn below(&mut self, bound: usize) -> usize {
        self.0 = self.0.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (self.0 >> 33) as usize % bound
    }

    /// Each sector unlike the others.
    fn bytes(&mut self, length: usize) -> Vec<u8> {
        let sector = |_| (self.below(1 << 31) as u32 | 1).to_le_bytes().repeat(SECTOR / 4);
        (0..length / SECTOR).map(sector).collect::<Vec<_>>().concat()
    }

    /// An offset and a length within `size`, in whole sectors.
    fn span(&mut self, size: usize, longest: usize) -> (usize, usize) {
        let offset = self.below(size / SECTOR) * SECTOR;
        (offset, ((1 + self.below(longest / SECTOR)) * SECTOR).min(size - offset))
    }
}

fn at(block: usize) -> u64 {
    (block * BLOCK) as u64
}

fn read(device: &mut impl Device, offset: u64, length: usize) -> io::Result<Vec<u8>> {
    let mut bytes = vec![0xee; length];
    device.read(offset, &mut bytes).map(|()| bytes)
}

/// The text of the alert that this outcome must raise.
#[track_caller]
fn alarm<T>(outcome: io::Result<T>) -> String {
    let Err(error) = outcome else { panic!("no alarm was raised") };
    assert!(is_tampering(&error), "{error}");
    error.to_string()
}
